package x86

import (
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

var vpmuludq = def("vpmuludq", "rvm", 0x660FF4, vexOnly)

// composeWide builds an operation on I64 that AVX2 lacks from those that it has.
func (e *emitter) composeWide(v *value) {
	width, a, t := e.width(ir.I64), e.use(v.Args[0]), e.temp(regalloc.Vector)
	do := func(op ir.Op, operands ...operand) { e.vector(arithmetic[op][ir.I64], width, operands...) }
	if v.Op == ir.ShiftRightSigned {
		sign := e.table(e.lanes, 8, func(int) int64 { return 1 << (63 - v.Imm) })
		do(ir.ShiftRight, t, a, imm(v.Imm))
		do(ir.Xor, t, t, sign)
		do(ir.Sub, e.define(), t, sign)
		return
	}
	b := e.use(v.Args[1])
	if v.Op != ir.Mul {
		if e.vector(vpcmpgt[ir.I64], width, t, a, b); v.Op == ir.Max {
			a, b = b, a
		}
		e.vector(vblendvps, width, e.define(), a, b, t)
		return
	}
	u := e.temp(regalloc.Vector)
	do(ir.ShiftRight, t, a, imm(32))
	do(ir.ShiftRight, u, b, imm(32))
	e.vector(vpmuludq, width, t, t, b)
	e.vector(vpmuludq, width, u, u, a)
	do(ir.Add, t, t, u)
	do(ir.ShiftLeft, t, t, imm(32))
	e.vector(vpmuludq, width, u, a, b)
	do(ir.Add, e.define(), t, u)
}
