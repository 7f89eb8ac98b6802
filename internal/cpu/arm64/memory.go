package arm64

import (
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/ir"
)

// reach is the regalloc.Reach of the instructions below.
func (e *emitter) reach(op ir.Op, size int, displacement int64) int64 {
	switch op {
	case ir.Gather, ir.Scatter:
		return 0
	case ir.Load, ir.Store:
		size *= e.lanes
	case ir.Prefetch:
		size = prefetch.bytes
	}
	return loadLow(size).within(displacement)
}

func (e *emitter) MemoryStep(v *value) {
	switch x, size := native.AccessOf(v), v.Buffer.ElemSize; {
	case v.Op == ir.Prefetch:
		e.hint(v)
	case v.Type == ir.Int:
		pointer := e.use(v.Args[0])
		e.transfer(loadScalar[size], e.define(), pointer, v.Imm)
	case x.Index != nil || x.Mask != nil:
		e.accessByLane(v, x)
	case v.Op == ir.StoreOne:
		e.transfer(storeLow(size), e.use(x.Data), e.use(v.Args[0]), v.Imm)
	case v.Op == ir.Store:
		e.transfer(storeLow(size*e.lanes), e.packed(x.Data, size), e.use(v.Args[0]), v.Imm)
	default:
		e.widen(e.loadPacked(v), size)
	}
}

// line stands for 64 bytes, counted from a pointer.
type line struct {
	pointer *value
	number  int64
}

// hint translates a Prefetch. Kernels make one for each vector, so most repeat
// an earlier one. Arm's cores notice a stream of stores by themselves.
func (e *emitter) hint(v *value) {
	if l := (line{v.Args[0], v.Imm >> 6}); !e.prefetched[l] && !v.Buffer.Streamed {
		e.prefetched[l] = true
		e.transfer(prefetch, 0, e.use(l.pointer), v.Imm)
	}
}

// loadPacked defines the step's result as the elements of a Load or a LoadOne, side by side.
func (e *emitter) loadPacked(v *value) (dst reg) {
	pointer, size := e.use(v.Args[0]), v.Buffer.ElemSize
	switch dst = e.define(); {
	case v.Op == ir.Load:
		e.transfer(loadLow(size*e.lanes), dst, pointer, v.Imm)
	case e.onlyFirstLane(v):
		e.transfer(loadLow(size), dst, pointer, v.Imm)
	default:
		e.replicate(shape{max(e.lanes, 8/size), size}, dst, e.displaced(pointer, v.Imm))
	}
	return dst
}

// displaced returns a register that holds pointer + bytes: the spare one, if it takes another.
func (e *emitter) displaced(pointer reg, bytes int64) reg {
	if bytes == 0 {
		return pointer
	}
	e.addImmediate(spare, pointer, bytes)
	return spare
}

// accessByLane translates a gather, a scatter or an access with a mask. NEON has none of them.
func (e *emitter) accessByLane(v *value, x native.Access) {
	size, pointer := v.Buffer.ElemSize, e.use(v.Args[0])
	lanes, known := e.leadingLanes(x.Mask)
	var index, mask, bits, data reg
	if x.Index != nil {
		index = e.use(x.Index)
	}
	if !known {
		mask, bits = e.use(x.Mask), e.tempVector()
	}
	op, whole, t := ld1, loadLow(size*e.lanes), v.Type
	if x.Data != nil {
		op, whole, t, data = st1, storeLow(size*e.lanes), x.Data.Type, e.use(x.Data)
	} else {
		data = e.alloc.DefineApart()
	}

	var done native.Jump
	if !known {
		e.unary(xtn, fourHalves, bits, mask)
		e.extract(8, 0, spare2, bits)
		// A mask that guards a border is mostly full.
		if x.Index == nil && size >= 4 {
			e.immediate(cmpImm, zero, spare2, -1)
			partial := e.JumpIf(notEqual)
			e.transfer(whole, data, pointer, v.Imm)
			done = e.jump()
			e.Land(partial)
		}
	}
	if x.Data == nil {
		e.clear(data)
	}
	for lane := range lanes {
		var skip native.Jump
		if !known {
			skip = e.skipIfClear(spare2, lane*64/e.lanes)
		}
		address := spare
		if x.Index == nil {
			address = e.displaced(pointer, v.Imm+int64(lane*size))
		} else {
			e.extract(e.shape(x.Index.Type).laneBytes, lane, address, index)
			e.scalar(add.shifted(int64(log2(size))), address, pointer, address)
		}
		e.element(op, size, lane*e.shape(t).laneBytes, data, address)
		if !known {
			e.Land(skip)
		}
	}
	if done != 0 {
		e.Land(done)
	}
}

// leadingLanes returns how many lanes an optional mask may select, and whether it
// is known to select them all, as that of a tail of constant length is.
func (e *emitter) leadingLanes(mask *value) (lanes int, known bool) {
	if mask == nil {
		return e.lanes, true
	}
	if mask.Op == ir.Less && mask.Args[0].Op == ir.Lane && mask.Args[1].Op == ir.Const {
		return int(min(max(mask.Args[1].Imm, 0), int64(e.lanes))), true
	}
	return e.lanes, false
}
