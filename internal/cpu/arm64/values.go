package arm64

import (
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// Class returns the registers that hold a type.
func (e *emitter) Class(t ir.Type) regalloc.Class {
	if t == ir.Int {
		return regalloc.Scalar
	}
	return regalloc.Vector
}

// shape returns how a vector lies in a register. A mask fills it, with lanes
// that are all ones or all zeros. Two 32-bit lanes leave the upper half undefined.
func (e *emitter) shape(t ir.Type) shape {
	if t == ir.Mask || t.IsWide() {
		return shape{e.lanes, vectorBytes / e.lanes}
	}
	return shape{e.lanes, 4}
}

// Move copies a register.
func (e *emitter) Move(v *value, to, from reg) {
	if v.Type == ir.Int {
		e.scalar(orr, to, zero, from)
	} else {
		e.binary(vorr, allBytes, to, from, from)
	}
}

// Load recreates a constant or reloads a spilled value.
func (e *emitter) Load(v *value, to reg) {
	switch {
	case v.Type == ir.Int && v.Op == ir.Const:
		e.loadImmediate(to, v.Imm)
	case v.Type == ir.Int:
		e.transfer(loadScalar[8], to, frameBase, int64(spillsAt+v.Slot()))
	case !v.IsConstant():
		e.transfer(loadLow(vectorBytes), to, frameBase, int64(spillsAt+v.Slot()))
	case v.Op == ir.Const && v.Imm == 0:
		e.clear(to)
	default:
		e.loadConstant(to, v)
	}
}

func (e *emitter) loadConstant(to reg, v *value) {
	s := e.shape(v.Type)
	e.transfer(loadLow(s.bytes()), to, poolBase, int64(e.pool.Vector(v, s.lanes, s.laneBytes)))
}

// Store spills a register.
func (e *emitter) Store(v *value, slot int, from reg) {
	op := storeLow(vectorBytes)
	if v.Type == ir.Int {
		op = storeScalar
	}
	e.transfer(op, from, frameBase, int64(spillsAt+slot))
}

func (e *emitter) use(v *value) reg { return e.alloc.Use(v) }

func (e *emitter) define() reg { return e.alloc.Define() }

func (e *emitter) tempVector() reg { return e.alloc.Temp(regalloc.Vector) }

// constant returns a temporary with the same bits in every lane.
func (e *emitter) constant(t ir.Type, bits int64) reg {
	r := e.tempVector()
	e.loadConstant(r, &value{Op: ir.Const, Type: t, Imm: bits})
	return r
}
