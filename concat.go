package kiln

import (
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

func concat(name string, axis int, parts []*Tensor) *Tensor {
	sizes, total := make([]int, len(parts)), 0
	for i, part := range parts {
		sizes[i] = part.shape()[axis]
		total += sizes[i]
	}
	return record(&graph.Op{
		Name: name, Kind: graph.Concat, Params: []int{axis}, Inputs: nodesOf(parts),
		Gradient: func(b *Backward) []*Tensor { return b.Grads[0].Split(axis, sizes...) },
	}, parts[0].DType(), parts[0].shapeWith(axis, total))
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
	if axis = t.axis("pad", axis); before < 0 || after < 0 {
		panic(errs.New("pad", "%s cannot be padded by %d and %d; use Slice to shorten it", t.describe(), before, after))
	}
	if before == 0 && after == 0 {
		return t
	}
	return t.pad("pad", axis, before, after)
}

// unslice names the padding that is the gradient of a slice.
const unslice = "unslice"

func (t *Tensor) pad(name string, axis, before, after int) *Tensor {
	return concat(name, axis, []*Tensor{t.gap(axis, before), t, t.gap(axis, after)})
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
	if len(pads) < 2 {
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
		parts, end = append(parts, whole.gap(axis, p.start-end), p.part), p.end
	}
	return append(others, concat("concat", axis, append(parts, whole.gap(axis, whole.shape()[axis]-end))))
}
