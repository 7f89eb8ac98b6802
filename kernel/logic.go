package kernel

import (
	"reflect"
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// Equal reports whether v == y.
func (v Value) Equal(y Operand) Value {
	if v.dtype == Bool {
		return v.Xor(y).Not()
	}
	return v.compare(ir.Equal, v.k.Const(v.dtype, y))
}

// NotEqual reports whether v != y, which is true if either is NaN.
func (v Value) NotEqual(y Operand) Value {
	if v.dtype == Bool {
		return v.Xor(y)
	}
	return v.compare(ir.NotEqual, v.k.Const(v.dtype, y))
}

// Less reports whether v < y.
func (v Value) Less(y Operand) Value { return v.compare(ir.Less, v.k.Const(v.dtype, y)) }

// LessEqual reports whether v <= y.
func (v Value) LessEqual(y Operand) Value { return v.compare(ir.LessEqual, v.k.Const(v.dtype, y)) }

// Greater reports whether v > y.
func (v Value) Greater(y Operand) Value { return v.k.Const(v.dtype, y).Less(v) }

// GreaterEqual reports whether v >= y.
func (v Value) GreaterEqual(y Operand) Value { return v.k.Const(v.dtype, y).LessEqual(v) }

// IsNaN reports whether v is NaN.
func (v Value) IsNaN() Value { return v.NotEqual(v) }

func (v Value) compare(op ir.Op, w Value) Value {
	k := v.visible().k
	switch v.dtype {
	case Bool:
		return v.Cast(I32).compare(op, w.visible().Cast(I32))
	case I64:
		return k.compareIndices(op, v.sum, w.visible().sum)
	}
	return k.wrap(Bool, k.emit(op, ir.Mask, v.vector(), w.vector()))
}

func (k *Builder) compareIndices(op ir.Op, a, b *affine) Value {
	var facts []*affine
	if a.span.bounded() && b.span.bounded() {
		gap := k.refine(a.plus(b, -1))
		if op == ir.Less {
			gap = gap.shifted(1)
		}
		switch ordered := op == ir.Less || op == ir.LessEqual; {
		case ordered && (gap.span.hi <= 0 || gap.span.lo > 0):
			return k.truth(gap.span.hi <= 0)
		case gap.span.lo > 0 || gap.span.hi < 0 || gap.span == point(0):
			return k.truth((gap.span == point(0)) == (op == ir.Equal))
		case ordered:
			facts = []*affine{gap}
		case op == ir.Equal:
			facts = []*affine{gap, gap.scaled(-1)}
		}
	}
	holds := k.emitComparison(op, a, b)
	holds.facts = facts
	return holds
}

func (k *Builder) emitComparison(op ir.Op, a, b *affine) Value {
	typ, result := commonType(a, b), ir.Mask
	if typ == ir.Int {
		result = ir.Int
	}
	return k.wrap(Bool, k.emit(op, result, k.materialise(a, typ), k.materialise(b, typ)))
}

// decided returns the value of a Bool that is known while building.
func (v Value) decided() (value, ok bool) {
	return v.in.Imm != 0, v.in.Op == ir.Const
}

// And returns v && y for Bools, and v & y for integers.
func (v Value) And(y Operand) Value {
	w := v.with("And", !v.dtype.IsFloat(), y)
	if v.dtype != Bool {
		return v.bitwise(ir.And, w)
	}
	both := v.junction(ir.And, w, true)
	both.facts = slices.Concat(v.facts, w.facts)
	return both
}

// Or returns v || y for Bools, and v | y for integers.
func (v Value) Or(y Operand) Value {
	w := v.with("Or", !v.dtype.IsFloat(), y)
	if v.dtype != Bool {
		return v.bitwise(ir.Or, w)
	}
	return v.junction(ir.Or, w, false)
}

// Xor returns v != y for Bools, and v ^ y for integers.
func (v Value) Xor(y Operand) Value { return v.bitwise(ir.Xor, v.with("Xor", !v.dtype.IsFloat(), y)) }

// Not returns !v.
func (v Value) Not() Value {
	v.require("Not", v.dtype == Bool)
	if value, ok := v.decided(); ok {
		return v.k.truth(!value)
	}
	return v.Xor(true)
}

func (v Value) junction(op ir.Op, w Value, neutral bool) Value {
	for range 2 {
		if value, ok := v.decided(); ok && value == neutral {
			return w
		} else if ok {
			return v
		}
		v, w = w, v
	}
	return v.bitwise(op, w)
}

func (v Value) bitwise(op ir.Op, w Value) Value {
	switch {
	case v.dtype == I64:
		result := anyInt64
		if op == ir.And && w.sum.isConstant() && w.sum.offset >= 0 {
			result = span{0, w.sum.offset}
		}
		return v.indexOp(op, w, result)
	case v.dtype == Bool && v.in.Type == ir.Int && w.in.Type == ir.Int:
		return v.k.wrap(Bool, v.k.emit(op, ir.Int, v.in, w.in))
	}
	return v.apply(op, 0, w)
}

// ShiftLeft returns v << bits.
func (v Value) ShiftLeft(bits int) Value { return v.shift(ir.ShiftLeft, bits) }

// ShiftRight shifts v right, filling with zeros.
func (v Value) ShiftRight(bits int) Value { return v.shift(ir.ShiftRight, bits) }

// ShiftRightSigned shifts v right, filling with its sign.
func (v Value) ShiftRightSigned(bits int) Value { return v.shift(ir.ShiftRightSigned, bits) }

func (v Value) shift(op ir.Op, bits int) Value {
	k := v.k
	v.require(op.String(), v.dtype.IsInteger())
	if bits < 0 || bits >= 8*v.dtype.Size() {
		panic(k.misuse("a %v cannot be shifted by %d bits", v.dtype, bits))
	}
	if v.dtype == I64 && !v.sum.varies() {
		return k.wrap(I64, k.emitImm(op, ir.Int, int64(bits), k.materialise(v.sum, ir.Int)))
	}
	return v.apply(op, int64(bits))
}

// Select returns a where v is true and b elsewhere. One of them must be a Value.
func (v Value) Select(a, b Operand) Value {
	k := v.k
	v.require("Select", v.dtype == Bool)
	like, ok := a.(Value)
	if !ok {
		if like, ok = b.(Value); !ok {
			panic(k.misuse("Select needs a Value to take its type from, not a %v and a %v", reflect.TypeOf(a), reflect.TypeOf(b)))
		}
	}
	x, y := k.Const(like.dtype, a), k.Const(like.dtype, b)
	if value, ok := v.decided(); ok && value {
		return x
	} else if ok {
		return y
	}
	switch x.dtype {
	case Bool:
		return v.And(x).Or(v.Not().And(y))
	case I64:
		either := x.sum.span.join(y.sum.span)
		typ, condition := ir.Int, v.in
		if v.in.Type == ir.Mask || x.sum.varies() || y.sum.varies() {
			if typ, condition = ir.I64, v.vector(); either.within(anyInt32) {
				typ = ir.I32
			}
		}
		return k.index(variable(k.emit(ir.Select, typ, condition, k.materialise(x.sum, typ), k.materialise(y.sum, typ)), either))
	}
	return k.wrap(x.dtype, k.emit(ir.Select, vectorTypes[x.dtype], v.vector(), x.vector(), y.vector())).oneOf(x, y)
}
