package arm64

import (
	"math/bits"

	"github.com/kiln/kiln/internal/cpu/native"
)

const (
	ret = 0xD65F03C0
	nop = 0xD503201F
)

// scalarOp takes a destination and two sources among the general registers.
type scalarOp uint32

const (
	add   scalarOp = 0x8B000000
	sub   scalarOp = 0xCB000000
	subs  scalarOp = 0xEB000000
	and   scalarOp = 0x8A000000
	orr   scalarOp = 0xAA000000
	eor   scalarOp = 0xCA000000
	mul   scalarOp = 0x9B007C00
	smulh scalarOp = 0x9B407C00
	sdiv  scalarOp = 0x9AC00C00

	addSignBit = add | 1<<22 | 63<<10 // the second source is shifted right by 63
)

// shifted is an add whose second source is shifted left.
func (op scalarOp) shifted(by int64) scalarOp { return op | scalarOp(by)<<10 }

// plus is a mul that adds a third source.
func (op scalarOp) plus(addend reg) scalarOp { return op&^(31<<10) | scalarOp(addend)<<10 }

// immediateOp takes a destination, a source, and 12 bits that may be shifted left by 12.
type immediateOp uint32

const (
	addImm immediateOp = 0x91000000
	cmpImm immediateOp = 0xF1000000
)

// bitfieldOp rotates right, and fills what is not of the field with zeros or with its sign.
type bitfieldOp uint32

const (
	ubfm bitfieldOp = 0xD3400000
	sbfm bitfieldOp = 0x93400000
)

type condition = native.Condition

const (
	equal     condition = 0x0
	notEqual  condition = 0x1
	notLess   condition = 0xA
	less      condition = 0xB
	greater   condition = 0xC
	lessEqual condition = 0xD
)

// shape is how a vector instruction divides its registers. They have 8 or 16 bytes.
type shape struct{ lanes, laneBytes int }

var allBytes = shape{vectorBytes, 1}

func (s shape) bytes() int { return s.lanes * s.laneBytes }

// full is the bit that selects 16 bytes.
func (s shape) full() uint32 { return uint32(s.bytes()/vectorBytes) << 30 }

func log2(powerOfTwo int) uint32 { return uint32(bits.TrailingZeros(uint(powerOfTwo))) }

// vectorOp takes a destination and one or two sources among the vector registers.
type vectorOp struct {
	bits     uint32
	sizeMask uint32 // the bits of the lanes' size that it encodes
}

func onIntegers(bits uint32) vectorOp { return vectorOp{bits, 3} }
func onFloats(bits uint32) vectorOp   { return vectorOp{bits, 1} }
func onBits(bits uint32) vectorOp     { return vectorOp{bits, 0} }

var (
	vadd  = onIntegers(0x0E208400)
	vsub  = onIntegers(0x2E208400)
	vmul  = onIntegers(0x0E209C00) // not for 64-bit lanes, nor are the next three
	smin  = onIntegers(0x0E206C00)
	smax  = onIntegers(0x0E206400)
	umaxp = onIntegers(0x2E20A400)
	cmeq  = onIntegers(0x2E208C00)
	cmgt  = onIntegers(0x0E203400)
	cmge  = onIntegers(0x0E203C00)
	zip1  = onIntegers(0x0E003800)
	zip2  = onIntegers(0x0E007800)
	rev64 = onIntegers(0x0E200800)

	vand       = onBits(0x0E201C00)
	vorr       = onBits(0x0EA01C00)
	veor       = onBits(0x2E201C00)
	not        = onBits(0x2E205800)
	bsl        = onBits(0x2E601C00) // d = d ? n : m
	bit        = onBits(0x2EA01C00) // d = m ? n : d
	bif        = onBits(0x2EE01C00) // d = m ? d : n
	swapHalves = onBits(0x2E004000) // EXT by 8 bytes

	fadd      = onFloats(0x0E20D400)
	fsub      = onFloats(0x0EA0D400)
	fmul      = onFloats(0x2E20DC00)
	fdiv      = onFloats(0x2E20FC00)
	fmin      = onFloats(0x0EA0F400)
	fmax      = onFloats(0x0E20F400)
	fmla      = onFloats(0x0E20CC00)
	fmlaFirst = onFloats(0x0F801000) // by the first lane of the second source, as is the next
	fmulFirst = onFloats(0x0F809000)
	fcmeq     = onFloats(0x0E20E400)
	fcmgt     = onFloats(0x2EA0E400)
	fcmge     = onFloats(0x2E20E400)
	fsqrt     = onFloats(0x2EA1F800)
	frintm    = onFloats(0x0E219800)
	frintn    = onFloats(0x0E218800)
	scvtf     = onFloats(0x0E21D800)
	fcvtzs    = onFloats(0x0EA1B800)

	// These change the size of the lanes, and are given the narrower shape.
	xtn         = onIntegers(0x0E212800)
	sqxtn       = onIntegers(0x0E214800)
	shll        = onIntegers(0x2E213800) // into the upper halves
	fcvtnHalf   = onBits(0x0E216800)
	fcvtlHalf   = onBits(0x0E217800)
	fcvtnSingle = onBits(0x0E616800)
	fcvtlSingle = onBits(0x0E617800)
)

// shiftOp shifts the lanes of a vector by a constant.
type shiftOp struct {
	bits  uint32
	right bool // by at least 1
}

var (
	shl  = shiftOp{0x0F005400, false}
	ushr = shiftOp{0x2F000400, true}
	sshr = shiftOp{0x0F000400, true}
	// These widen, and are given the narrower shape.
	ushll = shiftOp{0x2F00A400, false}
	sshll = shiftOp{0x0F00A400, false}
)

// laneOp moves one lane of a vector.
type laneOp uint32

const (
	dup      laneOp = 0x4E000C00 // a general register to every lane
	ins      laneOp = 0x4E001C00 // a general register to the lane
	insFirst laneOp = 0x6E000400 // the first lane of a vector to the lane
	smov     laneOp = 0x4E002C00 // a lane below 64 bits to a general register
	umov     laneOp = 0x4E003C00 // a lane of 64 bits to a general register
)

// transferOp moves a register from or to an address with a displacement.
type transferOp struct {
	bits  uint32
	bytes int
}

var (
	// By size. As the IR has it, only 4 bytes are sign-extended.
	loadScalar  = [...]transferOp{1: {0x38400000, 1}, 2: {0x78400000, 2}, 4: {0xB8800000, 4}, 8: {0xF8400000, 8}}
	storeScalar = transferOp{0xF8000000, 8}
	prefetch    = transferOp{0xF8800000, 8}
)

// storeLow stores the first bytes of a vector.
func storeLow(bytes int) transferOp {
	return transferOp{0x3C000000 | log2(bytes)&3<<30 | log2(bytes)>>2<<23, bytes}
}

// loadLow loads the first bytes of a vector, and clears the rest.
func loadLow(bytes int) transferOp { return transferOp{storeLow(bytes).bits | 1<<22, bytes} }

// elementOp moves one element of a vector from or to an address.
type elementOp uint32

const (
	ld1 elementOp = 0x0D400000
	st1 elementOp = 0x0D000000
)
