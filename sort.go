package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/sorting"
	"github.com/kiln/kiln/kernel"
)

// Order is the direction of a sort.
type Order bool

// In both orders NaN counts as the greatest value, and equal elements stay in
// the order that they had.
const (
	Ascending  Order = false
	Descending Order = true
)

// Sort returns the elements along an axis in order, and their positions as I64.
func (t *Tensor) Sort(axis int, order Order) (values, positions *Tensor) {
	return t.atPositions(axis, t.leading("sort", axis, t.shape()[t.axis("sort", axis)], order))
}

// ArgSort returns just the positions of Sort.
func (t *Tensor) ArgSort(axis int, order Order) *Tensor {
	return t.leading("argsort", axis, t.shape()[t.axis("argsort", axis)], order)
}

// TopK returns the first k results of a descending Sort. For a small k it takes
// little more than one pass over t.
func (t *Tensor) TopK(axis, k int) (values, positions *Tensor) {
	return t.atPositions(axis, t.leading("topk", axis, k, Descending))
}

// BottomK is like TopK, for an ascending Sort.
func (t *Tensor) BottomK(axis, k int) (values, positions *Tensor) {
	return t.atPositions(axis, t.leading("bottomk", axis, k, Ascending))
}

func (t *Tensor) atPositions(axis int, positions *Tensor) (_, _ *Tensor) {
	values, same := together([]*Tensor{t.picked(axis, positions)}, []*Tensor{positions})
	return values[0], same[0]
}

// picked is TakeAlong for positions that are known to be distinct and in range.
// So it cannot fail, and its gradient has nothing to add up.
func (t *Tensor) picked(axis int, positions *Tensor) *Tensor {
	axis = t.axis("pick", axis)
	n := t.shape()[axis]
	return record(&graph.Op{
		Name: "pick", Kind: graph.Indexed, Params: []int{axis}, Inputs: []*graph.Node{t.node(), positions.node()},
		Element: func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			return in[0].Load(origin(k, in[1], at, axis, n)...)
		},
		Gradient: func(b *Backward) []*Tensor { return []*Tensor{b.Grads[0].unpicked(axis, b.Inputs[1], n), nil} },
	}, t.DType(), positions.shape())
}

// unpicked puts elements back at their positions among n, with zeros between.
func (t *Tensor) unpicked(axis int, positions *Tensor, n int) *Tensor {
	return recordKernel(&graph.Op{
		Name: "unpick", Params: []int{axis}, Inputs: []*graph.Node{t.node(), positions.node()}, ReadsOnce: everyInput,
		Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) {
			all, shape := out[0], out[0].Shape()
			if in[0].Dim(axis) < n { // an output can be stored only once
				all = k.Temp(out[0].DType().Computed(), shape...)
				k.Each(shape, func(at kernel.Index) { all.Store(k.Const(all.DType(), 0), at...) })
			}
			k.Each(in[0].Shape(), func(at kernel.Index) { all.Store(in[0].Load(at...), origin(k, in[1], at, axis, n)...) })
			if all != out[0] {
				k.Each(shape, func(at kernel.Index) { out[0].Store(all.Load(at...), at...) })
			}
		},
		Gradient: func(b *Backward) []*Tensor { return []*Tensor{b.Grads[0].picked(axis, b.Inputs[1]), nil} },
	}, t.DType(), t.shapeWith(axis, n)...)
}

// origin returns where the element at a place was picked from.
func origin(k *kernel.Builder, positions *kernel.Buffer, at kernel.Index, axis, n int) kernel.Index {
	from := slices.Clone(at)
	from[axis] = positions.Load(at...).Min(k.Param(n).Sub(1)).Max(0)
	return from
}

