package nn

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// A rowVisitor works on one group of one row, in a task of Rows that will go on to the row next.
// For each i it calls addTerms once, with a term for each of the totals.
type rowVisitor func(row, group, next kernel.Value, addTerms func(i kernel.Value, terms ...kernel.Value))

// sumColumns visits each group of each row of a shape [rows, groups, width], and stores in those
// of the totals [groups, width] that are not nil the sum of their terms over all rows.
//
// Each task sums a run of rows. The runs depend on the shape alone, so the totals have the same
// bits on any number of threads.
func sumColumns(k *kernel.Builder, shape []int, rounds int, computed kiln.DType, totals []*kernel.Buffer, visit rowVisitor) {
	rows, groups, width := shape[0], shape[1], shape[2]
	var wanted []int
	for n, total := range totals {
		if total != nil {
			wanted = append(wanted, n)
		}
	}
	if wanted == nil {
		k.RowsInRounds([]int{rows, groups}, width, rounds, func(task kernel.Index) {
			next := task[0].Add(1)
			if k.OnGPU() { // where it is being read already
				next = task[0]
			}
			visit(task[0], task[1], next, func(kernel.Value, ...kernel.Value) {})
		})
		return
	}

	runs := runsOfRows(k, rows, groups*width)
	partial := k.Temp(computed, runs.count, len(wanted), groups, width)
	k.RowsInRounds([]int{runs.count, groups}, width, rounds, func(task kernel.Index) {
		run, group := task[0], task[1]
		sums := make([]runningRow, len(wanted))
		for n := range sums {
			sums[n] = partialRow{partial, run, k.Int(n), group}
			if k.OnGPU() && width <= mostKeptWidth {
				sums[n] = k.Strip(computed, width)
			}
			k.Across(width, func(i kernel.Value) { sums[n].Store(k.Const(computed, 0), i) })
		}
		addTerms := func(i kernel.Value, terms ...kernel.Value) {
			for n, sum := range sums {
				sum.Store(sum.Load(i).Add(terms[wanted[n]]), i)
			}
		}
		runs.eachRow(k, run, func(row, next kernel.Value) { visit(row, group, next, addTerms) })
		for n, sum := range sums {
			if strip, ok := sum.(*kernel.Strip); ok {
				k.Across(width, func(i kernel.Value) { partial.Store(strip.Load(i), run, k.Int(n), group, i) })
			}
		}
	})

	columns := len(wanted) * groups * width
	partial = partial.Reshape(runs.count, columns)
	if parts := leastGPUColumns / (groups * width); k.OnGPU() && parts > 1 {
		partial = sumInParts(k, partial.Reshape(1, runs.count, columns), parts).Reshape(parts, columns)
	}
	k.EachFold(kernel.Folds{
		Shape: []int{len(wanted), groups * width}, N: partial.Dim(0), DType: computed,
		Term: func(at kernel.Index, run kernel.Value) kernel.Value {
			return partial.Load(run, at[0].Mul(groups*width).Add(at[1]))
		},
		Store: func(sum kernel.Value, at kernel.Index) {
			for n, number := range wanted {
				k.If(at[0].Equal(n), func() { totals[number].Reshape(groups*width).Store(sum, at[1]) })
			}
		},
	})
}

// leastGPUColumns is how many sums over runs it takes to keep a GPU busy.
const leastGPUColumns = 4096

// rowRuns deal rows to count tasks, none of which gets more than each.
type rowRuns struct{ rows, count, each int }

// runsOfRows makes enough runs to fill a device, but so few that their sums are small beside the
// rows. A GPU holds all of its runs at once, so that none is left to finish alone.
func runsOfRows(k *kernel.Builder, rows, columns int) rowRuns {
	leastRows, mostRuns := 32, 64
	if k.OnGPU() {
		leastRows, mostRuns = 2, max(256, 1<<20/max(columns, 256))
	}
	each := max(leastRows, ceilDiv(rows, mostRuns))
	return rowRuns{rows, ceilDiv(rows, each), each}
}

// eachRow gives a CPU's task neighbouring rows. A GPU's tasks take turns, so that together they
// sweep through memory, and from the end, which the forward pass may have left in the cache.
func (r rowRuns) eachRow(k *kernel.Builder, run kernel.Value, visit func(row, next kernel.Value)) {
	rows, count, each := k.Param(r.rows), k.Param(r.count), k.Param(r.each)
	if !k.OnGPU() {
		k.For(run.Mul(each), run.Mul(each).Add(each).Min(rows), func(row kernel.Value) { visit(row, row.Add(1)) })
		return
	}
	k.For(0, each, func(turn kernel.Value) {
		row := rows.Sub(1).Sub(turn.Mul(count)).Sub(run)
		k.If(row.GreaterEqual(0), func() { visit(row.Max(0), row.Sub(count).Max(0)) })
	})
}

// sumInParts sums x [outer, n, inner] to [outer, parts, inner].
func sumInParts(k *kernel.Builder, x *kernel.Buffer, parts int) *kernel.Buffer {
	sums, partRows := k.Temp(x.DType(), x.Dim(0), parts, x.Dim(2)), ceilDiv(x.Dim(1), parts)
	k.EachFold(kernel.Folds{
		Shape: sums.Shape(), N: x.Dim(1), DType: x.DType(),
		Span: func(at kernel.Index) (from, to kernel.Value) {
			from = at[1].Mul(k.Param(partRows))
			return from, from.Add(k.Param(partRows)).Min(k.Param(x.Dim(1)))
		},
		Term:  func(at kernel.Index, row kernel.Value) kernel.Value { return x.Load(at[0], row, at[2]) },
		Store: func(sum kernel.Value, at kernel.Index) { sums.Store(sum, at...) },
	})
	return sums
}

// A runningRow holds a task's sums: a Strip on a GPU's chip, or else their place in memory.
type runningRow interface {
	Load(i kernel.Value) kernel.Value
	Store(v, i kernel.Value)
}

type partialRow struct {
	partial           *kernel.Buffer
	run, total, group kernel.Value
}

func (r partialRow) Load(i kernel.Value) kernel.Value {
	return r.partial.Load(r.run, r.total, r.group, i)
}

func (r partialRow) Store(v, i kernel.Value) { r.partial.Store(v, r.run, r.total, r.group, i) }
