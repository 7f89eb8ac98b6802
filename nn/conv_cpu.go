package nn

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

func (c convolution) canPair() bool {
	return c.weights.DType() == kernel.BF16 && c.k.FastPairs() && !c.depthwise
}

// imagesOnCPU gives each task a box of the result, to which it adds a block of source channels at a time.
func (c convolution) imagesOnCPU() {
	if c.spread() > 1 && !c.depthwise {
		if phased := c.byPhases(); 2*phased.vectorsPerStep() <= c.vectorsPerStep() { // its stores are slower
			c = phased
		}
	}
	k, unpaired := c.k, c
	paired := c.canPair() && c.from.channels > 1 && (c.from.channels%2 == 0 || c.groups == 1)
	if paired {
		axis := 1
		if c.transposed {
			axis = 0
		}
		c.from.Buffer, c.from.channels, c.weights = c.from.Pairs(c.from.channelAxis()), ceilDiv(c.from.channels, 2), c.weights.Pairs(axis)
	}
	b := c.blocking(paired)
	if source, sums := b.patches(); source.size()+sums.size() > convPatchElements {
		unpaired.imagesByElement()
		return
	}
	for room := volume(b.box); b.leavesWorkersIdle(volume(b.grid())); {
		if b.narrow() {
			continue
		}
		if room /= 2; room < 2*convLanes {
			break
		}
		b.cutBoxes(room)
	}
	source, sums := b.patches()
	weights := b.packWeights()
	k.Parallel(b.grid(), func(place kernel.Index) {
		task := b.taskAt(place)
		source, sums := source.allocated(b.dtype), sums.allocated(b.dtype)
		sourceAnchor, anchor, steps := b.locate(task[2])
		b.clear(source)
		if b.accumulates() {
			zero(k, sums.local)
		}
		b.inBlock(b.groups, b.groupBlock, task[0], func(groups convRange) {
			b.inBlock(b.to.channels, b.toBlock, task[1], func(to convRange) {
				k.Blocks(b.from.channels, b.fromBlock, func(first kernel.Value, count int) {
					from := convRange{first, count}
					source.fill(sourceAnchor, b.from.run(groups, from))
					last := first.Add(count).Equal(b.from.channels)
					ahead := prefetching(k, append(b.next(source, place, first), sums.lookahead(last, anchor, b.to.run(groups, to)))...)
					b.inStrips(groups, to, ahead, func(strip convRange, ahead prefetches) {
						b.applyTaps(source, sums, steps, count, strip, ahead, weights(groups.first, to.first, strip, from))
					})
				})
				sums.drain(anchor, b.to.run(groups, to))
			})
		})
	})
}

// interleaved reports whether several blocks of groups share the result's cache lines. The tasks
// of a box then follow one another, so that one thread takes them.
func (b convBlocking) interleaved() bool { return b.to.channelsLast && b.groups > b.groupBlock }

func (b convBlocking) grid() []int {
	groups, blocks := ceilDiv(b.groups, b.groupBlock), ceilDiv(b.to.channels, b.toBlock)
	if b.interleaved() {
		return []int{volume(b.boxes), groups, blocks}
	}
	return []int{groups, blocks, volume(b.boxes)}
}

// taskAt returns the block of groups, the block of channels and the box at a place in the grid.
func (b convBlocking) taskAt(place kernel.Index) kernel.Index {
	if b.interleaved() {
		return kernel.Index{place[1], place[2], place[0]}
	}
	return place
}

// next looks ahead to the patch after the one of a task and a first channel, and to its weights.
func (b convBlocking) next(source convPatch, place kernel.Index, first kernel.Value) []lookahead {
	at, wanted := following(b.k, append(b.grid(), ceilDiv(b.from.channels, b.fromBlock)), append(slices.Clone(place), first.Div(b.fromBlock)))
	copy(at, b.taskAt(at))
	anchor, _, _ := b.locate(at[2])
	from := convRange{at[3].Mul(b.fromBlock), b.fromBlock}
	ahead := []lookahead{source.lookahead(wanted, anchor, b.from.run(convRange{at[0].Mul(b.groupBlock), b.groupBlock}, from))}
	if b.packsInTasks() {
		ahead = append(ahead, b.weightsAhead(wanted, at[0], convRange{at[1].Mul(b.toBlock), b.toBlock}, from))
	}
	return ahead
}

