package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/device"
)

const (
	maxSmallBits = 14
	maxSmall     = 1 << maxSmallBits // larger buffers live outside the Go heap

	// stagger spaces the starts of blocks within a page, so that a kernel
	// walking several in step does not crowd one set of the L1 cache.
	stagger = 17 * cacheLine

	// headroom spaces out collections, each of which takes as long as writing 40 MB.
	headroom = 256 << 20
)

var (
	large  = alloc.New(alloc.Source{Obtain: mapBlock, Budget: alloc.HostBudget, Headroom: headroom})
	mapped int // how many blocks were ever mapped
)

func allocate(size int) (*device.Memory, error) {
	if size >= 0 && size <= maxSmall {
		return allocSmall(size), nil
	}
	return large.Alloc(size)
}

func free(m *device.Memory) {
	if m.Block == nil {
		freeSmall(m)
	} else {
		large.Free(m)
	}
}

func mapBlock(size int) (alloc.Region, error) {
	p, err := mapPages(size + page)
	if err != nil {
		return alloc.Region{}, err
	}
	mapped++
	return alloc.Region{Ptr: unsafe.Add(p.start, mapped*stagger%page), Release: p.unmap}, nil
}
