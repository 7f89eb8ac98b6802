package x86

import (
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// Immediates that pick four elements, two bits each, from the right.
const (
	swapNeighbours = 0b10_11_00_01
	swapPairs      = 0b01_00_11_10
	evenElements   = 0b10_00_10_00
)

func (e *emitter) butterfly(v *value) {
	src, width := e.use(v.Args[0]), e.width(v.Type)
	dst := e.define()
	switch distance := int(v.Imm) * laneBytes(v.Type); distance {
	case 4:
		e.vector(vpermilps, width, dst, src, imm(swapNeighbours))
	case 8:
		e.vector(vpermilps, width, dst, src, imm(swapPairs))
	case 16:
		e.vector(vpermpd, width, dst, src, imm(swapPairs))
	default:
		e.vector(vshuff32x4, width, dst, src, src, imm(swapPairs))
	}
}

func (e *emitter) zip(v *value) {
	a, b, width := e.use(v.Args[0]), e.use(v.Args[1]), e.width(v.Type)
	half := int(bit(v.Op == ir.ZipHigh))
	// These interleave within each 16 bytes.
	unpack := bySize(v.Type, [...]*form{vunpcklps, vunpckhps}, [...]*form{vunpcklpd, vunpckhpd})
	switch {
	case width == ir.ZipBytes || v.Imm == 1:
		e.vector(unpack[half], width, e.define(), a, b)
	case e.avx512:
		words, perLane := width/4, laneBytes(v.Type)/4
		order := e.table(words, 4, func(i int) int64 {
			lane := i / perLane
			return int64(lane%2*words + half*words/2 + lane/2*perLane + i%perLane)
		})
		dst := e.defineApart()
		e.vector(vmovups, width, dst, order)
		e.vector(vpermi2ps, width, dst, a, b)
	default:
		low := e.temp(regalloc.Vector)
		e.vector(unpack[0], width, low, a, b)
		dst := e.define()
		e.vector(unpack[1], width, dst, a, b)
		e.vector(vperm2f128, width, dst, low, dst, imm([...]int64{0x20, 0x31}[half]))
	}
}

// lowHalves truncates 64-bit lanes to 32 bits.
func (e *emitter) lowHalves(dst, src operand) {
	if e.avx512 {
		e.vector(vpmovqd, 64, dst, src)
		return
	}
	e.vector(vpermilps, 32, dst, src, imm(evenElements))
	e.vector(vpermpd, 32, dst, dst, imm(evenElements))
}

// truncations narrow 32-bit lanes, by the size in bytes that they leave.
var truncations = [...]*form{1: vpmovdb, 2: vpmovdw}

// pack returns a temporary that starts with the low size bytes of each 32-bit lane of v.
func (e *emitter) pack(v *value, size int) operand {
	width := e.width(ir.I32)
	if v.Folded && v.Op == ir.FloatToHalf {
		src, dst := e.use(v.Args[0]), e.temp(regalloc.Vector)
		e.vector(vcvtps2ph, width, dst, src, imm(toNearestEven))
		return dst
	}
	src, dst := e.use(v), e.temp(regalloc.Vector)
	if e.avx512 {
		e.vector(truncations[size], width, dst, src)
		return dst
	}
	e.vector(vpshufb, width, dst, src, e.table(width, 1, func(i int) int64 { return int64(i/size%4*4 + i%size) }))
	switch {
	case width == 16:
	case size == 2:
		e.vector(vpermpd, 32, dst, dst, imm(evenElements))
	default:
		upper := e.temp(regalloc.Vector)
		e.vector(vextractf128, 32, upper, dst, imm(1))
		e.vector(vunpcklps, 16, dst, dst, upper)
	}
	return dst
}
