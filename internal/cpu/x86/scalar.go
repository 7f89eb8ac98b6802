package x86

import (
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

var (
	scalarALU    = [...]aluForms{ir.Add: add, ir.Sub: sub, ir.And: and, ir.Or: or, ir.Xor: xor}
	scalarShifts = [...]*form{ir.ShiftLeft: shl, ir.ShiftRight: shr, ir.ShiftRightSigned: sar}

	// The conditions that hold after comparing a with b, and b with a.
	conditions = [...]struct{ direct, swapped condition }{
		ir.Equal: {equal, equal}, ir.NotEqual: {notEqual, notEqual},
		ir.Less: {less, greater}, ir.LessEqual: {lessEqual, notLess},
	}
)

// ScalarStep translates a step that yields an Int.
func (e *emitter) ScalarStep(v *value) {
	switch v.Op {
	case ir.First:
		e.first(v.Args[0])
	case ir.Any, ir.Equal, ir.NotEqual, ir.Less, ir.LessEqual:
		holds := e.setFlags(v)
		dst := e.define()
		e.scalar(set[holds], dst)
		e.scalar(scalarLoads[1], dst, dst)
	case ir.Select:
		holds := e.Test(v.Args[0])
		chosen := e.source(mov, v.Args[1])
		e.scalar(cmov[holds], e.defineFrom(v.Args[2]), chosen)
	case ir.ShiftLeft, ir.ShiftRight, ir.ShiftRightSigned:
		e.scalar(scalarShifts[v.Op], e.defineFrom(v.Args[0]), imm(v.Imm))
	case ir.Div:
		e.divide(v.Args[0], v.Args[1])
	default:
		e.scalarBinary(v.Op, v.Args[0], v.Args[1])
	}
}

func (e *emitter) first(vector *value) {
	src := e.use(vector)
	dst := e.define()
	e.vector(bySize(vector.Type, vmovdOut, vmovqOut), 16, dst, src)
	if !vector.Type.IsWide() {
		e.scalar(scalarLoads[4], dst, dst)
	}
}

func (e *emitter) scalarBinary(op ir.Op, a, b *value) {
	if op != ir.Sub && !b.Folded && (a.Folded || e.alloc.Reusability(b) > e.alloc.Reusability(a)) {
		a, b = b, a
	}
	switch {
	case op == ir.Mul && b.Folded:
		src := e.source(mov, a)
		e.scalar(imulImm, e.define(), src, imm(b.Imm))
	case op == ir.Add && a.InRegister() && e.alloc.Reusability(a) == 0 && (b.Folded || b.InRegister()):
		sum := at(e.use(a).reg, 0)
		if b.Folded {
			sum.number = b.Imm
		} else {
			sum = sum.indexed(e.use(b).reg, 1)
		}
		e.scalar(lea, e.define(), sum)
	case op == ir.Min || op == ir.Max:
		src := e.source(mov, b)
		e.combine(op, e.defineFrom(a), src)
	default:
		src := e.sourceOrImmediate(b)
		e.combine(op, e.defineFrom(a), src)
	}
}

// combine computes dst = dst op src.
func (e *emitter) combine(op ir.Op, dst, src operand) {
	switch op {
	case ir.Mul:
		e.scalar(imul, dst, src)
	case ir.Min:
		e.alu(cmp, dst, src)
		e.scalar(cmov[greater], dst, src)
	case ir.Max:
		e.alu(cmp, dst, src)
		e.scalar(cmov[less], dst, src)
	default:
		e.alu(scalarALU[op], dst, src)
	}
}

func (e *emitter) alu(f aluForms, dst, src operand) {
	switch {
	case src.kind != immediate:
		e.scalar(f.plain, dst, src)
	case fitsInt8(src.number):
		e.scalar(f.imm8, dst, src)
	default:
		e.scalar(f.imm32, dst, src)
	}
}

func (e *emitter) sourceOrImmediate(v *value) operand {
	if v.Folded {
		return imm(v.Imm)
	}
	return e.source(mov, v)
}

// claimDividend takes the registers that division and wide multiplication use.
func (e *emitter) claimDividend() (low, high operand) {
	e.alloc.Claim(regalloc.Scalar, rax)
	e.alloc.Claim(regalloc.Scalar, rdx)
	return register(rax), register(rdx)
}

func (e *emitter) divide(a, b *value) {
	low, high := e.claimDividend()
	dividend := e.source(mov, a)
	if b.Op != ir.Const || b.Imm < 2 {
		divisor := e.source(mov, b)
		e.scalar(mov, low, dividend)
		e.signExtendRAX()
		e.scalar(idiv, divisor)
		e.alloc.DefineAs(rax)
		return
	}
	factor, shift := native.Reciprocal(b.Imm)
	e.loadImmediate(rax, factor)
	e.scalar(imulWide, dividend)
	e.alu(add, high, dividend)
	e.scalar(sar, high, imm(shift))
	e.scalar(mov, low, dividend)
	e.scalar(shr, low, imm(63))
	e.alu(add, high, low) // rounds a negative quotient towards zero
	e.alloc.DefineAs(rdx)
}

// Test sets the flags, and returns the condition that holds unless v is 0.
func (e *emitter) Test(v *value) condition {
	if v.Folded && native.SetsFlags(v) {
		return e.setFlags(v)
	}
	e.alu(cmp, e.source(mov, v), imm(0))
	return notEqual
}

// setFlags evaluates an Any or a comparison, and returns the condition that is its result.
func (e *emitter) setFlags(v *value) condition {
	if v.Op == ir.Any {
		mask := e.use(v.Args[0])
		if e.avx512 {
			e.vector(kortestw, 16, mask, mask)
		} else {
			e.vector(vtestps, e.width(ir.Mask), mask, mask)
		}
		return notEqual
	}
	a, b, holds := v.Args[0], v.Args[1], conditions[v.Op].direct
	if a.Folded {
		a, b, holds = b, a, conditions[v.Op].swapped
	}
	left := e.use(a)
	e.alu(cmp, left, e.sourceOrImmediate(b))
	return holds
}
