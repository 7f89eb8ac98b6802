// Package matmul schedules the batched matrix product, for CPUs and GPUs.
//
// Every element of a result is one chain of multiply-adds, from zero and in
// order of the inner index. Strategies differ only in how they bring operands
// to those chains, so the bits depend on no shape, layout or machine. The
// exception is bf16 on a CPU with fast pairs, whose chains all take two links at
// once: their bits differ from other machines', but still not with the layout.
// OverBatch may add up several chains, and a GPU with a vendor's routine promises no order.
package matmul

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// Kernel stores the product of a [batch..., M, K] and b [batch..., K, N] in
// c [batch..., M, N]. It stores each element once.
func Kernel(k *kernel.Builder, a, b, c *kernel.Buffer) { launch(k, a, b, c, false) }

// OverBatch is Kernel for an inner index that counts examples, as in the gradient of a
// weight. A CPU may cut that into segments, by the shape alone, and add up their chains.
func OverBatch(k *kernel.Builder, a, b, c *kernel.Buffer) { launch(k, a, b, c, true) }

func launch(k *kernel.Builder, a, b, c *kernel.Buffer, overBatch bool) {
	shape := c.Shape()
	if a.Dim(-1) == 0 || ints.Product(shape) == 0 {
		k.Each(shape, func(at kernel.Index) { c.Store(k.Const(c.DType(), 0), at...) })
		return
	}
	paired := c.DType() == kernel.BF16 && k.FastPairs()
	if paired {
		a, b = a.Pairs(-1), b.Pairs(-2)
	}
	p := product{
		k: k, paired: paired, dtype: c.DType().Computed(), batch: shape[:len(shape)-2],
		m: c.Dim(-2), n: c.Dim(-1), depth: a.Dim(-1),
		a: newMatrix(k, a), b: newMatrix(k, b), c: matrix{Buffer: c, k: k, byRows: true},
	}
	if p.suitsDots() {
		p.byDots()
		return
	}
	if k.VendorProduct(a, b, c) {
		return
	}
	if k.OnGPU() {
		p.onGPU()
		return
	}
	if count := p.segments(); overBatch && count > 1 {
		p.inSegments(count)
		return
	}
	if p.suitsElements() {
		p.byElements()
		return
	}
	if p.suitsTransposing() {
		p = p.transposed()
	}
	if p.m <= maxStreamedRows(k) && p.b.onlyByColumns() {
		p.streamed()
	} else {
		p.inBlocks()
	}
}

// product is c = a×b, for a of m×depth and b of depth×n, at each batch position.
type product struct {
	k           *kernel.Builder
	dtype       kernel.DType // what the sums are computed in
	paired      bool         // the elements of a and b are pairs along the inner index
	batch       []int
	inTurn      bool // each task goes through the whole batch, in order
	m, n, depth int
	a, b, c     matrix
}

// suitsTransposing reports whether the lanes do better along m than along n, where they would be
// mostly idle. With few registers, a few rows also do not repay turning all of b round.
func (p product) suitsTransposing() bool {
	lanes := p.k.Lanes()
	if p.n <= lanes/2 && p.m > p.n {
		return true
	}
	few := p.m > maxStreamedRows(p.k) && p.m < manyRows && p.n >= manyRows
	return few && p.k.Registers() <= 16 && p.b.onlyByColumns() && ints.RoundUp(p.m, lanes)-p.m < lanes/2
}

// transposed returns the same work as cᵀ = bᵀ×aᵀ.
func (p product) transposed() product {
	p.m, p.n = p.n, p.m
	p.a, p.b, p.c = p.b.transposed(), p.a.transposed(), p.c.transposed()
	return p
}

// at returns the product at one batch position.
func (p product) at(batch kernel.Index) product {
	p.a.batch, p.b.batch, p.c.batch = batch, batch, batch
	return p
}
