package wgpu

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Device is an open adapter. The library reports errors to the device and not
// to the caller, so its methods must be called one at a time.
type Device struct {
	number        uintptr // its place among those opened
	handle, queue handle
	staging       Buffer // what the host reads through

	unwaited, unwaitedBytes int // the submissions and writes since the device was last idle

	rejected atomic.Pointer[error] // the latest error of Compile

	mu       sync.Mutex // for the rest, which callbacks set
	reported error
	lost     error
	mapped   bool
}

// opened lets a callback find a device by its number. None is ever closed.
var opened struct {
	sync.Mutex
	devices []*Device
}

func update(number uintptr, change func(*Device)) {
	opened.Lock()
	d := opened.devices[number]
	opened.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	change(d)
}

// The callbacks take a string view as the two registers that it arrives in.
var callbacks = sync.OnceValue(func() (c struct{ opened, failed, lost, mapped uintptr }) {
	message := func(text *byte, length int) error {
		return errors.New(strings.TrimSpace(stringView{data: text, length: length}.String()))
	}
	c.opened = purego.NewCallback(func(status uint32, device handle, text *byte, length int, number uintptr) {
		update(number, func(d *Device) {
			if d.handle = device; status != statusSuccess {
				d.reported = message(text, length)
			}
		})
	})
	c.failed = purego.NewCallback(func(_ uintptr, _ uint32, text *byte, length int, number uintptr) {
		update(number, func(d *Device) {
			if err := message(text, length); compileCalls.MatchString(err.Error()) {
				d.rejected.Store(&err)
			} else if d.reported == nil {
				d.reported = err
			}
		})
	})
	c.lost = purego.NewCallback(func(_ uintptr, _ uint32, text *byte, length int, number uintptr) {
		update(number, func(d *Device) { d.lost = fmt.Errorf("the device was lost: %w", message(text, length)) })
	})
	c.mapped = purego.NewCallback(func(status uint32, _ uintptr, _ int, number uintptr) {
		update(number, func(d *Device) { d.mapped = status == statusSuccess })
	})
	return c
})

func (d *Device) callback(function uintptr) callbackInfo {
	return callbackInfo{mode: callbackSpontaneous, callback: function, user: d.number}
}

// check returns the first error since it was last called, or the device's loss.
func (d *Device) check() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.reported
	if d.reported = nil; d.lost != nil {
		return d.lost
	}
	return err
}

// transferBytes is how much is copied to or from the host at a time.
const transferBytes = 16 << 20

// Open returns a device with all of the adapter's limits, and its 64-bit types.
func (a *Adapter) Open() (*Device, error) {
	if !a.Int64 {
		return nil, fmt.Errorf("%s has no 64-bit integers, which indexing needs", a.Name)
	}
	features := []uint32{featureInt64}
	if a.F64 {
		features = append(features, featureF64)
	}
	opened.Lock()
	d := &Device{number: uintptr(len(opened.devices))}
	opened.devices = append(opened.devices, d)
	opened.Unlock()

	wanted := &deviceDescriptor{featureCount: len(features), features: &features[0], limits: &a.Limits, lost: d.callback(callbacks().lost)}
	wanted.uncaptured.callback, wanted.uncaptured.user = callbacks().failed, d.number
	api.AdapterRequestDevice(a.handle, wanted, d.callback(callbacks().opened)) // it calls back before it returns
	err := d.check()
	if err == nil {
		d.queue = api.DeviceGetQueue(d.handle)
		d.staging, err = d.newBuffer(transferBytes, usageMapRead|usageCopyTo)
	}
	return d, err
}

// Buffer is memory of a device.
type Buffer uintptr

// Range is a part of a buffer that starts at a multiple of 4 bytes.
type Range struct {
	Buffer       Buffer
	Offset, Size int
}

// NewBuffer returns memory that can be copied, and bound in any way.
func (d *Device) NewBuffer(bytes int) (Buffer, error) {
	const usage = usageStorage | usageUniform | usageCopyFrom | usageCopyTo
	b, err := d.newBuffer(bytes, usage)
	if err != nil && d.Wait() == nil { // by which released buffers are really gone
		return d.newBuffer(bytes, usage)
	}
	return b, err
}

func (d *Device) newBuffer(bytes int, usage uint64) (Buffer, error) {
	b := api.DeviceCreateBuffer(d.handle, &bufferDescriptor{usage: usage, size: bytes})
	if err := d.check(); err != nil {
		api.BufferRelease(b)
		return 0, err
	}
	return b, nil
}

// Release frees a buffer once the work that uses it is done.
func (b Buffer) Release() { api.BufferRelease(b) }

func wholeWords(bytes int) int { return (bytes + 3) &^ 3 }

// Write copies data to an offset in a buffer, and zeros up to the next word.
func (d *Device) Write(b Buffer, offset int, data []byte) error {
	for len(data) > 0 {
		n := min(len(data)&^3, transferBytes)
		piece := data[:n]
		if n == 0 {
			piece = make([]byte, 4)
			n = copy(piece, data)
		}
		if err := d.makeRoom(n); err != nil {
			return err
		}
		api.QueueWriteBuffer(d.queue, b, offset, &piece[0], len(piece))
		if err := d.check(); err != nil {
			return err
		}
		data, offset = data[n:], offset+n
	}
	return nil
}

// Read waits for earlier work, and copies from an offset in a buffer.
func (d *Device) Read(b Buffer, offset int, data []byte) error {
	for len(data) > 0 {
		size := wholeWords(min(len(data), transferBytes))
		err := d.submit(func(encoder handle) { api.CommandEncoderCopyBufferToBuffer(encoder, b, offset, d.staging, 0, size) })
		if err != nil {
			return err
		}
		d.mapped = false
		api.BufferMapAsync(d.staging, mapRead, 0, size, d.callback(callbacks().mapped))
		if err := d.poll(); err != nil {
			return err
		}
		if !d.mapped {
			return errors.New("the device's memory could not be read")
		}
		n := copy(data, unsafe.Slice(api.BufferGetConstMappedRange(d.staging, 0, size), size))
		api.BufferUnmap(d.staging)
		data, offset = data[n:], offset+n
	}
	return nil
}

// Wait returns when all earlier work is done.
func (d *Device) Wait() error {
	if err := d.submit(func(handle) {}); err != nil { // writes travel with a submission
		return err
	}
	return d.poll()
}

func (d *Device) poll() error {
	if err := d.check(); err != nil {
		return err
	}
	api.DevicePoll(d.handle, 1, nil)
	d.unwaited, d.unwaitedBytes = 0, 0
	return d.check()
}

// makeRoom keeps the host from running far ahead, since queued work holds memory.
func (d *Device) makeRoom(bytes int) error {
	const mostCalls, mostBytes = 256, 4 * transferBytes
	if d.unwaited, d.unwaitedBytes = d.unwaited+1, d.unwaitedBytes+bytes; d.unwaited > mostCalls || d.unwaitedBytes > mostBytes {
		return d.Wait()
	}
	return nil
}

func (d *Device) submit(record func(encoder handle)) error {
	encoder := api.DeviceCreateCommandEncoder(d.handle, nil)
	defer api.CommandEncoderRelease(encoder)
	record(encoder)
	commands := api.CommandEncoderFinish(encoder, nil)
	defer api.CommandBufferRelease(commands)
	if err := d.check(); err != nil {
		return err
	}
	api.QueueSubmit(d.queue, 1, &commands)
	return nil
}
