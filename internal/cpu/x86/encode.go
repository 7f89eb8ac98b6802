package x86

import (
	"encoding/binary"
	"math/bits"

	"github.com/kiln/kiln/internal/cpu/native"
)

// assembler encodes instructions and collects the constants that they read.
type assembler struct {
	text       []byte
	pool       native.Pool
	references []int // where in text the displacements to constants lie
}

// fields is an instruction's operands, sorted by where they are encoded.
type fields struct {
	reg, vvvv reg
	rm        operand
	immBytes  int
	imm       int64
	vsib      bool
}

func (x *fields) fill(f *form, operands []operand) {
	x.reg = f.digit
	for i := range operands {
		switch o := &operands[i]; f.operands[i] {
		case 'r', 'R', 'g':
			x.reg = o.reg
		case 'v', 'V':
			x.vvvv = o.reg
		case 'i':
			x.immBytes, x.imm = 1, o.number
		case 'I':
			x.immBytes, x.imm = 4, o.number
		case 'z':
			x.immBytes, x.imm = 1, int64(o.reg)<<4
		default:
			x.rm, x.vsib = *o, f.operands[i] == 's'
		}
	}
}

// extensions returns the bits R, X and B, which extend register numbers to four bits.
func (x *fields) extensions() byte {
	rxb := byte(x.reg&8)>>1 | byte(x.rm.reg&8)>>3
	if x.rm.kind == inMemory && x.rm.index != noIndex {
		rxb |= byte(x.rm.index&8) >> 2
	}
	return rxb
}

// scalar encodes an instruction on general registers, with operands in Intel's order.
func (a *assembler) scalar(f *form, operands ...operand) {
	var x fields
	x.fill(f, operands)
	if f.prefix != 0 {
		a.text = append(a.text, prefixBytes[f.prefix])
	}
	// A REX prefix is never left out, so byte registers are always the low ones.
	a.text = append(a.text, 0x40|bit(f.flags&w1 != 0)<<3|x.extensions())
	if f.opcodeMap != 0 {
		a.text = append(a.text, 0x0F)
	}
	a.text = append(a.text, f.opcode)
	a.finish(&x, 1)
}

// vector encodes an instruction whose widest vector has the given size in
// bytes. It uses VEX unless something needs EVEX.
func (a *assembler) vector(f *form, width int, operands ...operand) {
	var x fields
	x.fill(f, operands)
	target := &operands[0]
	rxb := x.extensions()
	length := byte(width / 32)
	highRM := x.rm.kind == inRegister && x.rm.reg >= 16
	highV := x.vvvv >= 16 || x.vsib && x.rm.index >= 16
	tail := byte(^x.vvvv&15)<<3 | f.prefix
	unit := 1
	switch {
	case f.flags&evexOnly != 0 || width == 64 || x.reg >= 16 || highRM || highV || target.mask != 0 || x.rm.broadcast:
		a.text = append(a.text, 0x62,
			^(rxb|bit(highRM)<<1)<<5|bit(x.reg < 16)<<4|f.opcodeMap,
			bit(f.flags&(w1|evexW1) != 0)<<7|tail|4,
			bit(target.zeroing)<<7|length<<5|bit(x.rm.broadcast)<<4|bit(!highV)<<3|byte(target.mask))
		unit = f.memoryBytes(width, x.rm.broadcast)
	case rxb&3 == 0 && f.opcodeMap == 1 && f.flags&w1 == 0:
		a.text = append(a.text, 0xC5, ^rxb>>2<<7|tail|length<<2)
	default:
		a.text = append(a.text, 0xC4, ^rxb<<5|f.opcodeMap, bit(f.flags&w1 != 0)<<7|tail|length<<2)
	}
	a.text = append(a.text, f.opcode)
	a.finish(&x, unit)
}

