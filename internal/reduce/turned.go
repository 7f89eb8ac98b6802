package reduce

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// These schedules read a transposed array along its memory, and combine its elements
// in the same order as the others do.

// turnedRows gives the results of rows with a lane for each row. A task keeps the
// running results of a Fold in memory, for many rows at once.
func (r reduction) turnedRows() {
	const taskRows = 256
	k, outer := r.k, r.x.Dim(0)
	k.Parallel([]int{r.y.Dim(1), ints.CeilDiv(outer, taskRows)}, func(task kernel.Index) {
		running, zero := k.Local(r.x.DType(), kernel.FoldWidth, taskRows), k.Int(0)
		k.Block(outer, taskRows, task[1], func(top kernel.Value, rows int) {
			k.For(0, kernel.FoldWidth, func(slot kernel.Value) {
				k.Across(rows, func(j kernel.Value) { running.Store(r.identity(), slot, j) })
			})
			from, to := r.span(task[0])
			k.For(from, to, func(i kernel.Value) {
				slot := i.And(kernel.FoldWidth - 1)
				k.Across(rows, func(j kernel.Value) {
					running.Store(r.Combine(running.Load(slot, j), r.x.Load(top.Add(j), i, zero)), slot, j)
				})
			})
			k.Across(rows, func(j kernel.Value) {
				var folded func(slot, step int) kernel.Value
				folded = func(slot, step int) kernel.Value {
					if step == kernel.FoldWidth {
						return running.Load(k.Int(slot), j)
					}
					return r.Combine(folded(slot, 2*step), folded(slot+step, 2*step))
				}
				r.y.Store(folded(0, 1), top.Add(j), task[0], zero)
			})
		})
	})
}

// turnedColumns gives the results of columns, by turning a square of x at a time.
// What is more than a load goes through a Local, so that it is built only once.
func (r reduction) turnedColumns() {
	k, n, inner, lanes := r.k, r.x.Dim(1), r.x.Dim(2), r.k.Lanes()
	plain := r.x.Plain()
	k.Parallel([]int{r.y.Dim(0), ints.CeilDiv(inner, lanes), r.y.Dim(1)}, func(task kernel.Index) {
		size, left := blockSize(inner), task[1].Mul(lanes)
		running := k.Var(r.identity())
		k.Block(n, size, task[2], func(top kernel.Value, rows int) {
			load := func(j, i kernel.Value) kernel.Value { return r.x.Load(task[0], top.Add(i), left.Add(j).Min(inner-1)) }
			if !plain || rows%lanes != 0 {
				columns := k.Local(r.x.DType().Computed(), lanes, size+lanes)
				k.For(0, lanes, func(j kernel.Value) { k.Across(rows, func(i kernel.Value) { columns.Store(load(j, i), j, i) }) })
				load = func(j, i kernel.Value) kernel.Value { return columns.Load(j, i) }
			}
			k.Blocks(rows, lanes, func(start kernel.Value, count int) {
				square := make([]kernel.Value, lanes)
				for j := range square {
					square[j] = load(k.Int(j), start.Add(k.Lane()))
				}
				for _, row := range k.Transpose(square)[:count] {
					running.Set(r.Combine(running.Get(), row))
				}
			})
		})
		k.Vector(left, k.Int(inner).Sub(left), func(j kernel.Value) { r.y.Store(running.Get(), task[0], task[2], j) })
	})
}
