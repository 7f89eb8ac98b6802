package kernel

import (
	"math"

	"github.com/kiln/kiln/internal/ir"
)

// Cast converts v to type t. Floats truncate to integers, and give the least
// integer if they are NaN or too large. A cast to BF16, F16 or U8 gives an F32
// or I32 that the narrower type holds exactly.
func (v Value) Cast(t DType) Value {
	k := v.visible().k
	switch {
	case t == v.dtype || t == v.fits:
		return v
	case v.dtype == Bool && t.IsFloat() && t != t.Computed():
		v = v.Cast(F32)
		v.fits = t
		return v
	case t == BF16 && k.target.TensorCores:
		// A pair whose lower half is zero is already the rounded float.
		v = k.wrap(I32, k.emit(ir.PackBF16, ir.I32, k.constant(ir.F32, 0), v.Cast(F32).vector())).FromBits()
		v.fits = BF16
		return v
	case t != t.Computed():
		return widen(v.narrow(t), t)
	case t == Bool:
		return v.NotEqual(0)
	case v.dtype == Bool:
		return v.Select(k.Const(t, 1), 0)
	case v.dtype == I32 && t == I64:
		if v.in.Op == ir.Const {
			return k.index(number(v.in.Imm))
		}
		if v.fits == U8 {
			return k.index(variable(v.in, span{0, 255}))
		}
		return k.index(variable(v.in, anyInt32))
	case v.dtype == I64 && v.sum.isConstant():
		return k.Const(t, v.sum.offset)
	case v.dtype == I64 && (t == I32 || v.sum.span.within(anyInt32)):
		return k.wrap(I32, k.materialise(v.sum, ir.I32)).Cast(t)
	}
	return k.wrap(t, k.convert(v.vector(), vectorTypes[t]))
}

// Bits reinterprets an F32 as an I32, or an F64 as an I64.
func (v Value) Bits() Value {
	v.require("Bits", v.dtype.IsFloat())
	return v.reinterpret()
}

// FromBits reinterprets an I32 as an F32, or an I64 as an F64.
func (v Value) FromBits() Value {
	v.require("FromBits", v.dtype.IsInteger())
	return v.reinterpret()
}

func (v Value) reinterpret() Value {
	k, x := v.k, v.vector()
	t := [...]DType{I32: F32, F32: I32, I64: F64, F64: I64}[v.dtype]
	switch {
	case x.Op == ir.Const && t == F32:
		return k.wrap(t, k.constant(ir.F32, int64(uint32(x.Imm))))
	case x.Op == ir.Const:
		return k.wrap(t, k.constant(vectorTypes[t], x.Imm))
	case x.Op == ir.Bitcast:
		return k.wrap(t, x.Args[0])
	}
	return k.wrap(t, k.emit(ir.Bitcast, vectorTypes[t], x))
}

// narrow returns the I32 whose low bits store v in a type of one or two bytes.
func (v Value) narrow(t DType) Value {
	if v.fits == t && t.IsFloat() && !v.k.OnGPU() {
		if bits, ok := v.widenedFrom(); ok {
			return v.k.wrap(I32, bits)
		}
	}
	switch t {
	case Bool:
		return v.Cast(Bool).Cast(I32)
	case U8:
		return v.Cast(I32).And(0xff)
	case F16:
		return v.k.wrap(I32, v.k.emit(ir.FloatToHalf, ir.I32, v.Cast(F32).vector()))
	}
	if v.k.target.TensorCores {
		v = v.Cast(BF16)
	}
	x := v.Cast(F32)
	upper := x.Bits().ShiftRight(16)
	if v.fits == BF16 {
		return upper
	}
	toNearestEven := x.Bits().Add(upper.And(1)).Add(0x7fff).ShiftRight(16)
	return x.IsNaN().Select(0x7fc0, toNearestEven)
}

// oneOf notes that v needs no more bits than a or b has, so that it is not rounded again.
func (v Value) oneOf(a, b Value) Value {
	if t := max(a.fits, b.fits); t.IsFloat() && a.holdsOnly(t) && b.holdsOnly(t) {
		v.fits = t
	}
	return v
}

// holdsOnly reports whether the F32 v is known to be a number of a 16-bit type.
func (v Value) holdsOnly(t DType) bool {
	if v.in.Op != ir.Const {
		return v.fits == t
	}
	x := float64(math.Float32frombits(uint32(v.in.Imm)))
	return x == math.Trunc(x) && math.Abs(x) <= 256
}

// widenedFrom returns the 16 bits that widen made a float of, if it just did.
func (v Value) widenedFrom() (bits *ir.Instr, ok bool) {
	switch x := v.in; {
	case x.Op == ir.HalfToFloat:
		return x.Args[0], true
	case x.Op == ir.Bitcast && x.Args[0].Op == ir.ShiftLeft:
		return x.Args[0].Args[0], true
	}
	return nil, false
}

// widen undoes narrow.
func widen(bits Value, t DType) (v Value) {
	switch t {
	case Bool:
		return bits.Greater(0)
	case U8:
		v = bits
	case F16:
		v = bits.k.wrap(F32, bits.k.emit(ir.HalfToFloat, ir.F32, bits.vector()))
	case BF16:
		v = bits.ShiftLeft(16).FromBits()
	}
	v.fits = t
	return v
}
