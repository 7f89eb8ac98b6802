package nn

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// maxPoolOp finds the greatest element of each window of volumes [count, depth, height, width],
// and its position in its volume.
type maxPoolOp struct {
	poolWindows
	withIndices bool // otherwise only the gradient reads them, and inference does not compute them
}

func (op maxPoolOp) Saved() int {
	if op.withIndices {
		return 0
	}
	return 1
}

// Define pools the last axis first, so that ties go to the first element in row-major order.
func (op maxPoolOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	y := in[0]
	indices := kiln.Arange(indexType(op.volume()), op.volume()).Reshape(y.Shape()[1:]...).BroadcastTo(y.Shape()...)
	for i := len(op.axes) - 1; i >= len(op.axes)-op.pooled; i-- {
		a, taps := op.axes[i], i+2
		windows, inside := a.gather(y, i+1)
		places, _ := a.gather(indices, i+1)
		windows = kiln.Where(inside, windows, math.Inf(-1))
		tap := withTrailingAxes(kiln.Arange(kiln.I32, a.taps()), len(op.axes)-1-i)
		greatest := windows.Equal(windows.StopGradient().Max(taps).ExpandDims(taps)).And(inside)
		first, lastNaN := kiln.Where(greatest, tap, a.taps()-1).Min(taps), kiln.Where(windows.IsNaN(), tap, -1).Max(taps)
		chosen := kiln.Where(lastNaN.Less(0), first, lastNaN).ExpandDims(taps)
		y, indices = windows.TakeAlong(taps, chosen).Squeeze(taps), places.TakeAlong(taps, chosen).Squeeze(taps)
	}
	return []*kiln.Tensor{y, indices}
}

func (maxPoolOp) ReadsOnce(int) bool { return true }

func (op maxPoolOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	x, indices, sides := in[0], out[1], op.forward()
	number := func(at kernel.Index) kernel.Value { return k.Ravel(at, x.Shape()[1:]...).Cast(indices.DType()) }
	boxFold{
		from: in, to: out, sides: sides,
		start: func(at kernel.Index) []kernel.Value {
			corner := make(kernel.Index, len(at))
			for axis, side := range sides {
				corner[axis], _ = side.inside(at[axis], x.Dim(axis+1))
			}
			return []kernel.Value{k.Const(x.DType(), math.Inf(-1)), number(corner)}
		},
		step: func(best, loaded []kernel.Value, _, from kernel.Index) []kernel.Value {
			wins := loaded[0].Greater(best[0]).Or(loaded[0].IsNaN())
			return []kernel.Value{wins.Select(loaded[0], best[0]), wins.Select(number(from), best[1])}
		},
		together: func(_ kernel.Index, reduce boxReducer) []kernel.Value {
			greatest := reduce(k.Const(x.DType(), math.Inf(-1)), func(a, b kernel.Value) kernel.Value { return a.IsNaN().Select(a, a.Max(b)) }, asLoaded)
			// The least rank wins, and that of a NaN is its number with the bits inverted.
			loses := k.Const(indices.DType(), op.volume())
			rank := reduce(loses, func(a, b kernel.Value) kernel.Value { return a.Min(b) }, func(loaded []kernel.Value, from kernel.Index) kernel.Value {
				return loaded[0].IsNaN().Select(number(from).Xor(-1), loaded[0].Equal(greatest).Select(number(from), loses))
			})
			return []kernel.Value{greatest, rank.Max(rank.Xor(-1))}
		},
	}.launch(k)
}

func (op maxPoolOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	return kiln.Apply(maxPoolBackwardOp{op.poolWindows}, b.Grads[0], slices.Concat(b.Outputs, b.Saved)[1])
}

// maxPoolBackwardOp takes the gradient of maxPoolOp's result, and its indices.
type maxPoolBackwardOp struct{ poolWindows }

func (op maxPoolBackwardOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	dy, indices := in[0], in[1]
	count, outputs := dy.Dim(0), volume(dy.Shape()[1:])
	dx := kiln.Zeros(dy.DType(), count, op.volume()).ScatterAdd(1, indices.Reshape(count, outputs), dy.Reshape(count, outputs))
	return []*kiln.Tensor{op.volumes(dx)}
}

func (maxPoolBackwardOp) ReadsOnce(int) bool { return true }

func (op maxPoolBackwardOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	sumOfBoxes(k, in, out[0], op.backward(), func(loaded []kernel.Value, at kernel.Index) kernel.Value {
		dy, index := loaded[0], loaded[1]
		return index.Equal(k.Ravel(at, out[0].Shape()[1:]...).Cast(index.DType())).Select(dy, 0)
	}).launch(k)
}
