package kiln

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

// Concat joins tensors along an axis. The kernels that make them write
// straight into the result.
func Concat(axis int, tensors ...*Tensor) *Tensor {
	if len(tensors) == 0 {
		panic(errs.New("concat", "needs at least one tensor"))
	}
	first := tensors[0]
	axis = first.axis("concat", axis)
	dt := first.DType()
	for _, t := range tensors {
		if t.given("concat").Rank() != first.Rank() || !slices.Equal(t.shapeWith(axis), first.shapeWith(axis)) {
			panic(errs.New("concat", "%s and %s differ other than in axis %d", first.describe(), t.describe(), axis))
		}
		dt = dtype.Promote(dt, t.DType())
	}
	if len(tensors) == 1 {
		return first
	}
	parts := make([]*Tensor, len(tensors))
	for i, t := range tensors {
		parts[i] = t.Cast(dt)
	}
	return concat("concat", axis, parts)
}

// fewParts is how many parts of an axis have their starts compiled in.
const fewParts = 12

// concat passes the starts of many parts at run time, so that they share their kernels.
func concat(name string, axis int, parts []*Tensor) *Tensor {
	count := 0
	for _, part := range parts {
		count += min(part.Size(), 1)
	}
	return join(name, axis, parts, count > fewParts)
}

func join(name string, axis int, parts []*Tensor, moving bool) *Tensor {
	op := &graph.Op{Name: name, Kind: graph.Concat, Params: []int{axis}, Inputs: nodesOf(parts)}
	sizes, total := make([]int, len(parts)), 0
	for i, part := range parts {
		if moving {
			op.Offsets = append(op.Offsets, int32(total))
		}
		sizes[i] = part.shape()[axis]
		total += sizes[i]
	}
	if total > math.MaxInt32 {
		op.Offsets = nil
	}
	op.Gradient = func(b *Backward) []*Tensor { return b.Grads[0].Split(axis, sizes...) }
	return record(op, parts[0].DType(), parts[0].shapeWith(axis, total))
}

// Stack joins tensors of one shape along a new axis.
func Stack(axis int, tensors ...*Tensor) *Tensor {
	if len(tensors) == 0 {
		panic(errs.New("stack", "needs at least one tensor"))
	}
	parts := make([]*Tensor, len(tensors))
	for i, t := range tensors {
		if !slices.Equal(t.given("stack").shape(), tensors[0].shape()) {
			panic(errs.New("stack", "%s and %s differ in shape", tensors[0].describe(), t.describe()))
		}
		parts[i] = t.expanded("stack", axis)
	}
	return Concat(axis, parts...)
}

// Pad adds zeros before and after t along an axis.
func (t *Tensor) Pad(axis, before, after int) *Tensor {
	return t.PadConstant(axis, before, after, 0)
}

// PadConstant is Pad with any value.
func (t *Tensor) PadConstant(axis, before, after int, value float64) *Tensor {
	return t.padWith(axis, before, after, func(axis int) (head, tail *Tensor) {
		return full("pad", t.DType(), value, t.shapeWith(axis, before)), full("pad", t.DType(), value, t.shapeWith(axis, after))
	})
}

// PadMode says how PadWith extends an axis.
type PadMode int

// What each mode makes of 1 2 3, with two more on each side.
const (
	Reflect   PadMode = iota + 1 // 3 2 1 2 3 2 1
	Replicate                    // 1 1 1 2 3 3 3
	Circular                     // 2 3 1 2 3 1 2
)

// PadWith extends an axis with t's own elements. Reflect and Circular can go
// through them only once.
func (t *Tensor) PadWith(axis, before, after int, mode PadMode) *Tensor {
	return t.padWith(axis, before, after, func(axis int) (head, tail *Tensor) {
		switch n, most := t.shape()[axis], max(before, after); {
		case mode == Reflect && most < n:
			return t.Slice(axis, 1, before+1).Flip(axis), t.Slice(axis, n-1-after, n-1).Flip(axis)
		case mode == Replicate && n > 0:
			return t.Slice(axis, 0, 1).Repeat(axis, before), t.Slice(axis, n-1, n).Repeat(axis, after)
		case mode == Circular && most <= n:
			return t.Slice(axis, n-before, n), t.Slice(axis, 0, after)
		case mode < Reflect || mode > Circular:
			panic(errs.New("pad", "%d is not a PadMode", mode))
		}
		panic(errs.New("pad", "axis %d of %s is too short to supply %d and %d more elements", axis, t.describe(), before, after))
	})
}

func (t *Tensor) padWith(axis, before, after int, margins func(axis int) (head, tail *Tensor)) *Tensor {
	if axis = t.axis("pad", axis); before < 0 || after < 0 {
		panic(errs.New("pad", "%s cannot be padded by %d and %d; use Slice to shorten it", t.describe(), before, after))
	}
	if before == 0 && after == 0 {
		return t
	}
	head, tail := margins(axis)
	return concat("pad", axis, []*Tensor{head, t, tail})
}

// unslice names the padding that is the gradient of a slice.
const unslice = "unslice"

func (t *Tensor) unsliced(axis, before, after int, moving bool) *Tensor {
	return join(unslice, axis, []*Tensor{t.gap(axis, before), t, t.gap(axis, after)}, moving)
}

// gap returns zeros that can be joined to t along an axis.
func (t *Tensor) gap(axis, size int) *Tensor {
	return full("pad", t.DType(), 0, t.shapeWith(axis, size))
}

// padding is a tensor that is known to be a part with zeros around it.
type padding struct {
	whole, part      *Tensor
	axis, start, end int
}

// joinPaddings shortens a list of terms to be added. The gradients of a
// tensor's slices are padded to its shape; those that do not overlap become
// one concatenation, rather than a sum of arrays that are mostly zeros.
func joinPaddings(terms []*Tensor) (others []*Tensor) {
	var pads []padding
	for _, t := range terms {
		op := t.n.Op()
		if op == nil || op.Kind != graph.Concat || op.Name != unslice || len(pads) > 0 && op.Params[0] != pads[0].axis {
			others = append(others, t)
			continue
		}
		axis, part := op.Params[0], op.Inputs[1]
		start := op.Inputs[0].Shape[axis]
		pads = append(pads, padding{t, tensorOf(part), axis, start, start + part.Shape[axis]})
	}
	if len(pads) == 0 || len(pads) == 1 && len(pads[0].part.piecesAlong(pads[0].axis)) == 1 {
		return terms
	}
	slices.SortStableFunc(pads, func(a, b padding) int { return a.start - b.start })
	whole, axis, end := pads[0].whole, pads[0].axis, 0
	var parts []*Tensor
	for _, p := range pads {
		if p.start < end {
			others = append(others, p.whole)
			continue
		}
		parts, end = append(append(parts, whole.gap(axis, p.start-end)), p.part.piecesAlong(axis)...), p.end
	}
	return append(others, concat("concat", axis, append(parts, whole.gap(axis, whole.shape()[axis]-end))))
}

// piecesAlong returns what t joins along an axis, or else t. Joining those to more saves a copy.
func (t *Tensor) piecesAlong(axis int) []*Tensor {
	if op := t.n.Op(); op != nil && op.Kind == graph.Concat && op.Peers == nil && op.Params[0] == axis && !t.DType().IsComplex() {
		return tensorsOf(op.Inputs)
	}
	return []*Tensor{t}
}
