package cpu

import "unsafe"

const (
	cacheLine = 64
	page      = 4 << 10
	hugePage  = 2 << 20
)

// pages is memory outside the Go heap.
type pages struct {
	start   unsafe.Pointer
	mapping []byte
}

// mapPages maps size bytes, on huge pages if they fill one and the system has them.
func mapPages(size int) (pages, error) {
	alignment := page
	if size >= hugePage {
		alignment = hugePage
	}
	mapping, err := systemMap(size + alignment - page)
	if err != nil {
		return pages{}, err
	}
	aligned := alignUp(mapping, alignment)[:size]
	if alignment == hugePage {
		adviseHugePages(aligned)
	}
	return pages{unsafe.Pointer(&aligned[0]), mapping}, nil
}

func (p pages) unmap() { systemUnmap(p.mapping) }

// alignedBytes allocates on the Go heap, starting at a cache line.
func alignedBytes(size int) unsafe.Pointer {
	return unsafe.Pointer(&alignUp(make([]byte, size+cacheLine-1), cacheLine)[0])
}

func alignUp(b []byte, alignment int) []byte {
	return b[-uintptr(unsafe.Pointer(&b[0]))&uintptr(alignment-1):]
}
