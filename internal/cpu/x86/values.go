package x86

import (
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// Class returns the registers that hold a type. Without AVX-512 a mask is a
// vector of integers, each all ones or all zeros.
func (e *emitter) Class(t ir.Type) regalloc.Class {
	switch {
	case t == ir.Int:
		return regalloc.Scalar
	case t == ir.Mask && e.avx512:
		return regalloc.Predicate
	}
	return regalloc.Vector
}

// Move copies a register.
func (e *emitter) Move(v *value, to, from reg) { e.copy(v.Type, register(to), register(from)) }

// Load recreates a constant or reloads a spilled value.
func (e *emitter) Load(v *value, to reg) {
	switch class, dst := e.Class(v.Type), register(to); {
	case v.Op != ir.Const:
		e.copy(v.Type, dst, e.home(v, false))
	case class == regalloc.Scalar:
		e.loadImmediate(to, v.Imm)
	case class == regalloc.Predicate:
		e.copy(v.Type, dst, e.maskConstant(v.Imm))
	case v.Imm == 0:
		e.clear(dst)
	default:
		e.broadcast(v.Type, dst, e.repeated(v, 1))
	}
}

// Store spills a register.
func (e *emitter) Store(v *value, slot int, from reg) {
	to := e.inFrame(spillsAt + slot)
	switch e.Class(v.Type) {
	case regalloc.Scalar:
		e.scalar(scalarStores[8], to, register(from))
	case regalloc.Predicate:
		e.vector(kmovwStore, 16, to, register(from))
	default:
		e.vector(vmovupsStore, e.width(v.Type), to, register(from))
	}
}

func (e *emitter) copy(t ir.Type, dst, src operand) {
	switch e.Class(t) {
	case regalloc.Scalar:
		e.scalar(mov, dst, src)
	case regalloc.Predicate:
		e.vector(kmovw, 16, dst, src)
	default:
		e.vector(vmovups, e.width(t), dst, src)
	}
}

func (e *emitter) clear(dst operand) { e.vector(vpxor, 16, dst, dst, dst) }

// broadcast repeats an element from memory, or lane 0 of a register.
func (e *emitter) broadcast(t ir.Type, dst, src operand) {
	e.vector(bySize(e.held(t), vbroadcastss, vpbroadcastq), e.width(t), dst, src)
}

// bySize chooses according to the size of a vector's lanes.
func bySize[T any](t ir.Type, narrow, wide T) T {
	if t.IsWide() {
		return wide
	}
	return narrow
}

func laneBytes(t ir.Type) int { return bySize(t, 4, 8) }

// held returns the type of the vector that holds a value. A kernel has four lanes
// because it works on 64-bit numbers, so its masks are as wide as those.
func (e *emitter) held(t ir.Type) ir.Type {
	if t == ir.Mask && !e.avx512 && e.lanes == 4 {
		return ir.I64
	}
	return t
}

// width returns the size of a vector in bytes.
func (e *emitter) width(t ir.Type) int { return e.lanes * laneBytes(e.held(t)) }

// has reports whether the instruction set includes f.
func (e *emitter) has(f *form) bool { return f != nil && (e.avx512 || f.flags&evexOnly == 0) }

// table returns a constant of count elements.
func (e *emitter) table(count, size int, element func(i int) int64) operand {
	return pooled(e.pool.Table(count, size, element))
}

// repeated returns count lanes of a Const or a Lane.
func (e *emitter) repeated(v *value, count int) operand {
	return pooled(e.pool.Vector(v, count, laneBytes(e.held(v.Type))))
}

// maskConstant returns what a mask register holds when all lanes are 0 or all
// are 1. The bits beyond the last lane are always clear.
func (e *emitter) maskConstant(truth int64) operand {
	return e.table(1, 2, func(int) int64 { return truth<<e.lanes - truth })
}

func (e *emitter) allOnes() operand { return e.table(8, 4, func(int) int64 { return -1 }) }

// home returns where a value is when it is not in a register.
func (e *emitter) home(v *value, mayBroadcast bool) operand {
	switch {
	case v.Op == ir.Lane:
		return e.repeated(v, e.lanes)
	case v.Op != ir.Const:
		return e.inFrame(spillsAt + v.Slot())
	case mayBroadcast:
		element := e.repeated(v, 1)
		element.broadcast = true
		return element
	}
	return e.repeated(v, e.lanes)
}

// use returns a register that holds v.
func (e *emitter) use(v *value) operand {
	if v.Folded && v.Buffer != nil {
		dst := e.temp(regalloc.Vector)
		e.loadVector(v, func() operand { return dst })
		return dst
	}
	return register(e.alloc.Use(v))
}

// source returns v, in a register or in memory, as the r/m operand of f.
func (e *emitter) source(f *form, v *value) operand {
	switch {
	case v.InRegister() || v.Op == ir.Const && v.Type == ir.Int:
		return e.use(v)
	case v.Folded:
		address := e.address(v)
		address.broadcast = v.Op == ir.LoadOne
		return address
	}
	return e.home(v, e.avx512 && f.flags&broadcasts != 0)
}

func (e *emitter) temp(c regalloc.Class) operand { return register(e.alloc.Temp(c)) }

func (e *emitter) define() operand { return register(e.alloc.Define()) }

func (e *emitter) defineApart() operand { return register(e.alloc.DefineApart()) }

func (e *emitter) defineFrom(v *value) operand { return register(e.alloc.DefineFrom(v)) }
