package nn

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// GatedRMSNorm returns u / sqrt(mean(u²) + eps) * weight, where u is x * silu(gate), or just
// x if the gate is nil. The mean is taken over each of groups equal runs of the last axis.
// The gate has the shape of x, [..., D], and the weight is [D]. The result has the dtype of
// x, and is computed in F32, or in F64 if any input has it.
func GatedRMSNorm(x, gate, weight *kiln.Tensor, groups int, eps float64) *kiln.Tensor {
	const op = "nn.GatedRMSNorm"
	switch {
	case x == nil || weight == nil:
		panic(kiln.Errorf(op, "x and the weight cannot be nil"))
	case !x.DType().IsFloat() || !weight.DType().IsFloat():
		panic(kiln.Errorf(op, "x and the weight must be floats, not %v and %v", x.DType(), weight.DType()))
	case x.Rank() == 0 || weight.Rank() != 1 || weight.Dim(0) != x.Dim(-1):
		panic(kiln.Errorf(op, "the weight must be a vector as long as the last axis of x, but has shape %v where x has %v", weight.Shape(), x.Shape()))
	case gate != nil && (!gate.DType().IsFloat() || !slices.Equal(gate.Shape(), x.Shape())):
		panic(kiln.Errorf(op, "the gate must be floats of the shape of x, %v, not %v%v", x.Shape(), gate.DType(), gate.Shape()))
	case groups < 1 || x.Dim(-1) == 0 || x.Dim(-1)%groups != 0:
		panic(kiln.Errorf(op, "a last axis of %d cannot be cut into %d equal groups", x.Dim(-1), groups))
	case !(eps >= 0) || math.IsInf(eps, 1):
		panic(kiln.Errorf(op, "eps must be finite and not negative, but is %v", eps))
	}
	rows, width := x.Size()/x.Dim(-1), x.Dim(-1)/groups
	if gate != nil {
		gate = gate.Reshape(rows, groups, width)
	}
	return kiln.Apply(rmsNormOp{eps}, x.Reshape(rows, groups, width), gate, weight.Reshape(groups, width))[0].Reshape(x.Shape()...)
}

// rmsNormOp takes x and an optional gate [rows, groups, width], and a weight [groups, width].
// It saves the reciprocal root mean squares [rows, groups].
type rmsNormOp struct{ eps float64 }

func (rmsNormOp) Saved() int { return 1 }

func (op rmsNormOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, gate, weight := in[0], in[1], in[2]
	computed := max(x.DType(), weight.DType()).Computed()
	if gate != nil {
		computed = max(computed, gate.DType())
	}
	u := x.Cast(computed)
	if gate != nil {
		u = u.Mul(gate.Cast(computed).SiLU())
	}
	scale := u.Square().Mean(2).Add(op.eps).Rsqrt()
	return []*kiln.Tensor{u.Mul(scale.ExpandDims(2)).Mul(weight.Cast(computed)).Cast(x.DType()), scale}
}

func (rmsNormOp) ReadsOnce(input int) bool { return input < 2 }

// Kernel, like BackwardKernel, makes one pass over a row that reads and one that writes. Each
// prefetches for the pass after it, so that memory is kept busy in both directions.
func (op rmsNormOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	x, gate, weight, y, scales := in[0], in[1], in[2], out[0], out[1]
	width, computed := x.Dim(2), scales.DType()
	k.Rows(scales.Shape(), width, func(task kernel.Index) {
		row, group := task[0], task[1]
		kept := k.Local(computed, width)
		squares := k.Fold(width, k.Const(computed, 0), add, func(i kernel.Value) kernel.Value {
			u := x.Load(row, group, i).Cast(computed)
			if gate != nil {
				z := gate.Load(row, group, i).Cast(computed)
				u = u.Mul(z.Mul(z.Sigmoid()))
			}
			kept.Store(u, i)
			y.Prefetch(row, group, i)
			return u.Mul(u)
		})
		scale := k.Const(computed, 1).Div(squares.MulAdd(1/float64(width), op.eps).Sqrt())
		scales.Store(scale, row, group)
		k.Across(width, func(i kernel.Value) {
			x.Prefetch(row.Add(1), group, i)
			gate.Prefetch(row.Add(1), group, i)
			y.Store(kept.Load(i).Mul(scale).Mul(weight.Load(group, i).Cast(computed)), row, group, i)
		})
	})
}

// Each task of the backward kernel sums the weight's gradient over its own run of rows. The
// runs depend on the shape alone, so the total has the same bits on any number of threads.
const (
	normRunRows = 32 // at least, so that the partial sums are small beside the rows
	normRuns    = 64 // at most

	normRunRowsOnGPU, normRunsOnGPU = 2, 1024 // it needs many more tasks
)

