package scatter

import (
	"math/bits"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// batch is how many elements or updates of short lines a task of byLine takes at once.
const batch = 1024

// byLine gives a task one or more columns whose elements are adjacent. A CPU takes
// updates one at a time faster than it gathers and scatters them, so vectors only
// load and check a batch. A bad index fails the op, so it may go anywhere.
func (p Problem) byLine(k *kernel.Builder) {
	lines, n, m, t := p.Rows.Dim(0), p.Rows.Dim(1), p.Updates.Dim(1), p.Rows.DType().Computed()
	p.Updates = p.Updates.Along(1)
	rows, result := p.Rows.Along(1).Reshape(lines*n), p.Result.Reshape(lines*n)
	together := min(lines, max(batch/max(n, m), 1))
	room := 1 << bits.Len(uint(max(together*n-1, 0))) // so that one instruction keeps a place inside
	k.Parallel([]int{ints.CeilDiv(lines, together)}, func(task kernel.Index) {
		sums, places, updates := k.Local(t, room), k.Local(kernel.I32, batch), k.Local(t, batch)
		k.Block(lines, together, task[0], func(top kernel.Value, count int) {
			k.Across(count*n, func(i kernel.Value) { sums.Store(rows.Load(top.Mul(n).Add(i)), i) })
			k.Blocks(count*m, batch, func(start kernel.Value, size int) {
				k.Across(size, func(i kernel.Value) {
					own := start.Add(i).Unravel(count, m)
					at := kernel.Index{top.Add(own[0]), own[1], k.Int(0)}
					row, _ := p.Pick(at)
					places.Store(own[0].Mul(n).Add(row), i)
					updates.Store(p.Updates.Load(at...), i)
				})
				k.For(0, size, func(i kernel.Value) { p.apply(updates.Load(i), sums, places.Load(i).Cast(kernel.I64).And(room-1)) })
			})
			result.Stream(kernel.Index{top.Mul(n)}, count*n, func(i kernel.Value) { result.Store(sums.Load(i), top.Mul(n).Add(i)) })
		})
	})
}

// byCounting lists the updates of each row with one thread. All threads then make
// the result in one pass.
func (p Problem) byCounting(k *kernel.Builder) {
	n, m := p.Rows.Dim(1), p.Updates.Dim(1)
	p.Updates = p.Updates.Along(2)
	starts, order := k.Temp(kernel.I32, n+1), k.Temp(kernel.I32, m)
	k.Parallel(nil, func(kernel.Index) {
		zero := k.Int(0)
		bump := func(j kernel.Value, by int) kernel.Value {
			row, _ := p.Pick(kernel.Index{zero, j, zero})
			count := starts.Load(below(row, n)).Cast(kernel.I64).Add(by)
			starts.Store(count, below(row, n))
			return count
		}
		k.Across(n+1, func(i kernel.Value) { starts.Store(zero, i) })
		k.For(0, m, func(j kernel.Value) { bump(j, 1) })
		total := k.Var(k.Const(kernel.I32, 0))
		k.For(0, n+1, func(i kernel.Value) {
			total.Set(total.Get().Add(starts.Load(i)))
			starts.Store(total.Get(), i)
		})
		k.For(0, m, func(back kernel.Value) {
			j := k.Int(m - 1).Sub(back)
			order.Store(j, below(bump(j, -1), m))
		})
	})
	k.Each(p.Rows.Shape(), func(at kernel.Index) {
		sum := k.Var(p.Rows.Load(at...))
		k.For(below(starts.Load(at[1]), m+1), below(starts.Load(at[1].Add(1)), m+1), func(place kernel.Value) {
			update := p.Updates.Load(at[0], below(order.Load(place), m), at[2])
			if !p.Replace {
				update = sum.Get().Add(update)
			}
			sum.Set(update)
		})
		p.Result.Store(sum.Get(), at...)
	})
}

// below is sorting.Clamp with a limit that is compiled in.
func below(i kernel.Value, n int) kernel.Value { return i.Cast(kernel.I64).Min(n - 1).Max(0) }
