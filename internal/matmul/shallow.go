package matmul

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// suitsElements asks for chains so short that storing the result is all the cost,
// and for rows that fill the lanes.
func (p product) suitsElements() bool {
	const longestChain = 8
	return p.depth <= longestChain && p.n >= 2*p.k.Lanes()
}

// byElements computes the result in the order of its memory, which tiles cannot.
func (p product) byElements() {
	k := p.k
	a, b := p.a.Buffer, p.b.Buffer
	if !p.b.byRows || !b.Plain() {
		b = k.Temp(p.dtype, b.Shape()...)
		k.Each(b.Shape(), func(at kernel.Index) { b.Store(p.b.Load(at...), at...) })
	}
	k.Each(p.c.Shape(), func(at kernel.Index) {
		batch, i, j := at[:len(p.batch)], at[len(p.batch)], at[len(p.batch)+1]
		sum := k.Const(p.dtype, 0)
		for link := range p.depth {
			left, right := slices.Concat(batch, kernel.Index{i, k.Int(link)}), slices.Concat(batch, kernel.Index{k.Int(link), j})
			sum = kernel.Product{Paired: p.paired}.MulAdd(a.Load(left...), b.Load(right...), sum)
		}
		p.c.Store(sum, at...)
	})
}
