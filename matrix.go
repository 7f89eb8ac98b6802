package kiln

import (
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/kernel"
)

// diagonals numbers the diagonals of a matrix: 0 is the main one, and those above are positive.
func diagonals(rows, columns int) *Tensor {
	return record(&graph.Op{
		Name: "diagonals", Kind: graph.Indexed,
		Element: func(_ *kernel.Builder, _ []*kernel.Buffer, at kernel.Index) kernel.Value { return at[1].Sub(at[0]) },
	}, I32, []int{rows, columns})
}

// matrixExtents returns the extents of t's last two axes.
func (t *Tensor) matrixExtents(op string) (rows, columns int) {
	if t.given(op).Rank() < 2 {
		panic(errs.New(op, "needs a matrix or a batch of them, not %s", t.describe()))
	}
	return t.Dim(-2), t.Dim(-1)
}

// Tril zeroes what lies above a diagonal of the last two axes. Diagonal 0 is
// the main one, and those above it are positive.
func (t *Tensor) Tril(diagonal int) *Tensor {
	return Where(diagonals(t.matrixExtents("tril")).LessEqual(diagonal), t, false)
}

// Triu is like Tril, for what lies below.
func (t *Tensor) Triu(diagonal int) *Tensor {
	return Where(diagonals(t.matrixExtents("triu")).GreaterEqual(diagonal), t, false)
}

// Diagonal returns a diagonal of the last two axes in their place, numbered as in Tril.
func (t *Tensor) Diagonal(diagonal int) *Tensor {
	rows, columns := t.matrixExtents("diagonal")
	top, left := -max(min(diagonal, 0), -rows), min(max(diagonal, 0), columns)
	n, last := min(rows-top, columns-left), t.Rank()-1
	square := t.Slice(-2, top, top+n).Slice(-1, left, left+n)
	return square.view("diagonal", square.shapeWith(last), nil,
		func(_ *kernel.Builder, at kernel.Index) kernel.Index { return append(at, at[last-1]) }, (*Tensor).DiagEmbed)
}

// DiagEmbed returns square matrices that have t's last axis on their diagonals,
// and zeros elsewhere.
func (t *Tensor) DiagEmbed() *Tensor {
	last := t.axis("diagembed", -1)
	return record(&graph.Op{
		Name: "diagembed", Kind: graph.Indexed, Linear: true, Inputs: []*graph.Node{t.node()},
		Element: func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			return at[last].Equal(at[last+1]).Select(in[0].Load(at[:last+1]...), k.Const(in[0].DType(), false))
		},
		Gradient: func(b *Backward) []*Tensor { return []*Tensor{b.Grads[0].Diagonal(0)} },
	}, t.DType(), append(t.Shape(), t.Dim(last)))
}

// Trace sums the main diagonal of the last two axes.
func (t *Tensor) Trace() *Tensor {
	t.matrixExtents("trace")
	return t.Diagonal(0).Sum(-1)
}

// Outer returns the product of each element of t with each of u, in an array
// that has the axes of t and then those of u.
func (t *Tensor) Outer(u *Tensor) *Tensor {
	numeric("outer", t, u)
	return t.withTrailingAxes(u.Rank()).Mul(u)
}
