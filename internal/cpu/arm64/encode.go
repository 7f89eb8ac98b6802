package arm64

import (
	"encoding/binary"
	"math/bits"

	"github.com/kiln/kiln/internal/cpu/native"
)

const conditionalReach = 1 << 20 // of a jump, in bytes

// assembler encodes instructions and collects the constants that they read.
type assembler struct {
	text      []uint32
	pool      native.Pool
	longJumps bool // a conditional jump goes by way of an unconditional one
}

func (a *assembler) emit(word uint32) { a.text = append(a.text, word) }

func fields(d, n, m reg) uint32 { return uint32(d) | uint32(n)<<5 | uint32(m)<<16 }

func (a *assembler) scalar(op scalarOp, d, n, m reg) { a.emit(uint32(op) | fields(d, n, m)) }

// isImmediate reports whether an immediateOp can take n.
func isImmediate(n int64) bool {
	return -1<<12 < n && n < 1<<12 || -1<<24 < n && n < 1<<24 && n&0xFFF == 0
}

func (a *assembler) immediate(op immediateOp, d, n reg, imm int64) {
	if imm < 0 {
		op, imm = op^1<<30, -imm // the other of adding and subtracting
	}
	if imm >= 1<<12 {
		op, imm = op|1<<22, imm>>12
	}
	a.emit(uint32(op) | fields(d, n, 0) | uint32(imm)<<10)
}

// addImmediate adds any constant to a register that is not d.
func (a *assembler) addImmediate(d, n reg, imm int64) {
	if isImmediate(imm) {
		a.immediate(addImm, d, n, imm)
	} else {
		a.loadImmediate(d, imm)
		a.scalar(add, d, n, d)
	}
}

// loadImmediate starts from all zeros or all ones, and sets the 16-bit parts that differ.
func (a *assembler) loadImmediate(d reg, imm int64) {
	const movn, movz, movk = 0x92800000, 0xD2800000, 0xF2800000
	op, differing := uint32(movz), uint64(imm)
	if imm < 0 {
		op, differing = movn, ^differing
	}
	for source := differing; ; op, source = movk, uint64(imm) {
		part := bits.TrailingZeros64(differing) / 16 % 4
		a.emit(op | uint32(part)<<21 | uint32(uint16(source>>(16*part)))<<5 | uint32(d))
		if differing &^= 0xFFFF << (16 * part); differing == 0 {
			return
		}
	}
}

func (a *assembler) bitfield(op bitfieldOp, d, n reg, rotation, topBit int64) {
	a.emit(uint32(op) | fields(d, n, 0) | uint32(rotation&63)<<16 | uint32(topBit)<<10)
}

// choose sets d to n if the condition holds, and otherwise to m.
func (a *assembler) choose(d, n, m reg, c condition) {
	a.emit(0x9A800000 | fields(d, n, m) | uint32(c)<<12)
}

// set makes d 1 if the condition holds, and otherwise 0.
func (a *assembler) set(d reg, c condition) {
	a.emit(0x9A800400 | fields(d, zero, zero) | uint32(c.Negated())<<12)
}

func (a *assembler) binary(op vectorOp, s shape, d, n, m reg) {
	a.emit(op.bits | s.full() | log2(s.laneBytes)&op.sizeMask<<22 | fields(d, n, m))
}

func (a *assembler) unary(op vectorOp, s shape, d, n reg) { a.binary(op, s, d, n, 0) }

func (a *assembler) shift(op shiftOp, s shape, d, n reg, by int64) {
	width := int64(8 * s.laneBytes)
	if op.right {
		by = width - by
	}
	a.emit(op.bits | s.full() | uint32(width+by)<<16 | fields(d, n, 0))
}

func (a *assembler) clear(d reg) { a.emit(0x6F00E400 | uint32(d)) }

func (a *assembler) lane(op laneOp, laneBytes, lane int, d, n reg) {
	a.emit(uint32(op) | uint32((2*lane+1)*laneBytes)<<16 | fields(d, n, 0))
}

// extract copies a lane of 4 or 8 bytes to a general register, with its sign.
func (a *assembler) extract(laneBytes, lane int, d, n reg) {
	a.lane([...]laneOp{4: smov, 8: umov}[laneBytes], laneBytes, lane, d, n)
}

