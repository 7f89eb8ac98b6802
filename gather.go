package kiln

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/scatter"
	"github.com/kiln/kiln/kernel"
)

// Take returns the slices of t at the given positions along an axis, which the
// axes of indices replace. An index that is negative or too large is an error.
func (t *Tensor) Take(axis int, indices *Tensor) *Tensor {
	axis = t.axis("take", axis)
	rows, picks := t.forEverySlice("take", axis, indices)
	return gather("take", rows, picks).Reshape(t.shapeWith(axis, indices.shape()...)...)
}

// TakeAlong returns the element of t at the position that each index gives
// along an axis. The other axes of indices are broadcast to those of t.
func (t *Tensor) TakeAlong(axis int, indices *Tensor) *Tensor {
	axis = t.axis("takealong", axis)
	rows, picks := t.forEachElement("takealong", axis, indices)
	return gather("takealong", rows, picks).Reshape(t.shapeWith(axis, picks.Dim(1))...)
}

// IndexAdd returns t with updates added to the slices that Take would return.
// Updates to one place are added in order, so the result is reproducible.
func (t *Tensor) IndexAdd(axis int, indices, updates *Tensor) *Tensor {
	axis = t.axis("indexadd", axis)
	rows, picks := t.forEverySlice("indexadd", axis, indices)
	return t.scattered("indexadd", rows, picks, updates, t.shapeWith(axis, indices.shape()...))
}

// ScatterAdd returns t with updates added to the elements that TakeAlong would
// return. Updates to one place are added in order.
func (t *Tensor) ScatterAdd(axis int, indices, updates *Tensor) *Tensor {
	axis = t.axis("scatteradd", axis)
	rows, picks := t.forEachElement("scatteradd", axis, indices)
	return t.scattered("scatteradd", rows, picks, updates, t.shapeWith(axis, picks.Dim(1)))
}

// IndexCopy returns t with updates in place of the slices that Take would
// return. Of several updates to one place, the last is kept.
func (t *Tensor) IndexCopy(axis int, indices, updates *Tensor) *Tensor {
	axis = t.axis("indexcopy", axis)
	rows, picks := t.forEverySlice("indexcopy", axis, indices)
	return replaceAt("indexcopy", rows, picks, fitUpdates("indexcopy", updates, t.shapeWith(axis, indices.shape()...))).Reshape(t.shape()...)
}

// Scatter returns t with updates in place of the elements that TakeAlong would
// return. Of several updates to one place, the last is kept.
func (t *Tensor) Scatter(axis int, indices, updates *Tensor) *Tensor {
	axis = t.axis("scatter", axis)
	rows, picks := t.forEachElement("scatter", axis, indices)
	return replaceAt("scatter", rows, picks, fitUpdates("scatter", updates, t.shapeWith(axis, picks.Dim(1)))).Reshape(t.shape()...)
}

// replaceAt puts updates in place of rows.
func replaceAt(op string, rows, picks, updates *Tensor) *Tensor {
	dt := promote(op, rows, updates)
	if picks.Dim(1) == 0 {
		return rows.Cast(dt)
	}
	return scatterKernel(op, rows.Cast(dt), picks, updates.Cast(dt).Reshape(picks.shape()...), true)
}

// replacedGradients gives the gradient of each place to its last update, if it has any.
func replacedGradients(op string, g, picks *Tensor) (rows, updates *Tensor) {
	own := picks
	if picksSlices(op) && picks.Size() > 0 {
		own = picks.Slice(0, 0, 1).Slice(2, 0, 1)
	}
	numbers := Arange(I32, own.Dim(1)).Reshape(own.Dim(1), 1).BroadcastTo(own.shape()...)
	last := scatterKernel(op, Full(I32, -1, own.shapeWith(1, g.Dim(1))...), own, numbers, true)
	return Where(last.Less(0), g, 0), Where(gather(op, last, own).Equal(numbers), gather(op, g, picks), 0)
}

func fitUpdates(op string, updates *Tensor, shape []int) *Tensor {
	if !updates.given(op).broadcastsTo(shape) {
		panic(errs.New(op, "the updates %s do not broadcast to %v", updates.describe(), shape))
	}
	return updates.BroadcastTo(shape...)
}

