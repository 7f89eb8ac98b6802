package kiln

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/plan"
	"github.com/kiln/kiln/kernel"
)

// alias returns a new node on a device, with t's elements in the same order.
func (t *Tensor) alias(name string, shape []int, on *graph.Device, gradient rule) *Tensor {
	return tensorOf(graph.Alias(&graph.Op{Name: name, Kind: graph.Reshape, Inputs: []*graph.Node{t.node()}, Gradient: gradient}, t.DType(), shape, on))
}

// view records an op whose element at a position is t's at locate of it.
// Params must determine locate. The gradient of t is undo of the view's.
func (t *Tensor) view(name string, shape, params []int, locate func(k *kernel.Builder, at kernel.Index) kernel.Index, undo func(g *Tensor) *Tensor) *Tensor {
	return record(&graph.Op{
		Name: name, Kind: graph.View, Params: params, Inputs: []*graph.Node{t.node()},
		Element: func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			return in[0].Load(locate(k, slices.Clone(at))...)
		},
		Gradient: func(b *Backward) []*Tensor { return []*Tensor{undo(b.Grads[0])} },
	}, t.DType(), shape)
}

// Reshape returns the same elements, in row-major order, in another shape. One
// extent may be -1, which stands for whatever is left if no other is 0.
func (t *Tensor) Reshape(shape ...int) *Tensor {
	to := slices.Clone(shape)
	free := slices.Index(to, -1)
	if free >= 0 {
		to[free] = 1
	}
	size := t.given("reshape").Size()
	refuse := func() { panic(errs.New("reshape", "%s cannot take the shape %v", t.describe(), slices.Clone(shape))) }
	if slices.ContainsFunc(to, func(extent int) bool { return extent < 0 || extent == 0 && free >= 0 }) {
		refuse()
	}
	requireShape("reshape", to)
	if free >= 0 {
		to[free] = size / graph.Size(to)
	}
	if graph.Size(to) != size {
		refuse()
	}
	if slices.Equal(to, t.shape()) {
		return t
	}
	if op := t.n.Op(); op != nil && op.Call == nil && op.Name == "reshape" {
		return tensorOf(op.Inputs[0]).Reshape(to...)
	}
	return t.alias("reshape", to, t.n.Device, func(b *Backward) []*Tensor { return []*Tensor{b.Grads[0].Reshape(b.Inputs[0].shape()...)} })
}

// ExpandDims inserts an axis of extent 1, which has the given number in the result.
func (t *Tensor) ExpandDims(axis int) *Tensor { return t.expanded("expanddims", axis) }

func (t *Tensor) expanded(op string, axis int) *Tensor {
	rank := t.given(op).Rank() + 1
	if axis < -rank || axis >= rank {
		panic(errs.New(op, "axis %d is out of range for %s", axis, t.describe()))
	}
	return t.Reshape(slices.Insert(t.Shape(), (axis+rank)%rank, 1)...)
}

// Squeeze removes an axis of extent 1.
func (t *Tensor) Squeeze(axis int) *Tensor {
	if axis = t.axis("squeeze", axis); t.shape()[axis] != 1 {
		panic(errs.New("squeeze", "axis %d of %s does not have extent 1", axis, t.describe()))
	}
	return t.Reshape(t.shapeWith(axis)...)
}

// Permute reorders the axes, as NumPy's transpose does: axis i of the result is
// axes[i] of t. With no axes it reverses them. To exchange two, use SwapAxes or T.
func (t *Tensor) Permute(axes ...int) *Tensor {
	rank := t.given("permute").Rank()
	order, inverse, shape := ints.UpTo(rank), make([]int, rank), make([]int, rank)
	slices.Reverse(order)
	if len(axes) > 0 {
		order = t.distinctAxes("permute", axes)
	}
	if len(order) != rank {
		panic(errs.New("permute", "%v does not name each axis of %s", axes, t.describe()))
	}
	if slices.IsSorted(order) {
		return t
	}
	for i, axis := range order {
		inverse[axis], shape[i] = i, t.shape()[axis]
	}
	if original := t.transposeOf(inverse); original != nil {
		return original
	}
	return t.view("transpose", shape, order, func(_ *kernel.Builder, at kernel.Index) kernel.Index {
		from := make(kernel.Index, rank)
		for i, axis := range order {
			from[axis] = at[i]
		}
		return from
	}, func(g *Tensor) *Tensor { return g.Permute(inverse...) })
}

// transposeOf returns x if t is known to be x.Permute(order...).
func (t *Tensor) transposeOf(order []int) *Tensor {
	if op := t.n.Op(); op != nil && op.Kind == graph.View && op.Name == "transpose" && slices.Equal(op.Params, order) {
		return tensorOf(op.Inputs[0])
	}
	return nil
}

func swappedOrder(rank, a, b int) []int {
	order := ints.UpTo(rank)
	order[a], order[b] = b, a
	return order
}

func (t *Tensor) distinctAxes(op string, axes []int) []int {
	distinct := make([]int, len(axes))
	for i, axis := range axes {
		if distinct[i] = t.axis(op, axis); slices.Contains(distinct[:i], distinct[i]) {
			panic(errs.New(op, "%v names an axis of %s twice", slices.Clone(axes), t.describe()))
		}
	}
	return distinct
}

