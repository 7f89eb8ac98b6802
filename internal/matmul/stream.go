package matmul

import (
	"slices"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// maxStreamedRows is how many rows of sums fit in registers beside a square
// that is being transposed.
func maxStreamedRows(k *kernel.Builder) int { return k.Registers() - k.Lanes() - 3 }

// streamed multiplies a few rows by a matrix that lies by columns, as a layer's
// weights do. Reading that is all the cost, so each square of it is transposed
// in registers and used at once, while the next task's columns are prefetched.
func (p product) streamed() {
	k, lanes := p.k, p.k.Lanes()
	// A row's sums are one chain for each vector, so narrow vectors go in pairs.
	vectors := 1
	if lanes <= 4 && p.n >= 2*lanes && 2*p.m <= maxStreamedRows(k) {
		vectors = 2
	}
	width := min(p.n, vectors*lanes)
	k.Parallel(slices.Concat(p.batch, []int{ints.CeilDiv(p.n, width)}), func(task kernel.Index) {
		p, zero := p.at(task[:len(p.batch)]), k.Int(0)
		// The last task steps back to stay whole, and stores only what is new.
		start := task[len(p.batch)].Mul(width)
		left := start.Min(p.n - width)
		next := p.b.window(zero, left.Add(width).Min(p.n-width), p.depth, width)

		sums := make([]*kernel.Var, vectors*p.m)
		for i := range sums {
			sums[i] = k.Var(k.Const(p.dtype, 0))
		}
		k.Blocks(p.depth, lanes, func(front kernel.Value, depth int) {
			rows := p.a.window(zero, front, p.m, depth)
			a := rows.load
			if !p.a.Plain() {
				a = rows.packed(p.dtype)
			}
			next.prefetchInStreams(front, depth)
			for v := range vectors {
				square := p.b.window(front, left.Add(v*lanes), depth, width/vectors)
				for at, b := range k.Square(square.columns, depth, square.transposed().load) {
					for i, sum := range sums[v*p.m:][:p.m] {
						sum.Set(kernel.Product{Paired: p.paired}.MulAdd(a(k.Int(i), k.Int(at)), b, sum.Get()))
					}
				}
			}
		})

		done, out := k.Local(p.dtype, p.m, vectors*lanes), p.c.window(zero, left, p.m, width)
		for i, sum := range sums {
			done.Store(sum.Get(), k.Int(i%p.m), k.Lane().Add(i/p.m*lanes))
		}
		out.each(func(i, j kernel.Value) {
			k.If(left.Add(j).GreaterEqual(start), func() { out.store(done.Load(i, j), i, j) })
		})
	})
}

// prefetchInStreams fetches as much of a window that lies by columns as some of
// its rows hold. Calls for all rows in turn read it as a few long streams, which
// memory serves faster than one, or than one for each column.
func (w window) prefetchInStreams(first kernel.Value, rows int) {
	const streams = 4
	columns := ints.CeilDiv(w.columns, streams) // in a stream
	for i := 0; i < rows*columns; i += lineBytes / w.DType().Size() {
		at := first.Mul(columns).Add(i)
		for left := 0; left < w.columns; left += columns {
			w.Prefetch(w.index(at.Mod(w.rows), at.Div(w.rows).Add(left))...)
		}
	}
}

// suitsDots asks for columns that fill a subgroup, and enough of them to fill a
// GPU. Without a vendor's routine, sums must keep the order of their chains.
func (p product) suitsDots() bool {
	return p.k.HasVendorProduct() && p.c.DType().IsFloat() && p.m == 1 && p.b.onlyByColumns() &&
		p.depth >= 128 && p.depth <= 8*p.n*ints.Product(p.batch)
}

// byDots is streamed for one row on a GPU: a subgroup takes each column. The
// vendor's routine is no faster, and leaves a fused store to a second launch.
func (p product) byDots() {
	const subgroups, threadLanes = 4, 8
	k := p.k
	group := kernel.Group{Grid: slices.Concat(p.batch, []int{ints.CeilDiv(p.n, subgroups)}), Subgroups: subgroups, ThreadLanes: threadLanes}
	k.Groups(group, func(task kernel.Index, subgroup kernel.Value) {
		p, j, zero := p.at(task[:len(p.batch)]), task[len(p.batch)].Mul(subgroups).Add(subgroup), k.Int(0)
		k.If(j.Less(p.n), func() {
			row, column := p.a.window(zero, zero, 1, p.depth), p.b.window(zero, j, p.depth, 1)
			sum := k.Fold(p.depth, k.Const(p.dtype, 0), func(a, b kernel.Value) kernel.Value { return a.Add(b) }, func(i kernel.Value) kernel.Value {
				return row.load(zero, i).Cast(p.dtype).Mul(column.load(i, zero).Cast(p.dtype))
			})
			p.c.window(zero, j, 1, 1).store(sum, zero, zero)
		})
	})
}
