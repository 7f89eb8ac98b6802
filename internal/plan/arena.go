package plan

import (
	"cmp"
	"math/bits"
	"slices"
)

// storage says where an array lies when a plan runs.
type storage struct {
	place place
	slot  int // which leaf, scalar or root; in the arena, the offset
	bytes int

	first, last int // in the arena: the steps between which it is live, counted from 1
}

type place uint8

const (
	arena place = iota
	leafMemory
	scalarTable
	rootMemory
)

// layOut gives arrays that are never live together the same part of the arena,
// and returns its size. The largest are placed first, each as low as it fits.
// The arena is allocated in pieces, and no array crosses from one to the next.
func layOut(steps []*step, alignment, piece int) (size int) {
	// The spare bytes keep arrays whose size is a power of two from all falling
	// on the same cache sets.
	end := func(s *storage) int { return s.slot + (s.bytes+2*alignment-1)&^(alignment-1) }
	var all []*storage
	for i, st := range steps {
		for _, s := range st.args {
			if s.place != arena {
				continue
			}
			if s.last == 0 {
				s.first, all = i+1, append(all, s)
			}
			s.last = i + 1
		}
	}
	slices.SortStableFunc(all, func(a, b *storage) int { return cmp.Compare(b.bytes, a.bytes) })

	occupied := make(occupancy, 2<<bits.Len(uint(len(steps))))
	var taken []extents
	for _, s := range all {
		taken = occupied.appendTaken(taken[:0], s.first, s.last)
		for tried := -1; tried != s.slot; {
			tried = s.slot
			for _, list := range taken {
				for i := list.firstBeyond(s.slot); i < len(list) && list[i].start < end(s); i++ {
					s.slot = max(s.slot, list[i].end)
				}
			}
			if room := piece - s.slot%piece; s.bytes > room && room < piece {
				s.slot += room
			}
		}
		occupied.take(s.first, s.last, extent{s.slot, end(s)})
		size = max(size, end(s))
	}
	return size
}
