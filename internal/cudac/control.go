package cudac

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/ir"
)

func (e *emitter) tasks(in *ir.Instr) {
	if e.Subgroups == 0 {
		e.loop(in, "(u64)blockIdx.x * warps + warp", "tasks", "(u64)gridDim.x * warps")
		return
	}
	e.defineAs(in, "(u64)blockIdx.y * gridDim.x + blockIdx.x")
	e.nest(fmt.Sprintf("if (%s < tasks)", e.value(in, 0)), func() { e.body(in.Body) })
}

func (e *emitter) loop(in *ir.Instr, from, to, step string) {
	// Any access of the body may have come just before, in the last iteration.
	ir.Walk(in.Body, func(inner *ir.Instr) {
		if a, ok := e.accessOf(inner); ok {
			a.base = nil
			e.remember(a)
		}
	})
	e.mayRun(fmt.Sprintf("for (i64 %s = %s; %[1]s < %[3]s; %[1]s += %[4]s)", e.value(in, 0), from, to, step), in.Body)
}

func (e *emitter) conditional(in *ir.Instr) {
	outer, test := e.diverged, e.value(in.Args[0], 0)
	if e.divergent[in] {
		e.diverged, test = true, e.anyLane(in.Args[0].Args[0])
	}
	e.mayRun("if ("+test+")", in.Body)
	e.diverged = outer
}

// mayRun emits a body that may be skipped, along with any wait inside it.
func (e *emitter) mayRun(header string, body []*ir.Instr) {
	before := slices.Clone(e.unsynced)
	e.nest(header, func() { e.body(body) })
	for _, a := range before {
		e.remember(a)
	}
}

// vote emits an Any, unless only divergent branches use it. The compiler would
// not drop it, since it counts as an effect.
func (e *emitter) vote(in *ir.Instr) {
	if e.polled[in] {
		e.defineAs(in, fmt.Sprintf("__any_sync(everyone, %s) != 0", e.anyLane(in.Args[0])))
	}
}

func (e *emitter) findPolls() {
	e.polled = map[*ir.Instr]bool{}
	ir.Walk(e.Body, func(in *ir.Instr) {
		for _, arg := range in.Args {
			if arg.Op == ir.Any && !e.divergent[in] {
				e.polled[arg] = true
			}
		}
	})
}

func (e *emitter) anyLane(mask *ir.Instr) string { return strings.Join(e.values(mask), " | ") }
