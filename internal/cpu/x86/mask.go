package x86

import (
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

var (
	compareToMask = byType{
		ir.I32: def("vpcmpd", "Rvmi", 0x660F3A1F, evexOnly|lanes32),
		ir.I64: def("vpcmpq", "Rvmi", 0x660F3A1F, evexOnly|lanes64),
		ir.F32: def("vcmpps", "Rvmi", 0x0FC2, evexOnly|lanes32),
		ir.F64: def("vcmppd", "Rvmi", 0x660FC2, evexOnly|lanes64),
	}
	compareFloats = byType{ir.F32: def("vcmpps", "rvmi", 0x0FC2, vexOnly), ir.F64: def("vcmppd", "rvmi", 0x660FC2, vexOnly)}
	vpcmpeq       = byType{ir.I32: def("vpcmpeqd", "rvm", 0x660F76, vexOnly), ir.I64: def("vpcmpeqq", "rvm", 0x660F3829, vexOnly)}
	vpcmpgt       = byType{ir.I32: def("vpcmpgtd", "rvm", 0x660F66, vexOnly), ir.I64: def("vpcmpgtq", "rvm", 0x660F3837, vexOnly)}

	// The immediates that compare floats a with b, and b with a. Those for
	// integers are their low three bits.
	predicates = [...]struct{ direct, swapped int64 }{
		ir.Equal: {0, 0}, ir.NotEqual: {4, 4}, ir.Less: {1, 14}, ir.LessEqual: {2, 13},
	}
)

func (e *emitter) compare(v *value) {
	t := v.Args[0].Type
	var lanes operand
	switch {
	case e.avx512:
		e.compareByPredicate(compareToMask[t], v)
		return
	case t.IsFloat():
		lanes = e.compareByPredicate(compareFloats[t], v)
	default:
		lanes = e.compareIntegers(v)
	}
	if e.width(t) < e.width(ir.Mask) {
		e.vector(vpmovsxdq, e.width(ir.Mask), lanes, lanes)
	}
}

func (e *emitter) compareByPredicate(f *form, v *value) (dst operand) {
	a, b, predicate := v.Args[0], v.Args[1], predicates[v.Op].direct
	if betterInMemory(a, b) {
		a, b, predicate = b, a, predicates[v.Op].swapped
	}
	if !a.Type.IsFloat() {
		predicate &= 7
	}
	left := e.use(a)
	right := e.source(f, b)
	dst = e.define()
	e.vector(f, e.width(a.Type), dst, left, right, imm(predicate))
	return dst
}

// compareIntegers makes do with the two comparisons of AVX2: equal and greater.
func (e *emitter) compareIntegers(v *value) (dst operand) {
	a, b := v.Args[0], v.Args[1]
	f, width := vpcmpgt[a.Type], e.width(a.Type)
	switch v.Op {
	case ir.Equal, ir.NotEqual:
		f = vpcmpeq[a.Type]
	case ir.Less:
		a, b = b, a
	}
	left := e.use(a)
	right := e.source(f, b)
	dst = e.define()
	e.vector(f, width, dst, left, right)
	if v.Op == ir.NotEqual || v.Op == ir.LessEqual {
		e.vector(vpxor, width, dst, dst, e.allOnes())
	}
	return dst
}

func (e *emitter) blend(v *value) {
	mask, otherwise, width := e.maskFor(v.Type, v.Args[0]), e.use(v.Args[2]), e.width(v.Type)
	if e.avx512 {
		f := bySize(v.Type, vblendmps, vblendmpd)
		chosen := e.source(f, v.Args[1])
		e.vector(f, width, e.define().masked(mask.reg), otherwise, chosen)
		return
	}
	chosen := e.source(vblendvps, v.Args[1])
	e.vector(vblendvps, width, e.define(), otherwise, chosen, mask)
}

// maskFor returns a mask in the shape that instructions on vectors of type t need.
func (e *emitter) maskFor(t ir.Type, mask *value) operand {
	src := e.use(mask)
	if e.avx512 || e.width(t) == e.width(ir.Mask) {
		return src
	}
	narrow := e.temp(regalloc.Vector)
	e.lowHalves(narrow, src)
	return narrow
}

// maskBits returns a general register with a bit for each lane of a mask.
func (e *emitter) maskBits(mask *value) operand {
	src, bits := e.use(mask), e.temp(regalloc.Scalar)
	if e.avx512 {
		e.vector(kmovwToGP, 16, bits, src)
	} else {
		e.vector(bySize(e.held(ir.Mask), vmovmskps, vmovmskpd), e.width(ir.Mask), bits, src)
	}
	return bits
}
