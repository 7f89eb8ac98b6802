package nn

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// convolution is a convOp as its kernels see it: the weights carry one image to another, which is
// from y to x if it is transposed. The batch counts as a first spatial axis, with one tap.
type convolution struct {
	k          *kernel.Builder
	axes       []convAxis
	taps       []int
	groups     int
	from, to   convImage
	weights    *kernel.Buffer // with one axis for the taps
	transposed bool
	depthwise  bool         // on a CPU the lanes run along the groups
	dtype      kernel.DType // of the sums
}

// convImage is x or y.
type convImage struct {
	*kernel.Buffer
	channelsLast bool
	channels     int   // in each group
	extents      []int // of all axes but the channels'
}

func (op convOp) convolution(k *kernel.Builder, operands []*kernel.Buffer, transposed bool) convolution {
	image := func(operand, channels int) convImage {
		return convImage{operands[operand], op.channelsLast, channels, append([]int{op.batch}, op.extents(operand)...)}
	}
	w, taps := operands[convW], append([]int{1}, op.extents(convW)...)
	c := convolution{
		k: k, axes: append([]convAxis{{input: op.batch, output: op.batch, taps: 1, stride: 1, dilation: 1}}, op.axes[:op.rank]...),
		taps: taps, groups: op.groups, from: image(convX, op.inputs), to: image(convY, op.outputs),
		weights: w.Reshape(w.Dim(0), w.Dim(1), volume(taps)), transposed: transposed, dtype: w.DType().Computed(),
	}
	if transposed {
		c.from, c.to = c.to, c.from
	}
	c.depthwise = c.to.channels <= convLanes/2 && c.from.channels <= 4*convLanes && c.groups > 2*c.to.channels
	return c
}

func (m convImage) channelAxis() int {
	if m.channelsLast {
		return len(m.extents)
	}
	return 1
}

func (m convImage) index(channel kernel.Value, position kernel.Index) kernel.Index {
	return slices.Insert(slices.Clone(position), m.channelAxis(), channel)
}

// channel returns the number in the image of one of a group's channels.
func (m convImage) channel(group, i kernel.Value) kernel.Value { return group.Mul(m.channels).Add(i) }

// storeIfInside drops a value whose position is past the end of an axis.
func (m convImage) storeIfInside(k *kernel.Builder, v, channel kernel.Value, position kernel.Index) {
	inside := k.Const(kernel.Bool, true)
	for axis, extent := range m.extents {
		inside = inside.And(position[axis].Less(extent))
	}
	k.If(inside, func() { m.Store(v, m.index(channel, position)...) })
}

// weight returns what a tap carries from one of a group's channels to another.
func (c convolution) weight(group, from, to, tap kernel.Value) kernel.Value {
	if c.transposed {
		return c.weights.Load(c.from.channel(group, from), to, tap)
	}
	return c.weights.Load(c.to.channel(group, to), from, tap)
}

// source returns the element that a tap carries to a position, or zero if there is none.
func (c convolution) source(group, channel kernel.Value, position, tap kernel.Index) kernel.Value {
	at := make(kernel.Index, len(position))
	for i, a := range c.axes {
		offset := tap[i].Mul(a.dilation).Sub(a.padding)
		if !c.transposed {
			at[i] = position[i].Mul(a.stride).Add(offset)
			continue
		}
		steps, rest := floorDivide(position[i].Sub(offset), a.stride, a.span())
		at[i] = rest.Equal(0).Select(steps, -1)
	}
	return c.from.LoadOr(0, c.from.index(c.from.channel(group, channel), at)...)
}

// floorDivide divides a number that is no less than -most, rounding down.
func floorDivide(n kernel.Value, by, most int) (quotient, rest kernel.Value) {
	lift := ceilDiv(most, by)
	n = n.Add(lift * by)
	return n.Div(by).Sub(lift), n.Mod(by)
}

// nested runs body at each position below the bounds, in row-major order.
func nested[T any](k *kernel.Builder, bounds []T, body func(at kernel.Index)) {
	if len(bounds) == 0 {
		body(nil)
		return
	}
	k.For(0, bounds[0], func(i kernel.Value) {
		nested(k, bounds[1:], func(rest kernel.Index) { body(append(kernel.Index{i}, rest...)) })
	})
}