// roundToSingle converts a general register into the first lane of a vector.
func (a *assembler) roundToSingle(d, n reg) { a.emit(0x9E220000 | fields(d, n, 0)) }

// within returns the part of a displacement that op can hold: all of a small
// one, and otherwise the low 12 bits of its count of op's size.
func (op transferOp) within(displacement int64) int64 {
	if -256 <= displacement && displacement < 256 {
		return displacement
	}
	return displacement & (0xFFF << log2(op.bytes))
}

// transfer takes any displacement, at the cost of the spare register.
func (a *assembler) transfer(op transferOp, r, base reg, displacement int64) {
	near := op.within(displacement)
	if near != displacement {
		a.addImmediate(spare, base, displacement-near)
		base = spare
	}
	if size := int64(op.bytes); near >= 0 && near%size == 0 {
		a.emit(op.bits | 1<<24 | uint32(near/size)<<10 | fields(r, base, 0))
	} else {
		a.emit(op.bits | uint32(near&0x1FF)<<12 | fields(r, base, 0))
	}
}

// element moves the size bytes that lie at a multiple of that size in a vector.
func (a *assembler) element(op elementOp, size, at int, r, address reg) {
	bySize := [...]uint32{1: 0, 2: 0x4000, 4: 0x8000, 8: 0x8400}
	a.emit(uint32(op) | bySize[size] | uint32(at>>3)<<30 | uint32(at&7)<<10 | fields(r, address, 0))
}

// replicate loads one element into every lane.
func (a *assembler) replicate(s shape, d, address reg) {
	a.emit(0x0D40C000 | s.full() | log2(s.laneBytes)<<10 | fields(d, address, 0))
}

// The jumps, whose distances count instructions.
const (
	branch   = 0x14000000
	branchIf = 0x54000000
	tbz      = 0x36000000
)

func (a *assembler) JumpIf(c condition) native.Jump {
	if !a.longJumps {
		return a.open(branchIf | uint32(c))
	}
	a.emit(branchIf | 2<<5 | uint32(c.Negated()))
	return a.jump()
}

func (a *assembler) jump() native.Jump { return a.open(branch) }

// skipIfClear jumps over a few instructions if a bit of r is 0.
func (a *assembler) skipIfClear(r reg, bit int) native.Jump {
	return a.open(tbz | uint32(bit>>5)<<31 | uint32(bit&31)<<19 | uint32(r))
}

func (a *assembler) open(jump uint32) native.Jump {
	a.emit(jump)
	return native.Jump(len(a.text))
}

// Land makes the next instruction the target of j.
func (a *assembler) Land(j native.Jump) { a.aim(j, len(a.text)) }

func (a *assembler) JumpBackIf(c condition, label int) { a.aim(a.JumpIf(c), label) }

func (a *assembler) aim(j native.Jump, label int) {
	at := int(j) - 1
	if distance := uint32(label - at); a.text[at] == branch {
		a.text[at] |= distance & (1<<26 - 1)
	} else {
		a.text[at] |= distance & (1<<19 - 1) << 5
	}
}

// align pads to a multiple of 16 bytes.
func (a *assembler) align() {
	for len(a.text)%4 != 0 {
		a.emit(nop)
	}
}

// locatePool comes first, and leaves room for link to set poolBase.
func (a *assembler) locatePool() { a.text = append(a.text, nop, nop) }

// link returns the instructions followed by their constants.
func (a *assembler) link() []byte {
	const adrp = 0x90000000
	a.align()
	offset := uint32(4 * len(a.text))
	pages := offset >> 12
	a.text[0] = adrp | pages&3<<29 | pages>>2<<5 | uint32(poolBase)
	a.text[1] = uint32(addImm) | offset&0xFFF<<10 | fields(poolBase, poolBase, 0)
	image := make([]byte, 0, int(offset)+len(a.pool.Bytes))
	for _, word := range a.text {
		image = binary.LittleEndian.AppendUint32(image, word)
	}
	return append(image, a.pool.Bytes...)
}
