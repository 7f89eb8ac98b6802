package nn

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// CrossEntropy returns [CrossEntropy] of the layer's logits for x [..., in], and integer targets [...].
// For a language model's head, which is a weight alone, it takes less time than those two calls and half
// the memory: the logits are made a few rows at a time, and only their gradient is kept.
func (l *Linear) CrossEntropy(s *kiln.Scope, x, targets *kiln.Tensor) *kiln.Tensor {
	const op = "Linear.CrossEntropy"
	shape := l.Weight.Shape()
	switch {
	case x == nil || targets == nil:
		panic(kiln.Errorf(op, "the input and targets cannot be nil"))
	case x.Rank() == 0 || !targets.DType().IsInteger() || !slices.Equal(x.Shape(), append(targets.Shape(), shape[1])):
		panic(kiln.Errorf(op, "want an input [..., %d] and integer targets [...], not %v and %v%v", shape[1], x.Shape(), targets.DType(), targets.Shape()))
	}
	x, weight := s.InPrecision(x), s.InPrecision(s.Get(l.Weight))
	if !l.isPlainFor(x, weight) {
		return CrossEntropy(l.Forward(s, x), targets)
	}
	if dtype := x.DType(); dtype != dtype.Computed() {
		weight = weight.Pad(0, 0, roundUp(shape[0], logitAlignment)-shape[0])
	}
	head := headLossOp{classes: shape[0], rows: roundUp(ceilDiv(logitsAtOnce, shape[0]), leastHeadRows)}
	return kiln.Apply(head, x.Reshape(targets.Size(), shape[1]), weight, targets.Reshape(targets.Size()))[0].Reshape(targets.Shape()...)
}

const (
	logitAlignment = 64 // tensor cores take several times as long over rows of an odd length
	logitsAtOnce   = 1 << 26
	leastHeadRows  = 2048 // fewer would make the products wait for the weight
)

// headLossOp takes x [N, in], a weight [V, in] whose rows beyond the classes are padding, and targets [N].
// It returns the losses [N], and saves the gradient of each in its logits [N, V].
type headLossOp struct {
	classes int
	rows    int // that have their logits at once
}

func (headLossOp) Saved() int { return 1 }

func (op headLossOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, weight, targets := in[0], in[1], in[2]
	var losses, excesses []*kiln.Tensor
	for from := 0; from < x.Dim(0); from += op.rows {
		to := min(from+op.rows, x.Dim(0))
		out := kiln.Apply(softmaxExcessOp{op.classes}, x.Slice(0, from, to).MatMul(weight.T()), targets.Slice(0, from, to))
		losses, excesses = append(losses, out[0]), append(excesses, out[1])
	}
	return []*kiln.Tensor{kiln.Concat(0, losses...), kiln.Concat(0, excesses...)}
}

// Backward scales the narrow side of each product, which spares it a pass over the wide one.
func (headLossOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	x, weight, excess := b.Inputs[0], b.Inputs[1], b.Saved[0]
	scales := kiln.Where(b.Inputs[2].Equal(IgnoredTarget), 0, b.Grads[0]).ExpandDims(1)
	scaled := func(t *kiln.Tensor) *kiln.Tensor { return t.Mul(scales).Cast(t.DType()) }
	dWeight := excess.T().MatMul(scaled(x))
	return []*kiln.Tensor{scaled(excess.MatMul(weight)), dWeight, nil}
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
