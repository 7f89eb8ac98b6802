package x86

import (
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// byType holds an operation's form for each type that has one.
type byType [ir.F64 + 1]*form

// floats defines an operation on F32 and F64, which differ only by a prefix.
func floats(stem, operands string, code uint32) byType {
	return byType{
		ir.F32: def(stem+"ps", operands, code, lanes32),
		ir.F64: def(stem+"pd", operands, 0x660000|code, lanes64),
	}
}

// andIntegers adds an operation on I32 and I64.
func (t byType) andIntegers(stem string, code32, code64 uint32, flags64 formFlags) byType {
	t[ir.I32] = def(stem+"d", "rvm", code32, lanes32)
	t[ir.I64] = def(stem+"q", "rvm", code64, lanes64|flags64)
	return t
}

func bitwise(name string, code uint32) byType {
	narrow := def(name, "rvm", code, lanes32)
	return byType{ir.Mask: narrow, ir.I32: narrow, ir.I64: def(name, "rvm", code, lanes64)}
}

func shifts(stem string, digit reg, code64 uint32, flags64 formFlags) byType {
	return byType{
		ir.I32: def(stem+"d", "vxi", 0x660F72, 0).withDigit(digit),
		ir.I64: def(stem+"q", "vxi", code64, evexW1|flags64).withDigit(digit),
	}
}

func fused(order string, code uint32) byType {
	return byType{
		ir.F32: def("vfmadd"+order+"ps", "rvm", code, lanes32),
		ir.F64: def("vfmadd"+order+"pd", "rvm", code, lanes64|w1),
	}
}

var (
	vfmadd132 = fused("132", 0x660F3898) // dst = dst*rm + vvvv
	vfmadd213 = fused("213", 0x660F38A8) // dst = dst*vvvv + rm
	vfmadd231 = fused("231", 0x660F38B8) // dst = vvvv*rm + dst
	vround    = byType{ir.F32: def("vroundps", "rmi", 0x660F3A08, lanes32), ir.F64: def("vroundpd", "rmi", 0x660F3A09, lanes64)}

	arithmetic = [...]byType{
		ir.Add:              floats("vadd", "rvm", 0x0F58).andIntegers("vpadd", 0x660FFE, 0x660FD4, 0),
		ir.Sub:              floats("vsub", "rvm", 0x0F5C).andIntegers("vpsub", 0x660FFA, 0x660FFB, 0),
		ir.Mul:              floats("vmul", "rvm", 0x0F59).andIntegers("vpmull", 0x660F3840, 0x660F3840, evexOnly),
		ir.Div:              floats("vdiv", "rvm", 0x0F5E),
		ir.Min:              floats("vmin", "rvm", 0x0F5D).andIntegers("vpmins", 0x660F3839, 0x660F3839, evexOnly),
		ir.Max:              floats("vmax", "rvm", 0x0F5F).andIntegers("vpmaxs", 0x660F383D, 0x660F383D, evexOnly),
		ir.FMA:              vfmadd231,
		ir.DotPairs:         {ir.F32: def("vdpbf16ps", "rvm", 0xF30F3852, evexOnly|lanes32)},
		ir.Sqrt:             floats("vsqrt", "rm", 0x0F51),
		ir.Floor:            vround,
		ir.RoundEven:        vround,
		ir.And:              bitwise("vpand", 0x660FDB),
		ir.Or:               bitwise("vpor", 0x660FEB),
		ir.Xor:              bitwise("vpxor", 0x660FEF),
		ir.ShiftLeft:        shifts("vpsll", 6, 0x660F73, 0),
		ir.ShiftRight:       shifts("vpsrl", 2, 0x660F73, 0),
		ir.ShiftRightSigned: shifts("vpsra", 4, 0x660F72, evexOnly),
	}
	maskLogic = [...]*form{ir.And: kandw, ir.Or: korw, ir.Xor: kxorw}

	// By the type converted from, and then to.
	conversions = [...]byType{
		ir.I32: {
			ir.I64: vpmovsxdq,
			ir.F32: def("vcvtdq2ps", "rm", 0x0F5B, 0),
			ir.F64: def("vcvtdq2pd", "rm", 0xF30FE6, halfMemory),
		},
		ir.I64: {
			ir.F32: def("vcvtqq2ps", "rm", 0x0F5B, evexOnly|evexW1),
			ir.F64: def("vcvtqq2pd", "rm", 0xF30FE6, evexOnly|evexW1),
		},
		ir.F32: {
			ir.I32: def("vcvttps2dq", "rm", 0xF30F5B, 0),
			ir.I64: def("vcvttps2qq", "rm", 0x660F7A, evexOnly|halfMemory),
			ir.F64: def("vcvtps2pd", "rm", 0x0F5A, halfMemory),
		},
		ir.F64: {
			ir.I32: def("vcvttpd2dq", "rm", 0x660FE6, evexW1),
			ir.I64: def("vcvttpd2qq", "rm", 0x660F7A, evexOnly|evexW1),
			ir.F32: def("vcvtpd2ps", "rm", 0x660F5A, evexW1),
		},
	}
)

// Rounding modes, as immediates.
const (
	toNearestEven = 0
	downwards     = 1
)

// VectorStep translates a step that yields a vector and accesses no buffer.
func (e *emitter) VectorStep(v *value) {
	switch v.Op {
	case ir.Splat:
		e.splat(v)
	case ir.Equal, ir.NotEqual, ir.Less, ir.LessEqual:
		e.compare(v)
	case ir.Select:
		e.blend(v)
	case ir.Convert:
		e.convert(v)
	case ir.Bitcast:
		e.defineFrom(v.Args[0])
	case ir.HalfToFloat:
		e.halfToFloat(v.Args[0])
	case ir.FloatToHalf:
		src, width := e.use(v.Args[0]), e.width(ir.F32)
		dst := e.define()
		e.vector(vcvtps2ph, width, dst, src, imm(toNearestEven))
		e.vector(vpmovzxwd, width, dst, dst)
	case ir.ToPairs:
		e.toPairs(v)
	case ir.Butterfly:
		e.butterfly(v)
	case ir.ZipLow, ir.ZipHigh:
		e.zip(v)
	default:
		e.arithmetic(v)
	}
}

func (e *emitter) arithmetic(v *value) {
	f, width := arithmetic[v.Op][v.Type], e.width(v.Type)
	switch {
	case f == nil:
		e.divideByLane(v)
	case !e.has(f):
		e.composeWide(v)
	case e.Class(v.Type) == regalloc.Predicate:
		a, b := e.use(v.Args[0]), e.use(v.Args[1])
		e.vector(maskLogic[v.Op], 32, e.define(), a, b)
	case v.Op == ir.FMA:
		e.multiplyAdd(v)
	case len(v.Args) >= 2:
		a, b := v.Args[0], v.Args[1]
		if commutes(v) && betterInMemory(a, b) {
			a, b = b, a
		}
		left := e.use(a)
		right := e.source(f, b)
		if v.Op == ir.DotPairs {
			e.vector(f, width, e.defineFrom(v.Args[2]), left, right)
		} else {
			e.vector(f, width, e.define(), left, right)
		}
	case v.Op >= ir.ShiftLeft:
		src := e.use(v.Args[0])
		e.vector(f, width, e.define(), src, imm(v.Imm))
	case v.Op == ir.Sqrt:
		src := e.source(f, v.Args[0])
		e.vector(f, width, e.define(), src)
	default:
		src, mode := e.source(f, v.Args[0]), imm(toNearestEven)
		if v.Op == ir.Floor {
			mode = imm(downwards)
		}
		e.vector(f, width, e.define(), src, mode)
	}
}

func commutes(v *value) bool {
	if v.Op == ir.Min || v.Op == ir.Max {
		return !v.Type.IsFloat() // NaNs and zeros of either sign tell the operands apart
	}
	return v.Op != ir.Sub && v.Op != ir.Div
}

// betterInMemory reports whether a has more claim than b to an instruction's one memory operand.
func betterInMemory(a, b *value) bool { return a.Folded || !a.InRegister() && b.InRegister() }

// multiplyAdd overwrites whichever operand is cheapest to lose.
func (e *emitter) multiplyAdd(v *value) {
	a, b, c := v.Args[0], v.Args[1], v.Args[2]
	if betterInMemory(a, b) || !b.Folded && e.alloc.Reusability(b) > e.alloc.Reusability(a) {
		a, b = b, a
	}
	forms, overwritten, middle, last := &vfmadd231, c, a, b
	if c.Folded || e.alloc.Reusability(a) > e.alloc.Reusability(c) {
		forms, overwritten, middle, last = &vfmadd213, a, b, c
		if betterInMemory(b, c) {
			forms, middle, last = &vfmadd132, c, b
		}
	}
	f := forms[v.Type]
	second := e.use(middle)
	third := e.source(f, last)
	e.vector(f, e.width(v.Type), e.defineFrom(overwritten), second, third)
}

func (e *emitter) splat(v *value) {
	src := e.use(v.Args[0])
	if v.Type == ir.Mask {
		bits := e.temp(regalloc.Scalar)
		e.scalar(mov, bits, src)
		e.scalar(neg, bits)
		src = bits
	}
	if e.Class(v.Type) == regalloc.Predicate {
		e.alu(and, src, imm(1<<e.lanes-1))
		e.vector(kmovwFromGP, 16, e.define(), src)
		return
	}
	e.broadcastScalar(v.Type, e.define(), src)
}

// broadcastScalar repeats a general register.
func (e *emitter) broadcastScalar(t ir.Type, dst, src operand) {
	if e.avx512 {
		e.vector(bySize(t, vpbroadcastdGP, vpbroadcastqGP), e.width(t), dst, src)
		return
	}
	e.vector(vmovqFromGP, 16, dst, src)
	e.broadcast(t, dst, dst)
}

func (e *emitter) convert(v *value) {
	from := v.Args[0]
	switch f := conversions[from.Type][v.Type]; {
	case e.has(f):
		src := e.source(f, from)
		e.vector(f, max(e.width(from.Type), e.width(v.Type)), e.define(), src)
	case from.Type == v.Type:
		e.defineFrom(from)
	case v.Type == ir.I32:
		src := e.use(from)
		e.lowHalves(e.defineApart(), src)
	default:
		e.convertByLane(v)
	}
}

func (e *emitter) halfToFloat(bits *value) {
	var halves operand
	if bits.Folded && bits.Buffer != nil {
		halves = e.address(bits)
	} else {
		halves = e.pack(bits, 2)
	}
	e.vector(vcvtph2ps, e.width(ir.F32), e.define(), halves)
}

// toPairs converts to two runs of bf16 numbers, and then interleaves them.
func (e *emitter) toPairs(v *value) {
	lower, upper, width := e.use(v.Args[0]), e.use(v.Args[1]), e.width(ir.F32)
	order := e.temp(regalloc.Vector)
	e.vector(vmovups, width, order, e.table(2*e.lanes, 2, func(i int) int64 { return int64(i%2*e.lanes + i/2) }))
	dst := e.defineApart()
	e.vector(vcvtne2ps2bf16, width, dst, upper, lower)
	e.vector(vpermw, width, dst, order, dst)
}
