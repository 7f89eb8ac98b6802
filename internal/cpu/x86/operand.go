package x86

import (
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/regalloc"
)

type reg = regalloc.Reg

// The general registers that have a role.
const (
	rax reg = 0
	rcx reg = 1
	rdx reg = 2
	rbx reg = 3
	rsp reg = 4
	rbp reg = 5
	rsi reg = 6
	rdi reg = 7

	noIndex reg = -1
)

type operandKind uint8

const (
	inRegister operandKind = iota
	inMemory
	inPool // at an offset among the constants that follow the code
	immediate
)

// operand is an operand of any instruction. The instruction's form says which
// kind of register a number means.
type operand struct {
	kind      operandKind
	reg       reg // or the base of an address
	index     reg
	scale     uint8
	broadcast bool  // one element in memory stands for all lanes
	mask      reg   // of a destination; 0 for none
	zeroing   bool  // lanes that the mask clears become zero
	number    int64 // a displacement or an immediate
}

func register(r reg) operand { return operand{reg: r} }

func imm(n int64) operand { return operand{kind: immediate, number: n} }

func pooled(offset int) operand { return operand{kind: inPool, number: int64(offset)} }

func at(base reg, displacement int) operand {
	return operand{kind: inMemory, reg: base, index: noIndex, number: int64(displacement)}
}

func (o operand) indexed(index reg, scale int) operand {
	o.index, o.scale = index, uint8(scale)
	return o
}

func (o operand) masked(mask reg) operand {
	o.mask = mask
	return o
}

func (o operand) zeroMasked(mask reg) operand {
	o.mask, o.zeroing = mask, mask != 0
	return o
}

func fitsInt8(n int64) bool  { return n == int64(int8(n)) }
func fitsInt32(n int64) bool { return n == int64(int32(n)) }

// condition is a test of the flags, numbered as in the opcodes that make one.
type condition = native.Condition

const (
	equal     condition = 0x4
	notEqual  condition = 0x5
	less      condition = 0xC
	notLess   condition = 0xD
	lessEqual condition = 0xE
	greater   condition = 0xF
)