// imagesByElement sums each element of the result by itself, for when they have too little to share.
func (c convolution) imagesByElement() {
	k, axis := c.k, c.to.channelAxis()
	k.Each(c.to.Shape(), func(at kernel.Index) {
		position, channel := slices.Concat(at[:axis], at[axis+1:]), at[axis].Unravel(c.groups, c.to.channels)
		sum := k.Var(k.Const(c.dtype, 0))
		k.For(0, c.from.channels, func(from kernel.Value) {
			nested(k, c.taps, func(tap kernel.Index) {
				weight := c.weight(channel[0], from, channel[1], k.Ravel(tap, c.taps...))
				sum.Set(c.source(channel[0], from, position, tap).MulAdd(weight, sum.Get()))
			})
		})
		c.to.Store(sum.Get(), at...)
	})
}

// patchElement returns what a column of the weights multiplies at a position, counted through the batch.
func (c convolution) patchElement(group, column, position kernel.Value) kernel.Value {
	at := column.Unravel(append([]int{c.from.channels}, c.taps...)...)
	return c.source(group, at[0], position.Unravel(c.to.extents...), at[1:])
}

// weightsByElement is imagesByElement for the weights. The lanes run the way that the images lie.
func (c convolution) weightsByElement() {
	const leastRun, enoughSums = 256, 1 << 18
	k, positions, rows, columns := c.k, volume(c.to.extents), c.weights.Dim(0), c.from.channels*volume(c.taps)
	runs := min(ceilDiv(positions, leastRun), ceilDiv(enoughSums, rows*columns), convGPUTasks)
	term := func(run, row, column, i kernel.Value) kernel.Value {
		position, exists := clamped(k, run.Mul(k.Param(ceilDiv(positions, runs))).Add(i), positions)
		grad := c.to.Load(c.to.index(row, position.Unravel(c.to.extents...))...)
		return exists.Select(c.patchElement(row.Div(c.to.channels), column, position).Mul(grad), 0)
	}
	c.weightsInRuns(runs, func(store func(sum, run, row, column kernel.Value)) {
		if !c.to.channelsLast {
			k.Parallel([]int{runs * rows * columns}, func(task kernel.Index) {
				at := task[0].Unravel(runs, rows, columns)
				sum := k.Fold(k.Param(ceilDiv(positions, runs)), k.Const(c.dtype, 0), add, func(i kernel.Value) kernel.Value { return term(at[0], at[1], at[2], i) })
				store(sum, at[0], at[1], at[2])
			})
			return
		}
		k.Each([]int{runs * columns, rows}, func(at kernel.Index) {
			run, column, sum := at[0].Div(columns), at[0].Mod(columns), k.Var(k.Const(c.dtype, 0))
			k.For(0, k.Param(ceilDiv(positions, runs)), func(i kernel.Value) { sum.Set(sum.Get().Add(term(run, at[1], column, i))) })
			store(sum.Get(), run, at[1], column)
		})
	})
}

// weightsInRuns has launch sum the weights' gradient over several runs of positions, and adds those up.
// A column of the weights is a channel and a tap.
func (c convolution) weightsInRuns(runs int, launch func(store func(sum, run, row, column kernel.Value))) {
	k, weights := c.k, c.weights.Reshape(c.weights.Dim(0), c.from.channels*volume(c.taps))
	if runs == 1 && !k.OnGPU() { // where a longer batch would then need other kernels
		launch(func(sum, _, row, column kernel.Value) { weights.Store(sum, row, column) })
		return
	}
	partial := k.Temp(c.dtype, runs, weights.Dim(0), weights.Dim(1))
	launch(func(sum, run, row, column kernel.Value) { partial.Store(sum, run, row, column) })
	k.Each(weights.Shape(), func(at kernel.Index) {
		sum := k.Var(k.Const(c.dtype, 0))
		k.For(0, k.Param(runs), func(run kernel.Value) { sum.Set(sum.Get().Add(partial.Load(run, at[0], at[1]))) })
		weights.Store(sum.Get(), at...)
	})
}
