package kiln

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/plan"
)

// Device is where tensors are computed. A tensor that has not been placed with
// To follows those that it is combined with, or else uses the default device:
// the CPU, with the instruction set that KILN_CPU names (avx512, avx2, neon or
// interp) or the best there is, and without fusion if KILN_FUSE is 0.
type Device struct{ config graph.Device }

// devices holds the one *Device of each configuration, so that pointers compare.
var devices sync.Map

func intern(config graph.Device) *Device {
	d, _ := devices.LoadOrStore(config, &Device{config})
	return d.(*Device)
}

// accelerators lists the kinds of device that a package under device/ provides,
// the preferred first.
var accelerators = []string{"cuda", "webgpu"}

// OpenDevice returns a device by name: "cpu" for the default; "cpu:avx512",
// "cpu:avx2", "cpu:neon" or "cpu:interp"; "cpu:simt", a slow imitation of a GPU
// for testing kernels; "cuda", "cuda:N" or "webgpu", if the package device/cuda or
// device/webgpu is imported; or "auto" for the first of those GPUs that is
// there, and otherwise the CPU.
func OpenDevice(name string) (*Device, error) {
	kind, detail, hasDetail := strings.Cut(name, ":")
	switch {
	case name == "auto":
		for _, kind := range accelerators {
			if gpu, err := openAccelerator(kind, 0); err == nil && !gpu.Software() {
				return configured(gpu), nil
			}
		}
		return defaultDevice()
	case name == "cpu":
		return defaultDevice()
	case kind == "cpu":
		return openCPU(detail)
	}
	index, err := strconv.Atoi(detail)
	if !slices.Contains(accelerators, kind) || hasDetail && (err != nil || index < 0) {
		return nil, fmt.Errorf("unknown device %q; use auto, cpu, cuda, cuda:N, webgpu or cpu:%s", name, strings.Join(cpu.ISAs(), ", cpu:"))
	}
	gpu, err := openAccelerator(kind, index)
	if err != nil {
		return nil, err
	}
	return configured(gpu), nil
}

func openAccelerator(kind string, index int) (device.Accelerator, error) {
	open := device.Lookup(kind)
	if open == nil {
		return nil, fmt.Errorf(`this program was built without %s; add import _ "github.com/kiln/kiln/device/%[1]s"`, kind)
	}
	return open(index)
}

func configured(d device.Device) *Device {
	return intern(graph.Device{Device: d, Unfused: os.Getenv("KILN_FUSE") == "0"})
}

var defaultDevice = sync.OnceValues(func() (*Device, error) {
	d, err := openCPU(os.Getenv("KILN_CPU"))
	if err != nil {
		return nil, fmt.Errorf("KILN_CPU: %w", err)
	}
	return d, nil
})

func openCPU(isa string) (*Device, error) {
	dev, err := cpu.Open(isa)
	if err != nil {
		return nil, err
	}
	return configured(dev), nil
}

// DeviceInfo describes a device that Kiln knows of.
type DeviceInfo struct {
	Name        string
	Description string // empty if it is missing
	Err         error  // why it is missing
}

// Devices lists every device that Kiln knows of, whether it is there or not.
func Devices() (list []DeviceInfo) {
	for _, isa := range cpu.ISAs() {
		list = append(list, describeDevice("cpu:"+isa))
	}
	for _, kind := range accelerators {
		list = append(list, describeDevice(kind))
		for index := 1; ; index++ {
			another := describeDevice(fmt.Sprint(kind, ":", index))
			if another.Err != nil {
				break
			}
			list = append(list, another)
		}
	}
	return list
}

func describeDevice(name string) DeviceInfo {
	d, err := OpenDevice(name)
	if err != nil {
		return DeviceInfo{Name: name, Err: err}
	}
	if gpu, ok := d.config.Device.(device.Accelerator); ok {
		return DeviceInfo{Name: name, Description: gpu.Description()}
	}
	description := fmt.Sprintf("%d threads, %d-bit vectors", runtime.GOMAXPROCS(0), 8*d.config.Target().VectorBytes)
	if d.config.Target().GPU {
		description = "the interpreter as a GPU, for testing kernels"
	} else if name == "cpu:interp" {
		description = fmt.Sprintf("%d threads, the interpreter (far slower than machine code)", runtime.GOMAXPROCS(0))
	}
	if preferred, _ := defaultDevice(); d == preferred {
		description += ", the default"
	}
	return DeviceInfo{Name: name, Description: description}
}

// Wait returns when the device has done all the work that it was given. Reading
// a tensor waits anyway, so only benchmarks need it.
func (d *Device) Wait() error {
	if remote := d.config.Remote(); remote != nil {
		return remote.Wait()
	}
	return nil
}

// Name returns the name that opens the device.
func (d *Device) Name() string { return d.config.Name() }

// String returns the name.
func (d *Device) String() string { return d.Name() }

// Unfused returns the device with fusion off: each op is a kernel of its own.
// Results have the same bits.
func (d *Device) Unfused() *Device {
	config := d.config
	config.Unfused = true
	return intern(config)
}

// Unkerneled returns the device on which custom ops run their definitions and
// not their kernels or backward rules. It tells whether a fault lies in those.
func (d *Device) Unkerneled() *Device {
	config := d.config
	config.Unkerneled = true
	return intern(config)
}

// Device returns the device that the tensor is placed on, or nil if it has none.
func (t *Tensor) Device() *Device {
	if d := t.given("device").n.Device; d != nil {
		return intern(*d)
	}
	return nil
}

// To returns t on a device.
func (t *Tensor) To(d *Device) *Tensor {
	if t.given("to"); d == nil {
		panic(errs.New("to", "the device is nil"))
	}
	return t.placed(&d.config)
}

func (t *Tensor) placed(on *graph.Device) *Tensor {
	if t.n.Device == on {
		return t
	}
	return t.alias("to", t.shape(), on, func(b *Backward) []*Tensor {
		return []*Tensor{b.Grads[0].placed(b.Inputs[0].n.Device)}
	})
}

// commonDevice returns the device of the first node that has one, or the default.
func commonDevice(nodes []*graph.Node) *graph.Device {
	for _, n := range nodes {
		if n.Device != nil {
			return n.Device
		}
	}
	d, err := defaultDevice()
	if err != nil {
		panic(errs.New("device", "%v", err))
	}
	return &d.config
}

func deviceOf(n *graph.Node) *graph.Device { return commonDevice([]*graph.Node{n}) }

// Stats counts what Kiln has done in this process, on all devices.
type Stats struct {
	LiveBytes int64 // held in large arrays and on GPUs, some perhaps awaiting collection
	PeakBytes int64 // the most LiveBytes since ResetPeak
	Launches  int64 // kernels run
	Kernels   int64 // kernels compiled
	Plans     int64 // graphs planned
}

// ReadStats returns the present counts.
func ReadStats() Stats {
	live, peak := alloc.Usage()
	return Stats{LiveBytes: live, PeakBytes: peak, Launches: device.Launches.Load(), Kernels: device.Kernels.Load(), Plans: plan.Made()}
}

// ResetPeak reclaims unreachable tensors, and lowers PeakBytes to what is left.
func ResetPeak() { alloc.ResetPeak() }

// FreeHostMemory gives back to the system the host's memory that no tensor uses.
// That also happens by itself, later; call this to lower a peak. It runs a collection.
func FreeHostMemory() { alloc.TrimHost() }
