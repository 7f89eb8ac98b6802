package nn

import "github.com/kiln/kiln/kernel"

// A weightLoader returns the weight of a tap from one of a run of source channels to column j of a strip.
type weightLoader = func(tap, channel, j kernel.Value) kernel.Value

// packedWeights give a task the weights of a strip, in a block that starts at a group and a channel of the result.
type packedWeights func(group, to kernel.Value, strip, from convRange) weightLoader

func (b convBlocking) packsInTasks() bool { return volume(b.boxes) <= fewConvBoxes && !b.depthwise }

// packWeights copies the weights to the order in which they are read: by group, strip, tap, source channel and lane.
func (b convBlocking) packWeights() packedWeights {
	if b.depthwise {
		return b.packGroups()
	}
	k, taps, width := b.k, volume(b.taps), b.stripWidth()
	lanes := min(width, roundUp(b.to.channels, k.Lanes()))
	if b.packsInTasks() {
		return func(group, to kernel.Value, strip, from convRange) weightLoader {
			own := k.Local(b.dtype, taps, b.fromBlock, lanes)
			b.moveWeights(group, convRange{to.Add(strip.first), strip.count}, from, b.paired, func(v, tap, channel, j kernel.Value) { own.Store(v, tap, channel, j) })
			return func(tap, channel, j kernel.Value) kernel.Value { return own.Load(tap, channel, j) }
		}
	}
	grid := []int{b.groups, ceilDiv(b.to.channels, width), ceilDiv(b.from.channels, b.fromBlock)}
	packed := k.Temp(b.dtype, b.groups, grid[1], taps, b.from.channels, lanes)
	k.Parallel(grid, func(task kernel.Index) {
		b.inBlock(b.to.channels, width, task[1], func(strip convRange) {
			b.inBlock(b.from.channels, b.fromBlock, task[2], func(from convRange) {
				b.moveWeights(task[0], strip, from, b.paired, func(v, tap, channel, j kernel.Value) {
					packed.Store(v, task[0], task[1], tap, from.first.Add(channel), j)
				})
			})
		})
	})
	return func(group, to kernel.Value, strip, from convRange) weightLoader {
		return func(tap, channel, j kernel.Value) kernel.Value {
			return packed.Load(group, to.Add(strip.first).Div(width), tap, from.first.Add(channel), j)
		}
	}
}

// packGroups keeps the order of each group's weights, and puts those of a strip of groups side by side.
func (b convBlocking) packGroups() packedWeights {
	k, lanes, each := b.k, b.k.Lanes(), volume(b.weights.Shape())/b.groups
	packed, rows := k.Temp(b.dtype, ceilDiv(b.groups, lanes), each, lanes), b.weights.Reshape(b.groups, each)
	k.Parallel(packed.Shape()[:1], func(strip kernel.Index) {
		moveMatrix(k, lanes, each, each > 1, false,
			func(lane, n kernel.Value) kernel.Value { return rows.LoadOr(0, strip[0].Mul(lanes).Add(lane), n) },
			func(v, lane, n kernel.Value) { packed.Store(v, strip[0], n, lane) })
	})
	return func(group, _ kernel.Value, strip, _ convRange) weightLoader {
		return func(tap, from, j kernel.Value) kernel.Value {
			pair := j.Div(lanes).Mul(b.from.channels).Add(from)
			if b.transposed {
				pair = from.Mul(b.to.channels).Add(j.Div(lanes))
			}
			return packed.Load(group.Add(strip.first).Div(lanes), pair.Mul(volume(b.taps)).Add(tap), j.Mod(lanes))
		}
	}
}

// moveWeights hands store a group's weights from a run of source channels to a strip, with the lanes along that.
func (c convolution) moveWeights(group kernel.Value, strip, from convRange, paired bool, store func(v, tap, channel, j kernel.Value)) {
	taps, together := volume(c.taps), from.count // channels whose taps are consecutive
	if c.transposed || paired && taps > 1 {
		together = 1
	}
	c.k.Blocks(from.count, together, func(first kernel.Value, count int) {
		moveMatrix(c.k, strip.count, count*taps, count*taps > 1, false, func(lane, n kernel.Value) kernel.Value {
			return c.weight(group, from.first.Add(first).Add(n.Div(taps)), strip.first.Add(lane), n.Mod(taps))
		}, func(v, lane, n kernel.Value) { store(v, n.Mod(taps), first.Add(n.Div(taps)), lane) })
	})
}
