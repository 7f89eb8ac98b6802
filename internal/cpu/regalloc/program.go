// Package regalloc is the part of a native code generator that does not depend
// on the instruction set.
//
// Flatten turns a kernel into a list of steps in single-assignment form. An
// emitter marks the values that it will fold into their readers, and then
// translates the steps in order, asking an Allocator for registers as it goes.
//
// In straight-line code the allocator evicts the value that is needed last. On
// entering a loop it decides afresh which values stay in registers throughout,
// so the pressure of the surrounding code never costs an inner loop anything.
package regalloc

import "github.com/kiln/kiln/internal/ir"

// The operations that replace variables and nested bodies in a Program.
const (
	Enter     ir.Op = 0x80 + iota // (Int): skips to after the region's Leave if the argument is 0
	Leave                         // (Int) in a loop: repeats the region unless the argument is 0
	Argument                      // Int: the address of the launch's argument number Imm
	TaskBound                     // Int: the first task if Imm is 0, or the one past the last
	Scratch                       // Int: the address of the scratch memory
	merge                         // a variable where control flow joins
)

// Value is an instruction of a Program, and its result.
type Value struct {
	Op   ir.Op
	Type ir.Type
	// Folded is set by the emitter on a value that it computes as part of the
	// step that reads it, such as an immediate or a memory operand.
	Folded bool
	reg    Reg
	class  Class
	shared bool // its slot belongs to another value

	Imm     int64
	Args    []*Value
	Buffer  *Buffer // of a memory operation
	Region  *Region // of an Enter or a Leave
	Readers int32
	Step    int32 // the index of the step that defines it, or -1 if it exists from the start

	slot      int32
	nextUse   int32 // an index into Allocator.uses
	lastUse   int32 // likewise
	lastStep  int32
	weight    int32
	flowsInto *variable
}

// IsConstant reports whether v is the same in every launch. The emitter
// recreates such a value at will, so it is never spilled.
func (v *Value) IsConstant() bool { return v.Op == ir.Const || v.Op == ir.Lane }

// Buffer is a kernel's buffer.
type Buffer struct {
	ir.Buffer
	Base *Value // its address, unless it is local or accessed through pointers
}

// Region is the body of a loop or of a conditional.
type Region struct {
	IsLoop   bool
	HasLoops bool

	enter, leave int32 // steps
	variables    []variable
	// The registers have the same contents wherever control flow joins.
	resident assignment         // values from outside
	occupied [classCount]regSet // the registers of resident, and the homes of variables
	unsaved  [classCount]regSet // the residents that have no slot
}

// variable is a loop counter, or a Var that a region sets.
type variable struct {
	source  *ir.Instr
	initial *Value // before the region
	inside  *Value // at the top of the body
	final   *Value // at the bottom of the body
	after   *Value
	home    Reg // where it is when control flow joins; otherwise in the slot of after
}

// Program is a kernel as a list of steps.
type Program struct {
	Steps []*Value
	// Inputs are the Param, Argument, TaskBound and Scratch values. The emitter
	// copies each into its slot before the first step.
	Inputs []*Value
}

type flattener struct {
	Program
	buffers  []Buffer
	current  []*Value    // by instruction ID; for a Var, what it holds now
	setIn    []*ir.Instr // by the ID of a Var, the last region found to set it
	values   []Value     // unused storage, as is args
	args     []*Value
	pointers *pointers // or nil
}

// Flatten converts a numbered kernel. Get and Set cost nothing afterwards: they
// only change which value a variable stands for.
func Flatten(k *ir.Kernel) *Program {
	f := newFlattener(k)
	f.body(k.Body)
	return &f.Program
}

func newFlattener(k *ir.Kernel) *flattener {
	f := &flattener{
		buffers: make([]Buffer, len(k.Buffers)),
		current: make([]*Value, k.Count),
		setIn:   make([]*ir.Instr, k.Count),
	}
	f.Steps = make([]*Value, 0, k.Count+16)
	for i, b := range k.Buffers {
		f.buffers[i].Buffer = b
		if !b.Local {
			f.buffers[i].Base = f.input(Argument, int64(b.Arg))
		}
	}
	return f
}

func (f *flattener) value(op ir.Op, t ir.Type, imm int64, args ...*Value) *Value {
	const batch = 64
	if len(f.values) == 0 {
		f.values = make([]Value, batch)
	}
	if len(f.args) < len(args) {
		f.args = make([]*Value, 2*batch)
	}
	v := &f.values[0]
	*v = Value{Op: op, Type: t, Imm: imm, Args: f.args[:len(args)], Step: -1, reg: none, slot: none, lastUse: none, lastStep: none}
	f.values, f.args = f.values[1:], f.args[len(args):]
	for i, arg := range args {
		v.Args[i] = arg
		arg.Readers++
	}
	return v
}

