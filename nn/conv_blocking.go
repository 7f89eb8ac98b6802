package nn

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// convLanes stands for the real number of lanes in whatever decides the order of a sum. That number
// depends on the CPU, and on the ops that are fused into the kernel.
const convLanes = 16

// Sizes that keep a task's patches and a strip of weights in a second-level cache.
const (
	convBoxSteps   = 256
	convLayerDepth = 640 // channels times taps
	convBlockWidth = 256 // channels
	convCPUTasks   = 16  // where their number decides the order of a sum
	// Dilations and strides can make patches of any size, mostly of elements that are not used.
	convPatchElements = 4 << 20
)

// fewConvBoxes is how many tasks may each rearrange the same weights in their caches, for less than it
// costs to do so once through memory.
const fewConvBoxes = 3

// convBlocking cuts a convolution up for a CPU. A task has a box of steps, at each of which it applies
// every tap, and a block of channels. A step is a position of y, or in a transposed convolution one
// stride of x. The lanes run along the channels of the result or, where a group has few, along the groups.
type convBlocking struct {
	convolution
	paired bool // the factors are pairs of bf16 numbers

	steps, box, boxes []int // along each axis: in all, in a box, and how many boxes
	cut               int   // a box has one step along the axes before this, and all along those after

	groupBlock, fromBlock, toBlock int // a block has one group, or all channels of its groups
}

func (c convolution) blocking(paired bool) convBlocking {
	b := convBlocking{convolution: c, paired: paired, groupBlock: 1, fromBlock: 1, toBlock: 1}
	lanes, taps, room := convLanes, volume(c.taps), convBoxSteps
	if c.depthwise {
		b.groupBlock, b.fromBlock, b.toBlock = lanes, c.from.channels, c.to.channels
		channels := max(b.fromBlock, b.toBlock)
		if c.from.channelsLast && channels == 1 { // long runs of memory matter most here
			b.groupBlock = evenBlock(c.groups, convBlockWidth/2, lanes)
		}
		room = room * 4 * lanes / max(b.groupBlock, lanes) / ceilDiv(channels, 2)
	} else {
		b.fromBlock = evenBlock(c.from.channels, min(convLayerDepth/taps, convBlockWidth), lanes)
		b.toBlock = evenBlock(c.to.channels, convBlockWidth/min(taps, 2), b.stripWidth())
	}
	for i, a := range c.axes {
		b.steps = append(b.steps, ceilDiv(c.to.extents[i], c.scale(a)))
	}
	b.cutBoxes(max(room/ceilDiv(c.spread(), 2), lanes))
	return b
}

// cutBoxes makes boxes of about so many steps.
func (b *convBlocking) cutBoxes(room int) {
	b.box, b.boxes = slices.Repeat([]int{1}, len(b.steps)), slices.Clone(b.steps)
	for b.cut = len(b.steps) - 1; ; b.cut-- {
		b.box[b.cut] = evenBlock(b.steps[b.cut], room, 1)
		b.boxes[b.cut] = ceilDiv(b.steps[b.cut], b.box[b.cut])
		if room /= b.steps[b.cut]; room < 2 || b.cut == 0 {
			return
		}
	}
}

// leavesWorkersIdle reports whether so many equal tasks would waste over a fifth of the workers' time.
func (c convolution) leavesWorkersIdle(tasks int) bool {
	return 5*tasks < 4*roundUp(tasks, c.k.Workers())
}

// narrow halves the block of the result's channels, which changes no sum, and reports whether it could.
func (b *convBlocking) narrow() bool {
	if b.depthwise || b.toBlock <= b.stripWidth() {
		return false
	}
	b.toBlock = roundUp(b.toBlock/2, b.stripWidth())
	return true
}

// stripWidth is how many of the result's channels one pass over a patch serves.
func (c convolution) stripWidth() int {
	if c.depthwise {
		return c.k.Lanes()
	}
	return 4 * convLanes
}

// evenBlock cuts n into the fewest equal blocks of about most, and returns their size.
func evenBlock(n, most, multiple int) int {
	if most < multiple {
		multiple = 1
	}
	blocks := ceilDiv(n, max(most/multiple, 1)*multiple)
	return min(n, ceilDiv(n, blocks*multiple)*multiple)
}

// scale is how many positions of the result a step has along an axis.
func (c convolution) scale(a convAxis) int {
	if c.transposed {
		return a.stride
	}
	return 1
}

// spread is how many positions of the result a step has.
func (c convolution) spread() int {
	n := 1
	for _, a := range c.axes {
		n *= c.scale(a)
	}
	return n
}

