package nn

import (
	"slices"

	"github.com/kiln/kiln"
)

// BatchNormalize normalises each channel of x [N, C, ...] over the batch and all positions, then
// applies a weight and a bias [C], which may be nil. It also returns the channels' means and biased
// variances [C], in F32, or in F64 if x has it.
func BatchNormalize(x, weight, bias *kiln.Tensor, eps float64) (y, mean, variance *kiln.Tensor) {
	c := channelsOf("nn.BatchNorm", x, weight, bias, eps)
	return c.normalize(x.Dim(1), true)
}

// GroupNormalize normalises each of groups equal runs of the channels of each sample of
// x [N, C, ...] over all positions, then applies a weight and a bias [C], which may be nil.
func GroupNormalize(x, weight, bias *kiln.Tensor, groups int, eps float64) *kiln.Tensor {
	c := channelsOf("nn.GroupNorm", x, weight, bias, eps)
	if groups < 1 || x.Dim(1)%groups != 0 {
		panic(kiln.Errorf(c.op, "the %d channels of %v cannot be cut into %d equal groups", x.Dim(1), x.Shape(), groups))
	}
	y, _, _ := c.normalize(groups, false)
	return y
}

// BatchNorm is [BatchNormalize] in training mode, where it also moves its running statistics
// towards the batch's. Out of that mode it normalises by the running ones. It stands for PyTorch's
// BatchNorm1d, 2d and 3d.
type BatchNorm struct {
	Weight, Bias *kiln.Var // [C], or nil
	RunningStats
	Epsilon float64
}

// NewBatchNorm returns a norm with unit weights, a zero bias, running statistics and an epsilon of 1e-5.
func NewBatchNorm(channels int) *BatchNorm {
	return &BatchNorm{filledVar(1, channels), filledVar(0, channels), NewRunningStats(channels), defaultEpsilon}
}

// Forward normalises x [N, C, ...]. The result has x's dtype.
func (n *BatchNorm) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return n.normalize(s, channelsOf("nn.BatchNorm", x, valueOrNil(s, n.Weight), valueOrNil(s, n.Bias), n.Epsilon), true)
}

// Folded returns the scale and shift [C] that the norm amounts to out of training mode. Take them before
// the layer whose output they apply to, and they fuse into its kernel.
func (n *BatchNorm) Folded(s *kiln.Scope) (scale, shift *kiln.Tensor) {
	if n.RunningMean == nil || n.RunningVar == nil {
		panic(kiln.Errorf("BatchNorm.Folded", "the norm has no running statistics"))
	}
	mean := s.Get(n.RunningMean)
	scale = scaledAndShifted(invStdOf(mean, s.Get(n.RunningVar), n.Epsilon), valueOrNil(s, n.Weight), nil)
	return scale, scaledAndShifted(mean.Neg(), scale, valueOrNil(s, n.Bias))
}

// InstanceNorm is [BatchNorm] for each sample alone. Its running statistics follow the average of
// the samples'.
type InstanceNorm struct {
	Weight, Bias *kiln.Var // [C], or nil
	RunningStats
	Epsilon float64
}

// NewInstanceNorm returns a norm with an epsilon of 1e-5 and, as in PyTorch, no variables. Set
// its fields to give it some.
func NewInstanceNorm() *InstanceNorm { return &InstanceNorm{Epsilon: defaultEpsilon} }

// Forward normalises x [N, C, ...]. The result has x's dtype.
func (n *InstanceNorm) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return n.normalize(s, channelsOf("nn.InstanceNorm", x, valueOrNil(s, n.Weight), valueOrNil(s, n.Bias), n.Epsilon), false)
}

// GroupNorm is [GroupNormalize] as a layer.
type GroupNorm struct {
	Weight, Bias *kiln.Var // [C], or nil
	Groups       int
	Epsilon      float64
}

// NewGroupNorm returns a norm with unit weights, a zero bias and an epsilon of 1e-5.
func NewGroupNorm(groups, channels int) *GroupNorm {
	return &GroupNorm{filledVar(1, channels), filledVar(0, channels), groups, defaultEpsilon}
}

// Forward normalises x [N, C, ...]. The result has x's dtype.
func (n *GroupNorm) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return GroupNormalize(x, valueOrNil(s, n.Weight), valueOrNil(s, n.Bias), n.Groups, n.Epsilon)
}

// RunningStats estimate each channel's mean and variance from the batches seen in training. With
// the zero value, a norm uses the statistics of its input in both modes.
type RunningStats struct {
	RunningMean       *kiln.Var `kiln:",buffer"` // [C]
	RunningVar        *kiln.Var `kiln:",buffer"` // [C], unbiased
	NumBatchesTracked *kiln.Var `kiln:",buffer"` // an integer scalar
	Momentum          float64   // the weight of a new batch; with 0, all batches weigh the same
}

// NewRunningStats returns zero means and unit variances, with a momentum of 0.1.
func NewRunningStats(channels int) RunningStats {
	return RunningStats{filledVar(0, channels), filledVar(1, channels), kiln.NewVar(kiln.Zeros(kiln.I32)), 0.1}
}

// normalize is the forward pass of batch norm, or else of instance norm.
func (r RunningStats) normalize(s *kiln.Scope, c channels, overBatch bool) *kiln.Tensor {
	tracks := r.RunningMean != nil || r.RunningVar != nil
	if tracks {
		r.check(s, c)
	}
	if tracks && !s.Training() {
		return c.normalizeBy(s.Get(r.RunningMean), s.Get(r.RunningVar))
	}
	count := c.positions
	if overBatch {
		count *= c.samples
	}
	if count == 1 {
		panic(kiln.Errorf(c.op, "x of shape %v has only one value for each variance", c.x.Shape()))
	}
	y, mean, variance := c.normalize(c.count, overBatch)
	if tracks && c.x.Size() > 0 {
		if mean, variance = mean.StopGradient(), variance.StopGradient(); !overBatch {
			mean, variance = mean.Reshape(-1, c.count).Mean(0), variance.Reshape(-1, c.count).Mean(0)
		}
		r.update(s, mean, variance.Mul(float64(count)/float64(count-1)))
	}
	return y
}

func (r RunningStats) check(s *kiln.Scope, c channels) {
	if slices.Contains([]*kiln.Var{r.RunningMean, r.RunningVar, r.NumBatchesTracked}, nil) || !(r.Momentum >= 0 && r.Momentum <= 1) {
		panic(kiln.Errorf(c.op, "running statistics need all three variables and a momentum from 0 to 1, which is %v", r.Momentum))
	}
	checkOperand(c.op, "the running mean", s.Get(r.RunningMean), []int{c.count}, c.x.Shape())
	checkOperand(c.op, "the running variance", s.Get(r.RunningVar), []int{c.count}, c.x.Shape())
}

func (r RunningStats) update(s *kiln.Scope, mean, variance *kiln.Tensor) {
	s.Update(func(s *kiln.Scope) {
		batches := s.Get(r.NumBatchesTracked).Add(1)
		s.Set(r.NumBatchesTracked, batches)
		var share kiln.Operand = r.Momentum
		if r.Momentum == 0 {
			share = batches.Cast(mean.DType()).Reciprocal()
		}
		moveTowards := func(running *kiln.Var, latest *kiln.Tensor) {
			old := s.Get(running)
			s.Set(running, latest.Sub(old).MulAdd(share, old).Cast(old.DType()))
		}
		moveTowards(r.RunningMean, mean)
		moveTowards(r.RunningVar, variance)
	})
}