// leading returns the positions of the first count elements in an order.
func (t *Tensor) leading(op string, axis, count int, order Order) *Tensor {
	axis = t.axis(op, axis)
	outer, n, inner := t.around(axis)
	if count < 0 || count > n {
		panic(errs.New(op, "axis %d of %s does not have %d elements", axis, t.describe(), count))
	}
	return recordKernel(&graph.Op{
		Name: op, Identity: hashOf(order), Inputs: []*graph.Node{t.sortable(op, axis).Reshape(outer, n, inner).node()},
		Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) {
			sorting.Kernel(k, in[0], out[0], order == Descending)
		},
	}, I32, outer, count, inner).Reshape(t.shapeWith(axis, count)...).Cast(I64)
}

func (t *Tensor) sortable(op string, axis int) *Tensor {
	if t.Dim(axis) > sorting.MaxLength {
		panic(errs.New(op, "axis %d of %s is longer than 2^29", axis, t.describe()))
	}
	return t.Cast(max(t.DType(), U8))
}

// Median returns the middle element along an axis, or the lower of the two, and
// drops the axis. It is NaN if any element is.
func (t *Tensor) Median(axis int) *Tensor {
	order := t.wholeOrder("median", axis)
	middle, last := (t.Dim(axis)-1)/2, t.Dim(axis)-1
	return t.ranked(axis, order, middle).orNaN(t.ranked(axis, order, last))
}

// Quantile returns the value that a share q of the elements along an axis lie
// below, between the two nearest, and drops the axis. It is NaN if any element is.
func (t *Tensor) Quantile(axis int, q float64) *Tensor {
	order := t.wholeOrder("quantile", axis)
	if !(q >= 0 && q <= 1) {
		panic(errs.New("quantile", "q is %v, not from 0 to 1", q))
	}
	last := t.Dim(axis) - 1
	rank := q * float64(last)
	below := int(rank)
	value := t.ranked(axis, order, below).Cast(floatOf(t.DType()))
	if weight := rank - float64(below); weight > 0 {
		value = value.Lerp(t.ranked(axis, order, below+1), weight)
	}
	return value.orNaN(t.ranked(axis, order, last))
}

// wholeOrder is an ascending ArgSort of an axis that must not be empty.
func (t *Tensor) wholeOrder(op string, axis int) *Tensor {
	n := t.shape()[t.axis(op, axis)]
	if n == 0 {
		panic(errs.New(op, "%s has no elements along axis %d", t.describe(), axis))
	}
	return t.leading(op, axis, n, Ascending)
}

func (t *Tensor) ranked(axis int, order *Tensor, rank int) *Tensor {
	return t.picked(axis, order.Slice(axis, rank, rank+1)).Squeeze(axis)
}

func (t *Tensor) orNaN(greatest *Tensor) *Tensor { return Where(greatest.IsNaN(), greatest, t) }

// SearchSorted returns, as I64, how many elements of the last axis of t are less
// than each of the values. That axis must be ascending. Either t is a vector,
// or its other axes are those of the values.
func (t *Tensor) SearchSorted(values *Tensor) *Tensor {
	const op = "searchsorted"
	dt, last := promote(op, t, values), t.axis(op, -1)
	if last > 0 && (values.Rank() != t.Rank() || !slices.Equal(t.shapeWith(last), values.shapeWith(last))) {
		panic(errs.New(op, "%s and the values %s differ other than in the last axis", t.describe(), values.describe()))
	}
	lists, n, _ := t.around(last)
	sought := values.Cast(max(dt, U8)).Reshape(lists, values.Size()/max(lists, 1))
	return record(&graph.Op{
		Name: op, Kind: graph.Indexed, Inputs: []*graph.Node{t.Cast(dt).sortable(op, last).Reshape(lists, n).keys().node(), sought.node()},
		Element: func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			key := sorting.Key(in[1].Load(at...))
			return sorting.Search(k, n, func(i kernel.Value) kernel.Value { return in[0].LoadOr(0, at[0], i).Less(key) })
		},
	}, I32, sought.shape()).Reshape(values.shape()...).Cast(I64)
}

// keys returns integers that are ordered as t's elements are.
func (t *Tensor) keys() *Tensor {
	return pointwise("key", sorting.KeyType(t.DType()), func(_ *kernel.Builder, x []kernel.Value) kernel.Value { return sorting.Key(x[0]) }, nil, t)
}
