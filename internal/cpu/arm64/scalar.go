package arm64

import (
	"math/bits"

	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/ir"
)

var (
	scalarOps = [...]scalarOp{ir.Add: add, ir.Sub: sub, ir.Mul: mul, ir.Div: sdiv, ir.And: and, ir.Or: orr, ir.Xor: eor}

	// The conditions that hold after comparing a with b, and b with a.
	conditions = [...]struct{ direct, swapped condition }{
		ir.Min: {less, greater}, ir.Max: {greater, less},
		ir.Equal: {equal, equal}, ir.NotEqual: {notEqual, notEqual},
		ir.Less: {less, greater}, ir.LessEqual: {lessEqual, notLess},
	}
)

// takesImmediate reports whether v can do without a register for an Int constant.
func takesImmediate(v, constant *value) bool {
	switch v.Op {
	case ir.Mul:
		return exponent(constant) >= 0
	case ir.Div:
		return constant.Imm >= 2
	case ir.And:
		return lowBits(constant) > 0
	}
	return isImmediate(constant.Imm)
}

// exponent returns n if v is the constant 2^n, and otherwise -1.
func exponent(v *value) int64 {
	if v.Op != ir.Const || bits.OnesCount64(uint64(v.Imm)) != 1 {
		return -1
	}
	return int64(bits.TrailingZeros64(uint64(v.Imm)))
}

// lowBits returns n if v is the constant 2^n - 1, and otherwise 0.
func lowBits(v *value) int64 {
	if v.Op != ir.Const || v.Imm&(v.Imm+1) != 0 {
		return 0
	}
	return int64(bits.Len64(uint64(v.Imm)))
}

func fitsImmediate(v *value) bool { return v.Op == ir.Const && isImmediate(v.Imm) }

// isProduct reports whether v is a multiple that an Add has absorbed.
func isProduct(v *value) bool { return v.Folded && (v.Op == ir.Mul || v.Op == ir.ShiftLeft) }

// commuted returns the two arguments of v, with a constant second.
func commuted(v *value) (a, b *value) {
	if v.Args[0].Op == ir.Const {
		return v.Args[1], v.Args[0]
	}
	return v.Args[0], v.Args[1]
}

// asShift returns x and n if v is x << n, and otherwise nil.
func asShift(v *value) (x *value, n int64) {
	switch v.Op {
	case ir.ShiftLeft:
		return v.Args[0], v.Imm
	case ir.Mul:
		if a, b := commuted(v); exponent(b) >= 0 {
			return a, exponent(b)
		}
	}
	return nil, 0
}

func (e *emitter) ScalarStep(v *value) {
	if x, n := asShift(v); x != nil {
		e.field(ubfm, x, -n, 63-n)
		return
	}
	switch v.Op {
	case ir.First:
		src := e.use(v.Args[0])
		e.extract(e.shape(v.Args[0].Type).laneBytes, 0, e.define(), src)
	case ir.Any, ir.Equal, ir.NotEqual, ir.Less, ir.LessEqual:
		holds := e.setFlags(v)
		e.set(e.define(), holds)
	case ir.Select:
		holds := e.Test(v.Args[0])
		a, b := e.use(v.Args[1]), e.use(v.Args[2])
		e.choose(e.define(), a, b, holds)
	case ir.Min, ir.Max:
		a, b := e.use(v.Args[0]), e.use(v.Args[1])
		e.scalar(subs, zero, a, b)
		e.choose(e.define(), a, b, conditions[v.Op].direct)
	case ir.ShiftRight:
		e.field(ubfm, v.Args[0], v.Imm, 63)
	case ir.ShiftRightSigned:
		e.field(sbfm, v.Args[0], v.Imm, 63)
	default:
		e.scalarBinary(v)
	}
}

func (e *emitter) field(op bitfieldOp, x *value, rotation, topBit int64) {
	src := e.use(x)
	e.bitfield(op, e.define(), src, rotation, topBit)
}

func (e *emitter) scalarBinary(v *value) {
	a, b := v.Args[0], v.Args[1]
	if v.Op != ir.Sub && v.Op != ir.Div {
		a, b = commuted(v)
	}
	switch {
	case isProduct(a):
		e.addProduct(b, a)
	case isProduct(b):
		e.addProduct(a, b)
	case v.Op == ir.Add && fitsImmediate(b):
		src := e.use(a)
		e.immediate(addImm, e.define(), src, b.Imm)
	case v.Op == ir.Sub && fitsImmediate(b):
		src := e.use(a)
		e.immediate(addImm, e.define(), src, -b.Imm)
	case v.Op == ir.And && lowBits(b) > 0:
		e.field(ubfm, a, 0, lowBits(b)-1)
	case v.Op == ir.Div && b.Op == ir.Const && b.Imm >= 2:
		e.divideByConstant(a, b.Imm)
	default:
		left, right := e.use(a), e.use(b)
		e.scalar(scalarOps[v.Op], e.define(), left, right)
	}
}

func (e *emitter) addProduct(addend, product *value) {
	base := e.use(addend)
	if x, n := asShift(product); x != nil {
		term := e.use(x)
		e.scalar(add.shifted(n), e.define(), base, term)
		return
	}
	a, b := e.use(product.Args[0]), e.use(product.Args[1])
	e.scalar(mul.plus(base), e.define(), a, b)
}

func (e *emitter) divideByConstant(dividend *value, divisor int64) {
	n := e.use(dividend)
	dst := e.define()
	factor, shift := native.Reciprocal(divisor)
	e.loadImmediate(spare, factor)
	e.scalar(smulh, spare, spare, n)
	e.scalar(add, spare, spare, n)
	e.bitfield(sbfm, spare, spare, shift, 63)
	e.scalar(addSignBit, dst, spare, n)
}

// Test sets the flags, and returns the condition that holds unless v is 0.
func (e *emitter) Test(v *value) condition {
	if v.Folded && native.SetsFlags(v) {
		return e.setFlags(v)
	}
	e.immediate(cmpImm, zero, e.use(v), 0)
	return notEqual
}

// setFlags evaluates an Any or a comparison, and returns the condition that is its result.
func (e *emitter) setFlags(v *value) condition {
	if v.Op == ir.Any {
		mask, pairs := e.use(v.Args[0]), e.tempVector()
		e.binary(umaxp, shape{4, 4}, pairs, mask, mask)
		e.extract(8, 0, spare, pairs)
		e.immediate(cmpImm, zero, spare, 0)
		return notEqual
	}
	a, b := commuted(v)
	if left := e.use(a); fitsImmediate(b) {
		e.immediate(cmpImm, zero, left, b.Imm)
	} else {
		e.scalar(subs, zero, left, e.use(b))
	}
	if a != v.Args[0] {
		return conditions[v.Op].swapped
	}
	return conditions[v.Op].direct
}
