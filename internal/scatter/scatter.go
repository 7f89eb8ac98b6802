// Package scatter holds the kernels that add updates [outer, m, inner] to the
// rows of an array [outer, n, inner] that indices pick. The updates of each
// place are added in order, so every device gives the same bits.
package scatter

import (
	"math"

	"github.com/kiln/kiln/internal/sorting"
	"github.com/kiln/kiln/kernel"
)

// Problem is the buffers of a scatter.
type Problem struct {
	Rows, Updates, Result *kernel.Buffer
	// Pick returns the row for a position in Updates, and whether there is such a row.
	Pick func(at kernel.Index) (row, ok kernel.Value)
	// Shared says that Pick depends only on the middle index.
	Shared bool
	// Replace keeps the last update of each place, instead of adding them.
	Replace bool
}

const (
	largeTable = 1 << 20 // so many elements keep a GPU busy whichever rows are picked
	shortList  = 16      // so many updates take less time one by one than sorted
	manyLists  = 4096    // so many lists keep a GPU busy without sorting
	longLine   = 1 << 20 // so many elements still fit in a task's own memory
	strip      = 16      // how many loads a thread has in flight
)

// Kernel stores the sum of the rows and their updates.
func Kernel(k *kernel.Builder, p Problem) {
	lists, m := [2]int{p.Rows.Dim(0), p.Rows.Dim(2)}, p.Updates.Dim(1)
	if p.Shared {
		lists = [2]int{1, 1}
	}
	switch n, inner := p.Rows.Dim(1), p.Rows.Dim(2); {
	case max(m, n) >= math.MaxInt32:
		p.byColumn(k)
	case k.OnGPU() && m > shortList && lists[0]*lists[1] < manyLists:
		p.bySorting(k, lists)
	case !k.OnGPU() && inner == 1 && n <= longLine:
		p.byLine(k)
	case !k.OnGPU() && p.Shared && m > 0 && inner >= k.Lanes():
		p.byCounting(k)
	case !k.OnGPU() && inner >= k.Lanes() && n*min(inner, stripWidth) <= longLine:
		p.byStrip(k)
	default:
		p.byColumn(k)
	}
}

// byColumn gives each column to one lane, so nothing is atomic.
func (p Problem) byColumn(k *kernel.Builder) {
	shape := p.Rows.Shape()
	sums := k.Temp(p.Rows.DType().Computed(), shape...)
	k.Each(shape, func(at kernel.Index) { sums.Store(p.Rows.Load(at...), at...) })
	k.Each([]int{shape[0], shape[2]}, func(column kernel.Index) {
		k.For(0, p.Updates.Dim(1), func(j kernel.Value) {
			row, ok := p.Pick(kernel.Index{column[0], j, column[1]})
			k.If(ok, func() { p.apply(p.Updates.Load(column[0], j, column[1]), sums, column[0], row, column[1]) })
		})
	})
	k.Each(shape, func(at kernel.Index) { p.Result.Store(sums.Load(at...), at...) })
}

func (p Problem) apply(update kernel.Value, sums *kernel.Buffer, at ...kernel.Value) {
	if !p.Replace {
		update = sums.Load(at...).Add(update)
	}
	sums.Store(update, at...)
}

// bySorting finds the updates of each row, and sums them in a register.
func (p Problem) bySorting(k *kernel.Builder, lists [2]int) {
	n, m := p.Rows.Dim(1), p.Updates.Dim(1)
	picks := newPairs(k, lists, m)
	k.Each(picks.keys.Shape(), func(at kernel.Index) {
		row, _ := p.Pick(kernel.Index{at[0], at[2], at[1]})
		picks.keys.Store(row, at...)
		picks.values.Store(at[2], at...)
	})
	picks = picks.sorted(k)
	starts := k.Temp(kernel.I32, lists[0], lists[1], n+1)
	k.Each(starts.Shape(), func(at kernel.Index) {
		starts.Store(picks.countBelow(k, at[:2], k.Int(0), m, at[2].Cast(kernel.I32)), at...)
	})
	sumRows := func(at kernel.Index) {
		a, b := at[0], at[2]
		if p.Shared {
			a, b = k.Int(0), k.Int(0)
		}
		start := sorting.Clamp(k, starts.Load(a, b, at[1]), m+1)
		count := sorting.Clamp(k, starts.Load(a, b, at[1].Add(1)), m+1).Sub(start).Max(0)
		update := func(place kernel.Value) kernel.Value {
			j := picks.values.Load(a, b, sorting.Clamp(k, start.Add(place), m))
			return p.Updates.Load(at[0], sorting.Clamp(k, j, m), at[2])
		}
		if p.Replace {
			p.Result.Store(count.Greater(0).Select(update(count.Sub(1)), p.Rows.Load(at...)), at...)
		} else {
			p.Result.Store(addInOrder(k, p.Rows.Load(at...), count, update), at...)
		}
	}
	threadLanes := 4
	if n*p.Rows.Dim(2) < largeTable {
		threadLanes = 2 // the time is that of the busiest row, which more threads shorten
	}
	k.LimitThreadLanes(threadLanes, func() { k.Each(p.Rows.Shape(), sumRows) })
}

// addInOrder adds count terms to first. A strip of them is loaded a round before
// it is added, or the GPU's compiler would wait for each load in turn.
func addInOrder(k *kernel.Builder, first, count kernel.Value, term func(i kernel.Value) kernel.Value) kernel.Value {
	sum, strips := k.Var(first), count.Div(strip)
	var loaded [strip]*kernel.Var
	for i := range loaded {
		loaded[i] = k.Var(k.Const(first.DType(), math.Copysign(0, -1))) // which changes no sum's bits
	}
	addLoaded := func() {
		for _, v := range loaded {
			sum.Set(sum.Get().Add(v.Get()))
		}
	}
	k.For(0, strips, func(round kernel.Value) {
		addLoaded()
		for i, v := range loaded {
			v.Set(term(round.Mul(strip).Add(i)))
		}
	})
	addLoaded()
	k.For(strips.Mul(strip), count, func(i kernel.Value) { sum.Set(sum.Get().Add(term(i))) })
	return sum.Get()
}
