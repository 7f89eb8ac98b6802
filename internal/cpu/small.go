package cpu

import (
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/device"
)

const (
	maxInline   = 64      // up to here the bytes share an allocation with their Memory
	minAligned  = 256     // from here a buffer starts at a cache line
	minRecycled = 1 << 10 // from here reusing a buffer beats clearing a new one
)

// recycled holds the small buffers that were freed, by size class.
var recycled [alloc.ClassesPerDoubling * (maxSmallBits + 1)]sync.Pool

// allocSmall allocates on the Go heap, whose collector does the rest.
func allocSmall(size int) *device.Memory {
	switch {
	case size <= maxInline:
		m := new(struct {
			device.Memory
			data [maxInline / 8]uint64
		})
		m.Ptr, m.Size = unsafe.Pointer(&m.data), size
		return &m.Memory
	case size < minAligned:
		return &device.Memory{Ptr: unsafe.Pointer(&make([]uint64, (size+7)/8)[0]), Size: size}
	case size < minRecycled:
		return &device.Memory{Ptr: alignedBytes(size), Size: size}
	}
	class, capacity := alloc.SizeClass(size)
	if m, ok := recycled[class].Get().(*device.Memory); ok {
		m.Size = size
		return m
	}
	return &device.Memory{Ptr: alignedBytes(capacity), Size: size}
}

func freeSmall(m *device.Memory) {
	if m.Size >= minRecycled {
		class, _ := alloc.SizeClass(m.Size)
		m.Size = 0 // so that freeing it again cannot give it two owners
		recycled[class].Put(m)
	}
}
