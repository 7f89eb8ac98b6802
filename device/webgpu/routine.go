package webgpu

import (
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/kiln/kiln/device/webgpu/internal/wgpu"
	"github.com/kiln/kiln/device/webgpu/internal/wgsl"
	"github.com/kiln/kiln/internal/device"
)

var statusBytes = binary.Size(wgsl.Status{})

var errLoopCut = errors.New("a thread's loops ran for more than the 65,535 rounds that this software adapter allows; " +
	"use the CPU or a real GPU")

type routine struct {
	gpu          *gpu
	launches     []launch
	scratchBytes int
}

// run is one run of a routine.
type run struct {
	*gpu
	slots   []*device.Memory
	scalars []uint64
	scratch *device.Memory
}

// Run submits all launches between two host calls as one command buffer, unless
// it is timing them.
func (r *routine) Run(slots []*device.Memory, scalars []uint64, times []time.Duration) (err error) {
	defer runtime.KeepAlive(slots)
	x := &run{gpu: r.gpu, slots: slots, scalars: scalars}
	if r.scratchBytes > 0 {
		if x.scratch, err = x.Alloc(r.scratchBytes); err != nil {
			return err
		}
		defer x.Free(x.scratch)
	}
	if times != nil {
		return x.timed(r.launches, times)
	}
	return x.all(r.launches)
}

func (x *run) timed(launches []launch, times []time.Duration) error {
	clear(times)
	err := x.Wait()
	for i := 0; i < len(launches) && err == nil; i++ {
		start := time.Now()
		if err = x.all(launches[i : i+1]); err == nil {
			err = x.Wait()
		}
		times[launches[i].step] += time.Since(start)
	}
	return err
}

func (x *run) all(launches []launch) (err error) {
	for len(launches) > 0 && err == nil {
		n := slices.IndexFunc(launches, func(l launch) bool { return l.Host != nil })
		switch {
		case n == 0:
			n, err = 1, x.callHost(&launches[0])
		case n < 0:
			n = len(launches)
			fallthrough
		default:
			err = x.submit(launches[:n])
		}
		launches = launches[n:]
	}
	return err
}

func (x *run) locate(ref device.Ref) wgpu.Range {
	return wgpu.Range{Buffer: buffer(x.slots[ref.Slot]), Offset: ref.Offset, Size: ref.Size}
}

// submit queues kernels, and waits for them if one can fail.
func (x *run) submit(launches []launch) error {
	dispatches, constants := x.encode(launches)
	uniform, err := x.Alloc(len(constants))
	if err != nil {
		return err
	}
	defer x.Free(uniform)
	for _, d := range dispatches {
		d.Bindings[wgsl.ConstantsBinding].Buffer = buffer(uniform)
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	if err := x.queue.Write(buffer(uniform), 0, constants); err != nil {
		return err
	}
	if err := x.queue.Submit(dispatches); err != nil {
		return err
	}
	device.Launches.Add(int64(len(launches)))
	if !slices.ContainsFunc(launches, func(l launch) bool { return l.shader.CanFail }) {
		return nil
	}
	return x.takeFailure(launches)
}

// encode returns the dispatches of launches, and the contents of the uniform
// buffer that they have yet to be given.
func (x *run) encode(launches []launch) (dispatches []wgpu.Dispatch, constants []byte) {
	alignment := x.Target().Alignment()
	for i := range launches {
		l := &launches[i]
		scalar := func(arg int) uint64 { return x.scalars[l.args[arg].Offset/8] }
		for first := 0; first < l.Tasks; first += l.stride {
			start, end := len(constants), min(first+l.stride, l.Tasks)
			constants = l.shader.AppendConstants(constants, wgsl.Dispatch{Number: i + 1, First: first, End: end, Params: l.Params, Scalar: scalar})
			constants = append(constants, make([]byte, -len(constants)&(alignment-1))...)

			bindings := make([]wgpu.Range, wgsl.FirstArrayBinding, l.shader.Bindings())
			bindings[wgsl.ConstantsBinding] = wgpu.Range{Offset: start, Size: len(constants) - start}
			bindings[wgsl.StatusBinding] = wgpu.Range{Buffer: x.status, Size: statusBytes}
			for _, arg := range l.shader.Arrays {
				bindings = append(bindings, x.locate(l.args[arg]))
			}
			if size := l.scratchBytes(); size > 0 {
				bindings = append(bindings, wgpu.Range{Buffer: buffer(x.scratch), Size: size})
			}
			groups := (end - first + l.shader.TasksPerGroup - 1) / l.shader.TasksPerGroup
			dispatches = append(dispatches, wgpu.Dispatch{Pipeline: l.pipeline, Bindings: bindings, Groups: groups})
		}
	}
	return dispatches, constants
}

// takeFailure reads the status that launches have left, and clears it.
func (g *gpu) takeFailure(launches []launch) error {
	raw := make([]byte, statusBytes)
	if err := g.queue.Read(g.status, 0, raw); err != nil {
		return err
	}
	var status wgsl.Status
	if _, err := binary.Decode(raw, binary.LittleEndian, &status); err != nil || status.Launch == 0 {
		return err
	}
	if err := g.queue.Write(g.status, 0, make([]byte, statusBytes)); err != nil {
		return err
	}
	step := launches[status.Launch-1].step
	if status.Cut != 0 {
		return &device.Failure{Step: step, Err: errLoopCut}
	}
	return &device.Failure{Step: step, Code: int(status.Code)}
}

func (x *run) callHost(l *launch) error {
	memory := make([][]byte, len(l.HostArgs))
	for i, arg := range l.HostArgs {
		ref := l.args[arg]
		if ref.Slot == device.Scalars {
			memory[i] = binary.LittleEndian.AppendUint64(nil, x.scalars[ref.Offset/8])[:ref.Size]
			continue
		}
		memory[i] = make([]byte, ref.Size)
		if err := x.transfer(x.queue.Read, ref, memory[i]); err != nil {
			return err
		}
	}
	if err := l.Host(memory); err != nil {
		return &device.Failure{Step: l.step, Err: err}
	}
	for i := l.HostReads; i < len(memory); i++ {
		if err := x.transfer(x.queue.Write, l.args[l.HostArgs[i]], memory[i]); err != nil {
			return err
		}
	}
	return nil
}

func (x *run) transfer(move func(wgpu.Buffer, int, []byte) error, ref device.Ref, data []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return move(buffer(x.slots[ref.Slot]), ref.Offset, data)
}
