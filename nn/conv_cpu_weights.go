package nn

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// weightsOnCPU gives each task a block of the weights, and a run of boxes to sum their gradient over.
func (c convolution) weightsOnCPU() {
	k, unpaired, batch := c.k, c, c.axes[0].input
	paired := c.canPair() && batch > 1
	if paired {
		for _, m := range []*convImage{&c.from, &c.to} {
			m.Buffer, m.extents = m.Pairs(0), append([]int{ceilDiv(batch, 2)}, m.extents[1:]...)
		}
	}
	b, taps := c.blocking(paired), volume(c.taps)
	if x, y := b.patches(); x.size()+y.size()+b.fromBlock*taps*y.channels() > convPatchElements {
		unpaired.weightsByElement()
		return
	}
	blocks := func() []int {
		return []int{ceilDiv(b.groups, b.groupBlock), ceilDiv(b.to.channels, b.toBlock), ceilDiv(b.from.channels, b.fromBlock)}
	}
	boxes := volume(b.boxes)
	runs := max(min(convCPUTasks/volume(blocks()), boxes/2), 1)
	for b.leavesWorkersIdle(runs * volume(blocks())) {
		if b.narrow() {
			continue
		}
		if b.depthwise || b.fromBlock <= convLanes {
			break
		}
		b.fromBlock = roundUp(b.fromBlock/2, convLanes)
	}
	x, y := b.patches()
	b.weightsInRuns(runs, func(store func(sum, run, row, column kernel.Value)) {
		k.Parallel(append([]int{runs}, blocks()...), func(task kernel.Index) {
			run, x, y := task[0], x.allocated(b.dtype), y.allocated(b.dtype)
			sums := k.Local(b.dtype, b.fromBlock*taps, y.channels())
			b.clear(x)
			b.clear(y)
			zero(k, sums)
			b.inBlock(b.groups, b.groupBlock, task[1], func(groups convRange) {
				b.inBlock(b.to.channels, b.toBlock, task[2], func(to convRange) {
					b.inBlock(b.from.channels, b.fromBlock, task[3], func(from convRange) {
						rows := b.to.run(groups, to)
						k.For(run.Mul(boxes).Div(runs), run.Add(1).Mul(boxes).Div(runs), func(box kernel.Value) {
							xAnchor, yAnchor, steps := b.locate(box)
							x.fill(xAnchor, b.from.run(groups, from))
							y.fill(yAnchor, rows)
							more := box.Less(boxes - 1)
							xAnchor, yAnchor, _ = b.locate(box.Add(1).Min(boxes - 1))
							ahead := prefetching(k, x.lookahead(more, xAnchor, b.from.run(groups, from)), y.lookahead(more, yAnchor, rows))
							b.inStrips(groups, to, ahead, func(strip convRange, ahead prefetches) { b.correlate(x, y, steps, from.count, strip, sums, ahead) })
						})
						k.For(0, y.strands, func(strand kernel.Value) {
							moveMatrix(k, rows.count/y.strands, from.count*taps, false, true,
								func(i, j kernel.Value) kernel.Value { return sums.Load(j, y.slot(strand, i)) },
								func(sum, i, j kernel.Value) {
									store(sum, run, rows.first.Add(i.Mul(y.strands)).Add(strand), from.first.Mul(taps).Add(j))
								})
						})
					})
				})
			})
		})
	})
}

// correlate adds a box's share to the gradient of the weights between so many channels of x and a strip
// of those of y. It is a product whose rows are taps and channels, and whose inner index is steps.
func (b convBlocking) correlate(x, y convPatch, steps kernel.Value, channels int, strip convRange, sums *kernel.Buffer, ahead prefetches) {
	k, last, bounds := b.k, len(b.taps), kernel.Index{}
	for _, extent := range b.box {
		bounds = append(bounds, k.Int(extent))
	}
	bounds[b.cut] = steps
	columns, slot := b.columns(strip, y)
	b.inRows(append(slices.Clone(b.taps), channels), ahead, func(rows int, ahead prefetches, row func(i kernel.Value) kernel.Index) {
		ahead.during(k, kernel.Product{
			M: rows, N: columns, K: volume(b.box), Paired: b.paired, Order: inLoops(k, b.box, bounds),
			A: func(i, p kernel.Value) kernel.Value {
				from, _ := b.joined(p.Unravel(b.box...), row(i))
				return b.factor(x, from, row(i)[last], strip.first)
			},
			B: func(p, j kernel.Value) kernel.Value { return y.load(p.Unravel(b.box...), slot(j)) },
			Done: func(sum, i, j kernel.Value) {
				column := row(i)[last].Mul(volume(b.taps)).Add(k.Ravel(row(i)[:last], b.taps...))
				sums.Store(sum.Add(sums.Load(column, slot(j))), column, slot(j))
			},
		})
	})
}
