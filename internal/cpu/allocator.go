package cpu

import (
	"sync"
	"unsafe"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/device"
)

const (
	maxSmallBits = 15
	maxSmall     = 1 << maxSmallBits // larger buffers live outside the Go heap

	// stagger spaces the starts of blocks within a page, so that a kernel
	// walking several in step does not crowd one set of the L1 cache.
	stagger = 17 * cacheLine
)

var (
	large  = alloc.New(alloc.Source{Obtain: mapBlock, Budget: sync.OnceValue(processBudget)})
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

// processBudget returns how much memory the process may use: what the machine
// and the container allow, less a tenth for the system and for what is not counted.
func processBudget() int {
	limit := uint64(1 << 47) // an address space
	for _, provider := range []memlimit.Provider{memlimit.FromCgroup, memlimit.FromSystem} {
		if bytes, err := provider(); err == nil { // an error means no such limit
			limit = min(limit, bytes)
		}
	}
	return int(limit - limit/10)
}
