// Package webgpu runs Kiln on any GPU that has a Vulkan or Metal driver. A
// program opts in by importing it, and then opens the device "webgpu":
//
//	import _ "github.com/kiln/kiln/device/webgpu"
//
// It needs no cgo, and loads version 27 of the wgpu-native library when the
// device is first opened: from the folder that KILN_WGPU names, the system's
// places or the active conda environment. "webgpu:N" is the Nth adapter, counting
// discrete GPUs first and software last. It works on 64-bit Linux and macOS.
//
// WebGPU promises little of arithmetic, so Kiln hides it from the optimisers of
// shader compilers, and makes up for a driver's unfused multiply-add or rough
// division. Elementwise ops and matrix products then have the bits that they
// have on a CPU, except that a GPU may take subnormal F32 numbers for zero, and
// that a multiply-add that is made up may be off where its product overflows or
// underflows.
//
// An array may be as large as the adapter can bind, which is from 128 MiB to
// 2 GiB. A larger one is an error, and so is F64 where the adapter lacks it.
// If the driver resets the GPU while Kiln waits for it, as some do when a kernel
// runs for seconds, wgpu-native ends the process.
package webgpu

import (
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"sync"

	"github.com/kiln/kiln/device/webgpu/internal/wgpu"
	"github.com/kiln/kiln/device/webgpu/internal/wgsl"
	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/cache"
	"github.com/kiln/kiln/internal/cpu/execmem"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
)

func init() { device.Register("webgpu", open) }

var openers = sync.OnceValues(func() (list []func() (*gpu, error), err error) {
	adapters, err := wgpu.Adapters()
	for i, a := range adapters {
		name := "webgpu"
		if i > 0 {
			name = fmt.Sprint(name, ":", i)
		}
		list = append(list, sync.OnceValues(func() (*gpu, error) { return newGPU(name, a, budgetOf(a)) }))
	}
	return list, err
})

func open(index int) (device.Accelerator, error) {
	list, err := openers()
	if err != nil {
		return nil, fmt.Errorf("webgpu: %w", err)
	}
	if index >= len(list) {
		return nil, fmt.Errorf("webgpu: there is no adapter %d; the last is %d", index, len(list)-1)
	}
	g, err := list[index]()
	if err != nil {
		return nil, fmt.Errorf("webgpu: %w", err)
	}
	return g, nil
}

// budgetOf returns how much memory tensors may take. A discrete GPU's driver
// refuses what does not fit, but the others draw on the host's memory.
func budgetOf(a *wgpu.Adapter) int {
	if a.Kind == wgpu.Discrete {
		return math.MaxInt
	}
	return alloc.HostBudget() / 2
}

// gpu is the device of one adapter.
type gpu struct {
	*alloc.Allocator
	name      string
	adapter   *wgpu.Adapter
	machine   wgsl.Machine
	pipelines *cache.Cache[string, compilation] // by source

	mu     sync.Mutex // for the rest; the allocator must not be called under it
	queue  *wgpu.Device
	status wgpu.Buffer // a wgsl.Status, which is clear between runs
}

// The pipelines that are kept when no routine uses them, and the bytes of their sources.
const cachedPipelines, cachedSourceBytes = 2048, 32 << 20

func newGPU(name string, a *wgpu.Adapter, budget int) (g *gpu, err error) {
	if a.Kind == wgpu.CPU { // its shaders become machine code, and it crashes if that cannot run
		if _, err := execmem.New([]byte{0}); err != nil {
			return nil, fmt.Errorf("%s is software, and %w", a.Name, err)
		}
	}
	g = &gpu{name: name, adapter: a, machine: wgsl.Machine{
		F64:            a.F64,
		WorkgroupBytes: int(a.Limits.WorkgroupBytes),
		Invocations:    int(min(a.Limits.Invocations, a.Limits.InvocationsX)),
		Software:       a.Kind == wgpu.CPU,
	}}
	g.Allocator = alloc.New(alloc.Source{Obtain: g.obtain, Budget: func() int { return budget }, Remote: g})
	g.pipelines = cache.New[string, compilation](cachedPipelines, cachedSourceBytes)
	if g.queue, err = a.Open(); err != nil {
		return nil, err
	}
	if g.status, err = g.queue.NewBuffer(statusBytes); err != nil {
		return nil, err
	}
	return g, g.probeArithmetic()
}

func (g *gpu) Name() string          { return g.name }
func (g *gpu) Description() string   { return g.adapter.Name + ", through " + g.adapter.Backend }
func (g *gpu) Software() bool        { return g.adapter.Kind == wgpu.CPU }
func (g *gpu) Remote() device.Remote { return g }

func (g *gpu) Target() ir.Target {
	return ir.Target{
		GPU: true, VectorBytes: 4 * ir.SubgroupSize, Registers: 64, ThreadLanes: 1, SharedBytes: g.machine.SharedBytes(),
		MaxArrays: g.maxArrays(), MaxAllocation: g.maxAllocation(),
	}
}

// maxArrays leaves bindings for the status and for scratch memory.
func (g *gpu) maxArrays() int {
	const perGroup = 1000 // WebGPU's own limit
	return min(int(g.adapter.Limits.StorageBuffers), perGroup-1) - 2
}

// maxAllocation is a power of two, so that the allocator never rounds past it.
func (g *gpu) maxAllocation() int { return 1 << (bits.Len64(g.adapter.Limits.BufferBytes) - 1) }

func (g *gpu) maxArrayBytes() int {
	return min(int(g.adapter.Limits.BindingBytes)&^3, g.maxAllocation())
}

func (g *gpu) Alloc(bytes int) (*device.Memory, error) {
	if bytes > g.maxAllocation() {
		return nil, g.tooLarge(bytes)
	}
	return g.Allocator.Alloc(bytes)
}

func (g *gpu) tooLarge(bytes int) error {
	return fmt.Errorf("%w: an array of %d bytes is past the limit of %d that %s has for one; split it, or use another device",
		alloc.ErrOutOfMemory, bytes, g.maxArrayBytes(), g.adapter.Name)
}

func (g *gpu) obtain(bytes int) (alloc.Region, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	b, err := g.queue.NewBuffer(bytes)
	return alloc.Region{Handle: uintptr(b), Release: b.Release}, err
}

func buffer(m *device.Memory) wgpu.Buffer { return wgpu.Buffer(alloc.Handle(m)) }

func (g *gpu) Read(m *device.Memory, data []byte) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer runtime.KeepAlive(m)
	return g.queue.Read(buffer(m), 0, data)
}

func (g *gpu) Write(m *device.Memory, data []byte) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer runtime.KeepAlive(m)
	return g.queue.Write(buffer(m), 0, data)
}

func (g *gpu) Wait() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.queue.Wait()
}
