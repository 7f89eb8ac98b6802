package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// launch is the state of the kernel being built. Common subexpressions are
// shared and invariants are hoisted as instructions are emitted, which leaves
// one pass for the end: dropping what nothing uses.
type launch struct {
	kernel  ir.Kernel
	params  []int64
	root    *block
	block   *block   // the innermost open block
	homes   []*block // the block of each instruction, by ID
	instrs  instructions
	fresh   map[expression]*ir.Instr // the block's loads since the last effect
	buffers []*memory                // parallel to kernel.Buffers
	inLanes bool                     // the lanes are already spread over a loop

	inRows bool // it is Rows on a GPU, which deals Across and Fold to the task's subgroups
	// Loops over stripWidth elements are unrolled, for the Strips that lie in
	// registers. Within one, stripRound counts from 1.
	stripWidth, stripRound int

	// These decide which constants are lifted into parameters on a GPU.
	perElement, inLocalAddress bool
	literals                   map[literal]*ir.Instr

	probe       *probe
	splitsF32   bool             // see Group
	tileScratch [F64 + 1]*Buffer // by type

	prefetching bool               // loads and stores are built only for their addresses
	prefetched  int                // the elements of the buffer whose hook that is
	streams     func(*memory) bool // within the whole cache lines of Stream, what it writes past the caches
	surveying   *survey
	tile        turnedTile
}

// block is the body of a kernel, loop or conditional.
type block struct {
	parent *block
	owner  *ir.Instr // its loop or conditional, if any
	floor  *block    // the outermost block that code here may be hoisted to
	depth  int
	runs   int // roughly how often a task runs it
	closed bool
	body   []*ir.Instr
	mask   *ir.Instr // the active lanes; nil if all are
	facts  []*affine // sums that are at most zero in the active lanes
}

func (b *block) enclosure() *ir.Instr {
	for b.owner == nil && b.parent != nil {
		b = b.parent
	}
	return b.owner
}

func newLaunch(lanes int) *launch {
	root := &block{}
	root.floor = root
	return &launch{kernel: ir.Kernel{Lanes: lanes}, root: root, block: root, fresh: map[expression]*ir.Instr{}, literals: map[literal]*ir.Instr{}}
}

func (k *Builder) current() *block {
	if k.launch == nil {
		panic(k.misuse("values exist only inside Each or Parallel"))
	}
	return k.block
}

func (k *Builder) register(in *ir.Instr, home *block) {
	in.ID = len(k.homes)
	k.homes = append(k.homes, home)
}

// pinned emits an instruction that must stay where it was written.
func (k *Builder) pinned(in *ir.Instr) *ir.Instr {
	here := k.current()
	if in.Op.HasEffect() {
		clear(k.fresh)
	}
	k.register(in, here)
	here.body = append(here.body, in)
	return in
}

func (k *Builder) pin(op ir.Op, typ ir.Type, args ...*ir.Instr) *ir.Instr {
	e := expression{op: op, typ: typ}
	copy(e.args[:], args)
	k.current()
	return k.pinned(k.instrs.make(e))
}

// pure returns the value of an expression, placed as far out as its operands
// and the enclosing conditionals allow.
func (k *Builder) pure(e expression) *ir.Instr {
	home := k.current().floor
	place := k.instrs.place(e)
	if in := *place; in != nil && !k.homes[in.ID].closed {
		return in
	}
	in := k.instrs.make(e)
	if e.args[0] == nil {
		home = k.root
	}
	for _, arg := range in.Args {
		if b := k.homes[arg.ID]; b.depth > home.depth {
			home = b
		}
	}
	k.register(in, home)
	home.body = append(home.body, in)
	*place = in
	return in
}

func (k *Builder) emit(op ir.Op, typ ir.Type, args ...*ir.Instr) *ir.Instr {
	return k.emitImm(op, typ, 0, args...)
}

func (k *Builder) emitImm(op ir.Op, typ ir.Type, imm int64, args ...*ir.Instr) *ir.Instr {
	e := expression{op: op, typ: typ, imm: imm}
	copy(e.args[:], args)
	return k.pure(e)
}

