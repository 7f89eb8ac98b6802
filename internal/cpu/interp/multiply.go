package interp

import (
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/ir"
)

// factorRows is the rows of a, or the columns of b, in a product on tensor cores.
type factorRows [16][16]float32

func fromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }
func fromF16(bits uint16) float32  { return float16.Frombits(bits).Float32() }

// unpack sets the blocks of a square, or some of them.
func (m *factorRows) unpack(block int, words *[ir.SubgroupSize]uint32, widen func(uint16) float32) {
	for lane, word := range words {
		pair := m[block%2*8+lane/4][block/2*8+lane%4*2:]
		pair[0], pair[1] = widen(uint16(word)), widen(uint16(word>>16))
	}
}

func unpackSquare(q *quad, widen func(uint16) float32) (m factorRows) {
	for block := range q {
		m.unpack(block, &q[block], widen)
	}
	return m
}

// addProduct adds to one of the four parts of an upper and a lower block.
func addProduct(sums *[ir.SubgroupSize]uint32, part int, a, bT *factorRows, depth int) {
	for lane := range sums {
		row, column := &a[part/2*8+lane/4], &bT[lane%4*2+part%2]
		sum := math.Float32frombits(sums[lane])
		for p, x := range row[:depth] {
			sum += float32(x * column[p])
		}
		sums[lane] = math.Float32bits(sum)
	}
}

func (q *quad) setProduct(a, bT *factorRows, depth int, c *quad) {
	*q = *c
	for part := range q {
		addProduct(&q[part], part, a, bT, depth)
	}
}

func multiply(d register, args [4]register, widen func(uint16) float32) step {
	return func(f frame) {
		a, bT := unpackSquare(quadAt(f, args[0]), widen), factorRows{}
		bT.unpack(0, words(f, args[1]), widen)
		bT.unpack(2, words(f, args[2]), widen)
		quadAt(f, d).setProduct(&a, &bT, 16, quadAt(f, args[3]))
	}
}

func multiplyTF32(d register, args [4]register) step {
	set := func(m *factorRows, part int, words *[ir.SubgroupSize]uint32) {
		for lane, word := range words {
			m[part/2*8+lane/4][lane%4*2+part%2] = math.Float32frombits(word >> 13 << 13)
		}
	}
	return func(f frame) {
		var a, bT factorRows
		for part := range 4 {
			set(&a, part, &quadAt(f, args[0])[part])
		}
		set(&bT, 0, words(f, args[1]))
		set(&bT, 1, words(f, args[2]))
		quadAt(f, d).setProduct(&a, &bT, 8, quadAt(f, args[3]))
	}
}

func (c *compiler) teamMultiply(o operands) step {
	b, widen := ir.TeamFactorOf(o.Imm), fromBF16
	if b.F16 {
		widen = fromF16
	}
	var sums []register
	for _, sum := range o.Sums() {
		sums = append(sums, c.registers[sum.ID])
	}
	return func(f frame) {
		a, bT, start := unpackSquare(quadAt(f, o.b), widen), factorRows{}, int(*scalar(f, o.a))*ir.AddressUnit
		for left := 0; left < 2*len(sums); left += 8 {
			for n := range 8 * 16 {
				place := start + b.Distance(n%16, left+n/16)
				if b.Swizzled {
					place ^= place >> 3 & (7 * ir.AddressUnit)
				}
				bT[n/16][n%16] = widen(*(*uint16)(unsafe.Add(f.locals, place)))
			}
			for part, sum := range sums[left/2:][:4] {
				addProduct(words(f, sum), part, &a, &bT, 16)
			}
		}
	}
}
