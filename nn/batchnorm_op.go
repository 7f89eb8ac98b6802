package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// channels are the checked operands of a norm of x [samples, count, ...].
type channels struct {
	op                        string
	x, weight, bias           *kiln.Tensor
	eps                       float64
	samples, count, positions int
}

func channelsOf(op string, x, weight, bias *kiln.Tensor, eps float64) channels {
	checkEpsilon(op, eps)
	if x == nil {
		panic(kiln.Errorf(op, "x is nil"))
	}
	if x.Rank() < 2 || x.Dim(1) == 0 || !x.DType().IsFloat() {
		panic(kiln.Errorf(op, "x is %v%v, but must be floats [N, C, ...] with at least one channel", x.DType(), x.Shape()))
	}
	c := channels{op, x, weight, bias, eps, x.Dim(0), x.Dim(1), 1}
	checkOperand(op, "the weight", weight, []int{c.count}, x.Shape())
	checkOperand(op, "the bias", bias, []int{c.count}, x.Shape())
	for _, extent := range x.Shape()[2:] {
		c.positions *= extent
	}
	return c
}

// normalizeBy uses given statistics [count]. It is elementwise, so it fuses with its neighbours.
func (c channels) normalizeBy(mean, variance *kiln.Tensor) *kiln.Tensor {
	perChannel := slices.Concat([]int{c.count}, slices.Repeat([]int{1}, c.x.Rank()-2))
	scale := scaledAndShifted(invStdOf(c.x, variance, c.eps), c.weight, nil).Reshape(perChannel...)
	return scaledAndShifted(c.x.Cast(scale.DType()).Sub(mean.Reshape(perChannel...)), scale, reshaped(c.bias, perChannel)).Cast(c.x.DType())
}

func invStdOf(x, variance *kiln.Tensor, eps float64) *kiln.Tensor {
	computed := computedFor(x, variance)
	return variance.Cast(computed).Add(epsilonIn(computed, eps)).Rsqrt()
}

// normalize uses the statistics of x itself, and returns them: [groups] if they are taken over the
// batch too, and otherwise [samples·groups].
func (c channels) normalize(groups int, overBatch bool) (y, mean, variance *kiln.Tensor) {
	op, in := channelNormOp{c.eps, groups, overBatch}, []*kiln.Tensor{c.x, c.weight, c.bias}
	var out []*kiln.Tensor
	if c.x.Size() == 0 {
		out = op.Define(in)
	} else {
		out = kiln.Apply(op, in...)
	}
	return out[0], out[1], out[2]
}

// channelNormOp takes x [samples, channels, ...], and a weight and a bias [channels] that may be nil. It
// returns what normalize does, and saves the mean again and the inverse of the deviation.
type channelNormOp struct {
	eps       float64
	groups    int
	overBatch bool // each group is then one channel
}

func (channelNormOp) Saved() int { return 2 }

func (op channelNormOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, perChannel := in[0], []int{op.groups, in[0].Dim(1) / op.groups, 1}
	u := x.Reshape(x.Dim(0), op.groups, perChannel[1], volume(x.Shape()[2:])).Cast(computedFor(x))
	meanOf := func(t *kiln.Tensor) *kiln.Tensor {
		sums, count := t.Sum(2, 3), t.Dim(2)*t.Dim(3)
		if op.overBatch {
			sums, count = sums.Sum(0), count*t.Dim(0)
		}
		return withTrailingAxes(sums.Div(max(count, 1)), 2)
	}
	rough := meanOf(u.StopGradient())
	mean := rough.Add(meanOf(u.Sub(rough)))
	variance := meanOf(u.Sub(mean).Square())
	invStd, stats := invStdOf(x, variance, op.eps), mean.Size()
	y := scaledAndShifted(u.Sub(mean), scaledAndShifted(invStd, reshaped(in[1], perChannel), nil), reshaped(in[2], perChannel))
	return []*kiln.Tensor{y.Reshape(x.Shape()...).Cast(x.DType()), mean.Reshape(stats), variance.Reshape(stats), mean.Reshape(stats), invStd.Reshape(stats)}
}

// pilotShare is the part of the data whose mean the moments are taken about. The square of its
// distance from the true mean is at most so many variances, which bounds what cancels.
const pilotShare = 16