func (rmsNormOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	rows, groups, width := b.In[0].Dim(0), b.In[0].Dim(1), b.In[0].Dim(2)
	computed, dWeight := b.Saved[0].DType(), b.InGrad[2]
	runRows := max(normRunRows, (rows+normRuns-1)/normRuns)
	if k.OnGPU() {
		runRows = max(normRunRowsOnGPU, (rows+normRunsOnGPU-1)/normRunsOnGPU)
	}
	runs := (rows + runRows - 1) / runRows
	var partial *kernel.Buffer
	if dWeight != nil {
		partial = k.Temp(computed, runs, groups, width)
	}
	k.Rows([]int{runs, groups}, width, func(task kernel.Index) {
		run, group := task[0], task[1]
		sums := k.Local(computed, width)
		if dWeight != nil {
			k.Across(width, func(i kernel.Value) { sums.Store(k.Const(computed, 0), i) })
		}
		first := run.Mul(k.Param(runRows))
		k.For(first, first.Add(k.Param(runRows)).Min(k.Param(rows)), func(row kernel.Value) {
			normRowBackward(k, b, sums, row, group)
		})
		if dWeight != nil {
			k.Across(width, func(i kernel.Value) { partial.Store(sums.Load(i), run, group, i) })
		}
	})
	if dWeight != nil {
		k.EachFold(kernel.Folds{
			Shape: dWeight.Shape(), N: runs, DType: computed,
			Term:  func(at kernel.Index, run kernel.Value) kernel.Value { return partial.Load(run, at[0], at[1]) },
			Store: func(sum kernel.Value, at kernel.Index) { dWeight.Store(sum, at...) },
		})
	}
}

// normRowBackward stores the gradients of x and the gate for one group of one row, and adds
// the weight's to sums. With n = u*scale and dn = dy*weight, du = (dn - n*mean(n*dn)) * scale.
func normRowBackward(k *kernel.Builder, b kernel.Backward, sums *kernel.Buffer, row, group kernel.Value) {
	x, gate, weight, dy := b.In[0], b.In[1], b.In[2], b.OutGrad[0]
	dx, dGate, dWeight := b.InGrad[0], b.InGrad[1], b.InGrad[2]
	width, computed := x.Dim(2), sums.DType()
	load := func(from *kernel.Buffer, i kernel.Value) kernel.Value { return from.Load(row, group, i).Cast(computed) }
	scale := b.Saved[0].Load(row, group)
	var sigmoids *kernel.Buffer
	if gate != nil {
		sigmoids = k.Local(computed, width)
	}
	normed := func(i, sigmoid kernel.Value) (n, dn kernel.Value) {
		u := load(x, i)
		if gate != nil {
			u = u.Mul(load(gate, i).Mul(sigmoid))
		}
		return u.Mul(scale), load(dy, i).Mul(weight.Load(group, i).Cast(computed))
	}

	minusMean := k.Fold(width, k.Const(computed, 0), add, func(i kernel.Value) kernel.Value {
		dx.Prefetch(row, group, i)
		dGate.Prefetch(row, group, i)
		var sigmoid kernel.Value
		if gate != nil {
			sigmoid = load(gate, i).Sigmoid()
			sigmoids.Store(sigmoid, i)
		}
		n, dn := normed(i, sigmoid)
		if dWeight != nil {
			sums.Store(load(dy, i).MulAdd(n, sums.Load(i)), i)
		}
		return n.Mul(dn)
	}).Mul(-1 / float64(width))

	k.Across(width, func(i kernel.Value) {
		x.Prefetch(row.Add(1), group, i)
		gate.Prefetch(row.Add(1), group, i)
		dy.Prefetch(row.Add(1), group, i)
		var sigmoid kernel.Value
		if gate != nil {
			sigmoid = sigmoids.Load(i)
		}
		n, dn := normed(i, sigmoid)
		du := n.MulAdd(minusMean, dn).Mul(scale)
		if gate == nil {
			if dx != nil {
				dx.Store(du, row, group, i)
			}
			return
		}
		silu := load(gate, i).Mul(sigmoid)
		if dx != nil {
			dx.Store(du.Mul(silu), row, group, i)
		}
		if dGate != nil {
			slope := silu.MulAdd(k.Const(computed, 1).Sub(sigmoid), sigmoid)
			dGate.Store(du.Mul(load(x, i)).Mul(slope), row, group, i)
		}
	})
}
