package nn

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// CrossEntropy returns the mean [CrossEntropyLoss] of the layer's logits for x [..., in] and integer targets
// [...]. For a language model's head, which is a weight alone, it takes less time than those two calls and
// a fraction of the memory: logits and their gradient exist for only a few thousand rows at a time.
func (l *Linear) CrossEntropy(s *kiln.Scope, x, targets *kiln.Tensor) *kiln.Tensor {
	const op = "Linear.CrossEntropy"
	x, weight := s.InPrecision(x), s.InPrecision(s.Get(l.Weight))
	classes, width := weight.Dim(0), weight.Dim(1)
	switch {
	case targets == nil || !targets.DType().IsInteger():
		panic(kiln.Errorf(op, "the targets must be integers"))
	case !slices.Equal(x.Shape(), append(targets.Shape(), width)):
		panic(kiln.Errorf(op, "targets of shape %v need an input of that shape and then %d, not %v", targets.Shape(), width, x.Shape()))
	case !l.isPlainFor(x, weight) || x.DType() == kiln.F16: // whose gradients must wait for the scale of the loss
		return CrossEntropyLoss{}.Forward(l.Forward(s, x), targets)
	}
	if x.DType() == kiln.BF16 {
		weight = weight.Pad(0, 0, roundUp(classes, logitAlignment)-classes)
	}
	head := headLossOp{classes: classes, rows: roundUp(ceilDiv(logitsAtOnce, classes), leastHeadRows)}
	head.gradientRows = roundUp(4*width, head.rows)
	total := kiln.Apply(head, x.Reshape(targets.Size(), width), weight, targets.Reshape(targets.Size()))[0]
	return total.Div(targets.NotEqual(IgnoredTarget).Sum().Maximum(1))
}

const (
	logitAlignment = 64 // tensor cores take several times as long over rows of an odd length
	logitsAtOnce   = 1 << 26
	leastHeadRows  = 2048 // fewer would make the products wait for the weight
)

// headLossOp takes x [N, in], a weight [V, in] whose rows beyond the classes are padding, and targets [N].
// It returns the total loss, and saves its gradients in x and the weight, which cost nothing unless used.
type headLossOp struct {
	classes      int
	rows         int // that have their logits at once
	gradientRows int // that give one term of the weight's gradient, which should be small beside their logits
}

func (headLossOp) Saved() int { return 2 }

func (op headLossOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, weight, targets := in[0], in[1], in[2]
	var losses, dx []*kiln.Tensor
	dWeight := kiln.Zeros(x.DType().Computed(), weight.Shape()...)
	for first := 0; first < x.Dim(0); first += op.gradientRows {
		var pieces []*kiln.Tensor
		end := min(first+op.gradientRows, x.Dim(0))
		for from := first; from < end; from += op.rows {
			to := min(from+op.rows, end)
			out := kiln.Apply(softmaxExcessOp{op.classes}, x.Slice(0, from, to).MatMul(weight.T()), targets.Slice(0, from, to))
			losses, pieces = append(losses, out[0]), append(pieces, out[1])
		}
		excess := kiln.Concat(0, pieces...)
		dx, dWeight = append(dx, excess.MatMul(weight)), dWeight.Add(excess.T().MatMul(x.Slice(0, first, end)))
	}
	return []*kiln.Tensor{kiln.Concat(0, losses...).Sum(), kiln.Concat(0, dx...), dWeight}
}

func (headLossOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	scaled := func(t *kiln.Tensor) *kiln.Tensor {
		return t.Cast(b.Grads[0].DType()).Mul(b.Grads[0]).Cast(b.Inputs[0].DType())
	}
	return []*kiln.Tensor{scaled(b.Saved[0]), scaled(b.Saved[1]), nil}
}

// softmaxExcessOp takes logits [rows, V], which are padding beyond the classes, and targets [rows]. It
// returns the losses, and by how much each probability exceeds the target's 1 or the others' 0.
type softmaxExcessOp struct{ classes int }

