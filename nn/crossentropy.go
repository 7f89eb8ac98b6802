package nn

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// CrossEntropy returns the loss -log(softmax(logits)[target]) at each position, in nats.
// The logits are [..., V], and the targets are integers [...] from 0 to V-1; any other
// target is an error in the data. A logit of -Inf rules its class out. The losses are F32,
// or F64 if the logits are. The softmax is never stored, even for the gradient.
func CrossEntropy(logits, targets *kiln.Tensor) *kiln.Tensor {
	const op = "nn.CrossEntropy"
	switch {
	case logits == nil || targets == nil:
		panic(kiln.Errorf(op, "the logits and targets cannot be nil"))
	case !logits.DType().IsFloat() || !targets.DType().IsInteger():
		panic(kiln.Errorf(op, "the logits must be floats and the targets integers, not %v and %v", logits.DType(), targets.DType()))
	case logits.Rank() == 0 || logits.Dim(-1) == 0:
		panic(kiln.Errorf(op, "the logits need a last axis with at least one class, but have shape %v", logits.Shape()))
	case !slices.Equal(targets.Shape(), logits.Shape()[:logits.Rank()-1]):
		panic(kiln.Errorf(op, "logits of shape %v need targets of shape %v, not %v", logits.Shape(), logits.Shape()[:logits.Rank()-1], targets.Shape()))
	}
	rows := targets.Size()
	return kiln.Apply(crossEntropyOp{}, logits.Reshape(rows, logits.Dim(-1)), targets.Reshape(rows))[0].Reshape(targets.Shape()...)
}

// crossEntropyOp takes logits [rows, V] and targets [rows]. It saves each row's log-sum-exp
// in two parts, the greatest logit and the rest, since a huge logit would swallow the rest.
type crossEntropyOp struct{}

func (crossEntropyOp) Saved() int { return 2 }

func (crossEntropyOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	logits, targets := in[0].Cast(in[0].DType().Computed()), in[1].Cast(kiln.I64)
	classes := logits.Dim(1)
	targets = targets.Clip(0, classes-1).Require(targets.GreaterEqual(0).And(targets.Less(classes)), badTarget(classes))
	peak := logits.StopGradient().Max(1)
	shifted := logits.Sub(peak.ExpandDims(1))
	logSum := shifted.Exp().Sum(1).Log()
	return []*kiln.Tensor{logSum.Sub(shifted.TakeAlong(1, targets.ExpandDims(1)).Squeeze(1)), peak, logSum}
}

func badTarget(classes int) string {
	return fmt.Sprintf("a cross-entropy target is out of range: the logits have %d classes, so targets must be from 0 to %d", classes, classes-1)
}

func (crossEntropyOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	logits, targets := in[0], in[1]
	losses, peaks, logSums := out[0], out[1], out[2]
	classes, computed := logits.Dim(1), losses.DType()
	k.Rows(targets.Shape(), classes, func(task kernel.Index) {
		row := task[0]
		peak := k.Fold(classes, k.Const(computed, math.Inf(-1)), greater, func(class kernel.Value) kernel.Value {
			return logits.Load(row, class)
		})
		logSum := k.Fold(classes, k.Const(computed, 0), add, func(class kernel.Value) kernel.Value {
			logits.Prefetch(row.Add(1), class)
			return logits.Load(row, class).Sub(peak).Exp()
		}).Log()
		target := checkedTarget(k, targets.Load(row), classes)
		losses.Store(logSum.Sub(logits.Load(row, target).Sub(peak)), row)
		peaks.Store(peak, row)
		logSums.Store(logSum, row)
	})
}

func (crossEntropyOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	logits, targets, peaks, logSums := b.In[0], b.In[1], b.Saved[0], b.Saved[1]
	k.Each(logits.Shape(), func(at kernel.Index) {
		row, class := at[0], at[1]
		isTarget := class.Equal(checkedTarget(k, targets.Load(row), logits.Dim(1)))
		p := logits.Load(at...).Sub(peaks.Load(row)).Sub(logSums.Load(row)).Exp()
		b.InGrad[0].Store(isTarget.Select(p.Sub(1), p).Mul(b.OutGrad[0].Load(row)), at...)
	})
}

// checkedTarget fails the op unless the target is a class, and returns it as a safe index.
func checkedTarget(k *kernel.Builder, target kernel.Value, classes int) kernel.Value {
	target = target.Cast(kernel.I64)
	k.Check(target.GreaterEqual(0).And(target.Less(classes)), badTarget(classes))
	return target.Max(0).Min(classes - 1)
}

func add(a, b kernel.Value) kernel.Value { return a.Add(b) }

func greater(a, b kernel.Value) kernel.Value { return a.Max(b) }
