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

// run repeats body, which allocates no registers, for each lane. Body leaves the step's result in vector 0.
func (l laneLoop) run(result ir.Type, body func()) {
	l.loadImmediate(l.counter.reg, 0)
	top := len(l.text)
	body()
	l.alu(add, l.counter, imm(1))
	l.alu(cmp, l.counter, imm(int64(l.lanes)))
	l.JumpBackIf(less, top)
	l.copy(result, l.define(), l.inFrame(stagingAt))
}

func (e *emitter) divideByLane(v *value) {
	x, _ := e.claimDividend()
	y, size := e.temp(regalloc.Scalar), laneBytes(v.Type)
	loop := e.newLaneLoop()
	dividend, divisor := loop.stage(0, v.Type, e.use(v.Args[0])), loop.stage(1, v.Type, e.use(v.Args[1]))
	loop.run(v.Type, func() {
		e.scalar(scalarLoads[size], x, dividend)
		e.scalar(scalarLoads[size], y, divisor)
		e.signExtendRAX()
		e.scalar(idiv, y)
		e.scalar(scalarStores[size], dividend, x)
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
		loop.run(v.Type, func() {
			e.vector(scalarToI64[from.Type], 16, x, src)
			e.scalar(scalarStores[8], dst, x)
		})
		return
	}
	x := e.temp(regalloc.Vector)
	loop.run(v.Type, func() {
		e.vector(scalarFromI64[v.Type], 16, x, whole, src)
		e.storeLow(dst, x, laneBytes(v.Type))
	})
}

var (
	inserts = [...]*form{
		1: def("vpinsrb", "rvai", 0x660F3A20, 1), 2: def("vpinsrw", "rvai", 0x660FC4, 2),
		4: def("vpinsrd", "rvai", 0x660F3A22, 4), 8: def("vpinsrq", "rvai", 0x660F3A22, w1|8),
	}
	vinsertf32x4 = def("vinsertf32x4", "rvxi", 0x660F3A18, evexOnly)
	vinsertf128  = def("vinsertf128", "rvxi", 0x660F3A18, vexOnly)
)

// strideOf returns how many elements apart the lanes of an access are, if that is a small constant.
func strideOf(x native.Access) (stride int, ok bool) {
	const mostBits, most = 20, 1 << 20
	switch i := x.Index; {
	case i == nil:
		return 1, true
	case i.Op == ir.ShiftLeft && i.Args[0].Op == ir.Lane && i.Imm <= mostBits:
		return 1 << i.Imm, true
	case i.Op == ir.Mul && i.Args[0].Op == ir.Lane && i.Args[1].Op == ir.Const:
		return int(i.Args[1].Imm), i.Args[1].Imm >= -most && i.Args[1].Imm <= most
	}
	return 0, false
}

// goesByLane reports whether an access has no instruction, or only a gather or a scatter
// that is slower than moving the lanes from known places.
func (e *emitter) goesByLane(v *value) bool {
	x, narrow := native.AccessOf(v), v.Buffer.ElemSize < 4
	if x.Index == nil {
		return narrow && x.Mask != nil && !e.avx512
	}
	_, strided := strideOf(x)
	return narrow || strided && x.Mask == nil || x.Data != nil && !e.avx512
}

// loadByLane translates a Load or Gather. It collects the lanes in registers,
// since a vector that was stored in parts is slow to load.
func (e *emitter) loadByLane(v *value) {
	size, each := v.Buffer.ElemSize, e.laneAccess(v)
	parts := make([]operand, (size*e.lanes+15)/16)
	for i := range parts {
		parts[i] = e.temp(regalloc.Vector)
		e.clear(parts[i])
	}
	each(func(first operand) {
		e.vector([...]*form{4: vbroadcastss, 8: vpbroadcastq, 16: vmovups}[size*e.lanes], 16, parts[0], first)
	}, func(lane int, element operand) {
		part := parts[lane*size/16]
		e.vector(inserts[size], 16, part, part, element, imm(int64(lane%(16/size))))
	})
	join := vinsertf128
	if e.avx512 {
		join = vinsertf32x4
	}
	for i, part := range parts[1:] {
		e.vector(join, size*e.lanes, parts[0], parts[0], part, imm(int64(i+1)))
	}
	e.vector(vectorLoads[size], e.width(v.Type), e.define(), parts[0])
}

// storeByLane translates a Store or Scatter.
func (e *emitter) storeByLane(v *value) {
	data, size, each := native.AccessOf(v).Data, v.Buffer.ElemSize, e.laneAccess(v)
	x := e.temp(regalloc.Scalar)
	e.vector(vmovupsStore, e.width(data.Type), e.inFrame(stagingAt), e.use(data))
	var packed operand
	if v.Op == ir.Store {
		packed = e.pack(data, size)
	}
	each(func(first operand) { e.storeLow(first, packed, size*e.lanes) }, func(lane int, element operand) {
		e.scalar(scalarLoads[size], x, e.inFrame(stagingAt+lane*laneBytes(data.Type)))
		e.scalar(scalarStores[size], element, x)
	})
}

// laneAccess returns a function that unrolls body for the element of each lane that v accesses.
// If those turn out to be a whole vector, whole runs instead. Neither may allocate registers.
func (e *emitter) laneAccess(v *value) func(whole func(first operand), body func(lane int, element operand)) {
	x, size := native.AccessOf(v), v.Buffer.ElemSize
	first := e.indexableAddress(v)
	var offset, selected operand
	stride, strided := strideOf(x)
	if !strided {
		offset = e.temp(regalloc.Scalar)
		e.vector(vmovupsStore, e.width(x.Index.Type), e.inFrame(stagingAt+64), e.use(x.Index))
	} else if !fitsInt32(first.number + int64(e.lanes*stride*size)) {
		base := e.temp(regalloc.Scalar)
		e.scalar(lea, base, first)
		first = at(base.reg, 0)
	}
	if x.Mask != nil {
		selected = e.maskBits(x.Mask)
	}
	return func(whole func(first operand), body func(lane int, element operand)) {
		if x.Index == nil {
			e.alu(cmp, selected, imm(1<<e.lanes-1))
			partial := e.JumpIf(notEqual)
			whole(first)
			defer e.Land(e.jump())
			e.Land(partial)
		}
		for lane := range e.lanes {
			var skip native.Jump
			if x.Mask != nil {
				e.scalar(testImm, selected, imm(1<<lane))
				skip = e.JumpIf(equal)
			}
			if strided {
				body(lane, at(first.reg, int(first.number)+lane*stride*size))
			} else {
				bytes := laneBytes(x.Index.Type)
				e.scalar(scalarLoads[bytes], offset, e.inFrame(stagingAt+64+lane*bytes))
				body(lane, first.indexed(offset.reg, size))
			}
			if x.Mask != nil {
				e.Land(skip)
			}
		}
	}
}