// accumulates reports whether a sum takes more than one product.
func (b convBlocking) accumulates() bool { return b.spread() > 1 || b.fromBlock < b.from.channels }

func zero(k *kernel.Builder, b *kernel.Buffer) {
	b = b.Reshape(volume(b.Shape()))
	k.Across(b.Dim(0), func(i kernel.Value) { b.Store(k.Const(b.DType(), 0), i) })
}

// applyTaps adds what so many channels of the source contribute to a strip of the sums' channels. It is
// a product whose rows are steps, and whose inner index is taps and channels.
func (b convBlocking) applyTaps(source, sums convPatch, steps kernel.Value, channels int, strip convRange, ahead prefetches, weight weightLoader) {
	k, ones := b.k, slices.Repeat([]int{1}, len(b.taps))
	outerTaps, innerTaps := ones, b.taps
	if b.spread() > 1 { // each tap then adds to positions of its own
		outerTaps, innerTaps = b.taps, ones
	}
	inner := append(slices.Clone(innerTaps), channels)
	loops, last := inner, len(b.taps)-1
	if !b.depthwise && channels == b.from.channels && !b.transposed && b.axes[last].dilation == 1 {
		// A row of taps is one run of the patch and of the weights, and few channels make too short a loop.
		loops = append(slices.Clone(inner[:last]), inner[last]*channels)
	}
	columns, slot := b.columns(strip, sums)
	nested(k, outerTaps, func(outerTap kernel.Index) {
		tap := func(p kernel.Value) kernel.Index { return shifted(outerTap, p.Unravel(inner...)) }
		b.inRows(b.box, ahead.share(k.Ravel(outerTap, outerTaps...), volume(outerTaps)), func(rows int, ahead prefetches, step func(i kernel.Value) kernel.Index) {
			p := kernel.Product{
				M: rows, N: columns, K: volume(inner), Paired: b.paired, Order: inLoops(k, loops, loops),
				A: func(i, p kernel.Value) kernel.Value {
					from, _ := b.joined(step(i), tap(p))
					return b.factor(source, from, p.Mod(channels), strip.first)
				},
				B: func(p, j kernel.Value) kernel.Value { return weight(k.Ravel(tap(p), b.taps...), p.Mod(channels), j) },
				Done: func(sum, i, j kernel.Value) {
					_, to := b.joined(step(i), outerTap)
					if b.accumulates() {
						sum = sum.Add(sums.load(to, slot(j)))
					}
					sums.local.Store(sum, sums.index(to, slot(j))...)
				},
			}
			k.If(step(k.Int(0))[b.cut].Less(steps), func() { ahead.during(k, p) })
		})
	})
}

// inLoops is the Order of a product whose inner index numbers the positions in a shape, of which
// it takes those below the bounds.
func inLoops[T any](k *kernel.Builder, shape []int, bounds []T) func(step func(p kernel.Value)) {
	return func(step func(p kernel.Value)) {
		nested(k, bounds, func(at kernel.Index) { step(k.Ravel(at, shape...)) })
	}
}

// shifted adds to each index of a position the corresponding offset.
func shifted(at, offsets kernel.Index) (sum kernel.Index) {
	for axis, i := range at {
		sum = append(sum, i.Add(offsets[axis]))
	}
	return sum
}

// clear zeroes what fill leaves alone in a patch. Idle lanes must not meet subnormal numbers, which are slow.
func (b convBlocking) clear(p convPatch) {
	if b.depthwise && b.groups%convLanes != 0 {
		zero(b.k, p.local)
	} else {
		p.clearBorder()
	}
}
