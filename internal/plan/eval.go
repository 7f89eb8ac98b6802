package plan

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/cache"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

type cacheKey struct {
	device  *graph.Device
	graph   string
	workers int // only for a step: a plan is right for any number, and finding it would slow every read
}

var (
	plans     = cache.New[cacheKey, *Plan](512, 128<<20) // of uncompiled code
	planned   atomic.Int64
	snapshots = sync.Pool{New: func() any { return new(Snapshot) }}
)

// Made returns how many plans have been made.
func Made() int64 { return planned.Load() }

// Forget drops the cached plans, so that the next ones are made for the present number of threads.
func Forget() { plans.Clear() }

// Eval gives memory to pending nodes, and to those that should be kept with them.
func Eval(dev *graph.Device, nodes []*graph.Node) error {
	s := snapshots.Get().(*Snapshot)
	defer func() {
		s.reset()
		snapshots.Put(s)
	}()
	s.Device = dev
	for _, n := range nodes {
		if err := s.transfer(n); err != nil {
			return err
		}
		s.addPending(n)
	}
	if len(s.Roots) == 0 {
		return nil
	}
	s.addSiblings()
	s.addRecomputed()
	f, err := s.frame()
	if err != nil {
		return err
	}
	defer f.Release()
	if err := f.Run(s.Scalars); err != nil {
		return err
	}
	for n := range s.Pending {
		n.MarkComputed()
	}
	for i, n := range s.Roots {
		n.Settle(f.Roots[i])
	}
	return nil
}

// transfer settles a node that only moves its input from another device, which
// takes no kernel.
func (s *Snapshot) transfer(n *graph.Node) error {
	dev, op := s.Device, n.Op()
	if op == nil || op.Kind != graph.Reshape || n.Memory() != nil {
		return nil
	}
	from := op.Inputs[0]
	if s.IsForeign(from) {
		if err := Eval(from.Device, op.Inputs); err != nil {
			return err
		}
	}
	if m := from.Memory(); m != nil && m.Remote != dev.Remote() {
		moved, err := Move(dev, m)
		if err != nil {
			return err
		}
		n.Settle(moved)
	}
	return nil
}

// frame returns a frame that is ready to run, of a cached plan if there is one.
func (s *Snapshot) frame() (f Frame, err error) {
	for i, leaf := range s.Leaves {
		if s.Memory[i] != nil {
			continue
		}
		if leaf.Traced {
			return f, errs.New("read", "the value depends on the arguments or variables of a compiled function, so it exists only when that runs; return it instead")
		}
		if err := Eval(leaf.Device, s.foreignLeaves(leaf.Device)); err != nil {
			return f, err
		}
		s.Memory[i] = leaf.Memory()
	}
	key := cacheKey{device: s.Device, graph: s.Key()}
	p, ok := plans.Get(key)
	if !ok {
		if p, err = New(s, nil); err != nil {
			return f, err
		}
		plans.Add(key, p, len(key.graph)+p.Bytes)
	}
	f = p.NewFrame()
	copy(f.Leaves, s.Memory)
	for i, n := range s.Roots {
		if f.Roots[i], err = Alloc(s.Device, n); err != nil {
			return f, err
		}
	}
	return f, nil
}

func (s *Snapshot) foreignLeaves(on *graph.Device) []*graph.Node {
	return slices.DeleteFunc(slices.Clone(s.Leaves), func(n *graph.Node) bool { return n.Device != on })
}

func (s *Snapshot) addPending(n *graph.Node) {
	if n.Memory() == nil && !s.IsForeign(n) && (s.find(n) < 0 || !slices.Contains(s.Roots, n)) && !n.Share(s.Device) {
		s.Add(n)
	}
}

// addSiblings keeps the other results of each op and gradient in the graph.
// Nothing says whether the user holds them, and they would cost as much again.
func (s *Snapshot) addSiblings() {
	asked := len(s.Roots)
	seen := map[**graph.Node]bool{}
	for n, op := range s.Pending {
		if len(op.Siblings) < 2 || seen[&op.Siblings[0]] {
			continue
		}
		seen[&op.Siblings[0]] = true
		isRoot := slices.Contains(s.Roots[:asked], n)
		for _, sibling := range op.Siblings {
			if isRoot || s.find(sibling) < 0 {
				s.addPending(sibling)
			}
		}
	}
}

// addRecomputed keeps the values that new work takes from an earlier plan's
// intermediates. So a loop that carries an unread state repeats one step at
// most, rather than its whole history.
func (s *Snapshot) addRecomputed() {
	for n, op := range s.Pending {
		if n.WasComputed() {
			continue
		}
		for _, in := range op.Inputs {
			if !in.WasComputed() {
				continue
			}
			if kept := s.worthKeeping(in); kept != nil {
				s.addPending(kept)
			}
		}
	}
}

// worthKeeping returns the node under a chain of views, or a view if that is
// much smaller. It returns nil if there is no history to repeat.
func (s *Snapshot) worthKeeping(n *graph.Node) *graph.Node {
	e, kept := s.entries[s.find(n)], n
	for e.op != nil && (e.op.Kind == graph.View || e.op.Kind == graph.Reshape) {
		if e = s.entries[s.find(e.op.Inputs[0])]; !isSliver(graph.Size(kept.Shape), graph.Size(e.node.Shape)) {
			kept = e.node
		}
	}
	if e.op == nil || len(operands(e.op)) == 0 {
		return nil
	}
	return kept
}
