package kernel

import (
	"math"

	"github.com/kiln/kiln/internal/ir"
)

// Add returns v + y. Integer arithmetic wraps.
func (v Value) Add(y Operand) Value {
	w := v.with("Add", v.dtype != Bool, y)
	if v.dtype == I64 {
		return v.k.index(v.sum.plus(w.sum, 1))
	}
	return v.apply(ir.Add, 0, w)
}

// Sub returns v - y.
func (v Value) Sub(y Operand) Value {
	w := v.with("Sub", v.dtype != Bool, y)
	if v.dtype == I64 {
		return v.k.index(v.sum.plus(w.sum, -1))
	}
	return v.apply(ir.Sub, 0, w)
}

// Mul returns v * y. It is never fused with an Add; see MulAdd.
func (v Value) Mul(y Operand) Value {
	w := v.with("Mul", v.dtype != Bool, y)
	switch {
	case v.dtype != I64:
		return v.apply(ir.Mul, 0, w)
	case w.sum.isConstant():
		return v.k.index(v.sum.scaled(w.sum.offset))
	case v.sum.isConstant():
		return w.Mul(v)
	}
	return v.indexOp(ir.Mul, w, v.sum.span.times(w.sum.span))
}

// MulAdd returns v*y + z, rounded once.
func (v Value) MulAdd(y, z Operand) Value {
	if !v.dtype.IsFloat() {
		return v.Mul(y).Add(z)
	}
	return v.apply(ir.FMA, 0, v.k.Const(v.dtype, y), v.k.Const(v.dtype, z))
}

// Div returns v / y. Integers truncate, as in Go, and a zero divisor fails the op.
func (v Value) Div(y Operand) Value {
	k, w := v.k, v.with("Div", v.dtype != Bool, y)
	if v.dtype.IsFloat() {
		return v.apply(ir.Div, 0, w)
	}
	// What is known of a divisor that varies holds only in the active lanes.
	if v.dtype == I64 && w.sum.span.lo > 0 && !w.sum.varies() {
		a := k.refine(v.sum)
		if w.sum.isConstant() && a.span.lo >= 0 && a.span.bounded() {
			return k.index(k.quotient(a, w.sum.offset))
		}
		return v.indexOp(ir.Div, w, a.span.join(point(0)))
	}
	if v.dtype == I64 && w.sum.varies() {
		w = k.wrap(I64, w.vector())
	}
	k.Check(w.NotEqual(0), "integer division by zero")
	negates := w.Equal(-1) // the least integer over -1 would trap too
	divisor := w.Equal(0).Or(negates).Select(1, w)
	if v.dtype == I64 {
		return negates.Select(v.Neg(), v.divideIndices(divisor))
	}
	return negates.Select(v.Neg(), v.apply(ir.Div, 0, divisor))
}

// divideIndices divides by what is neither 0 nor -1. A CPU has to do that lane by
// lane, unless both numbers are short enough for the quotient of floats to be exact.
func (v Value) divideIndices(w Value) Value {
	k := v.k
	if k.OnGPU() || commonType(v.sum, w.sum) != ir.I64 {
		return v.indexOp(ir.Div, w, anyInt64)
	}
	x, y := v.Cast(I32), w.Cast(I32)
	quotient := k.Var(x.Cast(F64).Div(y.Cast(F64)).Cast(I32).Cast(I64))
	k.If(x.Cast(I64).NotEqual(v).Or(y.Cast(I64).NotEqual(w)), func() { quotient.Set(v.indexOp(ir.Div, w, anyInt64)) })
	return quotient.Get()
}

// Mod returns the remainder of the integer division v / y, with the sign of v.
func (v Value) Mod(y Operand) Value {
	_, rest := v.divMod(v.with("Mod", v.dtype.IsInteger(), y))
	return rest
}

func (v Value) divMod(w Value) (quotient, rest Value) {
	quotient = v.Div(w)
	rest = v.Sub(quotient.Mul(w))
	if v.dtype == I64 && w.sum.span.lo > 0 && v.k.refine(v.sum).span.lo >= 0 {
		rest = v.k.index(rest.sum.knowing(span{0, w.sum.span.hi - 1}))
	}
	return quotient, rest
}

// Min returns v if v < y, and otherwise y; so if either is NaN it returns y.
func (v Value) Min(y Operand) Value {
	w := v.with("Min", v.dtype != Bool, y)
	if v.dtype != I64 {
		return v.apply(ir.Min, 0, w).oneOf(v, w)
	}
	a, b := v.sum.span, w.sum.span
	return v.extreme(ir.Min, w, span{min(a.lo, b.lo), min(a.hi, b.hi)}, a.hi <= b.lo, b.hi <= a.lo, 1)
}

// Max returns v if v > y, and otherwise y; so if either is NaN it returns y.
func (v Value) Max(y Operand) Value {
	w := v.with("Max", v.dtype != Bool, y)
	if v.dtype != I64 {
		return v.apply(ir.Max, 0, w).oneOf(v, w)
	}
	a, b := v.sum.span, w.sum.span
	return v.extreme(ir.Max, w, span{max(a.lo, b.lo), max(a.hi, b.hi)}, a.lo >= b.hi, b.lo >= a.hi, -1)
}

func (v Value) extreme(op ir.Op, w Value, result span, isV, isW bool, sign int64) Value {
	switch {
	case isV:
		return v
	case isW:
		return w
	}
	m := v.indexOp(op, w, result)
	for _, operand := range []Value{v, w} {
		if operand.sum.span.bounded() && result.bounded() {
			m.facts = append(m.facts, operand.sum.scaled(-sign).plus(m.sum, sign))
		}
	}
	return m
}

// indexOp emits op on two I64s in the cheapest type that holds them.
func (v Value) indexOp(op ir.Op, w Value, result span) Value {
	k, typ := v.k, commonType(v.sum, w.sum)
	if typ == ir.I32 && !result.within(anyInt32) {
		typ = ir.I64
	}
	return k.index(variable(k.emit(op, typ, k.materialise(v.sum, typ), k.materialise(w.sum, typ)), result))
}

// Neg returns -v.
func (v Value) Neg() Value {
	if !v.dtype.IsFloat() {
		return v.k.Const(v.dtype, 0).Sub(v)
	}
	return v.Bits().Xor(v.k.Const(v.dtype, math.Copysign(0, -1)).Bits()).FromBits().oneOf(v, v)
}

// Abs returns |v|.
func (v Value) Abs() Value {
	if !v.dtype.IsFloat() {
		return v.Max(v.Neg())
	}
	return v.Bits().And(int64(1)<<(8*v.dtype.Size()-1)-1).FromBits().oneOf(v, v)
}

// Reciprocal returns 1 / v for a float.
func (v Value) Reciprocal() Value {
	v.require("Reciprocal", v.dtype.IsFloat())
	return v.like(1).Div(v)
}

// Sqrt returns the square root of v.
func (v Value) Sqrt() Value { return v.floatOp("Sqrt", ir.Sqrt) }

// Floor returns the greatest whole number not above the float v.
func (v Value) Floor() Value { return v.floatOp("Floor", ir.Floor).oneOf(v, v) }

// Round returns the whole number nearest the float v, with ties to even.
func (v Value) Round() Value { return v.floatOp("Round", ir.RoundEven).oneOf(v, v) }

func (v Value) floatOp(name string, op ir.Op) Value {
	v.require(name, v.dtype.IsFloat())
	return v.apply(op, 0)
}
