package arm64

import (
	"math"

	"github.com/kiln/kiln/internal/ir"
)

// byType holds an operation's instruction for each type that has one.
type byType [ir.F64 + 1]vectorOp

func forNumbers(integers, floats vectorOp) byType {
	return byType{ir.I32: integers, ir.I64: integers, ir.F32: floats, ir.F64: floats}
}

func forFloats(op vectorOp) byType { return byType{ir.F32: op, ir.F64: op} }

func forBits(op vectorOp) byType { return byType{ir.Mask: op, ir.I32: op, ir.I64: op} }

var (
	arithmetic = [...]byType{
		ir.Add:       forNumbers(vadd, fadd),
		ir.Sub:       forNumbers(vsub, fsub),
		ir.Mul:       {ir.I32: vmul, ir.F32: fmul, ir.F64: fmul},
		ir.Div:       forFloats(fdiv),
		ir.Min:       {ir.I32: smin, ir.F32: fmin, ir.F64: fmin},
		ir.Max:       {ir.I32: smax, ir.F32: fmax, ir.F64: fmax},
		ir.Sqrt:      forFloats(fsqrt),
		ir.Floor:     forFloats(frintm),
		ir.RoundEven: forFloats(frintn),
		ir.And:       forBits(vand),
		ir.Or:        forBits(vorr),
		ir.Xor:       forBits(veor),
		ir.ZipLow:    forNumbers(zip1, zip1),
		ir.ZipHigh:   forNumbers(zip2, zip2),
	}
	// These take their operands the other way round.
	comparisons = [...]byType{
		ir.Equal:     forNumbers(cmeq, fcmeq),
		ir.NotEqual:  forNumbers(cmeq, fcmeq),
		ir.Less:      forNumbers(cmgt, fcmgt),
		ir.LessEqual: forNumbers(cmge, fcmge),
	}
	shifts = [...]shiftOp{ir.ShiftLeft: shl, ir.ShiftRight: ushr, ir.ShiftRightSigned: sshr}
)

func (e *emitter) VectorStep(v *value) {
	switch v.Op {
	case ir.Splat:
		e.splat(v)
	case ir.Equal, ir.NotEqual, ir.Less, ir.LessEqual:
		e.compare(v)
	case ir.Select:
		e.blend(v)
	case ir.Min, ir.Max:
		e.extreme(v)
	case ir.Mul, ir.FMA:
		e.multiply(v)
	case ir.ShiftLeft, ir.ShiftRight, ir.ShiftRightSigned:
		e.shiftLanes(v)
	case ir.Convert:
		e.convert(v)
	case ir.Bitcast:
		e.alloc.DefineFrom(v.Args[0])
	case ir.HalfToFloat:
		e.widenHalves(fcvtlHalf, v.Args[0])
	case ir.FloatToHalf:
		src := e.use(v.Args[0])
		dst := e.define()
		e.unary(fcvtnHalf, fourHalves, dst, src)
		e.widen(dst, 2)
	case ir.Butterfly:
		e.butterfly(v)
	default:
		e.arithmetic(v)
	}
}

func (e *emitter) arithmetic(v *value) {
	op, s, a := arithmetic[v.Op][v.Type], e.shape(v.Type), e.use(v.Args[0])
	if len(v.Args) == 1 {
		e.unary(op, s, e.define(), a)
		return
	}
	b := e.use(v.Args[1])
	if op.bits != 0 {
		e.binary(op, s, e.define(), a, b)
		return
	}
	// NEON divides no integers, and multiplies none of 64 bits.
	dst := e.define()
	for lane := range s.lanes {
		e.extract(s.laneBytes, lane, spare, a)
		e.extract(s.laneBytes, lane, spare2, b)
		e.scalar(scalarOps[v.Op], spare, spare, spare2)
		e.lane(ins, s.laneBytes, lane, dst, spare)
	}
}

// factorOf returns the argument, if any, that v can take from the first lane of a register.
func factorOf(v *value) (factor, other *value) {
	if (v.Op == ir.Mul || v.Op == ir.FMA) && v.Type.IsFloat() {
		for i, arg := range v.Args[:2] {
			if arg.Op == ir.LoadOne {
				return arg, v.Args[1-i]
			}
		}
	}
	return nil, nil
}

func countFactors(steps []*value) map[*value]int32 {
	counts := map[*value]int32{}
	for _, v := range steps {
		if factor, _ := factorOf(v); factor != nil {
			counts[factor]++
		}
	}
	return counts
}

// onlyFirstLane reports whether a LoadOne may leave its other lanes undefined.
// That takes one load with a displacement, where replicating has none.
func (e *emitter) onlyFirstLane(v *value) bool { return e.factors[v] == v.Readers }

