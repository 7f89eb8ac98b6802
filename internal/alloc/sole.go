package alloc

import (
	"runtime"
	"sync"
	"weak"

	"github.com/kiln/kiln/internal/device"
)

// asking keeps two holders of one memory from both letting go of it at once.
var asking sync.Mutex

// Sole reports which of some pointers are the only ones left to their memory, and
// may replace those by equivalents. Finding out takes a collection, so it reports
// none unless the memory is large enough to be worth that.
func Sole(pointers []**device.Memory) []bool {
	sole, bytes, worthwhile := make([]bool, len(pointers)), 0, minHeadroom
	for _, p := range pointers {
		if b, ok := (*p).Block.(*block); ok {
			bytes, worthwhile = bytes+b.capacity, max(worthwhile, b.allocator.source.Headroom/8)
		}
	}
	if bytes < worthwhile {
		return sole
	}
	asking.Lock()
	defer asking.Unlock()
	// A twin keeps each block from being swept while only others may point to its owner.
	originals, seen := make([]weak.Pointer[device.Memory], len(pointers)), map[*block]bool{}
	for i, p := range pointers {
		if b, ok := (*p).Block.(*block); ok && !seen[b] {
			originals[i], *p = weak.Make(*p), new(**p)
			seen[b], sole[i] = true, true
			b.belongTo(*p)
		}
	}
	runtime.GC()
	for i, original := range originals {
		if m := original.Value(); m != nil {
			m.Block.(*block).belongTo(m)
			runtime.KeepAlive(*pointers[i])
			*pointers[i], sole[i] = m, false
		}
	}
	return sole
}

func (b *block) belongTo(m *device.Memory) {
	b.allocator.mu.Lock()
	defer b.allocator.mu.Unlock()
	b.owner = weak.Make(m)
}
