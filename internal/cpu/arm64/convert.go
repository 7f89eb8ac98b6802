package arm64

import (
	"math"

	"github.com/kiln/kiln/internal/ir"
)

// The narrow sides of conversions.
var (
	eightBytes = shape{8, 1}
	fourHalves = shape{4, 2}
	twoWords   = shape{2, 4}
)

func (e *emitter) convert(v *value) {
	from, to := v.Args[0].Type, v.Type
	if from == to {
		e.alloc.DefineFrom(v.Args[0])
		return
	}
	src := e.use(v.Args[0])
	if from.IsFloat() && !to.IsFloat() {
		e.truncate(from, to, src)
		return
	}
	if from == ir.I64 && to == ir.F32 {
		e.roundToSingles(src)
		return
	}
	switch dst := e.define(); {
	case from == ir.F32:
		e.unary(fcvtlSingle, twoWords, dst, src)
	case from == ir.F64:
		e.unary(fcvtnSingle, twoWords, dst, src)
	case to == ir.I32:
		e.unary(xtn, twoWords, dst, src)
	default:
		if from == ir.I32 && to.IsWide() {
			e.shift(sshll, twoWords, dst, src, 0)
			src = dst
		}
		if to.IsFloat() {
			e.unary(scvtf, e.shape(to), dst, src)
		}
	}
}

// truncate converts floats to integers. FCVTZS saturates and makes zero of a
// NaN, so it gives the IR's least integer only for what is too negative.
func (e *emitter) truncate(from, to ir.Type, src reg) {
	if from == ir.F32 && to == ir.I64 {
		doubles := e.tempVector()
		e.unary(fcvtlSingle, twoWords, doubles, src)
		from, src = ir.F64, doubles
	}
	limit, least := int64(math.Float64bits(1<<63)), int64(math.MinInt64)
	if from == ir.F32 {
		limit, least = int64(math.Float32bits(1<<31)), math.MinInt32
	} else if to == ir.I32 {
		limit = int64(math.Float64bits(1 << 31))
	}
	s, fits, otherwise := e.shape(from), e.constant(from, limit), e.constant(from, least)
	dst := e.define()
	e.binary(fcmgt, s, fits, fits, src)
	e.unary(fcvtzs, s, dst, src)
	e.binary(bif, allBytes, dst, otherwise, fits)
	if s != e.shape(to) {
		e.unary(sqxtn, twoWords, dst, dst)
	}
}

// roundToSingles converts I64s lane by lane, since by way of F64 they would be rounded twice.
func (e *emitter) roundToSingles(src reg) {
	second := e.tempVector()
	dst := e.define()
	for i, r := range []reg{second, dst} {
		e.extract(8, 1-i, spare, src)
		e.roundToSingle(r, spare)
	}
	e.lane(insFirst, 4, 1, dst, second)
}

// widenHalves applies an instruction that widens to the low 16 bits of each lane.
func (e *emitter) widenHalves(op vectorOp, halves *value) {
	var dst reg
	if halves.Folded {
		dst = e.loadPacked(halves)
	} else {
		src := e.use(halves)
		dst = e.define()
		e.unary(xtn, fourHalves, dst, src)
	}
	e.unary(op, fourHalves, dst, dst)
}

// widen spreads packed elements of size bytes over 32-bit lanes, unless they are that large.
func (e *emitter) widen(r reg, size int) {
	if size < 2 {
		e.shift(ushll, eightBytes, r, r, 0)
	}
	if size < 4 {
		e.shift(ushll, fourHalves, r, r, 0)
	}
}

// packed undoes widen.
func (e *emitter) packed(v *value, size int) reg {
	if size >= 4 {
		return e.use(v)
	}
	narrow := xtn
	if v.Folded {
		narrow, v = fcvtnHalf, v.Args[0]
	}
	src, dst := e.use(v), e.tempVector()
	e.unary(narrow, fourHalves, dst, src)
	if size < 2 {
		e.unary(xtn, eightBytes, dst, dst)
	}
	return dst
}