func (e *emitter) multiply(v *value) {
	factor, other := factorOf(v)
	switch s := e.shape(v.Type); {
	case factor != nil && v.Op == ir.FMA:
		a, b := e.use(other), e.use(factor)
		e.binary(fmlaFirst, s, e.alloc.DefineFrom(v.Args[2]), a, b)
	case factor != nil:
		a, b := e.use(other), e.use(factor)
		e.binary(fmulFirst, s, e.define(), a, b)
	case v.Op == ir.FMA:
		a, b := e.use(v.Args[0]), e.use(v.Args[1])
		e.binary(fmla, s, e.alloc.DefineFrom(v.Args[2]), a, b)
	default:
		e.arithmetic(v)
	}
}

// extreme translates a Min or a Max. NEON's own differ from the IR's only if
// the first operand is a NaN or both are zeros.
func (e *emitter) extreme(v *value) {
	if v.Type == ir.I32 || isNonzeroFloat(v.Args[0]) {
		e.arithmetic(v)
		return
	}
	a, b, greater := e.use(v.Args[0]), e.use(v.Args[1]), comparisons[ir.Less][v.Type]
	s, isFirst := e.shape(v.Type), e.tempVector()
	if v.Op == ir.Max {
		e.binary(greater, s, isFirst, a, b)
	} else {
		e.binary(greater, s, isFirst, b, a)
	}
	if !e.selectInPlace(isFirst, v.Args[0], v.Args[1]) {
		e.binary(bsl, allBytes, isFirst, a, b)
		e.alloc.DefineAs(isFirst)
	}
}

func isNonzeroFloat(v *value) bool {
	x := math.Float64frombits(uint64(v.Imm))
	if v.Type == ir.F32 {
		x = float64(math.Float32frombits(uint32(v.Imm)))
	}
	return v.Op == ir.Const && v.Type.IsFloat() && math.Abs(x) > 0
}

func (e *emitter) compare(v *value) {
	t, a, b := v.Args[0].Type, e.use(v.Args[0]), e.use(v.Args[1])
	s, dst := e.shape(t), e.define()
	e.binary(comparisons[v.Op][t], s, dst, b, a)
	if s != e.shape(ir.Mask) {
		e.shift(sshll, s, dst, dst, 0)
	}
	if v.Op == ir.NotEqual {
		e.unary(not, allBytes, dst, dst)
	}
}

func (e *emitter) blend(v *value) {
	s, mask := e.shape(v.Type), e.use(v.Args[0])
	narrow := s != e.shape(ir.Mask)
	if narrow {
		wide := mask
		mask = e.tempVector()
		e.unary(xtn, s, mask, wide)
	}
	if e.selectInPlace(mask, v.Args[1], v.Args[2]) {
		return
	}
	a, b := e.use(v.Args[1]), e.use(v.Args[2])
	if narrow {
		e.alloc.DefineAs(mask)
	} else {
		mask = e.alloc.DefineFrom(v.Args[0])
	}
	e.binary(bsl, allBytes, mask, a, b)
}

// selectInPlace overwrites a or b with the result, unless both are needed later.
func (e *emitter) selectInPlace(mask reg, a, b *value) (done bool) {
	op := bif
	if e.alloc.Reusability(b) > e.alloc.Reusability(a) {
		op, a, b = bit, b, a
	}
	if e.alloc.Reusability(a) == 0 {
		return false
	}
	e.use(a)
	other := e.use(b)
	e.binary(op, allBytes, e.alloc.DefineFrom(a), other, mask)
	return true
}

func (e *emitter) shiftLanes(v *value) {
	switch x := v.Args[0]; {
	case x.Folded:
		e.widenHalves(shll, x)
	case v.Imm == 0:
		e.alloc.DefineFrom(x)
	default:
		src := e.use(x)
		e.shift(shifts[v.Op], e.shape(v.Type), e.define(), src, v.Imm)
	}
}

func (e *emitter) splat(v *value) {
	src := e.use(v.Args[0])
	dst := e.define()
	if v.Type == ir.Mask {
		e.scalar(sub, spare, zero, src)
		src = spare
	}
	e.lane(dup, e.shape(v.Type).laneBytes, 0, dst, src)
}

func (e *emitter) butterfly(v *value) {
	s, src := e.shape(v.Type), e.use(v.Args[0])
	if dst := e.define(); int(v.Imm)*s.laneBytes == 4 {
		e.unary(rev64, s, dst, src)
	} else {
		e.binary(swapHalves, allBytes, dst, src, src)
	}
}
