package plan

import (
	"slices"

	"github.com/kiln/kiln/internal/graph"
)

// limitReads anchors more values on a device that lets a kernel have only so
// many arrays, so that inlining uses at most half of them.
func (b *builder) limitReads() {
	limit := b.device.Target().MaxArrays / 2
	if limit == 0 {
		return
	}
	for _, v := range b.values {
		for !v.is(graph.Concat) && v.reads() > limit {
			widest, most := v, 1
			for _, in := range v.inputs {
				for !in.anchored && in.isView() {
					in = in.inputs[0]
				}
				if in.op != nil && !in.anchored && in.reads() > most {
					widest, most = in, in.reads()
				}
			}
			if widest == v {
				break // the op itself has that many inputs
			}
			widest.anchored = true
		}
	}
}

// reads returns how many arrays computing v loads from.
func (v *value) reads() int {
	sources, _ := v.sources()
	return countArrays(sources)
}

func countArrays(sources []source) int {
	arrays := map[*value]bool{}
	for _, s := range sources {
		if s.storage == nil || s.storage.place != scalarTable {
			arrays[s.value] = true
		}
	}
	return len(arrays)
}

// hasRoom reports whether a step may take on a value with these sources. A
// quarter of the device's limit is left for the temporaries of a call.
func (b *builder) hasRoom(st *step, sources []source) bool {
	limit := b.device.Target().MaxArrays
	if limit == 0 {
		return true
	}
	arrays := countArrays(slices.Concat(st.sources, sources)) + 1
	for _, l := range st.loops {
		arrays += len(l.values())
	}
	return arrays <= limit-limit/4
}