// joined returns the positions of the two images that a tap joins at a step.
func (b convBlocking) joined(step, tap kernel.Index) (from, to kernel.Index) {
	for i, a := range b.axes {
		offset := tap[i].Mul(a.dilation).Sub(a.padding)
		if b.transposed {
			strides, rest := floorDivide(offset, a.stride, a.padding)
			from, to = append(from, step[i].Sub(strides)), append(to, step[i].Mul(a.stride).Add(rest))
		} else {
			from, to = append(from, step[i].Mul(a.stride).Add(offset)), append(to, step[i])
		}
	}
	return from, to
}

// patches returns the parts of the two images that a box of steps joins.
func (b convBlocking) patches() (from, to convPatch) {
	var first, end, extents []int
	for i, a := range b.axes {
		if b.transposed {
			first, end = append(first, -max(a.span()-1-a.padding, 0)/a.stride), append(end, b.box[i]+ceilDiv(a.padding, a.stride))
		} else {
			first, end = append(first, -a.padding), append(end, (b.box[i]-1)*a.stride+a.span()-a.padding)
		}
		extents = append(extents, b.box[i]*b.scale(a))
	}
	from, to = newPatch(b.k, b.from, b.cut, first, end), newPatch(b.k, b.to, b.cut, make([]int, len(extents)), extents)
	if b.depthwise {
		return from.holding(b.fromBlock, roundUp(b.groupBlock, convLanes)), to.holding(b.toBlock, roundUp(b.groupBlock, convLanes))
	}
	return from.holding(1, b.fromBlock), to.holding(1, roundUp(b.toBlock, convLanes))
}

// locate returns the anchors of a box's patches, and how many of its steps exist along the cut.
func (b convBlocking) locate(box kernel.Value) (from, to kernel.Index, steps kernel.Value) {
	at := box.Unravel(b.boxes...)
	for i, a := range b.axes {
		first := at[i].Mul(b.box[i])
		from, to = append(from, first.Mul(a.stride/b.scale(a))), append(to, first.Mul(b.scale(a)))
	}
	return from, to, b.k.Int(b.steps[b.cut]).Sub(at[b.cut].Mul(b.box[b.cut])).Min(b.box[b.cut])
}

// A convRange is consecutive groups, or channels of a group.
type convRange struct {
	first kernel.Value
	count int
}

// inBlock runs body for block number i.
func (c convolution) inBlock(n, size int, i kernel.Value, body func(convRange)) {
	c.k.Block(n, size, i, func(first kernel.Value, count int) { body(convRange{first, count}) })
}

// inStrips runs body for each strip of what the lanes run along, with its share of the prefetches.
func (b convBlocking) inStrips(groups, to convRange, ahead prefetches, body func(strip convRange, ahead prefetches)) {
	width, lanes := b.stripWidth(), to.count
	if b.depthwise {
		lanes = groups.count
	}
	b.k.Blocks(lanes, width, func(first kernel.Value, count int) {
		body(convRange{first, count}, ahead.share(first.Div(width), ceilDiv(lanes, width)))
	})
}

// run returns the consecutive channels of an image that a block has.
func (m convImage) run(groups, channels convRange) convRange {
	return convRange{m.channel(groups.first, channels.first), groups.count * channels.count}
}

// columns returns how many columns a strip's product has, and where each lies in a patch of the result.
// A strip of groups has a vector for each of their channels.
func (b convBlocking) columns(strip convRange, to convPatch) (int, func(j kernel.Value) kernel.Value) {
	if !b.depthwise {
		return strip.count, func(j kernel.Value) kernel.Value { return strip.first.Add(j) }
	}
	lanes := b.k.Lanes()
	return b.toBlock * lanes, func(j kernel.Value) kernel.Value { return to.slot(j.Div(lanes), strip.first.Add(j.Mod(lanes))) }
}

// factor returns what a channel of a patch contributes to each lane of the strip that starts at left.
func (b convBlocking) factor(p convPatch, offset kernel.Index, channel, left kernel.Value) kernel.Value {
	if b.depthwise {
		channel = p.slot(channel, left.Add(b.k.Lane()))
	}
	return p.load(offset, channel)
}

// inRows deals the positions in a shape to products, as their rows. Where the last axes are long
// enough they get a product to themselves, which finds its rows at fixed distances.
func (b convBlocking) inRows(shape []int, ahead prefetches, product func(rows int, ahead prefetches, position func(i kernel.Value) kernel.Index)) {
	enough, first := 12, len(shape)
	if b.depthwise {
		enough = 6
	}
	for first > 0 && volume(shape[first:]) < enough {
		first--
	}
	nested(b.k, shape[:first], func(outer kernel.Index) {
		share := ahead.share(b.k.Ravel(outer, shape[:first]...), volume(shape[:first]))
		product(volume(shape[first:]), share, func(i kernel.Value) kernel.Index { return slices.Concat(outer, i.Unravel(shape[first:]...)) })
	})
}
