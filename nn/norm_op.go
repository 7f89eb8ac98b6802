package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// normOp takes x, a residual and a gate [rows, groups, width], and a weight and a bias
// [groups, width]. All but x may be nil.
type normOp struct {
	centered bool
	eps      float64
}

// normResults are normOp's results, as tensors or buffers. The statistics are [rows, groups].
type normResults[T any] struct {
	y, invStd T
	mean      T // if the norm is centered
	sum       T // if it has a residual
}

func normResultsOf[T any](op normOp, list []T) normResults[T] {
	r, rest := normResults[T]{y: list[0], invStd: list[1]}, list[2:]
	if op.centered {
		r.mean, rest = rest[0], rest[1:]
	}
	if len(rest) > 0 {
		r.sum = rest[0]
	}
	return r
}

func (op normOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, residual, gate, weight, bias := in[0], in[1], in[2], in[3], in[4]
	var sum, mean *kiln.Tensor
	if residual != nil {
		sum = x.Add(residual)
		x = sum
	}
	u := gatedBy(x.Cast(computedFor(x, gate)), gate)
	if op.centered {
		rough := u.StopGradient().Mean(2)
		mean = rough.Add(u.Sub(rough.ExpandDims(2)).Mean(2))
		u = u.Sub(mean.ExpandDims(2))
	}
	invStd := u.Square().Mean(2).Add(epsilonIn(u.DType(), op.eps)).Rsqrt()
	y := scaledAndShifted(u.Mul(invStd.ExpandDims(2)), weight, bias)
	return present(y.Cast(x.DType()), invStd, mean, sum)
}

func (normOp) ReadsOnce(input int) bool { return input < 3 }

// Kernel reads a row in its first pass and writes it in its last. Each prefetches for the other,
// so that memory is kept busy in both directions.
func (op normOp) Kernel(k *kernel.Builder, in, results []*kernel.Buffer) {
	shape, weight, bias := in[0].Shape(), in[3], in[4]
	x, residual, gate := alongRows(k, in[0], shape...), alongRows(k, in[1], shape...), alongRows(k, in[2], shape...)
	out := normResultsOf(op, results)
	width, computed := x.Dim(2), out.invStd.DType()
	rounds := plainRounds
	if gate != nil {
		rounds = gatedRounds
	}
	k.RowsInRounds(out.invStd.Shape(), width, rounds, func(task kernel.Index) {
		row, group := task[0], task[1]
		sum := func(i kernel.Value) kernel.Value {
			v := x.Load(row, group, i)
			if residual == nil {
				return v
			}
			dtype := out.sum.DType()
			return v.Cast(dtype).Add(residual.Load(row, group, i).Cast(dtype)).Cast(dtype)
		}
		u := keepRow(k, computed, width, func(i kernel.Value) kernel.Value {
			out.y.Prefetch(row, group, i)
			out.sum.Prefetch(row, group, i)
			if gate == nil {
				return sum(i).Cast(computed)
			}
			z := gate.Load(row, group, i).Cast(computed)
			return sum(i).Cast(computed).Mul(z.Mul(sigmoidFor(x, z)))
		})
		mean, variance := op.moments(k, u)
		invStd := inverseDeviation(k, variance, op.eps)
		out.invStd.Store(invStd, row, group)
		if op.centered {
			out.mean.Store(mean, row, group)
		}
		out.y.Stream(kernel.Index{row, group, k.Int(0)}, width, func(i kernel.Value) {
			for _, from := range []*kernel.Buffer{x, residual, gate} {
				from.Prefetch(row.Add(1), group, i)
			}
			v := u.again(i)
			if residual != nil && gate == nil {
				out.sum.Store(v, row, group, i)
			} else if residual != nil {
				out.sum.Store(sum(i), row, group, i)
			}
			if op.centered {
				v = v.Sub(mean)
			}
			out.y.Store(scaledAndShiftedAt(v.Mul(invStd), weight, bias, group, i), row, group, i)
		})
	})
}

// moments makes the first pass over a row. Without centering, the variance is about zero. With
// it, a second pass also corrects the rounding of the first, so that equal numbers are their mean.
func (op normOp) moments(k *kernel.Builder, u keptRow) (mean, variance kernel.Value) {
	zero, share := k.Const(u.dtype, 0), 1/float64(u.width)
	if !op.centered {
		squares := k.Fold(u.width, zero, add, func(i kernel.Value) kernel.Value {
			v := u.first(i)
			return v.Mul(v)
		})
		return zero, squares.Mul(share)
	}
	rough := k.Fold(u.width, zero, add, u.first).Mul(share)
	sums := k.Sums(u.width, u.dtype, 2, func(i kernel.Value) []kernel.Value {
		d := u.again(i).Sub(rough)
		return []kernel.Value{d, d.Mul(d)}
	})
	missed := sums[0].Mul(share)
	return rough.Add(missed), zero.Max(sums[1].Mul(share).Sub(missed.Mul(missed)))
}

// Backward works from the statistics. Those have gradients of their own only if the caller used
// them, or in a second derivative.
func (op normOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	x, residual, gate, weight, bias := b.Inputs[0], b.Inputs[1], b.Inputs[2], b.Inputs[3], b.Inputs[4]
	out, outGrad := normResultsOf(op, b.Outputs), normResultsOf(op, b.Grads)
	if outGrad.invStd != nil || outGrad.mean != nil {
		return gradientsOfDefinition(op, b)
	}
	in := normOperands[*kiln.Tensor]{x, gate, weight, out.mean, out.invStd, outGrad.y}
	if residual != nil {
		in.x = out.sum
	}
	var g NormGrads
	if in.dy != nil {
		g = normGradients(in, bias, NormWanted{b.Wanted[0] || b.Wanted[1], b.Wanted[2], b.Wanted[3], b.Wanted[4]})
	}
	g.X = sumOfPresent(g.X, outGrad.sum)
	grads := []*kiln.Tensor{nil, nil, g.Gate, g.Weight, g.Bias}
	for i, addend := range b.Inputs[:2] {
		if b.Wanted[i] {
			grads[i] = g.X.Cast(addend.DType())
		}
	}
	return grads
}

// gradientsOfDefinition is the rule of an op that has no Backward.
func gradientsOfDefinition(op kiln.Op, b *kiln.Backward) []*kiln.Tensor {
	var wanted []*kiln.Tensor
	for i, t := range b.Inputs {
		if b.Wanted[i] {
			wanted = append(wanted, t)
		}
	}
	replacing := func(all, replacements []*kiln.Tensor) []*kiln.Tensor {
		for i := range all {
			if b.Wanted[i] {
				all[i], replacements = replacements[0], replacements[1:]
			}
		}
		return all
	}
	_, grads := kiln.VJP(func(watched []*kiln.Tensor) []*kiln.Tensor {
		return op.Define(replacing(slices.Clone(b.Inputs), watched))
	}, wanted, b.Grads)
	return replacing(make([]*kiln.Tensor, len(b.Inputs)), grads)
}