// SwapAxes exchanges two axes.
func (t *Tensor) SwapAxes(a, b int) *Tensor {
	a, b = t.axis("swapaxes", a), t.axis("swapaxes", b)
	return t.Permute(swappedOrder(t.Rank(), a, b)...)
}

// T exchanges the last two axes.
func (t *Tensor) T() *Tensor { return t.SwapAxes(t.axis("transpose", -2), -1) }

// BroadcastTo repeats t along new leading axes, and along its axes of extent 1.
func (t *Tensor) BroadcastTo(shape ...int) *Tensor {
	from, shape := t.given("broadcast").shape(), slices.Clone(shape)
	if !t.broadcastsTo(shape) {
		panic(errs.New("broadcast", "%s cannot be broadcast to %v", t.describe(), shape))
	}
	if slices.Equal(from, shape) {
		return t
	}
	return t.view("broadcast", shape, nil,
		func(k *kernel.Builder, at kernel.Index) kernel.Index { return plan.Broadcast(k, at, from) },
		func(g *Tensor) *Tensor { return g.sumTo(from) })
}

// Slice returns positions from up to but not including to along an axis. A
// negative position counts from the end.
func (t *Tensor) Slice(axis, from, to int) *Tensor {
	axis = t.axis("slice", axis)
	n := t.shape()[axis]
	start, end := fromEnd(from, n), fromEnd(to, n)
	if start < 0 || start > end || end > n {
		panic(errs.New("slice", "%d:%d is out of range for axis %d of %s", from, to, axis, t.describe()))
	}
	if extent := end - start; start > 0 && t.isWindow(axis, extent) {
		return t.window(axis, start, extent)
	}
	return t.slice(axis, start, end)
}

func (t *Tensor) slice(axis, start, end int) *Tensor {
	n := t.shape()[axis]
	if end-start == n {
		return t
	}
	return t.view("slice", t.shapeWith(axis, end-start), []int{axis, start}, func(_ *kernel.Builder, at kernel.Index) kernel.Index {
		at[axis] = at[axis].Add(start)
		return at
	}, func(g *Tensor) *Tensor { return g.unsliced(axis, start, n-end, false) })
}

// isWindow reports whether a part of an axis is one of many that a loop might visit, and so small
// that compiling for each would cost more than the work on it.
func (t *Tensor) isWindow(axis, extent int) bool {
	const fewestPlaces, mostElements = 9, 1 << 20
	n := t.shape()[axis]
	return extent > 0 && fewestPlaces*extent <= n && n <= math.MaxInt32 && t.Size()/n*extent <= mostElements
}

// window is a slice whose start is passed at run time.
func (t *Tensor) window(axis, start, extent int) *Tensor {
	last := t.shape()[axis] - extent
	return record(&graph.Op{
		Name: "window", Kind: graph.View, Params: []int{axis}, Offsets: []int32{int32(start)}, Inputs: []*graph.Node{t.node()},
		Element: func(_ *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			at = slices.Clone(at)
			at[axis] = at[axis].Add(plan.LoadOffset(in[1], last))
			return in[0].Load(at...)
		},
		Gradient: func(b *Backward) []*Tensor { return []*Tensor{b.Grads[0].unsliced(axis, start, last-start, true)} },
	}, t.DType(), t.shapeWith(axis, extent))
}

// fromEnd counts a negative position from the end of n.
func fromEnd(i, n int) int {
	if i < 0 {
		return i + n
	}
	return i
}

// Index returns position i along an axis, without that axis. A negative i
// counts from the end.
func (t *Tensor) Index(axis, i int) *Tensor {
	axis = t.axis("index", axis)
	n := t.shape()[axis]
	if i < -n || i >= n {
		panic(errs.New("index", "%d is out of range for axis %d of %s", i, axis, t.describe()))
	}
	i = (i + n) % n
	return t.Slice(axis, i, i+1).Squeeze(axis)
}

// Split cuts t along an axis into parts of the given sizes.
func (t *Tensor) Split(axis int, sizes ...int) []*Tensor {
	axis = t.axis("split", axis)
	left := t.shape()[axis]
	for _, size := range sizes {
		if size < 0 || size > left {
			left = -1
			break
		}
		left -= size
	}
	if left != 0 {
		panic(errs.New("split", "the sizes %v do not add up to axis %d of %s", slices.Clone(sizes), axis, t.describe()))
	}
	parts, start, cut := make([]*Tensor, len(sizes)), 0, t.slice
	if len(sizes) > fewParts {
		cut = t.Slice
	}
	for i, size := range sizes {
		parts[i], start = cut(axis, start, start+size), start+size
	}
	return parts
}

// Flip reverses an axis.
func (t *Tensor) Flip(axis int) *Tensor {
	axis = t.axis("flip", axis)
	last := t.shape()[axis] - 1
	return t.view("flip", t.shape(), []int{axis}, func(k *kernel.Builder, at kernel.Index) kernel.Index {
		at[axis] = k.Int(last).Sub(at[axis])
		return at
	}, func(g *Tensor) *Tensor { return g.Flip(axis) })
}
