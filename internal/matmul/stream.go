package matmul

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// maxStreamedRows is how many rows of sums fit in registers beside a square
// that is being transposed.
func maxStreamedRows(k *kernel.Builder) int { return k.Registers() - k.Lanes() - 3 }

// streamed multiplies a few rows by a matrix that lies by columns, as a layer's
// weights do. Reading that is all the cost, so each square of it is transposed
// in registers and used at once, while the next task's columns are prefetched.
func (p product) streamed() {
	const chains = 2 // so that one runs while the other waits for its last result
	k, lanes := p.k, p.k.Lanes()
	width := min(p.n, lanes*ceilDiv(chains, p.m))
	vectors := ceilDiv(width, lanes)
	k.Parallel(slices.Concat(p.batch, []int{ceilDiv(p.n, width)}), func(task kernel.Index) {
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
			for v := range vectors {
				next.prefetch(front.Div(lanes).Mul(vectors).Add(v), ceilDiv(p.depth, lanes)*vectors)
				square := p.b.window(front, left.Add(v*lanes), depth, min(lanes, width-v*lanes))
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