// forEverySlice returns t as [outer, n, inner], and indices as [outer, m, inner].
func (t *Tensor) forEverySlice(op string, axis int, indices *Tensor) (rows, picks *Tensor) {
	requireIndices(op, indices)
	outer, n, inner := t.around(axis)
	return t.Reshape(outer, n, inner), indices.Reshape(indices.Size(), 1).BroadcastTo(outer, indices.Size(), inner)
}

// picksSlices reports whether an op's indices come from forEverySlice.
func picksSlices(op string) bool { return op == "take" || op == "indexadd" || op == "indexcopy" }

// forEachElement is like forEverySlice, for indices that have t's axes.
func (t *Tensor) forEachElement(op string, axis int, indices *Tensor) (rows, picks *Tensor) {
	requireIndices(op, indices)
	if indices.Rank() != t.Rank() || !indices.broadcastsTo(t.shapeWith(axis, indices.Dim(axis))) {
		panic(errs.New(op, "the indices %s do not match %s apart from axis %d", indices.describe(), t.describe(), axis))
	}
	outer, n, inner := t.around(axis)
	m := indices.Dim(axis)
	return t.Reshape(outer, n, inner), indices.BroadcastTo(t.shapeWith(axis, m)...).Reshape(outer, m, inner)
}

func (t *Tensor) broadcastsTo(shape []int) bool {
	both, ok := broadcastShapes(t.shape(), shape)
	return ok && slices.Equal(both, shape)
}

func requireIndices(op string, indices *Tensor) {
	if !indices.given(op).DType().IsInteger() {
		panic(errs.New(op, "indices must be integers, not %s", indices.describe()))
	}
}

const outOfRange = "an index is out of range for an axis of size %d"

// checkedPick returns the index at a position, and whether it is below n.
func checkedPick(k *kernel.Builder, picks *kernel.Buffer, at kernel.Index, n int) (i, ok kernel.Value) {
	i = picks.Load(at...).Cast(I64)
	ok = i.GreaterEqual(0).And(i.Less(n))
	k.Check(ok, fmt.Sprintf(outOfRange, n))
	return i, ok
}

func gather(op string, rows, picks *Tensor) *Tensor {
	return record(&graph.Op{
		Name: op, Kind: graph.Indexed, Linear: true, Inputs: []*graph.Node{rows.node(), picks.node()},
		Element: func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			row, _ := checkedPick(k, in[1], at, in[0].Dim(1))
			return in[0].LoadOr(0, at[0], row, at[2])
		},
		Gradient: func(b *Backward) []*Tensor {
			return []*Tensor{addAt(op, zerosLike(b.Inputs[0]), b.Inputs[1], b.Grads[0]), nil}
		},
	}, rows.DType(), picks.shape())
}

func (t *Tensor) scattered(op string, rows, picks, updates *Tensor, shape []int) *Tensor {
	dt := numeric(op, t, updates)
	return addAt(op, rows.Cast(dt), picks, fitUpdates(op, updates, shape).Cast(dt).Reshape(picks.shape()...)).Reshape(t.shape()...)
}

func addAt(op string, rows, picks, updates *Tensor) *Tensor {
	return scatterKernel(op, rows, picks, updates, false)
}

// scatterKernel adds updates to rows, or replaces those.
func scatterKernel(op string, rows, picks, updates *Tensor, replace bool) *Tensor {
	if rows.Size() == 0 && picks.Size() > 0 { // no kernel would run to find this out
		panic(errs.New(op, outOfRange, 0))
	}
	return recordKernel(&graph.Op{
		Name: op, Inputs: []*graph.Node{rows.node(), picks.node(), updates.node()},
		Identity: hashOf(replace), Linear: true, ReadsOnce: everyInput,
		Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) {
			scatter.Kernel(k, scatter.Problem{
				Rows: in[0], Updates: in[2], Result: out[0], Shared: picksSlices(op), Replace: replace,
				Pick: func(at kernel.Index) (row, ok kernel.Value) { return checkedPick(k, in[1], at, in[0].Dim(1)) },
			})
		},
		Gradient: func(b *Backward) []*Tensor {
			if replace {
				rows, updates := replacedGradients(op, b.Grads[0], b.Inputs[1])
				return []*Tensor{rows, nil, updates}
			}
			return []*Tensor{b.Grads[0], nil, gather(op, b.Grads[0], b.Inputs[1])}
		},
	}, rows.DType(), rows.shape()...)
}
