package kernel

import (
	"math"
	"reflect"

	"github.com/kiln/kiln/internal/ir"
)

// Value is a number or truth value that a kernel computes, possibly different
// in each lane. It can be used only inside the closure that made it. Indices
// have type I64.
type Value struct {
	k     *Builder
	scope *block
	dtype DType
	fits  DType     // a narrower type that holds the value exactly, if one is known
	in    *ir.Instr // unless the type is I64; an Int for a uniform I32 or Bool
	sum   *affine   // if the type is I64
	facts []*affine // sums that are at most zero: where a Bool is true, or always for a Min or Max
}

// Operand is a Value, or a Go int, int32, int64, float or bool, which takes the
// type of the Value that it is combined with. Two Values must have one type.
type Operand = any

// Index is a position in a buffer.
type Index = []Value

var vectorTypes = [...]ir.Type{Bool: ir.Mask, I32: ir.I32, I64: ir.I64, F32: ir.F32, F64: ir.F64}

// DType returns the value's type.
func (v Value) DType() DType { return v.dtype }

// Int returns a constant index.
func (k *Builder) Int(n int) Value { return k.index(number(int64(n))) }

// Param returns an index with the value n >= 0, which is passed to the launch
// instead of being compiled in, so that one compiled kernel serves every n.
func (k *Builder) Param(n int) Value {
	return k.index(variable(k.param(int64(n)), span{0, int64(max(n, 1))}))
}

func (k *Builder) param(n int64) *ir.Instr {
	k.current()
	k.params = append(k.params, n)
	return k.emitImm(ir.Param, ir.Int, int64(len(k.params)-1))
}

// Const returns x in the type that t is computed in. A Value is returned as it
// is, and must have that type.
func (k *Builder) Const(t DType, x Operand) Value {
	t = t.Computed()
	switch x := x.(type) {
	case Value:
		if x.dtype != t {
			panic(k.misuse("a value of type %v where %v is needed; use Cast", x.dtype, t))
		}
		return x.visible()
	case int:
		return k.Const(t, int64(x))
	case int64:
		switch t {
		case I64:
			return k.index(number(x))
		case I32:
			return k.wrap(I32, k.constant(ir.I32, x))
		}
		return k.Const(t, float64(x))
	case int32:
		return k.Const(t, int64(x))
	case float32:
		return k.Const(t, float64(x))
	case float64:
		switch {
		case t == F32:
			return k.wrap(F32, k.constant(ir.F32, int64(math.Float32bits(float32(x)))))
		case t == F64:
			return k.wrap(F64, k.constant(ir.F64, int64(math.Float64bits(x))))
		case t == Bool:
			return k.truth(x != 0)
		case x == math.Trunc(x):
			return k.Const(t, int64(x))
		}
		panic(k.misuse("%v (a float64) cannot be used as %v", x, t))
	case bool:
		return k.truth(x).Cast(t)
	}
	// Printing x itself would move every operand to the heap.
	panic(k.misuse("a %v cannot be used as %v", reflect.TypeOf(x), t))
}

func (k *Builder) truth(b bool) Value {
	if b {
		return k.wrap(Bool, k.constant(ir.Int, 1))
	}
	return k.wrap(Bool, k.constant(ir.Int, 0))
}

func (k *Builder) wrap(t DType, in *ir.Instr) Value {
	if t == I64 {
		return k.index(variable(in, anyInt64))
	}
	return Value{k: k, scope: k.current(), dtype: t, in: in}
}

func (k *Builder) index(a *affine) Value {
	if a.isConstant() {
		if a.span != point(a.offset) {
			a = number(a.offset)
		}
		return Value{k: k, dtype: I64, sum: a}
	}
	return Value{k: k, scope: k.current(), dtype: I64, sum: a}
}

func (v Value) inScope() bool {
	return v.scope == nil || !v.scope.closed
}

func (v Value) visible() Value {
	if !v.inScope() {
		panic(v.k.misuse("a value is used outside the closure that made it; pass it out in a Var"))
	}
	return v
}

// vector returns v with a lane for each lane.
func (v Value) vector() *ir.Instr {
	if v.visible().dtype == I64 {
		return v.k.materialise(v.sum, ir.I64)
	}
	return v.k.convert(v.in, vectorTypes[v.dtype])
}

// with checks the operands of a binary op, which applies only if ok.
func (v Value) with(op string, ok bool, y Operand) Value {
	v.require(op, ok)
	return v.k.Const(v.dtype, y)
}

func (v Value) require(op string, ok bool) {
	if !ok {
		panic(v.k.misuse("%s does not apply to %v", op, v.dtype))
	}
	v.visible()
}

// apply emits op on vectors of v's type.
func (v Value) apply(op ir.Op, imm int64, others ...Value) Value {
	e := expression{op: op, typ: vectorTypes[v.dtype], imm: imm, args: operands{v.vector()}}
	for i, other := range others {
		e.args[i+1] = other.vector()
	}
	return v.k.wrap(v.dtype, v.k.pure(e))
}

// Var is a mutable vector, kept in a register if there is room.
type Var struct {
	first Value
	decl  *ir.Instr
}

// Var declares a variable with a first value, whose type it keeps.
func (k *Builder) Var(first Value) *Var {
	x := first.vector()
	decl := k.pin(ir.Var, x.Type, x)
	first.scope = k.block
	return &Var{first, decl}
}

// Get returns the variable's present value.
func (v *Var) Get() Value {
	k := v.first.visible().k
	return k.wrap(v.first.dtype, k.pin(ir.Get, v.decl.Type, v.decl))
}

// Set changes the variable in the active lanes.
func (v *Var) Set(x Operand) {
	k := v.first.visible().k
	value := k.Const(v.first.dtype, x)
	if mask := k.block.mask; mask != v.first.scope.mask {
		value = k.wrap(Bool, mask).Select(value, v.Get())
	}
	v.overwrite(value)
}

// overwrite changes the variable in all lanes, idle ones too.
func (v *Var) overwrite(value Value) {
	value.k.pin(ir.Set, ir.Void, v.decl, value.vector())
}
