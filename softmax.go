package kiln

import (
	"math"

	"github.com/kiln/kiln/kernel"
)

// LogSumExp returns log(sum(exp(t))) along an axis, without overflow, and drops the axis.
func (t *Tensor) LogSumExp(axis int) *Tensor {
	axis = t.axis("logsumexp", axis)
	return t.widened("logsumexp", func(x *Tensor) *Tensor {
		shift := x.peak(axis)
		return x.Sub(shift).Exp().Sum(axis).Log().Add(shift.Squeeze(axis))
	})
}

// Softmax returns exp(t), scaled to add up to 1 along an axis.
func (t *Tensor) Softmax(axis int) *Tensor { return t.softmax("softmax", axis, softmaxOp{}) }

// LogSoftmax returns the logarithm of Softmax, accurately.
func (t *Tensor) LogSoftmax(axis int) *Tensor {
	return t.softmax("logsoftmax", axis, softmaxOp{log: true})
}

// Rows of these lengths are worth a task each, and stay in its cache.
const shortestSoftmax, longestSoftmax = 8, 1 << 18

func (t *Tensor) softmax(name string, axis int, op softmaxOp) *Tensor {
	axis = t.notComplex(name).axis(name, axis)
	outer, n, inner := t.around(axis)
	x := t.Cast(floatOf(t.DType()))
	if inner > 1 || n < shortestSoftmax || n > longestSoftmax || outer*inner == 0 {
		return op.along(x, axis)
	}
	return Apply(op, x.Reshape(outer, n))[0].Reshape(t.shape()...)
}

// peak returns what to subtract along an axis so that exp does not overflow.
func (t *Tensor) peak(axis int) *Tensor {
	if t.shape()[axis] == 0 {
		return Zeros(t.DType(), t.shapeWith(axis, 1)...)
	}
	return t.StopGradient().Max(axis).ExpandDims(axis).function("peak", finiteOrZero, flat)
}

func finiteOrZero(x kernel.Value) kernel.Value { return x.Abs().Less(math.Inf(1)).Select(x, 0) }

// softmaxOp works on the rows of a matrix. Its gradient needs only its result.
type softmaxOp struct{ log bool }

func (op softmaxOp) along(t *Tensor, axis int) *Tensor {
	return t.widened("softmax", func(x *Tensor) *Tensor {
		shifted := x.Sub(x.peak(axis))
		e := shifted.Exp()
		if op.log {
			return shifted.Sub(e.Sum(axis).Log().ExpandDims(axis))
		}
		return e.Div(e.Sum(axis).ExpandDims(axis))
	})
}

func (op softmaxOp) Define(in []*Tensor) []*Tensor { return []*Tensor{op.along(in[0], 1)} }

func (op softmaxOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	x, y, n := in[0].Along(1), out[0], in[0].Dim(1)
	k.Rows([]int{x.Dim(0)}, n, func(task kernel.Index) {
		row := task[0]
		// A CPU keeps the row and then its exponentials, which a GPU sooner computes again.
		keep, term := func(v, _ kernel.Value) {}, func(i kernel.Value) kernel.Value { return x.Load(row, i) }
		if !k.OnGPU() {
			kept := k.Local(x.DType().Computed(), n)
			keep, term = func(v, i kernel.Value) { kept.Store(v, i) }, func(i kernel.Value) kernel.Value { return kept.Load(i) }
		}
		peak := k.Fold(n, k.Const(x.DType(), math.Inf(-1)), func(a, b kernel.Value) kernel.Value { return a.Max(b) },
			func(i kernel.Value) kernel.Value {
				keep(x.Load(row, i), i)
				return x.Load(row, i)
			})
		peak = finiteOrZero(peak)
		total := sumAcross(k, n, x.DType(), func(i kernel.Value) kernel.Value {
			x.Prefetch(row.Add(1), i)
			y.Prefetch(row, i)
			e := term(i).Sub(peak).Exp()
			if !op.log {
				keep(e, i)
			}
			return e
		})
		if op.log {
			total = total.Log()
		}
		y.Stream(kernel.Index{row, k.Int(0)}, n, func(i kernel.Value) {
			switch {
			case op.log:
				y.Store(term(i).Sub(peak).Sub(total), row, i)
			case k.OnGPU():
				y.Store(term(i).Sub(peak).Exp().Div(total), row, i)
			default:
				y.Store(term(i).Div(total), row, i)
			}
		})
	})
}

func sumAcross(k *kernel.Builder, n int, t DType, term func(i kernel.Value) kernel.Value) kernel.Value {
	return k.Fold(n, k.Const(t, 0), func(a, b kernel.Value) kernel.Value { return a.Add(b) }, term)
}

func (op softmaxOp) Backward(b *Backward) []*Tensor {
	return Apply(softmaxGradientOp(op), b.Outputs[0], b.Grads[0])
}

// softmaxGradientOp takes the result of a softmaxOp, and that result's gradient.
type softmaxGradientOp softmaxOp

func (op softmaxGradientOp) Define(in []*Tensor) []*Tensor {
	dt := in[0].DType()
	y, g := in[0].Cast(dt.Computed()), in[1].Cast(dt.Computed())
	if op.log {
		return []*Tensor{g.Sub(y.Exp().Mul(g.Sum(1).ExpandDims(1))).Cast(dt)}
	}
	return []*Tensor{g.Sub(g.Mul(y).Sum(1).ExpandDims(1)).Mul(y).Cast(dt)}
}

func (op softmaxGradientOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	y, g, dx, n := in[0], in[1].Along(1), out[0], in[0].Dim(1)
	k.Rows([]int{y.Dim(0)}, n, func(task kernel.Index) {
		row := task[0]
		total := sumAcross(k, n, y.DType(), func(i kernel.Value) kernel.Value {
			if dx.Prefetch(row, i); op.log {
				return g.Load(row, i)
			}
			return g.Load(row, i).Mul(y.Load(row, i))
		})
		dx.Stream(kernel.Index{row, k.Int(0)}, n, func(i kernel.Value) {
			y.Prefetch(row.Add(1), i)
			g.Prefetch(row.Add(1), i)
			if op.log {
				dx.Store(g.Load(row, i).Sub(y.Load(row, i).Exp().Mul(total)), row, i)
			} else {
				dx.Store(g.Load(row, i).Sub(total).Mul(y.Load(row, i)), row, i)
			}
		})
	})
}
