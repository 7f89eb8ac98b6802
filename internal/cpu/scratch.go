package cpu

import (
	"runtime"
	"unsafe"

	"github.com/kiln/kiln/internal/ints"
)

// scratch is the memory for one worker's locals and spills. It only grows.
type scratch struct {
	ptr   unsafe.Pointer
	size  int
	pages *pages // keeps a mapping from being cleaned up
}

// reserve returns at least size bytes that start at a cache line.
func (s *scratch) reserve(size int) unsafe.Pointer {
	if size >= s.size {
		s.grow(size + size/4 + cacheLine)
	}
	return s.ptr
}

// grow prefers huge pages for packed panels and the like, which are swept
// often enough to feel every TLB miss.
func (s *scratch) grow(size int) {
	if size >= hugePage/8 {
		size = ints.RoundUp(size, hugePage)
		if p, err := mapPages(size); err == nil {
			*s = scratch{p.start, size, &p}
			runtime.AddCleanup(s.pages, pages.unmap, p)
			return
		}
	}
	*s = scratch{ptr: alignedBytes(size), size: size}
}
