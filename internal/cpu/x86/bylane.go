package x86

import (
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// laneLoop does with scalar instructions what no vector instruction can. Its
// operands and result pass through two vectors in the frame.
type laneLoop struct {
	*emitter
	counter operand
}

func (e *emitter) newLaneLoop() laneLoop { return laneLoop{e, e.temp(regalloc.Scalar)} }

// staged returns where a lane of type t lies in one of the two vectors.
func (l laneLoop) staged(vector int, t ir.Type) operand {
	return l.inFrame(stagingAt+64*vector).indexed(l.counter.reg, laneBytes(t))
}

// stage stores src in one of the two vectors, and returns where its lanes lie.
func (l laneLoop) stage(vector int, t ir.Type, src operand) operand {
	l.vector(vmovupsStore, l.width(t), l.inFrame(stagingAt+64*vector), src)
	return l.staged(vector, t)
}

// run repeats body, which allocates no registers, for each lane that the
// optional mask selects. If the step has a result, body leaves it in vector 0.
func (l laneLoop) run(result ir.Type, mask *value, body func()) {
	var selected operand
	if mask != nil {
		selected = l.maskBits(mask)
	}
	l.loadImmediate(l.counter.reg, 0)
	top := len(l.text)
	if mask == nil {
		body()
	} else {
		l.scalar(bt, selected, l.counter)
		skip := l.JumpIf(noCarry)
		body()
		l.Land(skip)
	}
	l.alu(add, l.counter, imm(1))
	l.alu(cmp, l.counter, imm(int64(l.lanes)))
	l.JumpBackIf(less, top)
	if result != ir.Void {
		l.copy(result, l.define(), l.inFrame(stagingAt))
	}
}

func (e *emitter) arithmeticByLane(v *value) {
	x, _ := e.claimDividend()
	y, size := e.temp(regalloc.Scalar), laneBytes(v.Type)
	loop := e.newLaneLoop()
	var lanes [2]operand
	for i, arg := range v.Args {
		lanes[i] = loop.stage(i, v.Type, e.use(arg))
	}
	loop.run(v.Type, nil, func() {
		for i := range v.Args {
			e.scalar(scalarLoads[size], [...]operand{x, y}[i], lanes[i])
		}
		switch v.Op {
		case ir.ShiftRightSigned:
			e.scalar(sar, x, imm(v.Imm))
		case ir.Div:
			e.signExtendRAX()
			e.scalar(idiv, y)
		default:
			e.combine(v.Op, x, y)
		}
		e.scalar(scalarStores[size], lanes[0], x)
	})
}

var (
	scalarToI64   = byType{ir.F32: def("vcvttss2si", "ga", 0xF30F2C, w1|vexOnly), ir.F64: def("vcvttsd2si", "ga", 0xF20F2C, w1|vexOnly)}
	scalarFromI64 = byType{ir.F32: def("vcvtsi2ss", "rva", 0xF30F2A, w1|vexOnly), ir.F64: def("vcvtsi2sd", "rva", 0xF20F2A, w1|vexOnly)}
)

// convertByLane converts between I64 and floats.
func (e *emitter) convertByLane(v *value) {
	from, loop := v.Args[0], e.newLaneLoop()
	whole := e.use(from)
	src, dst := loop.stage(1, from.Type, whole), loop.staged(0, v.Type)
	if v.Type == ir.I64 {
		x := e.temp(regalloc.Scalar)
		loop.run(v.Type, nil, func() {
			e.vector(scalarToI64[from.Type], 16, x, src)
			e.scalar(scalarStores[8], dst, x)
		})
		return
	}
	x := e.temp(regalloc.Vector)
	loop.run(v.Type, nil, func() {
		e.vector(scalarFromI64[v.Type], 16, x, whole, src)
		e.storeLow(dst, x, laneBytes(v.Type))
	})
}

// accessByLane translates a Load, Store, Gather or Scatter.
func (e *emitter) accessByLane(v *value) {
	x, size, loop := native.AccessOf(v), v.Buffer.ElemSize, e.newLaneLoop()
	scratch := e.temp(regalloc.Scalar)
	element := e.indexableAddress(v).indexed(loop.counter.reg, size)
	var index, lane operand
	if x.Index != nil {
		index = loop.stage(1, x.Index.Type, e.use(x.Index))
		element.index = e.temp(regalloc.Scalar).reg
	}
	if x.Data != nil {
		lane = loop.stage(0, x.Data.Type, e.use(x.Data))
	} else {
		zero := e.temp(regalloc.Vector)
		e.clear(zero)
		lane = loop.stage(0, v.Type, zero)
	}
	loop.run(v.Type, x.Mask, func() {
		if x.Index != nil {
			e.scalar(scalarLoads[laneBytes(x.Index.Type)], register(element.index), index)
		}
		from, to := element, lane
		if x.Data != nil {
			from, to = lane, element
		}
		e.scalar(scalarLoads[size], scratch, from)
		e.scalar(scalarStores[size], to, scratch)
	})
}
