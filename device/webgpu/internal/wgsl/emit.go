package wgsl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/ir"
)

// emitter writes the body of a shader's entry point.
type emitter struct {
	Shader
	kernel   *ir.Kernel
	isScalar func(arg int) bool
	software bool
	waits    *waits

	usesF64, loops bool
	atomic         map[string]bool // the arrays whose words are stored to in parts
	exposed        []bool          // by ID: whether a value goes anywhere but to a variable or a multiply-add

	code  strings.Builder
	depth int
	err   error
}

// survey finds what the kernel needs.
func (e *emitter) survey() {
	e.atomic, e.exposed = map[string]bool{}, make([]bool, e.kernel.Count)
	ir.Walk(e.kernel.Body, func(in *ir.Instr) {
		e.usesF64 = e.usesF64 || in.Type == ir.F64
		e.loops = e.loops || in.Op == ir.Loop
		e.CanFail = e.CanFail || in.Op == ir.Fault
		for _, arg := range in.Args {
			e.exposed[arg.ID] = e.exposed[arg.ID] || in.Op != ir.Set && in.Op != ir.FMA
		}
		if isStore(in) && e.kernel.Buffers[in.Buffer].ElemSize < 4 {
			e.atomic[e.array(in)] = true
		}
	})
}

// place returns the position of x in a list, adding it if it is new.
func place[T comparable](list *[]T, x T) int {
	if !slices.Contains(*list, x) {
		*list = append(*list, x)
	}
	return slices.Index(*list, x)
}

func name(in *ir.Instr) string { return fmt.Sprint("v", in.ID) }

func (e *emitter) line(format string, args ...any) {
	e.code.WriteString(strings.Repeat("  ", e.depth+1))
	fmt.Fprintf(&e.code, format+"\n", args...)
}

func (e *emitter) block(head string, body func()) {
	e.line("%s {", head)
	e.depth++
	body()
	e.depth--
	e.line("}")
}

// when runs what body emits only if a condition holds, or always if that is empty.
func (e *emitter) when(condition string, body func()) {
	if condition == "" {
		body()
	} else {
		e.block("if "+condition, body)
	}
}

// body emits instructions. All threads of a workgroup must reach each barrier,
// so subgroups follow one another into control flow that holds one. Those that
// do not belong there have a false value of the variable named running, and
// skip every effect.
func (e *emitter) body(body []*ir.Instr, running string) {
	for _, in := range body {
		if e.waits.before[in.ID] {
			e.barrier()
		}
		switch {
		case in.Op == ir.Barrier:
			e.barrier()
		case in.Op == ir.Prefetch || in.Op == ir.Any && !e.waits.voted[in.ID]:
		case in.Op == ir.Var:
			e.line("var %s = %s;", name(in), name(in.Args[0]))
		case in.Op.HasBody() && e.waits.inside[in.ID] && e.waits.diverges[in.ID]:
			e.together(in, running)
		case in.Op.HasBody() && e.waits.inside[in.ID]:
			e.control(in, running)
		case in.Op.HasBody():
			e.when(running, func() { e.control(in, "") })
		case in.Type == ir.Void:
			e.when(running, func() { e.effect(in) })
		default:
			e.line("let %s = %s;", name(in), e.value(in))
		}
	}
}

func (e *emitter) barrier() {
	if e.ScratchBytes > 0 || e.waits.ordersArguments {
		e.line("storageBarrier();")
	}
	e.line("workgroupBarrier();")
}

func (e *emitter) control(in *ir.Instr, running string) {
	v, inner := name(in), func() { e.round(in, running) }
	switch {
	case e.waits.byLane[in]:
		e.when(name(in.Args[0].Args[0]), inner)
	case in.Op == ir.If:
		e.when(name(in.Args[0])+" != 0li", inner)
	case in.Op == ir.Loop:
		end := bound(in.Args[0], in.Args[1])
		if e.software {
			end = hidden(in.Args[1]) // unrolling would double the time to compile
		}
		e.block(fmt.Sprintf("for (var %s = %s; %[1]s < %[3]s; %[1]s += 1li)", v, name(in.Args[0]), end), inner)
	case e.TasksPerGroup == 1:
		e.line("let %s = constants.first_task + i64(group.x);", v)
		inner()
	default:
		e.line("let %s = constants.first_task + i64(group.x * %du + subgroup);", v, e.TasksPerGroup)
		e.when(v+" < constants.end_task", inner)
	}
}

// together emits control flow that goes on while any subgroup needs it to.
func (e *emitter) together(in *ir.Instr, running string) {
	own := fmt.Sprint("running", in.ID)
	if running != "" {
		running += " && "
	}
	if in.Op == ir.If {
		e.line("let %s = %s%s != 0li;", own, running, name(in.Args[0]))
		e.when("vote("+own+", 0u)", func() { e.round(in, own) })
		return
	}
	e.block(fmt.Sprintf("for (var %s = %s; ; %[1]s += 1li)", name(in), name(in.Args[0])), func() {
		e.line("let %s = %s(%s < %s);", own, running, name(in), bound(in, in.Args[1]))
		e.line("if !vote(%s, 0u) { break; }", own)
		e.round(in, own)
	})
}

func (e *emitter) round(in *ir.Instr, running string) {
	if e.body(in.Body, running); e.waits.afterRound[in.ID] {
		e.barrier()
	}
}

func (e *emitter) effect(in *ir.Instr) {
	switch {
	case in.Op == ir.Set:
		e.line("%s = %s;", name(in.Args[0]), name(in.Args[1]))
	case in.Op == ir.Fault:
		e.line("status.launch = constants.launch;")
		e.line("atomicMax(&status.code, %du);", in.Imm)
	case isStore(in):
		e.store(in)
	default:
		e.unknown(in)
	}
}

func (e *emitter) unknown(in *ir.Instr) {
	e.err = fmt.Errorf("the operation %v has no meaning on WebGPU", in.Op)
}
