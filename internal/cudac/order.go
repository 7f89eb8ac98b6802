package cudac

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// An access is a load or store that another thread of the warp might depend on.
// Threads need not run in step, so dependent accesses take a wait between them.
type access struct {
	buffer int
	writes bool
	// Accesses with one base, which is not nil, and one shift give each element
	// to the same thread.
	base  *ir.Instr
	shift int64
}

func (e *emitter) accessOf(in *ir.Instr) (a access, ok bool) {
	if !in.Op.AccessesMemory() || in.Op == ir.Prefetch {
		return a, false
	}
	a = access{buffer: in.Buffer, writes: in.Op.HasEffect()}
	if in.Op == ir.Load || in.Op == ir.Store {
		a.base, a.shift = in.Args[0], in.Imm&int64(e.Lanes-1)
	}
	return a, true
}

// order makes the warp wait, if in may touch what another thread just did.
func (e *emitter) order(in *ir.Instr) {
	a, ok := e.accessOf(in)
	if !ok {
		return
	}
	conflicts := func(b access) bool {
		if a.buffer != b.buffer || a.base != nil && a.base == b.base && a.shift == b.shift {
			return false
		}
		return a.writes != b.writes || a.writes && e.Buffers[a.buffer].Local
	}
	if !e.diverged && slices.ContainsFunc(e.unsynced, conflicts) {
		e.line("__syncwarp();")
		e.unsynced = nil
	}
	e.remember(a)
}

func (e *emitter) remember(a access) {
	if !slices.Contains(e.unsynced, a) {
		e.unsynced = append(e.unsynced, a)
	}
}
