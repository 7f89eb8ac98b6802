package kiln

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/reduce"
	"github.com/kiln/kiln/kernel"
)

// MaskedFill returns t with a value wherever the mask, which is broadcast to
// t's shape, is true.
func (t *Tensor) MaskedFill(mask *Tensor, value Operand) *Tensor {
	promote("maskedfill", t, mask, value)
	t.requireMask("maskedfill", mask)
	return Where(mask, value, t)
}

func (t *Tensor) requireMask(op string, mask *Tensor) {
	if requireBool(op, mask); !mask.broadcastsTo(t.shape()) {
		panic(errs.New(op, "the mask %s does not broadcast to %s", mask.describe(), t.describe()))
	}
}

// MaskedSelect returns a vector of the elements, in row-major order, at which
// the mask is true. It reads the mask to find the length, so in a compiled
// function the mask must be a constant.
func (t *Tensor) MaskedSelect(mask *Tensor) *Tensor {
	promote("maskedselect", t, mask)
	t.requireMask("maskedselect", mask)
	return t.Reshape(t.Size()).Take(0, truePositions("maskedselect", mask.BroadcastTo(t.shape()...)))
}

// NonZero returns, as I64 [count, rank], the positions of the elements that are
// not zero, in row-major order. It reads t to find the count, so in a compiled
// function t must be a constant.
func (t *Tensor) NonZero() *Tensor {
	flat := truePositions("nonzero", t.given("nonzero").Cast(Bool))
	if t.Rank() == 0 || flat.Size() == 0 {
		return Zeros(I64, flat.Size(), t.Rank()).placed(t.n.Device)
	}
	position := make([]*Tensor, t.Rank())
	for axis, extent := range slices.Backward(t.shape()[1:]) {
		position[axis+1], flat = flat.Mod(extent), flat.FloorDiv(extent)
	}
	position[0] = flat
	return Stack(1, position...)
}

// truePositions returns the numbers of the true elements of a mask.
func truePositions(op string, mask *Tensor) *Tensor {
	if mask.n.Traced {
		panic(errs.New(op, "cannot be compiled, since the shape of its result depends on the data; use Where or MaskedFill, or pass the result in"))
	}
	mask = mask.Reshape(mask.Size())
	count := mask.Sum()
	must(Eval(mask, count))
	return recordKernel(&graph.Op{
		Name: op, Inputs: []*graph.Node{mask.node()},
		Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) { reduce.TruePositions(k, in[0], out[0]) },
	}, I64, int(count.Item()))
}

// OneHot returns I64 [..., classes], which is 1 at each of the integers t and 0
// elsewhere. One that is not a class is an error in the data.
func (t *Tensor) OneHot(classes int) *Tensor {
	if requireIndices("onehot", t); classes < 0 || classes > math.MaxInt32 {
		panic(errs.New("onehot", "there cannot be %d classes", classes))
	}
	wide := max(t.DType(), I32)
	op := pointwiseOp("onehot", func(k *kernel.Builder, x []kernel.Value) kernel.Value {
		k.Check(x[0].GreaterEqual(0).And(x[0].Less(classes)), fmt.Sprintf("a one-hot index is out of range for %d classes", classes))
		return x[0]
	}, nil, t.Cast(wide))
	op.Params = []int{classes}
	checked := record(op, wide, t.shape())
	return checked.ExpandDims(-1).Equal(Arange(I32, classes)).Cast(I64)
}

// NaNToNum replaces NaN, +Inf and -Inf with the given numbers.
func (t *Tensor) NaNToNum(nan, positive, negative float64) *Tensor {
	if !t.notComplex("nantonum").DType().IsFloat() {
		return t
	}
	wide := t.DType().Computed()
	return pointwise("nantonum", t.DType(),
		func(_ *kernel.Builder, x []kernel.Value) kernel.Value {
			infinite := x[0].Abs().Equal(math.Inf(1))
			return x[0].IsNaN().Select(x[1], infinite.Select(x[0].Greater(0).Select(x[2], x[3]), x[0]))
		},
		func(b *Backward) []*Tensor { return []*Tensor{Where(b.Inputs[0].IsFinite(), b.Grads[0], 0)} },
		t, Scalar(wide, nan), Scalar(wide, positive), Scalar(wide, negative))
}
