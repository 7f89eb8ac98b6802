// Package interp runs kernels in portable Go, a vector of lanes at a time. It
// is the executable specification of package ir: every other target must give
// the same bits, the payloads of NaNs aside.
package interp

import (
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

// Target is the machine that the interpreter presents to kernels.
var Target = ir.Target{VectorBytes: 64, Registers: 30, DotPairs: true}

const maxLanes = 256

// Code is a kernel translated to a tree of closures.
type Code struct {
	body       []step
	params     []param
	lo, hi     register // the range of tasks
	fault      register
	localBytes int
	// Each subgroup has registers of its own, which follow the local buffers.
	subgroups, registerBytes int
}

// A step executes one instruction.
type step func(frame)

// A frame is the state of one call of Run, or of one subgroup in it.
type frame struct {
	scratch  unsafe.Pointer // where registers are counted from
	locals   unsafe.Pointer
	args     []unsafe.Pointer
	subgroup *subgroup // nil unless the kernel has subgroups
}

// A register is where in scratch memory a value lives. An Int is held as one
// 64-bit lane, and a Mask as 64-bit lanes with a bit for each of its own.
// So an Int condition is just a Mask of one lane.
type register struct{ offset, lanes int }

type param struct {
	to     register
	number int
}

func scalar(f frame, r register) *int64 { return (*int64)(unsafe.Add(f.scratch, r.offset)) }

func vector[T number](f frame, r register) []T {
	return (*[maxLanes]T)(unsafe.Add(f.scratch, r.offset))[:r.lanes:r.lanes]
}

func isSet(mask []int64, lane int) int64 { return mask[lane>>6] >> (lane & 63) & 1 }

// ScratchBytes returns how much scratch memory Run needs.
func (c *Code) ScratchBytes() int {
	const slack = 8 * maxLanes // vector views even the last register as a whole array
	return c.localBytes + max(c.subgroups, 1)*c.registerBytes + slack
}

// Run executes the kernel for the tasks in [lo, hi) and returns the largest
// code of a Fault that it reached, or 0. Concurrent calls each need their own
// scratch memory, aligned to 64 bytes.
func (c *Code) Run(args []unsafe.Pointer, params []int64, scratch unsafe.Pointer, lo, hi int) (fault int) {
	f := frame{scratch: unsafe.Add(scratch, c.localBytes), locals: scratch, args: args}
	if c.subgroups == 0 {
		return c.runTasks(f, params, lo, hi)
	}
	for task := lo; task < hi; task++ {
		fault = max(fault, c.runGroup(f, params, task))
	}
	return fault
}

func (c *Code) runTasks(f frame, params []int64, lo, hi int) (fault int) {
	*scalar(f, c.lo), *scalar(f, c.hi), *scalar(f, c.fault) = int64(lo), int64(hi), 0
	for _, p := range c.params {
		*scalar(f, p.to) = params[p.number]
	}
	f.run(c.body)
	return int(*scalar(f, c.fault))
}

func (f frame) run(body []step) {
	for _, s := range body {
		s(f)
	}
}

type compiler struct {
	Code
	kernel    *ir.Kernel
	registers []register // by instruction ID
}

// Compile translates a valid kernel of at most 256 lanes.
func Compile(k *ir.Kernel) *Code {
	c := compiler{kernel: k, registers: make([]register, k.Count)}
	c.localBytes, c.subgroups = k.LocalBytes, k.Subgroups
	c.lo, c.hi, c.fault = c.allocate(ir.Int), c.allocate(ir.Int), c.allocate(ir.Int)
	c.body = c.block(k.Body)
	code := c.Code
	return &code
}

func (c *compiler) allocate(t ir.Type) register {
	r := register{c.registerBytes, c.kernel.Lanes}
	switch t {
	case ir.Int:
		r.lanes = 1
	case ir.Mask:
		r.lanes = (r.lanes + 63) / 64
	case ir.Quad:
		r.lanes *= 4
	}
	c.registerBytes += (r.lanes*laneBytes(t) + 7) &^ 7
	return r
}

func laneBytes(t ir.Type) int {
	if t == ir.I32 || t == ir.F32 || t == ir.Quad {
		return 4
	}
	return 8
}

// operands holds an instruction with the registers of its result, d, and of
// its first three arguments.
type operands struct {
	*ir.Instr
	d, a, b, c register
}

func (c *compiler) block(body []*ir.Instr) []step {
	steps := make([]step, 0, len(body))
	for _, in := range body {
		if in.Type != ir.Void {
			c.registers[in.ID] = c.allocate(in.Type)
		}
		var args [3]register
		for i, arg := range in.Args[:min(len(in.Args), len(args))] {
			args[i] = c.registers[arg.ID]
		}
		if s := c.step(operands{in, c.registers[in.ID], args[0], args[1], args[2]}); s != nil {
			steps = append(steps, s)
		}
	}
	return steps
}

// step translates an instruction, to nil if there is nothing to execute.
func (c *compiler) step(o operands) step {
	switch o.Op {
	case ir.Param:
		c.params = append(c.params, param{o.d, int(o.Imm)})
		return nil
	case ir.Prefetch:
		return nil
	case ir.Loop:
		return loop(o.d, o.a, o.b, c.block(o.Body))
	case ir.Tasks:
		return loop(o.d, c.lo, c.hi, append(c.taskStart(), c.block(o.Body)...))
	case ir.Subgroup, ir.Barrier:
		return groupStep(o)
	case ir.If:
		return conditional(o.a, c.block(o.Body))
	case ir.Fault:
		fault, code := c.fault, o.Imm
		return func(f frame) { *scalar(f, fault) = max(*scalar(f, fault), code) }
	case ir.Const, ir.Splat, ir.Any:
		if o.Type == ir.Mask || o.Op == ir.Any {
			return maskStep(o, c.allLanes())
		}
	}
	if o.Op.NeedsTensorCores() {
		return c.tensorStep(o)
	}
	if o.Op.AccessesMemory() {
		return c.memoryStep(o)
	}
	return valueStep(o)
}

// allLanes returns a word of a Mask that has every lane set.
func (c *compiler) allLanes() int64 { return 1<<c.kernel.Lanes - 1 }

func loop(counter, from, to register, body []step) step {
	return func(f frame) {
		for i, end := *scalar(f, from), *scalar(f, to); i < end; i++ {
			*scalar(f, counter) = i
			f.run(body)
		}
	}
}

func conditional(condition register, body []step) step {
	return func(f frame) {
		if *scalar(f, condition) != 0 {
			f.run(body)
		}
	}
}
