package nn

import (
	"slices"

	"github.com/kiln/kiln"
)

// IgnoredTarget is the target of a position that has no loss, such as padding or a prompt.
const IgnoredTarget = -100

// CrossEntropy returns the loss -log(softmax(logits)[target]) at each position, in nats. It is
// [CrossEntropyLoss] with [ReduceNone] and no other option.
func CrossEntropy(logits, targets *kiln.Tensor) *kiln.Tensor {
	return CrossEntropyLoss{Reduction: ReduceNone}.Forward(logits, targets)
}

// CrossEntropyLoss is the loss of classification. The softmax is never stored, even for the gradient.
type CrossEntropyLoss struct {
	Smoothing float64      // the share of each target that is spread evenly over all classes
	Weights   *kiln.Tensor // [V], a constant factor for each class; or nil
	Ignore    []int        // targets that are ignored, as IgnoredTarget always is
	// Reduction's mean leaves out what is ignored, and divides by the sum of the targets' weights.
	// If nothing is left it is zero, where PyTorch's is NaN.
	Reduction Reduction
}

// Forward compares logits [..., V] with integer targets [...], or with probabilities [..., V]. A
// target that is neither a class nor ignored is an error in the data. A logit of -Inf rules its
// class out.
func (l CrossEntropyLoss) Forward(logits, targets *kiln.Tensor) *kiln.Tensor {
	const op = "nn.CrossEntropy"
	positions, classes := l.check(op, logits, targets)
	rows, dtype := logits.Size()/classes, logits.DType().Computed()
	logits = logits.Reshape(rows, classes)
	var weights *kiln.Tensor
	if l.Weights != nil {
		weights = l.Weights.StopGradient().Cast(dtype)
	}
	if targets.DType().IsFloat() {
		shares := targets.Reshape(rows, classes).Cast(dtype).MulAdd(1-l.Smoothing, l.Smoothing/float64(classes))
		return l.Reduction.of(op, kiln.Apply(crossEntropyOp{}, logits, nil, nil, weighted(op, shares, weights))[0].Reshape(positions...))
	}

	targets = targets.Reshape(rows)
	for _, target := range l.Ignore {
		targets = kiln.Where(targets.Equal(target), IgnoredTarget, targets.Cast(max(targets.DType(), kiln.I32)))
	}
	weight := kiln.Ones(dtype, rows)
	if l.Weights != nil {
		weight = weights.Take(0, targets.Cast(kiln.I64).Clip(0, classes-1)) // the op names a bad target
	}
	in := []*kiln.Tensor{logits, targets, weight, nil}
	if l.Smoothing > 0 {
		in[2], in[3] = weight.Mul(1-l.Smoothing), weighted(op, kiln.Full(dtype, l.Smoothing/float64(classes), classes), weights).BroadcastTo(rows, classes)
	}
	losses := kiln.Apply(crossEntropyOp{}, in...)[0]
	if l.Reduction != ReduceMean {
		return l.Reduction.of(op, losses.Reshape(positions...))
	}
	total := kiln.Where(targets.Equal(IgnoredTarget), 0, weight).Sum()
	return losses.Sum().Div(kiln.Where(total.Equal(0), 1, total))
}

func (l CrossEntropyLoss) check(op string, logits, targets *kiln.Tensor) (positions []int, classes int) {
	switch {
	case logits == nil || targets == nil:
		panic(kiln.Errorf(op, "the logits and targets cannot be nil"))
	case !logits.DType().IsFloat() || targets.DType() == kiln.Bool:
		panic(kiln.Errorf(op, "the logits must be floats and the targets numbers, not %v and %v", logits.DType(), targets.DType()))
	case logits.Rank() == 0 || logits.Dim(-1) == 0:
		panic(kiln.Errorf(op, "the logits need a last axis with at least one class, but have shape %v", logits.Shape()))
	}
	positions, classes = logits.Shape()[:logits.Rank()-1], logits.Dim(-1)
	switch soft := targets.DType().IsFloat(); {
	case soft && !slices.Equal(targets.Shape(), logits.Shape()):
		panic(kiln.Errorf(op, "targets that are %v are probabilities, and need the logits' shape %v, not %v", targets.DType(), logits.Shape(), targets.Shape()))
	case soft && len(l.Ignore) > 0:
		panic(kiln.Errorf(op, "targets that are probabilities cannot be ignored"))
	case !soft && !slices.Equal(targets.Shape(), positions):
		panic(kiln.Errorf(op, "logits of shape %v need targets of shape %v, not %v; classes lie along the last axis", logits.Shape(), positions, targets.Shape()))
	case !(l.Smoothing >= 0 && l.Smoothing <= 1):
		panic(kiln.Errorf(op, "Smoothing is %v, not from 0 to 1", l.Smoothing))
	case l.Weights != nil && !slices.Equal(l.Weights.Shape(), []int{classes}):
		panic(kiln.Errorf(op, "the weights have shape %v, but there are %d classes", l.Weights.Shape(), classes))
	}
	return positions, classes
}