func (op softmaxExcessOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	logits, targets := in[0].Slice(1, 0, op.classes).Cast(in[0].DType().Computed()), in[1].ExpandDims(1)
	ignored, hit := targets.Equal(IgnoredTarget), kiln.Arange(kiln.I64, op.classes).Equal(targets)
	excess := kiln.Where(ignored, 0, kiln.Where(ignored, 0, logits).Softmax(1).Sub(hit.Cast(logits.DType())))
	return []*kiln.Tensor{CrossEntropy(logits, in[1]), excess.Cast(in[0].DType()).Pad(1, 0, in[0].Dim(1)-op.classes)}
}

func (op softmaxExcessOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	padded, targets, losses, excess := in[0], in[1], out[0], out[1]
	logits := k.Source("logits", padded.DType(), padded.Shape(), func(at kernel.Index) kernel.Value {
		return at[1].Less(op.classes).Select(padded.Load(at...), math.Inf(-1))
	})
	k.Rows(losses.Shape(), logits.Dim(1), func(task kernel.Index) {
		row := task[0]
		target, r := checkedTarget(k, targets, row, op.classes), readLogits(k, logits, row)
		losses.Store(unlessIgnored(r.logSum.Sub(padded.Load(row, target).Sub(r.peak)), targets, row), row)
		r.again(excess, func(class, logit kernel.Value) {
			p := weightIn(k, excess.DType(), logit.Sub(r.peak).Sub(r.logSum))
			excess.Store(unlessIgnored(class.Equal(target).Select(p.Sub(1), p), targets, row), row, class)
		})
	})
}

// weightIn returns exp(x), as exactly as a dtype can show.
func weightIn(k *kernel.Builder, dtype kiln.DType, x kernel.Value) kernel.Value {
	if dtype != dtype.Computed() && k.HasTensorCores() {
		return x.RoughExp()
	}
	return x.ExpFlushed()
}

// A logitRow is a row that has been read once, to find what logSumExp does.
type logitRow struct {
	peak, logSum kernel.Value
	again        func(result *kernel.Buffer, visit func(class, logit kernel.Value))
}

// readLogits keeps a long row on a GPU's chip if it fits. Few tasks then run at once, so each thread
// loads from several parts of the row together, and a later row is fetched while this one is summed.
func readLogits(k *kernel.Builder, logits *kernel.Buffer, row kernel.Value) (r logitRow) {
	const parts, rowsAhead = 8, 64
	width, dtype := logits.Dim(1), logits.DType()
	if !k.OnGPU() || width < logitRun || width%logitAlignment != 0 || width*dtype.Size() > k.SharedBytes()*7/8 {
		r.peak, r.logSum = logSumExp(k, k.Fold, logits, row)
		r.again = func(result *kernel.Buffer, visit func(class, logit kernel.Value)) {
			result.Stream(kernel.Index{row, k.Int(0)}, width, func(i kernel.Value) { visit(i, logits.Load(row, i)) })
		}
		return r
	}
	span, kept := width/parts, k.Local(dtype, width)
	each := func(from *kernel.Buffer, i kernel.Value, visit func(class, logit kernel.Value)) {
		var loaded [parts]kernel.Value
		for part := range loaded {
			loaded[part] = from.Load(i.Add(part * span))
		}
		for part, logit := range loaded {
			visit(i.Add(part*span), logit)
		}
	}
	lowest, zero := k.Const(dtype.Computed(), math.Inf(-1)), k.Const(dtype.Computed(), 0)
	inMemory := k.Source("logits", dtype, []int{width}, func(at kernel.Index) kernel.Value { return logits.Load(row, at[0]) })
	r.peak = k.Fold(span, lowest, greater, func(i kernel.Value) kernel.Value {
		peak := lowest
		each(inMemory, i, func(class, logit kernel.Value) {
			kept.Store(logit, class)
			peak = greater(peak, logit)
		})
		return peak
	})
	r.logSum = k.Fold(span, zero, add, func(i kernel.Value) kernel.Value {
		sum := zero
		each(kept, i, func(class, logit kernel.Value) {
			logits.PrefetchAnywhere(row.Add(rowsAhead), class)
			sum = sum.Add(weightIn(k, dtype, logit.Sub(r.peak)))
		})
		return sum
	}).Log()
	r.again = func(_ *kernel.Buffer, visit func(class, logit kernel.Value)) {
		k.Across(span, func(i kernel.Value) { each(kept, i, visit) })
	}
	return r
}
