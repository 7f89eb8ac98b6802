package nn

import (
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// crossEntropyOp sums -share·log(softmax(logits)) over each row of logits [rows, V]. Its other inputs
// give the shares: targets [rows] with a constant weight [rows] each, and shares [rows, V] for all
// classes. Either the first two or the last may be nil. A row whose target is IgnoredTarget has no
// loss and no gradient, whatever its logits are.
//
// It saves each row's log-sum-exp in two parts, the greatest logit and the rest, since a huge logit
// would swallow the rest; and the total of its shares.
type crossEntropyOp struct{}

func (crossEntropyOp) Saved() int { return 3 }

func (crossEntropyOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	logits, targets, weights, shares := in[0].Cast(in[0].DType().Computed()), in[1], in[2], in[3]
	ignored := kiln.Scalar(kiln.Bool, 0)
	if targets != nil {
		ignored = targets.Equal(IgnoredTarget)
	}
	logits = kiln.Where(ignored.ExpandDims(-1), 0, logits)
	peak := logits.StopGradient().Max(1)
	shifted := logits.Sub(peak.ExpandDims(1))
	logSum := shifted.Exp().Sum(1).Log()
	surprise := logSum.ExpandDims(1).Sub(shifted)
	loss := kiln.Zeros(peak.DType(), peak.Size())
	total := loss
	if classes := logits.Dim(1); targets != nil {
		targets = kiln.Where(ignored, 0, targets).Cast(kiln.I64)
		targets = targets.Clip(0, classes-1).Require(targets.GreaterEqual(0).And(targets.Less(classes)), badTarget(classes))
		loss, total = surprise.TakeAlong(1, targets.ExpandDims(1)).Squeeze(1).Mul(weights), weights
	}
	if shares != nil {
		loss, total = loss.Add(expectation(shares, surprise).Sum(1)), total.Add(shares.Sum(1))
	}
	return []*kiln.Tensor{kiln.Where(ignored, 0, loss), peak, logSum, total}
}

func badTarget(classes int) string {
	return fmt.Sprintf("a cross-entropy target is out of range: the logits have %d classes, so targets must be from 0 to %d", classes, classes-1)
}

func (crossEntropyOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	logits, targets, weights, shares := alongRows(k, in[0], in[0].Shape()...), in[1], in[2], in[3]
	classes, computed := logits.Dim(1), out[0].DType()
	fold, eachRow := folder(k.Fold), func(body func(kernel.Index)) { k.Rows(out[0].Shape(), classes, body) }
	if classes <= fewClasses && !k.OnGPU() {
		fold, eachRow = foldInLane(k), func(body func(kernel.Index)) { k.Each(out[0].Shape(), body) }
	}
	eachRow(func(task kernel.Index) {
		row, zero := task[0], k.Const(computed, 0)
		peak, logSum := logSumExp(k, fold, logits, row)
		surprise := func(class kernel.Value) kernel.Value { return logSum.Sub(logits.Load(row, class).Sub(peak)) }
		loss, total := zero, zero
		if targets != nil {
			total = weights.Load(row)
			loss = surprise(checkedTarget(k, targets, row, classes)).Mul(total)
		}
		if shares != nil {
			total = total.Add(fold(classes, zero, add, func(class kernel.Value) kernel.Value { return shares.Load(row, class) }))
			loss = loss.Add(fold(classes, zero, add, func(class kernel.Value) kernel.Value {
				share := shares.Load(row, class)
				return share.Equal(0).Select(0, share.Mul(surprise(class)))
			}))
		}
		for i, result := range []kernel.Value{unlessIgnored(loss, targets, row), peak, logSum, total} {
			out[i].Store(result, row)
		}
	})
}

// checkedTarget returns a row's target, or any class if it is ignored.
func checkedTarget(k *kernel.Builder, targets *kernel.Buffer, row kernel.Value, classes int) kernel.Value {
	target := targets.Load(row).Cast(kernel.I64)
	k.Check(target.GreaterEqual(0).And(target.Less(classes)).Or(target.Equal(IgnoredTarget)), badTarget(classes))
	return target.Max(0).Min(classes - 1)
}

// With fewClasses, a CPU gives each lane a row: it gathers them sooner than it folds across its lanes.
const fewClasses = 24

// A folder is like [kernel.Builder.Fold].
type folder func(n kernel.Operand, identity kernel.Value, combine func(a, b kernel.Value) kernel.Value, term func(i kernel.Value) kernel.Value) kernel.Value

func foldInLane(k *kernel.Builder) folder {
	return func(n kernel.Operand, identity kernel.Value, combine func(a, b kernel.Value) kernel.Value, term func(i kernel.Value) kernel.Value) kernel.Value {
		running := k.Var(identity)
		k.For(0, n, func(i kernel.Value) { running.Set(combine(running.Get(), term(i))) })
		return running.Get()
	}
}

// logitRun is how many logits stay in the nearest cache between two passes, so that a long row is
// read from memory once.
const logitRun = 4096

// logSumExp returns the greatest logit of a row, and the row's log-sum-exp less that.
func logSumExp(k *kernel.Builder, fold folder, logits *kernel.Buffer, row kernel.Value) (peak, rest kernel.Value) {
	classes, zero, lowest := logits.Dim(1), k.Const(logits.DType(), 0), -math.MaxFloat32
	if zero.DType() == kernel.F64 {
		lowest = -math.MaxFloat64
	}
	highest, sum := k.Var(k.Const(zero.DType(), lowest)), k.Var(zero) // finite, for a run that is all -Inf
	k.Blocks(classes, logitRun, func(start kernel.Value, count int) {
		before := highest.Get()
		now := fold(count, before, greater, func(i kernel.Value) kernel.Value { return logits.Load(row, start.Add(i)) })
		run := fold(count, zero, add, func(i kernel.Value) kernel.Value {
			if count == logitRun {
				logits.Prefetch(row, start.Add(i).Add(logitRun))
			} else if classes > fewClasses {
				logits.Prefetch(row.Add(1), i)
			}
			return logits.Load(row, start.Add(i)).Sub(now).ExpFlushed()
		})
		sum.Set(sum.Get().MulAdd(before.Sub(now).Exp(), run))
		highest.Set(now)
	})
	return highest.Get(), sum.Get().Log()
}

func (crossEntropyOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	logits, targets, weights, shares := b.In[0], b.In[1], b.In[2], b.In[3]
	peaks, logSums, totals := b.Saved[0], b.Saved[1], b.Saved[2]
	element := func(at kernel.Index) {
		row, class := at[0], at[1]
		logP, g := logits.Load(at...).Sub(peaks.Load(row)).Sub(logSums.Load(row)), b.OutGrad[0].Load(row)
		if dShares := b.InGrad[3]; dShares != nil {
			dShares.Store(unlessIgnored(logP.Mul(g.Neg()), targets, row), at...)
		}
		if dLogits := b.InGrad[0]; dLogits != nil {
			excess := logP.ExpFlushed().Mul(totals.Load(row))
			if targets != nil {
				target := targets.Load(row).Cast(kernel.I64).Max(0).Min(logits.Dim(1) - 1)
				excess = class.Equal(target).Select(excess.Sub(weights.Load(row)), excess)
			}
			if shares != nil {
				excess = excess.Sub(shares.Load(at...))
			}
			dLogits.Store(unlessIgnored(excess.Mul(g), targets, row), at...)
		}
	}
	rows, classes := logits.Dim(0), logits.Dim(1)
	if k.OnGPU() || classes < logitRun || b.InGrad[0] == nil {
		k.Each(logits.Shape(), element)
		return
	}
	k.Parallel([]int{rows, ceilDiv(classes, logitRun)}, func(task kernel.Index) {
		k.Block(classes, logitRun, task[1], func(start kernel.Value, count int) {
			b.InGrad[0].Stream(kernel.Index{task[0], start}, count, func(i kernel.Value) {
				logits.Prefetch(task[0], start.Add(i).Add(logitRun/4))
				element(kernel.Index{task[0], start.Add(i)})
			})
		})
	})
}

func unlessIgnored(v kernel.Value, targets *kernel.Buffer, row kernel.Value) kernel.Value {
	if targets == nil {
		return v
	}
	return targets.Load(row).Cast(kernel.I64).Equal(IgnoredTarget).Select(0, v)
}
