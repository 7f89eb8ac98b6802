// Package arm64 compiles kernels to arm64 machine code for NEON. It uses nothing
// beyond ARMv8.0, so the code runs on every 64-bit Arm processor that Go does.
package arm64

import (
	"runtime"

	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

const vectorBytes = 16

// NEON is the instruction set.
var NEON neon

type neon struct{}

func (neon) String() string { return "neon" }

func (neon) Supported() bool { return runtime.GOARCH == "arm64" }

// Target leaves one register uncounted, for the instructions that need a temporary.
func (neon) Target() ir.Target { return ir.Target{VectorBytes: vectorBytes, Registers: 31} }

func (neon) Translate(k *ir.Kernel) native.Image {
	image := translate(k, false)
	if image.TextBytes > conditionalReach {
		return translate(k, true)
	}
	return image
}

type (
	value = regalloc.Value
	reg   = regalloc.Reg
)

// The general registers that have a role. Of the others, X18 is the operating
// system's, and X28 to X30 are Go's: the goroutine, the frame and the return.
const (
	frameBase reg = 0
	poolBase  reg = 1

	// The entry stub fills these, and they are free once they have been saved.
	scratchIn   reg = 3
	argsIn      reg = 4
	paramsIn    reg = 5
	firstTaskIn reg = 6
	endTaskIn   reg = 7

	// These hold nothing across a call to the allocator, whose spills may use the first.
	spare  reg = 16
	spare2 reg = 17

	zero reg = 31
)

const spillsAt = 16 // in the frame

var registerFiles = regalloc.Files{
	regalloc.Scalar: {Registers: append(regalloc.Range(2, 16), regalloc.Range(19, 28)...), SlotBytes: 8},
	regalloc.Vector: {Registers: regalloc.Range(0, 32), SlotBytes: vectorBytes},
}

// emitter translates one kernel.
type emitter struct {
	assembler
	alloc      *regalloc.Allocator
	lanes      int
	factors    map[*value]int32 // how many readers of a LoadOne multiply by its first lane
	prefetched map[line]bool    // since the last label
}

func translate(k *ir.Kernel, longJumps bool) native.Image {
	e := &emitter{
		assembler:  assembler{text: make([]uint32, 0, 64+2*k.Count), longJumps: longJumps},
		lanes:      k.Lanes,
		prefetched: map[line]bool{},
	}
	program := regalloc.FlattenWithPointers(k, e.reach)
	native.Fold(program.Steps, takesImmediate, absorbs)
	e.factors = countFactors(program.Steps)
	e.alloc = regalloc.New(program, e, registerFiles)

	e.locatePool()
	e.addImmediate(frameBase, scratchIn, int64(native.FrameOffset(k)))
	e.saveInputs(program.Inputs)
	native.Emit(e, e.alloc)
	e.emit(ret)
	textBytes := 4 * len(e.text)
	return native.Image{Bytes: e.link(), TextBytes: textBytes, FrameBytes: spillsAt + e.alloc.SpillBytes()}
}

// saveInputs copies the inputs to their slots.
func (e *emitter) saveInputs(inputs []*value) {
	for _, v := range inputs {
		from := spare2
		switch v.Op {
		case regalloc.Argument:
			e.transfer(loadScalar[8], from, argsIn, 8*v.Imm)
		case ir.Param:
			e.transfer(loadScalar[8], from, paramsIn, 8*v.Imm)
		case regalloc.Scratch:
			from = scratchIn
		default:
			from = [...]reg{firstTaskIn, endTaskIn}[v.Imm]
		}
		e.Store(v, v.Slot(), from)
	}
}

func (e *emitter) Label(hot bool) int {
	clear(e.prefetched)
	if hot {
		e.align()
	}
	return len(e.text)
}

func (e *emitter) Fault(code int64) {
	e.transfer(loadScalar[8], spare, frameBase, 0)
	e.loadImmediate(spare2, code)
	e.scalar(subs, zero, spare, spare2)
	e.choose(spare, spare, spare2, greater)
	e.transfer(storeScalar, spare, frameBase, 0)
}

// absorbs reports whether the instructions for v can do the work of arg too.
func absorbs(v, arg *value) bool {
	switch v.Op {
	case ir.Add:
		return v.Type == ir.Int && (arg.Op == ir.Mul || arg.Op == ir.ShiftLeft) && !isProduct(v.Args[1])
	case ir.HalfToFloat:
		return loadsHalves(arg)
	case ir.ShiftLeft:
		return v.Imm == 16 && loadsHalves(arg)
	case ir.Store:
		return arg.Op == ir.FloatToHalf && v.Buffer.ElemSize == 2 && native.AccessOf(v).Mask == nil
	}
	return false
}

func loadsHalves(v *value) bool {
	return (v.Op == ir.Load || v.Op == ir.LoadOne) && v.Type == ir.I32 && len(v.Args) == 1 && v.Buffer.ElemSize == 2
}
