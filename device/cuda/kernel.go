package cuda

import (
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/cudac"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/nvidia"
)

// What stays loaded when no routine uses it. A kernel's code is about as large as its IR.
const maxKernels, maxKernelBytes = 4096, 256 << 20

// A kernel is loaded code, which is unloaded once it is unreachable.
type kernel struct {
	cudac.Source     // without its text
	general, aligned entry

	threadLanes, subgroups, localBytes int
}

// An entry is one of a kernel's functions.
type entry struct {
	function uintptr
	// For a kernel that leaves it open: the warps of a block with which the most
	// of them fit a multiprocessor, and how many then do.
	warps, resident int
}

// compile starts to load a kernel, unless it is loaded or on its way, and
// returns a function that waits for it.
func (g *gpu) compile(k *ir.Kernel) func() (*kernel, error) {
	key := k.Key()
	if known, ok := g.kernels.Get(key); ok {
		return known
	}
	result := sync.OnceValues(func() (*kernel, error) {
		loaded, err := g.load(k)
		if err != nil {
			g.kernels.Remove(key) // there may be room next time
		}
		return loaded, err
	})
	result = g.kernels.Add(key, result, k.Bytes())
	go func() { _, _ = result() }()
	return result
}

func (g *gpu) load(k *ir.Kernel) (*kernel, error) {
	source := cudac.Emit(k)
	code, err := g.compiler.Compile(source.Text, g.capability, cudac.Options)
	if err != nil {
		return nil, err
	}
	source.Text = ""
	loaded := &kernel{Source: *source, threadLanes: k.Lanes / ir.SubgroupSize, subgroups: k.Subgroups, localBytes: k.LocalBytes}
	var module uintptr
	err = g.doMakingRoom(func() error {
		err := driver.ModuleLoadData.Create(&module, uintptr(unsafe.Pointer(&code[0])))
		if err != nil {
			return err
		}
		if loaded.general, err = g.findEntry(loaded, module, cudac.General); err == nil && len(source.Multiples) > 0 {
			loaded.aligned, err = g.findEntry(loaded, module, cudac.Aligned)
		}
		if err != nil {
			_ = driver.ModuleUnload.Call(module)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	runtime.AddCleanup(loaded, g.unload, module)
	device.Kernels.Add(1)
	return loaded, nil
}

func (g *gpu) unload(module uintptr) {
	g.discard(func() error {
		if err := g.synchronize(); err != nil {
			return err
		}
		return driver.ModuleUnload.Call(module)
	})
}

func (g *gpu) findEntry(k *kernel, module uintptr, name string) (e entry, err error) {
	text := append([]byte(name), 0)
	if err := driver.ModuleGetFunction.Create(&e.function, module, uintptr(unsafe.Pointer(&text[0]))); err != nil {
		return e, err
	}
	if k.sharedBytes(1) > 0 {
		most := min(k.sharedBytes(cudac.MaxWarps), g.target.SharedBytes)
		if err := driver.FuncSetAttribute.Call(e.function, nvidia.FuncMaxDynamicSharedBytes, uintptr(most)); err != nil {
			return e, err
		}
	}
	for warps := cudac.MaxWarps; warps > 0 && k.subgroups == 0; warps /= 2 {
		if k.sharedBytes(warps) > g.target.SharedBytes {
			continue
		}
		var blocks int
		err := driver.OccupancyMaxActiveBlocksPerMultiprocessor.Query(&blocks, e.function, uintptr(warps*ir.SubgroupSize), uintptr(k.sharedBytes(warps)))
		if err != nil {
			return e, err
		}
		if blocks*warps > e.resident {
			e.warps, e.resident = warps, blocks*warps
		}
	}
	return e, nil
}

// sharedBytes returns the shared memory of a block with so many warps.
func (k *kernel) sharedBytes(warps int) int {
	switch {
	case k.Scratch:
		return 0
	case k.subgroups > 0:
		return k.localBytes
	}
	return warps * k.localBytes
}

// entryFor returns the fastest function that is right for the parameters.
func (k *kernel) entryFor(params []int64) entry {
	odd := func(number int) bool { return params[number]%int64(k.threadLanes) != 0 }
	if len(k.Multiples) == 0 || slices.ContainsFunc(k.Multiples, odd) {
		return k.general
	}
	return k.aligned
}
