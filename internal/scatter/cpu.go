package scatter

import (
	"math/bits"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// batch is how many elements or updates of short lines a task of byLine takes at once.
const batch = 1024

// A tally is a task's own part of the result. A CPU takes updates one at a time faster
// than it gathers and scatters them, so vectors only load and check a batch.
type tally struct {
	Problem
	k                     *kernel.Builder
	sums, places, updates *kernel.Buffer
}

func (p Problem) newTally(k *kernel.Builder, size int) tally {
	t, room := p.Rows.DType().Computed(), 1<<bits.Len(uint(max(size-1, 0))) // so that one instruction keeps a place inside
	return tally{p, k, k.Local(t, room), k.Local(kernel.I32, batch), k.Local(t, batch)}
}

// update applies a batch of updates in order. A bad index fails the op, so it may go anywhere.
func (t tally) update(count int, position func(i kernel.Value) kernel.Index, place func(at kernel.Index, row kernel.Value) kernel.Value) {
	t.k.Across(count, func(i kernel.Value) {
		at := position(i)
		row, _ := t.Pick(at)
		t.places.Store(place(at, row), i)
		t.updates.Store(t.Updates.Load(at...), i)
	})
	t.k.For(0, count, func(i kernel.Value) {
		t.apply(t.updates.Load(i), t.sums, t.places.Load(i).Cast(kernel.I64).And(t.sums.Dim(0)-1))
	})
}

// byLine gives a task one or more columns whose elements are adjacent.
func (p Problem) byLine(k *kernel.Builder) {
	lines, n, m := p.Rows.Dim(0), p.Rows.Dim(1), p.Updates.Dim(1)
	p.Updates = p.Updates.Along(1)
	rows, result := p.Rows.Along(1).Reshape(lines*n), p.Result.Reshape(lines*n)
	together := min(lines, max(batch/max(n, m), 1))
	k.Parallel([]int{ints.CeilDiv(lines, together)}, func(task kernel.Index) {
		own := p.newTally(k, together*n)
		k.Block(lines, together, task[0], func(top kernel.Value, count int) {
			k.Across(count*n, func(i kernel.Value) { own.sums.Store(rows.Load(top.Mul(n).Add(i)), i) })
			k.Blocks(count*m, batch, func(start kernel.Value, size int) {
				own.update(size, func(i kernel.Value) kernel.Index {
					at := start.Add(i).Unravel(count, m)
					return kernel.Index{top.Add(at[0]), at[1], k.Int(0)}
				}, func(at kernel.Index, row kernel.Value) kernel.Value { return at[0].Sub(top).Mul(n).Add(row) })
			})
			result.Stream(kernel.Index{top.Mul(n)}, count*n, func(i kernel.Value) { result.Store(own.sums.Load(i), top.Mul(n).Add(i)) })
		})
	})
}

// stripWidth is how many columns a task of byStrip takes at most.
const stripWidth = 64

// byStrip gives a task some columns that lie side by side.
func (p Problem) byStrip(k *kernel.Builder) {
	n, m, inner := p.Rows.Dim(1), p.Updates.Dim(1), p.Rows.Dim(2)
	width := min(inner, stripWidth)
	p.Rows, p.Updates = p.Rows.Along(2), p.Updates.Along(2)
	k.Parallel([]int{p.Rows.Dim(0), ints.CeilDiv(inner, width)}, func(task kernel.Index) {
		own := p.newTally(k, n*width)
		k.Block(inner, width, task[1], func(left kernel.Value, columns int) {
			eachElement := func(body func(place kernel.Value, at ...kernel.Value)) {
				k.For(0, n, func(i kernel.Value) {
					k.Across(columns, func(j kernel.Value) { body(i.Mul(width).Add(j), task[0], i, left.Add(j)) })
				})
			}
			eachElement(func(place kernel.Value, at ...kernel.Value) { own.sums.Store(p.Rows.Load(at...), place) })
			k.For(0, m, func(i kernel.Value) {
				own.update(columns, func(j kernel.Value) kernel.Index { return kernel.Index{task[0], i, left.Add(j)} },
					func(at kernel.Index, row kernel.Value) kernel.Value { return row.Mul(width).Add(at[2].Sub(left)) })
			})
			eachElement(func(place kernel.Value, at ...kernel.Value) { p.Result.Store(own.sums.Load(place), at...) })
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
