package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// A walk is a load or store that a body makes at every position, with a stride for each axis.
type walk struct {
	memory  *memory
	dtype   DType
	start   *affine // its element at position zero
	strides []int64
}

// A survey collects the walks of a body.
type survey struct {
	block    *block // the innermost of its loops
	counters Index
	depth    int // of the block that holds the loops
	walks    []walk
}

// survey returns the walks that body would make over a shape, at this point of a
// launch, and emits nothing. An axis of extent 1 has the stride 0.
func (k *Builder) survey(shape []int, body func(at Index)) []walk {
	s, here := &survey{depth: k.current().depth}, k.block
	faults, localBytes, inLanes, outer := len(k.program.Faults), k.kernel.LocalBytes, k.inLanes, k.surveying
	var visit func(axis int)
	visit = func(axis int) {
		if axis == len(shape) {
			s.block, k.surveying, k.inLanes = k.block, s, true
			body(slices.Clone(s.counters))
			return
		}
		k.loop(k.Int(0), k.Int(shape[axis]), func(i Value) {
			s.counters = append(s.counters, i)
			visit(axis + 1)
		})
	}
	visit(0)
	here.body = here.body[:len(here.body)-1]
	k.program.Faults, k.kernel.LocalBytes, k.inLanes, k.surveying = k.program.Faults[:faults], localBytes, inLanes, outer
	return s.walks
}

// note adds an access to the survey that is under way, if it is a walk.
func (k *Builder) note(b *Buffer, a address) {
	s := k.surveying
	if s == nil || k.prefetching || k.block.floor != s.block.floor || k.block.mask != s.block.mask {
		return
	}
	w := walk{b.memory, b.dtype, nil, make([]int64, len(s.counters))}
	var others []term
	for _, t := range a.flat.terms {
		switch axis := slices.IndexFunc(s.counters, func(i Value) bool { return i.sum.isMadeOf(t.in) }); {
		case axis >= 0:
			w.strides[axis] = t.times
		case t.varies() || k.homes[t.in.ID].depth > s.depth:
			return
		default:
			others = append(others, t)
		}
	}
	w.start = sumOf(others, a.flat.offset)
	s.walks = append(s.walks, w)
}

func (a *affine) isMadeOf(in *ir.Instr) bool { return len(a.terms) == 1 && a.terms[0].in == in }
