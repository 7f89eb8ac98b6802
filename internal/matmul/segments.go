package matmul

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// segments returns into how many equal parts to cut the inner index, going by the shape alone. That
// pays if a result for each part is small beside the operands, which the workers hold by parts.
func (p product) segments() int {
	const most, fewest, shortest, narrowest, largest = 16, 4, 64, 32, 1 << 17
	if ints.Product(p.batch) != 1 || min(p.m, p.n) < narrowest || p.m*p.n > largest || 8*p.m*p.n > p.depth*(p.m+p.n) {
		return 1
	}
	for count := min(most, p.depth/shortest); count >= fewest; count-- {
		if p.depth%count == 0 {
			return count
		}
	}
	return 1
}

// inSegments adds up the products of the segments in order. Many workers take one each, and so read
// no other core's cache until the end. A few take all in turn, which saves storing each product.
func (p product) inSegments(count int) {
	const fewWorkers = 3
	k, whole, zero := p.k, p.at(p.k.Int(0).Unravel(p.batch...)), p.k.Int(0)
	p.batch, p.depth, p.inTurn = []int{count}, p.depth/count, k.Workers() <= fewWorkers
	p.a.Buffer = k.Source("matmul", p.a.DType(), []int{count, p.m, p.depth}, func(at kernel.Index) kernel.Value {
		return whole.a.window(zero, at[0].Mul(p.depth), p.m, p.depth).load(at[1], at[2])
	})
	p.b.Buffer = k.Source("matmul", p.b.DType(), []int{count, p.depth, p.n}, func(at kernel.Index) kernel.Value {
		return whole.b.window(at[0].Mul(p.depth), zero, p.depth, p.n).load(at[1], at[2])
	})
	result := whole.c.window(zero, zero, p.m, p.n)
	if p.inTurn {
		totals := k.Temp(p.dtype, p.m, p.n)
		p.c.Buffer = k.Sink("matmul", p.dtype, []int{count, p.m, p.n}, func(sum kernel.Value, at kernel.Index) {
			sum = at[0].Equal(0).Select(0, totals.Load(at[1:]...)).Add(sum)
			totals.Store(sum, at[1:]...)
			k.If(at[0].Equal(count-1), func() { result.store(sum, at[1], at[2]) })
		})
		p.inBlocks()
		return
	}
	parts := k.Temp(p.dtype, count, p.m, p.n)
	p.c.Buffer = parts
	p.inBlocks()
	k.Parallel([]int{p.m}, func(row kernel.Index) {
		k.Across(p.n, func(j kernel.Value) {
			sum := k.Const(p.dtype, 0)
			for i := range count {
				parts.Prefetch(k.Int(i), row[0].Add(1), j)
				sum = sum.Add(parts.Load(k.Int(i), row[0], j))
			}
			result.store(sum, row[0], j)
		})
	})
}
