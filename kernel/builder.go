package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/ir"
)

// DType is the type of a buffer's elements; it is the same type as kiln.DType.
// Values have only the types Bool, I32, I64, F32 and F64: the narrower ones
// widen when they are loaded.
type DType = dtype.DType

// The element types.
const (
	Bool = dtype.Bool
	U8   = dtype.U8
	I32  = dtype.I32
	I64  = dtype.I64
	F16  = dtype.F16
	BF16 = dtype.BF16
	F32  = dtype.F32
	F64  = dtype.F64
)

// Backward holds the buffers of an op's backward kernel.
type Backward struct {
	In      []*Buffer // the op's inputs
	Saved   []*Buffer // the values that its forward pass saved
	OutGrad []*Buffer // the gradient of each output; nil if absent
	InGrad  []*Buffer // where to store the gradient of each input; nil if not wanted
}

// Builder records the launches of one op.
type Builder struct {
	op      string // the op that errors are blamed on
	target  ir.Target
	lanes   int
	args    int // the program's own arguments, which its temporaries follow
	program ir.Program
	hasCold bool // some argument is cold
	tooWide bool // 64-bit lanes were used, and do not fit
	*launch      // nil between launches

	repetition *repetition // nil outside Repeat
	ragged     []int64     // on a GPU; see raggedSizes
}

// Build runs an op's kernel function. Kiln calls it when it makes a plan.
func Build(op string, target ir.Target, args []ir.Arg, body func(k *Builder, args []*Buffer)) *ir.Program {
	lanes := target.VectorBytes / 4
	if !target.GPU && slices.ContainsFunc(args, func(a ir.Arg) bool { return a.DType == F64 }) {
		lanes /= 2
	}
	for ; ; lanes /= 2 {
		k := &Builder{op: op, target: target, lanes: lanes, args: len(args)}
		if target.GPU {
			k.ragged = raggedSizes(args)
		}
		buffers := make([]*Buffer, len(args))
		for i, a := range args {
			m := &memory{Buffer: ir.Buffer{Arg: i}, readOnly: a.ReadOnly, cold: a.Cold && a.DType.Size()*lanes >= leastStreamedVector && !target.GPU}
			buffers[i], k.hasCold = k.inMemory(a.DType, a.Shape, m), k.hasCold || m.cold
		}
		body(k, buffers)
		if !k.tooWide {
			return &k.program
		}
	}
}

// Lanes returns how many lanes a vector has, a power of two. On a CPU it is at
// most 16, and halved throughout an op that has 64-bit numbers in its vectors.
// On a GPU it is 32, or a multiple of that inside Each and Groups.
func (k *Builder) Lanes() int { return k.lanes }

// Registers returns how many vectors can be live at once at full speed.
func (k *Builder) Registers() int { return k.target.Registers }

// Workers returns how many threads a CPU has for a launch. It is for dividing
// work in ways that change no result, since those must not depend on the threads.
func (k *Builder) Workers() int { return max(k.target.Workers, 1) }

// Check fails the op with the message wherever ok is false. The kernel runs
// on regardless, and its results are discarded.
func (k *Builder) Check(ok Value, message string) {
	if k.current(); k.prefetching {
		return
	}
	k.If(ok.Not(), func() {
		fault := ir.FaultInfo{Op: k.op, Message: message}
		if !slices.Contains(k.program.Faults, fault) {
			k.program.Faults = append(k.program.Faults, fault)
		}
		k.pinned(&ir.Instr{Op: ir.Fault, Imm: int64(slices.Index(k.program.Faults, fault) + 1)})
	})
}

// Host calls a Go function between launches, for work that a library does
// best. It is given the row-major bytes of reads, followed by those of writes.
func (k *Builder) Host(reads, writes []*Buffer, call func(memory [][]byte) error) {
	k.betweenLaunches("Host")
	phase := ir.Phase{Host: call, HostReads: len(reads)}
	var staged []*Buffer
	for i, b := range slices.Concat(reads, writes) {
		dense := b
		if b.memory == nil {
			dense = k.Temp(b.dtype, b.shape...)
			if i < len(reads) {
				k.copy(dense, b)
			}
		}
		staged = append(staged, dense)
		phase.HostArgs = append(phase.HostArgs, dense.memory.Arg)
	}
	k.program.Phases = append(k.program.Phases, phase)
	for i, b := range writes {
		if b.memory == nil {
			k.copy(b, staged[len(reads)+i])
		}
	}
}

func (k *Builder) copy(to, from *Buffer) {
	k.Each(to.shape, func(at Index) { to.Store(from.Load(at...), at...) })
}

func (k *Builder) betweenLaunches(call string) {
	if k.launch != nil {
		panic(k.misuse("%s cannot be called inside Each or Parallel", call))
	}
}

func (k *Builder) misuse(format string, args ...any) error {
	return errs.New(k.op, "kernel: "+format, args...)
}
