// Package cputest helps tests catch kernels that stray from their memory.
package cputest

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
)

const (
	zoneBytes = 256  // a multiple of a cache line, to keep the device's alignment
	poison    = 0xFF // a NaN in every float type
)

var intactZone = bytes.Repeat([]byte{poison}, zoneBytes)

// Guard wraps a device whose memory the host can address. New and freed memory
// reads as NaN, as does a zone on either side of it, and a launch panics if it
// leaves a zone of one of its arguments changed.
func Guard(d device.Launcher) device.Launcher { return &guard{Launcher: d} }

type guard struct {
	device.Launcher
	mu      sync.Mutex
	regions []*device.Memory // the wrapped device's allocations, by address
}

func (g *guard) Alloc(size int) (*device.Memory, error) {
	if size < 0 || size > math.MaxInt-2*zoneBytes {
		return g.Launcher.Alloc(size) // for its error
	}
	region, err := g.Launcher.Alloc(size + 2*zoneBytes)
	if err != nil {
		return nil, err
	}
	fillWithPoison(region.Bytes())
	g.mu.Lock()
	defer g.mu.Unlock()
	i, _ := g.search(region.Ptr)
	g.regions = slices.Insert(g.regions, i, region)

	m := &device.Memory{Ptr: unsafe.Add(region.Ptr, zoneBytes), Size: size}
	m.Block = allocation{region, runtime.AddCleanup(m, g.forget, region)}
	return m, nil
}

type allocation struct {
	region  *device.Memory
	cleanup runtime.Cleanup
}

func (g *guard) Free(m *device.Memory) {
	a, ok := m.Block.(allocation)
	if !ok {
		panic("cputest: memory was freed twice, or by another device than its own")
	}
	a.cleanup.Stop()
	m.Block = nil
	g.forget(a.region)
	fillWithPoison(a.region.Bytes())
	g.Launcher.Free(a.region)
}

func fillWithPoison(b []byte) {
	for filled := copy(b, intactZone); filled < len(b); {
		filled += copy(b[filled:], b[:filled])
	}
}

func (g *guard) forget(region *device.Memory) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i, _ := g.search(region.Ptr)
	g.regions = slices.Delete(g.regions, i, i+1)
}

// search finds the region that holds an address, or else where it would go.
func (g *guard) search(p unsafe.Pointer) (int, bool) {
	return slices.BinarySearchFunc(g.regions, uintptr(p), func(region *device.Memory, address uintptr) int {
		if address-uintptr(region.Ptr) < uintptr(region.Size) {
			return 0
		}
		return cmp.Compare(uintptr(region.Ptr), address)
	})
}

func (g *guard) Link(steps []device.Step) (device.Routine, error) {
	return device.LinkLaunches(g, steps)
}

func (g *guard) Compile(k *ir.Kernel) (device.Program, error) {
	if err := k.VerifyFor(g.Target()); err != nil {
		return nil, fmt.Errorf("%w in\n%v", err, k)
	}
	p, err := g.Launcher.Compile(k)
	if err != nil {
		return nil, err
	}
	return checkedProgram{p, g}, nil
}

type checkedProgram struct {
	device.Program
	guard *guard
}

func (p checkedProgram) Launch(l device.Launch) (fault int) {
	fault = p.Program.Launch(l)
	p.guard.mu.Lock()
	defer p.guard.mu.Unlock()
	for arg, ptr := range l.Args {
		if i, ok := p.guard.search(ptr); ok {
			checkZones(arg, p.guard.regions[i].Bytes())
		}
	}
	return fault
}

func checkZones(arg int, region []byte) {
	size := len(region) - 2*zoneBytes
	for _, start := range []int{0, zoneBytes + size} {
		if zone := region[start:][:zoneBytes]; !bytes.Equal(zone, intactZone) {
			at := start - zoneBytes + slices.IndexFunc(zone, func(b byte) bool { return b != poison })
			panic(fmt.Sprintf("cputest: overrun: a kernel wrote byte %d of the %d-byte allocation behind argument %d", at, size, arg))
		}
	}
}
