package kernel

import "github.com/kiln/kiln/internal/ir"

func (t *Tile) element(e Element) Value  { return t.At(e) }
func (m Matrix) element(e Element) Value { return m.Load(e.Row, e.Column) }

// splitSquare returns the F32s that a lane has of a square, by block, as sums of
// a high part, which tensor cores take exactly, and a low one.
func (k *Builder) splitSquare(f Factor, top, left int) (high, low [4][2]*ir.Instr) {
	const dropped = 13 // the bits that tensor cores ignore
	for n := range 8 {
		v := f.element(k.element(top, left, n/2, n%2)).Cast(F32)
		rounded := v.Bits().Add(1 << (dropped - 1)).And(-1 << dropped).FromBits()
		high[n/2][n%2], low[n/2][n%2] = rounded.vector(), v.Sub(rounded).vector()
	}
	return high, low
}

// addInParts multiplies all pairs of parts but the two low ones. Tensor cores
// truncate their sums, so they are only trusted with those of one square.
func (t *Tile) addInParts(a Factor, b Matrix) {
	k, zero := t.k, t.k.Const(F32, 0).vector()
	type strips [2]*ir.Instr // the left and the right half of a square
	stripsOf := func(s [4][2]*ir.Instr) strips {
		return strips{k.join([4]*ir.Instr{s[0][0], s[0][1], s[1][0], s[1][1]}), k.join([4]*ir.Instr{s[2][0], s[2][1], s[3][0], s[3][1]})}
	}
	for step := range b.rows / TileSide {
		aHigh, aLow := make([]strips, len(t.squares)), make([]strips, len(t.squares))
		for top := range t.squares {
			high, low := k.splitSquare(a, top, step)
			aHigh[top], aLow[top] = stripsOf(high), stripsOf(low)
		}
		for left := range t.squares[0] {
			bHigh, bLow := k.splitSquare(b.T(), left, step)
			for n := range 2 * len(t.squares) {
				top, side, sum := n/2, n%2, k.join([4]*ir.Instr{zero, zero, zero, zero})
				add := func(a strips, bT [4][2]*ir.Instr) {
					for half, strip := range a {
						pair := bT[2*half+side]
						sum = k.pinned(&ir.Instr{Op: ir.MultiplyTF32, Type: ir.Quad, Args: []*ir.Instr{strip, pair[0], pair[1], sum}})
					}
				}
				add(aLow[top], bHigh)
				add(aHigh[top], bLow)
				add(aHigh[top], bHigh)
				for part := range 4 {
					total := t.squares[top][left][2*side+part/2][part%2]
					total.Set(total.Get().Add(k.wrap(F32, k.emitImm(ir.Part, ir.F32, int64(part), sum))))
				}
			}
		}
	}
}
