package kiln

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/plan"
)

// program replays a trace.
type program struct {
	trace     *trace
	constants []*device.Memory // of each leaf that has no other source, on the device
	plan      *plan.Plan
	results   int // how many roots are returned; the rest are written
	locks     []varLock
	bytes     int // roughly what it keeps alive, and nothing else does

	mu   sync.Mutex
	idle []*workspace
}

type varLock struct {
	*Var
	written bool
}

// workspace is what one call needs to itself.
type workspace struct {
	plan.Frame
	key       uint64
	keyMemory device.Memory
}

func newProgram(t *trace) *program {
	p := &program{trace: t, constants: make([]*device.Memory, len(t.sources)), results: len(t.graph.Roots) - len(t.written), bytes: t.bytes}
	if t.spread {
		return p
	}
	var err error
	replaces := slices.Repeat([]int{-1}, len(t.graph.Roots))
	for _, v := range t.written {
		p.locks = append(p.locks, varLock{v, true})
	}
	for leaf, s := range t.sources {
		if s == (source{}) {
			p.constants[leaf], err = plan.Move(t.graph.Device, t.graph.Memory[leaf])
			must(err)
		}
		if n := t.graph.Leaves[leaf]; s.variable == nil && p.isCopied(leaf) {
			p.bytes += graph.Size(n.Shape) * n.DType.Size()
		}
		if s.variable == nil {
			continue
		}
		if i, written := slices.BinarySearchFunc(t.written, s.variable, lockOrder); written {
			replaces[p.results+i] = leaf
		} else {
			p.locks = append(p.locks, varLock{s.variable, false})
		}
	}
	slices.SortFunc(p.locks, func(a, b varLock) int { return lockOrder(a.Var, b.Var) })
	p.plan, err = plan.New(&t.graph, replaces)
	must(err)
	p.bytes += p.plan.Bytes
	return p
}

// isCopied reports whether a leaf lies on another device, so that the program keeps a copy of it.
func (p *program) isCopied(leaf int) bool {
	g := &p.trace.graph
	if m := g.Memory[leaf]; m != nil {
		return m.Remote != g.Device.Remote()
	}
	return deviceOf(g.Leaves[leaf]).Remote() != g.Device.Remote()
}

// run appends the results of a call to out.
func (p *program) run(s *Scope, out, in []*Tensor) []*Tensor {
	t, w := p.trace, p.borrow()
	defer p.giveBack(w)
	w.key = s.key
	s.key += t.draws
	for i, like := range t.graph.Roots[:p.results] {
		w.Roots[i] = p.alloc(like)
	}
	p.transact(w, in)
	out = slices.Grow(out, len(t.returned))
	root := 0
	for _, r := range t.returned {
		var result *Tensor
		if like := r.like; r.arg > 0 {
			result = tensorOf(graph.Leaf(in[r.arg-1].n.Memory(), like.DType, like.Shape, like.Device))
		} else if like != nil {
			result = tensorOf(graph.Leaf(w.Roots[root], like.DType, like.Shape, like.Device))
			root++
		}
		out = append(out, result)
	}
	return out
}

// transact runs the plan with its variables locked, and commits its writes.
func (p *program) transact(w *workspace, in []*Tensor) {
	t := p.trace
	here := t.graph.Device.Remote()
	p.lock()
	if slices.ContainsFunc(p.locks, func(l varLock) bool { return l.straysFrom(here) }) {
		p.unlock()
		for _, l := range p.locks {
			l.follow(t.graph.Device)
		}
		p.lock()
	}
	defer p.unlock()
	unshare(t.written)
	p.bind(w, in)
	next := w.Roots[p.results:]
	for i, v := range t.written {
		placement := p.plan.Placements[p.results+i]
		if next[i] = v.memory; placement != plan.Apart && !v.shared.Load() && v.memory.Remote == here {
			continue
		}
		if v.spare == nil || v.spare.Remote != here {
			v.spare = p.alloc(v.like.node())
		}
		if next[i] = v.spare; placement == plan.Overwriting {
			must(device.Copy(v.spare, v.memory))
		}
	}
	must(w.Run(t.graph.Scalars))
	for i, v := range t.written {
		v.writes.Add(1)
		if next[i] != v.memory {
			if v.memory, v.spare = v.spare, v.memory; v.shared.Swap(false) {
				graph.NoteReplaced(v.spare.Size)
				v.spare = nil
			}
		}
	}
}

// bind gives each leaf its memory. The variables must be locked.
func (p *program) bind(w *workspace, in []*Tensor) {
	for i, s := range p.trace.sources {
		switch {
		case s.variable != nil:
			w.Leaves[i] = s.variable.memory
		case s.arg > 0:
			w.Leaves[i] = in[s.arg-1].n.Memory()
		case s.isKey:
			w.Leaves[i] = &w.keyMemory
		default:
			w.Leaves[i] = p.constants[i]
		}
	}
}

func (p *program) lock() { p.eachLock((*sync.RWMutex).Lock, (*sync.RWMutex).RLock) }

func (p *program) unlock() { p.eachLock((*sync.RWMutex).Unlock, (*sync.RWMutex).RUnlock) }

func (p *program) eachLock(write, read func(*sync.RWMutex)) {
	for _, l := range p.locks {
		if l.written {
			write(&l.mu)
		} else {
			read(&l.mu)
		}
	}
}

func (p *program) alloc(like *graph.Node) *device.Memory {
	m, err := plan.Alloc(p.trace.graph.Device, like)
	must(err)
	return m
}

func (p *program) borrow() (w *workspace) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		w, p.idle = p.idle[last], p.idle[:last]
	}
	p.mu.Unlock()
	if w == nil {
		w = &workspace{Frame: p.plan.NewFrame()}
		w.keyMemory = device.Memory{Ptr: unsafe.Pointer(&w.key), Size: I64.Size()}
	}
	return w
}

func (p *program) giveBack(w *workspace) {
	clear(w.Leaves)
	clear(w.Roots)
	p.mu.Lock()
	p.idle = append(p.idle, w)
	p.mu.Unlock()
}
