package nn

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// shortestSummedRow is the fewest positions that are worth a vector of their own.
const shortestSummedRow = 16

// How many terms are summed by one task along a row, and by one lane down a column.
const summedRow, summedColumn = 8192, 32

// A channelLayout is how a channelNormOp's kernels see an array: as [samples, channels, positions].
type channelLayout struct {
	k                            *kernel.Builder
	samples, channels, positions int
	perGroup                     int // channels
	overBatch                    bool
}

func (op channelNormOp) layout(k *kernel.Builder, x *kernel.Buffer) channelLayout {
	return channelLayout{k, x.Dim(0), x.Dim(1), volume(x.Shape()[2:]), x.Dim(1) / op.groups, op.overBatch}
}

func (g channelLayout) shape() []int { return []int{g.samples, g.channels, g.positions} }

// inOrder gives an array, which may be nil, the layout's shape.
func (g channelLayout) inOrder(b *kernel.Buffer) *kernel.Buffer {
	if b != nil && g.overBatch && g.positions < shortestSummedRow {
		return alongRows(g.k, b, g.samples, g.channels*g.positions).Reshape(g.shape()...)
	}
	return alongRows(g.k, b, g.shape()...)
}

// byGroup makes one channel of each group.
func (g channelLayout) byGroup() channelLayout {
	g.channels, g.positions, g.perGroup = g.channels/g.perGroup, g.positions*g.perGroup, 1
	return g
}

// pilot keeps the first pilotShare of each sum.
func (g channelLayout) pilot() channelLayout {
	if g.overBatch && g.samples >= g.positions/pilotShare {
		g.samples = ceilDiv(g.samples, pilotShare)
	} else {
		g.positions = ceilDiv(g.positions, pilotShare)
	}
	return g
}

// number returns which sum the element at a sample and a channel goes to, and group which statistic.
func (g channelLayout) number(at kernel.Index) kernel.Value {
	if g.overBatch {
		return at[1]
	}
	return at[0].Mul(g.channels).Add(at[1])
}

func (g channelLayout) group(at kernel.Index) kernel.Value { return g.number(at).Div(g.perGroup) }

// count returns how many terms each sum has.
func (g channelLayout) count(t kiln.DType) kernel.Value {
	if g.overBatch {
		return g.k.Param(g.samples * g.positions).Cast(t)
	}
	return g.k.Param(g.positions).Cast(t)
}

// sums adds up n terms over the positions, and perhaps the samples. The result is [n, numbers].
func (g channelLayout) sums(t kiln.DType, n int, terms func(at kernel.Index) []kernel.Value) *kernel.Buffer {
	if g.overBatch && g.positions < shortestSummedRow {
		return g.sumsOfColumns(t, n, terms)
	}
	k, blocks := g.k, ceilDiv(g.positions, summedRow)
	partial := k.Temp(t, n, blocks, g.samples, g.channels)
	k.RowsInRounds([]int{g.samples, g.channels, blocks}, min(g.positions, summedRow), plainRounds, func(task kernel.Index) {
		k.Block(g.positions, summedRow, task[2], func(start kernel.Value, extent int) {
			for i, sum := range k.Sums(extent, t, n, func(i kernel.Value) []kernel.Value { return terms(kernel.Index{task[0], task[1], start.Add(i)}) }) {
				partial.Store(sum, k.Int(i), task[2], task[0], task[1])
			}
		})
	})
	if g.overBatch {
		return sumMiddle(k, partial.Reshape(n, blocks*g.samples, g.channels))
	}
	return sumMiddle(k, partial.Reshape(n, blocks, g.samples*g.channels))
}

// sumsOfColumns runs the lanes along whole samples, and along several if one is too short.
func (g channelLayout) sumsOfColumns(t kiln.DType, n int, terms func(at kernel.Index) []kernel.Value) *kernel.Buffer {
	k, width, together := g.k, g.channels*g.positions, 1
	if width < shortestSummedRow {
		together = shortestSummedRow
	}
	blocks := ceilDiv(g.samples, together*summedColumn)
	partial := k.Temp(t, n, blocks, together*width)
	k.Each(partial.Shape()[1:], func(at kernel.Index) {
		sums, inRow := make([]*kernel.Var, n), at[1].Unravel(together, g.channels, g.positions)
		for i := range sums {
			sums[i] = k.Var(k.Const(t, 0))
		}
		k.For(0, summedColumn, func(step kernel.Value) {
			sample := at[0].Mul(summedColumn).Add(step).Mul(together).Add(inRow[0])
			k.If(sample.Less(g.samples), func() {
				for i, term := range terms(kernel.Index{sample, inRow[1], inRow[2]}) {
					sums[i].Set(sums[i].Get().Add(term))
				}
			})
		})
		for i, sum := range sums {
			partial.Store(sum.Get(), k.Int(i), at[0], at[1])
		}
	})
	columns := sumMiddle(k, partial.Reshape(n, blocks*together, width))
	return sumMiddle(k, columns.Reshape(n*g.channels, g.positions, 1)).Reshape(n, g.channels)
}

// sumMiddle sums x [outer, n, inner] to [outer, inner]. A long sum is taken in parts, which rounds less.
func sumMiddle(k *kernel.Builder, x *kernel.Buffer) *kernel.Buffer {
	const longest = 64
	outer, n, inner := x.Dim(0), x.Dim(1), x.Dim(2)
	if n == 1 {
		return x.Reshape(outer, inner)
	}
	return sumMiddle(k, sumInParts(k, x, ceilDiv(n, longest)))
}
