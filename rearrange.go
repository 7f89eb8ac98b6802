package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// Flatten joins the axes from first to last, both included, into one.
func (t *Tensor) Flatten(first, last int) *Tensor {
	from, to := t.axis("flatten", first), t.axis("flatten", last)+1
	if from >= to {
		panic(errs.New("flatten", "axis %d of %s comes after axis %d", first, t.describe(), last))
	}
	return t.Reshape(slices.Replace(t.Shape(), from, to, graph.Size(t.shape()[from:to]))...)
}

// Unflatten cuts an axis into several. One extent may be -1, as in Reshape.
func (t *Tensor) Unflatten(axis int, extents ...int) *Tensor {
	axis = t.axis("unflatten", axis)
	var parts *Tensor
	if Try(func() { parts = Zeros(U8, t.shape()[axis]).Reshape(extents...) }) != nil {
		panic(errs.New("unflatten", "axis %d of %s cannot take the shape %v", axis, t.describe(), slices.Clone(extents)))
	}
	return t.Reshape(t.shapeWith(axis, parts.shape()...)...)
}

// MoveAxis gives an axis another number, and keeps the order of the rest.
func (t *Tensor) MoveAxis(from, to int) *Tensor {
	from, to = t.axis("moveaxis", from), t.axis("moveaxis", to)
	return t.Permute(slices.Insert(slices.Delete(ints.UpTo(t.Rank()), from, from+1), to, from)...)
}

// SliceStep returns t[from:to:step] along an axis, as NumPy does, except that a
// bound out of range is an error. A negative step runs backwards; to reach
// position 0 of n, let to be -n-1.
func (t *Tensor) SliceStep(axis, from, to, step int) *Tensor {
	axis = t.axis("slicestep", axis)
	n := t.shape()[axis]
	start, end := fromEnd(from, n), fromEnd(to, n)
	if step < 0 {
		start, end = end+1, start+1
	}
	if step == 0 || start < 0 || start > end || end > n {
		panic(errs.New("slicestep", "%d:%d:%d is out of range for axis %d of %s", from, to, step, axis, t.describe()))
	}
	if step < 0 {
		return t.Slice(axis, start, end).Flip(axis).strided(axis, -max(step, -n))
	}
	return t.Slice(axis, start, end).strided(axis, step)
}

// strided returns positions 0, step, 2*step, ... along an axis.
func (t *Tensor) strided(axis, step int) *Tensor {
	n := t.shape()[axis]
	if step = min(step, n); step <= 1 {
		return t
	}
	return t.view("stride", t.shapeWith(axis, ints.CeilDiv(n, step)), []int{axis, step}, func(_ *kernel.Builder, at kernel.Index) kernel.Index {
		at[axis] = at[axis].Mul(step)
		return at
	}, func(g *Tensor) *Tensor {
		spread := g.copies("stride", axis+1, step)
		return Where(spread.positions(I64, axis+1).Equal(0), spread, 0).Flatten(axis, axis+1).Slice(axis, 0, n)
	})
}

// Unfold returns the windows of a size along an axis, step apart. That axis
// numbers them, and a new last one runs through each.
func (t *Tensor) Unfold(axis, size, step int) *Tensor {
	axis = t.axis("unfold", axis)
	n := t.shape()[axis]
	if size < 0 || size > n || step < 1 {
		panic(errs.New("unfold", "axis %d of %s has no windows of size %d and step %d", axis, t.describe(), size, step))
	}
	from, count, last := t.shape(), (n-size)/step+1, t.Rank()
	step = min(step, n)
	return t.view("unfold", append(t.shapeWith(axis, count), size), []int{axis, step}, func(_ *kernel.Builder, at kernel.Index) kernel.Index {
		at[axis] = at[axis].Mul(step).Add(at[last])
		return at[:last]
	}, func(g *Tensor) *Tensor {
		return Zeros(g.DType(), from...).IndexAdd(axis, Arange(I64, n).Unfold(0, size, max(step, 1)), g.MoveAxis(last, axis+1))
	})
}

// Chunk cuts an axis into parts that are as long as count equal ones would be,
// rounded up. As in PyTorch, the last may be shorter, and there may be fewer.
func (t *Tensor) Chunk(axis, count int) []*Tensor {
	n := t.shape()[t.axis("chunk", axis)]
	if count < 1 {
		panic(errs.New("chunk", "%s cannot be cut into %d parts", t.describe(), count))
	}
	if n == 0 {
		return slices.Repeat([]*Tensor{t}, count)
	}
	var parts []*Tensor
	for start, size := 0, (n-1)/count+1; start < n; start += size {
		parts = append(parts, t.Slice(axis, start, min(start+size, n)))
	}
	return parts
}

// Unbind returns each position along an axis, without that axis. It undoes Stack.
func (t *Tensor) Unbind(axis int) []*Tensor {
	parts := make([]*Tensor, t.shape()[t.axis("unbind", axis)])
	for i := range parts {
		parts[i] = t.Index(axis, i)
	}
	return parts
}

// Repeat repeats each position along an axis, as NumPy's repeat and PyTorch's
// repeat_interleave do: 1 2 becomes 1 1 2 2.
func (t *Tensor) Repeat(axis, count int) *Tensor {
	axis = t.axis("repeat", axis)
	return t.copies("repeat", axis+1, count).Flatten(axis, axis+1)
}

// Tile repeats the whole of each of the last axes: 1 2 becomes 1 2 1 2. If there
// are more counts than axes, t gains leading ones.
func (t *Tensor) Tile(counts ...int) *Tensor {
	for t.given("tile").Rank() < len(counts) {
		t = t.ExpandDims(0)
	}
	for i, count := range counts {
		axis := t.Rank() - len(counts) + i
		t = t.copies("tile", axis, count).Flatten(axis, axis+1)
	}
	return t
}

// copies repeats t along a new axis.
func (t *Tensor) copies(op string, axis, count int) *Tensor {
	if count < 0 {
		panic(errs.New(op, "%s cannot be repeated %d times", t.describe(), count))
	}
	return t.ExpandDims(axis).BroadcastTo(slices.Insert(t.Shape(), axis, count)...)
}

// Roll moves the elements shift places along an axis, and brings those that
// pass its end round to its start.
func (t *Tensor) Roll(axis, shift int) *Tensor {
	n := t.shape()[t.axis("roll", axis)]
	if n == 0 || shift%n == 0 {
		return t
	}
	cut := -(shift % n)
	return Concat(axis, t.Slice(axis, cut, n), t.Slice(axis, 0, cut))
}

// withTrailingAxes appends axes of extent 1.
func (t *Tensor) withTrailingAxes(count int) *Tensor {
	return t.Reshape(slices.Concat(t.shape(), slices.Repeat([]int{1}, count))...)
}

// Meshgrid spreads vectors over a grid that has an axis for each, in order.
func Meshgrid(vectors ...*Tensor) []*Tensor {
	shape, grids := make([]int, len(vectors)), make([]*Tensor, len(vectors))
	for i, v := range vectors {
		if v.given("meshgrid").Rank() != 1 {
			panic(errs.New("meshgrid", "needs vectors, not %s", v.describe()))
		}
		shape[i] = v.Size()
	}
	for i, v := range vectors {
		grids[i] = v.withTrailingAxes(len(vectors) - 1 - i).BroadcastTo(shape...)
	}
	return grids
}