func (f *flattener) input(op ir.Op, imm int64) *Value {
	v := f.value(op, ir.Int, imm)
	f.Inputs = append(f.Inputs, v)
	return v
}

func (f *flattener) step(op ir.Op, t ir.Type, imm int64, args ...*Value) *Value {
	v := f.value(op, t, imm, args...)
	v.Step = int32(len(f.Steps))
	f.Steps = append(f.Steps, v)
	return v
}

func (f *flattener) body(body []*ir.Instr) {
	for _, in := range body {
		args := make([]*Value, 0, 4)
		for _, arg := range in.Args {
			args = append(args, f.current[arg.ID])
		}
		switch in.Op {
		case ir.Const, ir.Lane:
			f.current[in.ID] = f.value(in.Op, in.Type, in.Imm)
		case ir.Param:
			f.current[in.ID] = f.input(ir.Param, in.Imm)
		case ir.Var, ir.Get:
			f.current[in.ID] = args[0]
		case ir.Set:
			f.current[in.Args[0].ID] = args[1]
		case ir.If:
			f.region(in, args[0], nil)
		case ir.Tasks:
			f.loop(in, f.input(TaskBound, 0), f.input(TaskBound, 1))
		case ir.Loop:
			f.loop(in, args[0], args[1])
		default:
			imm := in.Imm
			if in.Op.AccessesMemory() && f.pointers != nil {
				args[0], imm = f.pointer(in, args[0])
			}
			v := f.step(in.Op, in.Type, imm, args...)
			if in.Op.AccessesMemory() {
				v.Buffer = &f.buffers[in.Buffer]
			}
			f.current[in.ID] = v
		}
	}
}

func (f *flattener) loop(in *ir.Instr, from, to *Value) {
	if f.pointers != nil {
		f.hoistPointers(in)
	}
	f.current[in.ID] = from
	if from.Op == ir.Const && to.Op == ir.Const && from.Imm < to.Imm {
		f.region(in, f.value(ir.Const, ir.Int, 1), to)
	} else {
		f.region(in, f.step(ir.Less, ir.Int, 0, from, to), to)
	}
}

// region flattens an If, or a loop that is tested at the bottom against limit.
func (f *flattener) region(in *ir.Instr, condition, limit *Value) {
	r := f.describe(in)
	enter := f.step(Enter, ir.Void, 0, condition)
	enter.Region, r.enter = r, enter.Step
	for i := range r.variables {
		x := &r.variables[i]
		x.initial, x.inside = f.join(x.source, r.enter)
	}
	f.body(in.Body)
	if f.pointers != nil {
		f.pointers.forget(r)
	}

	var repeat []*Value
	if r.IsLoop {
		f.current[in.ID] = f.step(ir.Add, ir.Int, 0, f.current[in.ID], f.value(ir.Const, ir.Int, 1))
		repeat = []*Value{f.step(ir.Less, ir.Int, 0, f.current[in.ID], limit)}
	}
	leave := f.step(Leave, ir.Void, 0, repeat...)
	leave.Region, r.leave = r, leave.Step
	for i := range r.variables {
		x := &r.variables[i]
		x.final, x.after = f.join(x.source, r.leave)
		x.final.flowsInto = x
	}
}

// describe finds the variables that in changes and that outlive its body.
func (f *flattener) describe(in *ir.Instr) *Region {
	r := &Region{IsLoop: in.Op != ir.If}
	if r.IsLoop {
		r.variables = append(r.variables, variable{source: in, home: none})
	}
	ir.Walk(in.Body, func(inner *ir.Instr) {
		r.HasLoops = r.HasLoops || inner.Op == ir.Loop
		if inner.Op != ir.Set {
			return
		}
		if source := inner.Args[0]; source.ID < in.ID && f.setIn[source.ID] != in {
			f.setIn[source.ID] = in
			r.variables = append(r.variables, variable{source: source, home: none})
		}
	})
	return r
}

// join gives a variable a new value at a step where control flow joins.
func (f *flattener) join(source *ir.Instr, step int32) (before, after *Value) {
	before = f.current[source.ID]
	before.Readers++
	after = f.value(merge, before.Type, 0)
	after.Step = step
	f.current[source.ID] = after
	return before, after
}
