package contract

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

const (
	dotsSide = 4    // of a square of results in registers
	cpuChunk = 2048 // terms, of which a CPU's cache holds those of several rows
)

// dots is the schedule for long sums with few results, such as the gradient of
// a small operand. The lanes run along the terms. Each task adds a chunk of them
// for a patch of results, in width partial sums, and a second launch adds the chunks.
func (s step) dots(run group, width, chunk int) {
	if s.rows.count() < s.columns.count() { // so that the smaller operand is the one that is read again
		s, run = s.transposed(), run.transposed()
	}
	k, outer, length := s.k, s.inner.without(run), run.count()
	pieces := ints.CeilDiv(length, chunk+chunk/2)
	piece := ints.RoundUp(ints.CeilDiv(length, pieces), width)
	pieces = ints.CeilDiv(length, piece)
	runs := evenCut(outer.count(), max(chunk/length, 1)) // of each chunk
	area := min(dotsSide*dotsSide, k.Registers()/2)
	across := evenCut(s.columns.count(), area/dotsSide)
	down := evenCut(s.rows.count(), min(area/across.size, 2*dotsSide))
	s.inChunks(runs.pieces()*pieces, func(finish finisher) {
		k.Parallel([]int{s.batch.count(), runs.pieces(), pieces, down.pieces(), across.pieces()}, func(task kernel.Index) {
			p, corner := patch{s, down, across, task[3], task[4]}, s.origin().along(s.batch, task[0])
			first := task[1].Mul(runs.size)
			passes := make([]sums, max(width/k.Lanes(), 1))
			for pass := range passes {
				passes[pass] = p.newSums()
				k.For(first, first.Add(runs.size).Min(runs.n), func(i kernel.Value) {
					from := corner.along(outer, i)
					k.Block(length, piece, task[2], func(start kernel.Value, extent int) {
						k.Blocks(extent, width, func(offset kernel.Value, count int) {
							skipped := pass * k.Lanes()
							k.Vector(start.Add(offset).Add(skipped), count-skipped, func(term kernel.Value) {
								p.addTerms(passes[pass], from.along(run, term))
							})
						})
					})
				})
			}
			p.eachNew(corner, func(n int, at place) { finish(total(passes, n), at, task[1].Mul(pieces).Add(task[2])) })
		})
	})
}

// total adds up the lanes of sum n as if all passes were one vector.
func total(passes []sums, n int) kernel.Value {
	vectors := make([]kernel.Value, len(passes))
	for i, pass := range passes {
		vectors[i] = pass[n].Get()
	}
	for half := len(vectors) / 2; half > 0; half /= 2 {
		for i := range half {
			vectors[i] = vectors[i].Add(vectors[i+half])
		}
	}
	return vectors[0].FoldLanes(add)
}

func add(a, b kernel.Value) kernel.Value { return a.Add(b) }
