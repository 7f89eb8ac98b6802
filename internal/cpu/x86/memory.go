package x86

import (
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// By element size.
var (
	vectorLoads  = [...]*form{1: vpmovzxbd, 2: vpmovzxwd, 4: vmovups, 8: vmovupd}
	vectorStores = [...]*form{1: vpmovdb, 2: vpmovdw, 4: vmovupsStore, 8: vmovupdStore}
)

// indexedForms holds a gather or a scatter for 32-bit and 64-bit indices, each
// for 32-bit and 64-bit elements.
type indexedForms [2][2]*form

func defIndexed(stem, operands string, code uint32, flags formFlags) indexedForms {
	return indexedForms{
		{def(stem+"dps", operands, code, flags|4), def(stem+"dpd", operands, code, flags|w1|8)},
		{def(stem+"qps", operands, code+1, flags|4), def(stem+"qpd", operands, code+1, flags|w1|8)},
	}
}

func (f *indexedForms) of(index, element ir.Type) *form {
	return f[bit(index.IsWide())][bit(element.IsWide())]
}

var (
	gathersAVX2   = defIndexed("vgather", "rsv", 0x660F3892, vexOnly)
	gathersAVX512 = defIndexed("vgather", "rs", 0x660F3892, evexOnly)
	scatters      = defIndexed("vscatter", "sr", 0x660F38A2, evexOnly)
)

func (e *emitter) MemoryStep(v *value) {
	x, size := native.AccessOf(v), v.Buffer.ElemSize
	switch byLane := e.goesByLane(v); {
	case byLane && x.Data != nil:
		e.storeByLane(v)
	case byLane:
		e.loadByLane(v)
	case v.Op == ir.Prefetch && v.Buffer.Streamed: // it would fetch what streaming spares
	case v.Op == ir.Prefetch && v.Buffer.Written && !v.Buffer.Local:
		e.scalar(prefetchw, e.address(v))
	case v.Op == ir.Prefetch:
		e.scalar(prefetcht0, e.address(v))
	case v.Type == ir.Int:
		src := e.address(v)
		e.scalar(scalarLoads[size], e.define(), src)
	case x.Index != nil:
		e.gatherOrScatter(v)
	case v.Op == ir.StoreOne:
		e.storeLow(e.address(v), e.use(x.Data), size)
	case v.Op == ir.Store:
		e.storeVector(v)
	default:
		e.loadVector(v, e.define)
	}
}

// address returns the place of the first element that v accesses.
func (e *emitter) address(v *value) operand {
	buffer, offset := v.Buffer, v.Args[0]
	m, elements := at(scratchBase, buffer.Offset), v.Imm
	if !buffer.Local {
		m = at(e.use(buffer.Base).reg, 0)
	}
	if offset.Op == ir.Const {
		elements += offset.Imm
	} else {
		m = m.indexed(e.use(offset).reg, buffer.ElemSize)
	}
	m.number += elements * int64(buffer.ElemSize)
	if !fitsInt32(m.number) {
		far := e.temp(regalloc.Scalar)
		e.loadImmediate(far.reg, m.number)
		e.alu(add, far, register(m.reg))
		m.reg, m.number = far.reg, 0
	}
	return m
}

// indexableAddress is like address, but leaves the index free.
func (e *emitter) indexableAddress(v *value) operand {
	m := e.address(v)
	if m.index == noIndex {
		return m
	}
	base := e.temp(regalloc.Scalar)
	e.scalar(lea, base, m)
	return at(base.reg, 0)
}

// loadVector translates a Load or a LoadOne. It asks for the destination once it has the operands.
func (e *emitter) loadVector(v *value, destination func() operand) {
	src, size, width := e.address(v), v.Buffer.ElemSize, e.width(v.Type)
	switch mask := native.AccessOf(v).Mask; {
	case v.Op == ir.LoadOne && size < 4:
		element := e.temp(regalloc.Scalar)
		e.scalar(scalarLoads[size], element, src)
		e.broadcastScalar(v.Type, destination(), element)
	case v.Op == ir.LoadOne:
		e.broadcast(v.Type, destination(), src)
	case mask == nil:
		e.vector(vectorLoads[size], width, destination(), src)
	case e.avx512:
		lanes := e.use(mask)
		e.vector(vectorLoads[size], width, destination().zeroMasked(lanes.reg), src)
	default:
		lanes := e.maskFor(v.Type, mask)
		e.vector(vmaskmovps, width, destination(), lanes, src)
	}
}

func (e *emitter) storeVector(v *value) {
	x, size := native.AccessOf(v), v.Buffer.ElemSize
	f, dst, width := vectorStores[size], e.address(v), e.width(x.Data.Type)
	switch {
	case v.Buffer.Streamed && x.Mask == nil && size*e.lanes >= 16:
		e.stream(dst, x.Data, size)
	case !e.has(f) || x.Data.Folded:
		e.storeLow(dst, e.pack(x.Data, size), size*e.lanes)
	case x.Mask == nil:
		e.vector(f, width, dst, e.use(x.Data))
	case e.avx512:
		e.vector(f, width, dst.masked(e.use(x.Mask).reg), e.use(x.Data))
	default:
		e.vector(vmaskmovpsStore, width, dst, e.maskFor(x.Data.Type, x.Mask), e.use(x.Data))
	}
}

// stream stores a vector past the caches, if its address is aligned as that needs.
func (e *emitter) stream(dst operand, data *value, size int) {
	var src operand
	if size < 4 {
		src = e.pack(data, size)
	} else {
		src = e.use(data)
	}
	address, bytes := e.temp(regalloc.Scalar), size*e.lanes
	e.scalar(lea, address, dst)
	e.scalar(testImm, address, imm(int64(bytes-1)))
	unaligned := e.JumpIf(notEqual)
	e.vector(vmovntps, bytes, dst, src)
	done := e.jump()
	e.Land(unaligned)
	e.vector(vmovupsStore, bytes, dst, src)
	e.Land(done)
}

// storeLow stores the first bytes of a vector.
func (e *emitter) storeLow(dst, src operand, bytes int) {
	f := [...]*form{1: vpextrb, 2: vpextrw, 4: vmovdOut, 8: vmovqOut, 16: vmovupsStore, 32: vmovupsStore}[bytes]
	if bytes < 4 {
		e.vector(f, 16, dst, src, imm(0))
	} else {
		e.vector(f, max(bytes, 16), dst, src)
	}
}

func (e *emitter) gatherOrScatter(v *value) {
	x, t := native.AccessOf(v), v.Type
	if x.Data != nil {
		t = x.Data.Type
	}
	elements := e.indexableAddress(v).indexed(e.use(x.Index).reg, v.Buffer.ElemSize)
	width := max(e.width(t), e.width(x.Index.Type))

	// These instructions clear their mask as they go.
	pending := e.temp(e.Class(ir.Mask))
	switch {
	case x.Mask == nil && e.avx512:
		e.copy(ir.Mask, pending, e.maskConstant(1))
	case x.Mask == nil:
		e.copy(t, pending, e.allOnes())
	case e.avx512:
		e.copy(ir.Mask, pending, e.use(x.Mask))
	default:
		e.copy(t, pending, e.maskFor(t, x.Mask))
	}
	if x.Data != nil {
		e.vector(scatters.of(x.Index.Type, t), width, elements.masked(pending.reg), e.use(x.Data))
		return
	}
	dst := e.defineApart()
	e.clear(dst)
	if e.avx512 {
		e.vector(gathersAVX512.of(x.Index.Type, t), width, dst.masked(pending.reg), elements)
	} else {
		e.vector(gathersAVX2.of(x.Index.Type, t), width, dst, elements, pending)
	}
}