// finish encodes what follows the opcode. A one-byte displacement counts in units.
func (a *assembler) finish(x *fields, unit int) {
	modRM := byte(x.reg&7) << 3
	switch x.rm.kind {
	case inRegister:
		a.text = append(a.text, 0xC0|modRM|byte(x.rm.reg&7))
	case inPool:
		a.text = append(a.text, modRM|5)
		a.references = append(a.references, len(a.text))
		a.number(x.rm.number-int64(len(a.text)+4+x.immBytes), 4)
	default:
		a.address(modRM, x.rm, int64(unit))
	}
	a.number(x.imm, x.immBytes)
}

func (a *assembler) address(modRM byte, m operand, unit int64) {
	base, displacement, size := m.reg&7, m.number, 0
	switch {
	case displacement == 0 && base != rbp:
	case displacement&(unit-1) == 0 && fitsInt8(displacement/unit):
		modRM, displacement, size = modRM|0x40, displacement/unit, 1
	default:
		modRM, size = modRM|0x80, 4
	}
	switch {
	case m.index != noIndex:
		a.text = append(a.text, modRM|4, byte(bits.TrailingZeros8(m.scale))<<6|byte(m.index&7)<<3|byte(base))
	case base == rsp:
		a.text = append(a.text, modRM|4, 0x24)
	default:
		a.text = append(a.text, modRM|byte(base))
	}
	a.number(displacement, size)
}

func (a *assembler) number(n int64, size int) {
	a.text = binary.LittleEndian.AppendUint64(a.text, uint64(n))[:len(a.text)+size]
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// loadImmediate sets a general register and preserves the flags.
func (a *assembler) loadImmediate(r reg, n int64) {
	if fitsInt32(n) {
		a.scalar(movImm, register(r), imm(n))
		return
	}
	a.text = append(a.text, 0x48|byte(r>>3), 0xB8|byte(r&7))
	a.number(n, 8)
}

// signExtendRAX fills RDX with the sign of RAX.
func (a *assembler) signExtendRAX() { a.text = append(a.text, 0x48, 0x99) }

// fenceStores puts earlier streaming stores before all later stores.
func (a *assembler) fenceStores() { a.text = append(a.text, 0x0F, 0xAE, 0xF8) }

// leaveFunction clears the upper halves of the vector registers, which would
// slow Go's SSE code down, and returns.
func (a *assembler) leaveFunction() { a.text = append(a.text, 0xC5, 0xF8, 0x77, 0xC3) }

func (a *assembler) JumpIf(c condition) native.Jump {
	a.text = append(a.text, 0x0F, 0x80|byte(c), 0, 0, 0, 0)
	return native.Jump(len(a.text))
}

func (a *assembler) jump() native.Jump {
	a.text = append(a.text, 0xE9, 0, 0, 0, 0)
	return native.Jump(len(a.text))
}

// Land makes the next instruction the target of j.
func (a *assembler) Land(j native.Jump) { a.aim(j, len(a.text)) }

func (a *assembler) aim(j native.Jump, target int) {
	binary.LittleEndian.PutUint32(a.text[j-4:], uint32(target-int(j)))
}

func (a *assembler) JumpBackIf(c condition, target int) {
	if distance := int64(target - len(a.text) - 2); fitsInt8(distance) {
		a.text = append(a.text, 0x70|byte(c), byte(distance))
	} else {
		a.aim(a.JumpIf(c), target)
	}
}

// nops holds an instruction of each length that does nothing.
var nops = [...]string{
	1: "\x90", "\x66\x90", "\x0F\x1F\x00", "\x0F\x1F\x40\x00", "\x0F\x1F\x44\x00\x00", "\x66\x0F\x1F\x44\x00\x00",
	"\x0F\x1F\x80\x00\x00\x00\x00", "\x0F\x1F\x84\x00\x00\x00\x00\x00",
}

func (a *assembler) align(boundary int) {
	for len(a.text)%boundary != 0 {
		a.text = append(a.text, nops[min(boundary-len(a.text)%boundary, len(nops)-1)]...)
	}
}

// link returns the instructions followed by their constants.
func (a *assembler) link() []byte {
	a.align(64)
	for _, position := range a.references {
		field := a.text[position:]
		binary.LittleEndian.PutUint32(field, binary.LittleEndian.Uint32(field)+uint32(len(a.text)))
	}
	return append(a.text, a.pool.Bytes...)
}