// Kernel finds the moments in little more than one pass over x, and normalises in another.
func (op channelNormOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	g, computed := op.layout(k, in[0]), out[1].DType()
	x, weight, bias := g.inOrder(in[0]), in[1], in[2]
	whole := g.byGroup()
	pilot, elements := whole.pilot(), x.Reshape(whole.shape()...)
	pilotSums := pilot.sums(computed, 1, func(at kernel.Index) []kernel.Value { return []kernel.Value{elements.Load(at...)} })
	center := func(stat kernel.Value) kernel.Value { return pilotSums.Load(k.Int(0), stat).Div(pilot.count(computed)) }
	sums := whole.sums(computed, 2, func(at kernel.Index) []kernel.Value {
		deviation := elements.Load(at...).Sub(center(whole.number(at)))
		return []kernel.Value{deviation, deviation.Mul(deviation)}
	})

	means, invStds := k.Temp(computed, out[1].Dim(0)), k.Temp(computed, out[1].Dim(0))
	k.Each(means.Shape(), func(at kernel.Index) {
		missed := sums.Load(k.Int(0), at[0]).Div(whole.count(computed))
		variance := k.Const(computed, 0).Max(sums.Load(k.Int(1), at[0]).Div(whole.count(computed)).Sub(missed.Mul(missed)))
		mean, invStd := center(at[0]).Add(missed), inverseDeviation(k, variance, op.eps)
		for i, v := range []kernel.Value{mean, variance, mean, invStd} {
			out[1+i].Store(v, at...)
		}
		means.Store(mean, at...)
		invStds.Store(invStd, at...)
	})
	k.Each(g.shape(), func(at kernel.Index) {
		scale := scaledAndShiftedAt(invStds.Load(g.group(at)), weight, nil, at[1])
		y := x.Load(at...).Sub(means.Load(g.group(at))).Cast(scale.DType()).Mul(scale)
		out[0].Reshape(g.shape()...).Store(scaledAndShiftedAt(y, nil, bias, at[1]), at...)
	})
}

// BackwardKernel sums in one pass, and writes dx = dy·scale + (x - mean)·slope + shift in another.
func (op channelNormOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	g, weight, means, invStds := op.layout(k, b.In[0]), b.In[1], b.Saved[0], b.Saved[1]
	x, outGrad, computed, stats := g.inOrder(b.In[0]), g.inOrder(b.OutGrad[0]), means.DType(), means.Dim(0)
	if weight != nil {
		computed = max(computed, weight.DType())
	}
	load := func(from *kernel.Buffer, at ...kernel.Value) kernel.Value {
		if from == nil {
			return k.Const(computed, 0)
		}
		return from.Load(at...).Cast(computed)
	}
	deviation := func(at kernel.Index) kernel.Value { return load(x, at...).Sub(load(means, g.group(at))) }
	scale := func(stat, channel kernel.Value) kernel.Value {
		return scaledAndShiftedAt(load(invStds, stat), weight, nil, channel)
	}
	sums := g.sums(computed, 2, func(at kernel.Index) []kernel.Value {
		return []kernel.Value{load(outGrad, at...), load(outGrad, at...).Mul(deviation(at))}
	})

	for n, grad := range []*kernel.Buffer{b.InGrad[2], b.InGrad[1]} {
		if grad != nil {
			totals := sumMiddle(k, k.Source("channelNorm", computed, []int{1, stats / op.groups, g.channels}, func(at kernel.Index) kernel.Value {
				sum := sums.Load(k.Int(n), g.number(at[1:]))
				if n == 0 {
					return sum
				}
				return sum.Mul(load(invStds, g.group(at[1:])))
			}))
			k.Each(grad.Shape(), func(at kernel.Index) { grad.Store(totals.Load(k.Int(0), at[0]), at...) })
		}
	}
	if b.InGrad[0] == nil {
		return
	}
	scaled := sumMiddle(k, k.Source("channelNorm", computed, []int{2 * stats, g.perGroup, 1}, func(at kernel.Index) kernel.Value {
		n, stat := at[0].Div(stats), at[0].Mod(stats)
		return sums.Load(n, stat.Mul(g.perGroup).Add(at[1])).Mul(scale(stat, stat.Mod(op.groups).Mul(g.perGroup).Add(at[1])))
	})).Reshape(2, stats)
	slopes, shifts := k.Temp(computed, stats), k.Temp(computed, stats)
	k.Each([]int{stats}, func(at kernel.Index) {
		count, invStd := g.byGroup().count(computed), load(invStds, at...)
		slopes.Store(load(b.OutGrad[2], at...).Mul(2).Sub(scaled.Load(k.Int(1), at[0]).Mul(invStd).Mul(invStd)).Div(count), at...)
		shifts.Store(load(b.OutGrad[1], at...).Sub(scaled.Load(k.Int(0), at[0])).Div(count), at...)
	})
	k.Each(g.shape(), func(at kernel.Index) {
		stat := g.group(at)
		dx := load(outGrad, at...).MulAdd(scale(stat, at[1]), deviation(at).MulAdd(slopes.Load(stat), shifts.Load(stat)))
		b.InGrad[0].Reshape(g.shape()...).Store(dx, at...)
	})
}
