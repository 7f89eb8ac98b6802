package nn

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// A step of a lookahead fetches a few cache lines, which share the work of finding an address.
const lineBytes, mostLines = 64, 8

// A lookahead prefetches in steps, while products keep the processor busy.
type lookahead struct {
	steps  int
	fetch  func(step kernel.Value)
	wanted kernel.Value
}

// lookahead fetches the cache lines that fill or drain will touch, if it is wanted.
func (p convPatch) lookahead(wanted kernel.Value, anchor kernel.Index, channels convRange) lookahead {
	m, line := p.image, lineBytes/p.image.DType().Size()
	rows, apart, lines := channels.count, 1, ceilDiv(p.stretchLength(), line)+1
	if m.channelsLast {
		apart = max(line/m.Dim(-1), 1)
		rows, lines = ceilDiv(p.stretchLength(), apart), ceilDiv(channels.count, line)
	}
	run := evenBlock(lines, mostLines, 1)
	shape := append(slices.Clone(p.extents[:p.cut]), rows, ceilDiv(lines, run))
	return lookahead{volume(shape), func(step kernel.Value) {
		at := step.Unravel(shape...)
		for n := range run {
			c, i := at[p.cut].Mul(apart), at[p.cut+1].Mul(run).Add(n).Mul(line)
			if m.channelsLast {
				c, i = i, c
			}
			m.Prefetch(m.index(channels.first.Add(c), p.inImage(anchor, at[:p.cut], i))...)
		}
	}, wanted}
}

// weightsAhead fetches the weights between two runs of a group's channels, if it is wanted.
func (c convolution) weightsAhead(wanted, group kernel.Value, to, from convRange) lookahead {
	rows, columns, image := to, from, c.to
	if c.transposed {
		rows, columns, image = from, to, c.from
	}
	taps, line := volume(c.taps), lineBytes/c.weights.DType().Size()
	flat, lines := c.weights.Reshape(c.weights.Dim(0), c.weights.Dim(1)*taps), ceilDiv(columns.count*taps, line)
	run := evenBlock(lines, mostLines, 1)
	return lookahead{rows.count * ceilDiv(lines, run), func(step kernel.Value) {
		at := step.Unravel(rows.count, ceilDiv(lines, run))
		for n := range run {
			flat.Prefetch(image.channel(group, rows.first.Add(at[0])), columns.first.Mul(taps).Add(at[1].Mul(run).Add(n).Mul(line)))
		}
	}, wanted}
}

// following returns the position in a shape after another, and whether there is one. A worker mostly takes
// consecutive tasks, so its next work can be guessed even at the end of one.
func following(k *kernel.Builder, shape []int, at kernel.Index) (kernel.Index, kernel.Value) {
	next := k.Ravel(at, shape...).Add(1)
	return next.Min(volume(shape) - 1).Unravel(shape...), next.Less(volume(shape))
}

// prefetches is the work of some lookaheads, or one of several equal parts of that.
type prefetches struct {
	lookaheads []lookahead
	part       kernel.Value
	parts      int
}

func prefetching(k *kernel.Builder, lookaheads ...lookahead) prefetches {
	return prefetches{lookaheads, k.Int(0), 1}
}

// share returns part i of n.
func (p prefetches) share(i kernel.Value, n int) prefetches {
	return prefetches{p.lookaheads, p.part.Mul(n).Add(i), p.parts * n}
}

// during computes a product, and spreads the prefetches over its tiles.
func (p prefetches) during(k *kernel.Builder, product kernel.Product) {
	rows, columns := k.Tile(product)
	product.Steps = ceilDiv(product.M, rows) * ceilDiv(product.N, columns)
	product.Meanwhile = func(tile kernel.Value) {
		mine := p.share(tile, product.Steps)
		for _, l := range p.lookaheads {
			first := func(part kernel.Value) kernel.Value { return part.Mul(l.steps).Div(mine.parts).Min(l.steps) }
			k.If(l.wanted, func() { k.For(first(mine.part), first(mine.part.Add(1)), l.fetch) })
		}
	}
	k.Product(product)
}