func (k *Builder) constant(typ ir.Type, bits int64) *ir.Instr {
	if typ == ir.I32 {
		bits = int64(int32(bits))
	}
	return k.emitImm(ir.Const, typ, bits)
}

// nest runs body inside owner, a loop or conditional that repeats it about
// trips times. The owner joins its block last, after all that was hoisted.
// With no owner, the block only limits the scope of its mask and facts.
func (k *Builder) nest(owner *ir.Instr, trips int, body func(*block)) {
	outer := k.current()
	inner := &block{
		parent: outer, owner: owner, floor: outer.floor, depth: outer.depth + 1,
		runs: min(max(outer.runs, 1)*min(trips, 1<<24), 1<<32), mask: outer.mask, facts: slices.Clip(outer.facts),
	}
	if owner != nil {
		k.register(owner, inner)
		if owner.Op == ir.If {
			inner.floor = inner
		}
	}
	k.block = inner
	clear(k.fresh)
	body(inner)
	clear(k.fresh)
	inner.closed, k.block = true, outer
	if owner == nil {
		outer.body = append(outer.body, inner.body...)
		return
	}
	owner.Body = inner.body
	outer.body = append(outer.body, owner)
}

// finish drops dead code, and returns the cost of a task.
func (k *Builder) finish() (cost int) {
	l := k.launch
	l.root.closed = true
	live := l.liveInstrs()
	var sweep func(body []*ir.Instr) []*ir.Instr
	sweep = func(body []*ir.Instr) []*ir.Instr {
		body = slices.DeleteFunc(body, func(in *ir.Instr) bool { return !live[in.ID] })
		for _, in := range body {
			cost += l.homes[in.ID].runs * k.weight(in)
			in.Body = sweep(in.Body)
		}
		return body
	}
	l.kernel.Body = sweep(l.root.body)
	l.kernel.Number()
	return cost
}

// weight returns roughly how many simple instructions one takes the time of.
func (k *Builder) weight(in *ir.Instr) int {
	masked := (in.Op == ir.Load || in.Op == ir.Store) && in.Args[len(in.Args)-1].Type == ir.Mask
	switch {
	case k.OnGPU():
	case in.Op == ir.Div && !in.Type.IsFloat() && in.Type != ir.Int:
		return 16 * k.lanes
	case isLaneByLane(in):
		return 4 * k.lanes
	case masked && !k.hasMaskRegisters():
		return 2 * k.lanes
	case in.Op == ir.Store && k.kernel.Buffers[in.Buffer].Streamed: // memory takes four bytes or so in that time
		return k.lanes * k.kernel.Buffers[in.Buffer].ElemSize / 4
	}
	return 1
}

func isLaneByLane(in *ir.Instr) bool { return in.Op == ir.Gather || in.Op == ir.Scatter }

func (l *launch) liveInstrs() []bool {
	sets := map[*ir.Instr][]*ir.Instr{}
	var work []*ir.Instr
	ir.Walk(l.root.body, func(in *ir.Instr) {
		if in.Op == ir.Set {
			sets[in.Args[0]] = append(sets[in.Args[0]], in)
		} else if in.Op.HasEffect() {
			work = append(work, in)
		}
	})
	live := make([]bool, len(l.homes))
	for len(work) > 0 {
		in := work[len(work)-1]
		work = work[:len(work)-1]
		if in == nil || live[in.ID] {
			continue
		}
		live[in.ID] = true
		home := l.homes[in.ID]
		if in.Op.HasBody() {
			home = home.parent
		}
		work = append(append(work, in.Args...), home.enclosure())
		if in.Op == ir.Var {
			work = append(work, sets[in]...)
		}
	}
	return live
}

func (l *launch) contains(match func(*ir.Instr) bool) (found bool) {
	ir.Walk(l.kernel.Body, func(in *ir.Instr) { found = found || match(in) })
	return found
}
