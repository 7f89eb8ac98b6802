package native

import (
	"math/bits"
	"slices"

	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// Condition is a test of the flags, numbered as its instruction set does.
type Condition uint8

// Negated returns the opposite test, which x86-64 and arm64 both number alike.
func (c Condition) Negated() Condition { return c ^ 1 }

// Jump is a forward jump that has yet to land. It is never 0.
type Jump int

// Emitter is what Emit needs of an instruction set.
type Emitter interface {
	// Test sets the flags, and returns the condition that holds unless v is 0.
	Test(v *regalloc.Value) Condition
	JumpIf(Condition) Jump
	Land(Jump)
	// Label returns the place of the next instruction, which it aligns if that is hot.
	Label(hot bool) int
	JumpBackIf(c Condition, label int)

	Fault(code int64)
	MemoryStep(v *regalloc.Value)
	ScalarStep(v *regalloc.Value) // any other that yields an Int
	VectorStep(v *regalloc.Value)
}

// Emit translates the steps of a program in order.
func Emit(e Emitter, alloc *regalloc.Allocator) {
	var open []region
	for v := range alloc.Steps() {
		switch {
		case v.Op == regalloc.Enter:
			open = append(open, enter(e, alloc, v))
		case v.Op == regalloc.Leave:
			open[len(open)-1].leave(e, alloc, v)
			open = open[:len(open)-1]
		case v.Op == ir.Fault:
			e.Fault(v.Imm)
		case v.Op.AccessesMemory():
			e.MemoryStep(v)
		case v.Type == ir.Int:
			e.ScalarStep(v)
		default:
			e.VectorStep(v)
		}
	}
}

type region struct {
	skip Jump // 0 if the region is always entered
	top  int
}

func enter(e Emitter, alloc *regalloc.Allocator, v *regalloc.Value) (r region) {
	if guard := v.Args[0]; guard.Op == ir.Const && guard.Imm != 0 {
		alloc.Join()
	} else {
		holds := e.Test(guard)
		alloc.Join()
		r.skip = e.JumpIf(holds.Negated())
	}
	r.top = e.Label(v.Region.IsLoop && !v.Region.HasLoops)
	return r
}

func (r region) leave(e Emitter, alloc *regalloc.Allocator, v *regalloc.Value) {
	if v.Region.IsLoop {
		repeats := e.Test(v.Args[0])
		alloc.Join()
		e.JumpBackIf(repeats, r.top)
	} else {
		alloc.Join()
	}
	if r.skip != 0 {
		e.Land(r.skip)
	}
}

// Fold marks the values that become part of the instruction that reads them: a
// condition that only a branch or a Select reads, an Int constant that is an
// immediate to all its readers, and any value that its only reader absorbs.
func Fold(steps []*regalloc.Value, immediate, absorbs func(reader, arg *regalloc.Value) bool) {
	inRegister := map[*regalloc.Value]bool{}
	// Nothing is folded across the edge of a region, nor a load across a store.
	lastEdge, lastBarrier := int32(-1), int32(-1)
	for _, v := range steps {
		for i, arg := range slices.Backward(v.Args) {
			switch {
			case arg.Op == ir.Const && arg.Type == ir.Int:
				if arg.Folded = !inRegister[arg] && immediate(v, arg); !arg.Folded {
					inRegister[arg] = true
				}
			case arg.Readers > 1 || arg.Step <= lastEdge || arg.Op.AccessesMemory() && arg.Step <= lastBarrier:
			case SetsFlags(arg):
				arg.Folded = i == 0 && (v.Region != nil || v.Op == ir.Select)
			default:
				arg.Folded = absorbs(v, arg)
			}
		}
		if v.Region != nil {
			lastEdge = v.Step
		} else if v.Op.HasEffect() && v.Op != ir.Prefetch {
			lastBarrier = v.Step
		}
	}
}

// SetsFlags reports whether v is an Any or a comparison of Ints.
func SetsFlags(v *regalloc.Value) bool {
	return v.Type == ir.Int && (v.Op == ir.Any || v.Op >= ir.Equal && v.Op <= ir.LessEqual)
}

// Access names the arguments of a memory operation. Those it lacks are nil.
type Access struct{ Index, Data, Mask *regalloc.Value }

// AccessOf sorts the arguments that follow v's offset.
func AccessOf(v *regalloc.Value) (x Access) {
	rest := v.Args[1:]
	if v.Op == ir.Gather || v.Op == ir.Scatter {
		x.Index, rest = rest[0], rest[1:]
	}
	if v.Op >= ir.StoreOne && v.Op <= ir.Scatter {
		x.Data, rest = rest[0], rest[1:]
	}
	if len(rest) > 0 {
		x.Mask = rest[0]
	}
	return x
}

// Reciprocal turns a division by a constant of at least 2 into a multiplication
// (Granlund and Montgomery, 1994): n/divisor is (high(n*factor) + n) >> shift,
// plus 1 if n is negative. Adding n makes up for the factor's top bit being set.
func Reciprocal(divisor int64) (factor, shift int64) {
	shift = int64(bits.Len64(uint64(divisor-1)) - 1)
	scaled, _ := bits.Div64(1<<shift, 0, uint64(divisor))
	return int64(scaled + 1), shift
}
