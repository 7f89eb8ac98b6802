package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

func (t *Tile) element(e Element) Value  { return t.At(e) }
func (m Matrix) element(e Element) Value { return m.Load(e.Row, e.Column) }

// Remainder returns what the elements lose if they are rounded to F16 or BF16.
// A second product with it nearly undoes the rounding of a factor.
func (t *Tile) Remainder(dtype DType) *Tile {
	k, rest := t.k, t.k.NewTile(t.dtype, t.rows(), t.columns())
	if !k.packs(dtype) || t.dtype != F32 {
		panic(k.misuse("only tensor cores round a factor, from f32 to 16 bits, and not from %v to %v", t.dtype, dtype))
	}
	t.EachPair(func(left, right Element) {
		a, b := t.At(left), t.At(right)
		rounded := k.unpack(k.pack(a, b, dtype), dtype)
		rest.Put(left, a.Sub(rounded[0]))
		rest.Put(right, b.Sub(rounded[1]))
	})
	return rest
}

// A splitSquare is the F32s that a lane has of a square, by block, in two parts:
// a high one, which tensor cores take exactly, and the rest.
type splitSquare [2][4][2]*ir.Instr

const highPart, lowPart = 0, 1

func (k *Builder) split(f Factor, top, left int) (s splitSquare) {
	const dropped = 13 // the bits that tensor cores ignore
	for n := range 8 {
		v := f.element(k.element(top, left, n/2, n%2)).Cast(F32)
		high := v.Bits().Add(1 << (dropped - 1)).And(-1 << dropped).FromBits()
		s[highPart][n/2][n%2], s[lowPart][n/2][n%2] = high.vector(), v.Sub(high).vector()
	}
	return s
}

// squareProduct is one term of a square of sums.
type squareProduct struct {
	sums  *square
	a, bT splitSquare
}

// addInParts takes a few products of squares at a time, so that no instruction waits for the last.
func (t *Tile) addInParts(a Factor, b Matrix) {
	const together = 2
	var products []squareProduct
	for step := range b.rows / TileSide {
		var strips []splitSquare
		for top := range t.squares {
			strips = append(strips, t.k.split(a, top, step))
		}
		for left := range t.squares[0] {
			bT := t.k.split(b.T(), left, step)
			for top, strip := range strips {
				if products = append(products, squareProduct{&t.squares[top][left], strip, bT}); len(products) == together {
					t.k.addSquareProducts(products)
					products = nil
				}
			}
		}
	}
	t.k.addSquareProducts(products)
}

// addSquareProducts multiplies all pairs of parts but the two low ones. Tensor
// cores truncate their sums, so they start from zero and take the small terms first.
func (k *Builder) addSquareProducts(products []squareProduct) {
	zero := k.Const(F32, 0).vector()
	halves := slices.Repeat([]*ir.Instr{k.join([4]*ir.Instr{zero, zero, zero, zero})}, 2*len(products))
	for _, parts := range [][2]int{{lowPart, highPart}, {highPart, lowPart}, {highPart, highPart}} {
		for block := 0; block < 4; block += 2 {
			for n, sum := range halves {
				a, b := products[n/2].a[parts[0]][block:], products[n/2].bT[parts[1]][block+n%2]
				strip := k.join([4]*ir.Instr{a[0][0], a[0][1], a[1][0], a[1][1]})
				halves[n] = k.pinned(&ir.Instr{Op: ir.MultiplyTF32, Type: ir.Quad, Args: []*ir.Instr{strip, b[0], b[1], sum}})
			}
		}
	}
	for n, sum := range halves {
		for part := range 4 {
			total := products[n/2].sums[n%2*2+part/2][part%2]
			total.Set(total.Get().Add(k.wrap(F32, k.emitImm(ir.Part, ir.F32, int64(part), sum))))
		}
	}
}
