package x86

import (
	"slices"

	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

type value = regalloc.Value

// The registers that the entry stub fills. Only scratchBase keeps its role.
const (
	scratchBase = rdi
	argsIn      = rsi
	paramsIn    = rdx
	firstTaskIn = rbx
	endTaskIn   = rcx
)

// Offsets in the frame.
const (
	faultAt   = 0
	stagingAt = 64 // two vectors, for working lane by lane
	spillsAt  = stagingAt + 2*64
)

var (
	// Division claims RAX and RDX, so they are given out last.
	scalarFile = regalloc.File{Registers: []reg{rcx, rbx, rsi, 8, 9, 10, 11, 12, 13, 14, 15, rdx, rax}, SlotBytes: 8}

	registerFiles = [...]regalloc.Files{
		AVX2: {
			regalloc.Scalar: scalarFile,
			regalloc.Vector: {Registers: regalloc.Range(0, 16), SlotBytes: 32},
		},
		AVX512: {
			regalloc.Scalar:    scalarFile,
			regalloc.Vector:    {Registers: regalloc.Range(0, 32), SlotBytes: 64},
			regalloc.Predicate: {Registers: regalloc.Range(1, 8), SlotBytes: 2}, // K0 cannot mask
		},
	}
)

// emitter translates one kernel.
type emitter struct {
	assembler
	alloc  *regalloc.Allocator
	avx512 bool
	lanes  int
	frame  int // its offset in scratch memory
}

// Translate returns the machine code of a numbered kernel.
func (isa ISA) Translate(k *ir.Kernel) native.Image {
	e := &emitter{
		assembler: assembler{text: make([]byte, 0, 256+8*k.Count)},
		avx512:    isa == AVX512,
		lanes:     k.Lanes,
		frame:     native.FrameOffset(k),
	}
	program := regalloc.Flatten(k)
	native.Fold(program.Steps, func(_, constant *value) bool { return fitsInt32(constant.Imm) }, e.absorbs)
	e.alloc = regalloc.New(program, e, registerFiles[isa])

	e.saveInputs(program.Inputs)
	native.Emit(e, e.alloc)
	if slices.ContainsFunc(k.Buffers, func(b ir.Buffer) bool { return b.Streamed }) {
		e.fenceStores()
	}
	e.leaveFunction()
	textBytes := len(e.text)
	return native.Image{Bytes: e.link(), TextBytes: textBytes, FrameBytes: spillsAt + e.alloc.SpillBytes()}
}

// saveInputs copies the inputs to their slots.
func (e *emitter) saveInputs(inputs []*value) {
	for _, v := range inputs {
		from, n := rax, int(v.Imm)
		switch v.Op {
		case regalloc.Argument:
			e.scalar(mov, register(rax), at(argsIn, 8*n))
		case ir.Param:
			e.scalar(mov, register(rax), at(paramsIn, 8*n))
		default:
			from = [...]reg{firstTaskIn, endTaskIn}[n]
		}
		e.Store(v, v.Slot(), from)
	}
}

func (e *emitter) Label(hot bool) int {
	if hot {
		e.align(32)
	}
	return len(e.text)
}

func (e *emitter) Fault(code int64) {
	largest := e.inFrame(faultAt)
	e.alu(cmp, largest, imm(code))
	skip := e.JumpIf(notLess)
	e.scalar(movImm, largest, imm(code))
	e.Land(skip)
}

func (e *emitter) inFrame(offset int) operand { return at(scratchBase, e.frame+offset) }

// absorbs reports whether the instructions for v can do the work of arg too. Numbers
// that were just converted to f16 then stay packed.
func (e *emitter) absorbs(v, arg *value) bool {
	if arg.Op == ir.FloatToHalf {
		return v.Op == ir.HalfToFloat || v.Op == ir.Store && v.Buffer.ElemSize == 2 && native.AccessOf(v).Mask == nil
	}
	return e.readsFromMemory(v, arg)
}

// readsFromMemory reports whether the instruction for v can do the work of load too.
func (e *emitter) readsFromMemory(v, load *value) bool {
	if slices.ContainsFunc(v.Args, func(arg *value) bool { return arg.Folded && arg.Buffer != nil }) || v.Type == ir.Int {
		return false
	}
	whole := load.Op == ir.Load && len(load.Args) == 1
	if v.Op == ir.HalfToFloat {
		return whole && load.Buffer.ElemSize == 2
	}
	if v.Op == ir.DotPairs && load == v.Args[2] {
		return false // the sum is the destination
	}
	return v.Op >= ir.Add && v.Op <= ir.Xor && e.has(arithmetic[v.Op][v.Type]) &&
		(whole || load.Op == ir.LoadOne && e.avx512) && load.Buffer.ElemSize >= 4
}
