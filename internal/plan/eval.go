package plan

import (
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

// cacheSize is how many plans of uncompiled code are kept.
const cacheSize = 512

type cacheKey struct {
	device *graph.Device
	graph  string
}

var (
	cache, _  = lru.New[cacheKey, *Plan](cacheSize) // fails only for a size below 1
	planned   atomic.Int64
	snapshots = sync.Pool{New: func() any { return new(Snapshot) }}
)

// Made returns how many plans have been made.
func Made() int64 { return planned.Load() }

// Eval gives memory to pending nodes, and to those that should be kept with them.
func Eval(dev *graph.Device, nodes []*graph.Node) error {
	s := snapshots.Get().(*Snapshot)
	defer func() {
		s.reset()
		snapshots.Put(s)
	}()
	for _, n := range nodes {
		s.addPending(n)
	}
	if len(s.Roots) == 0 {
		return nil
	}
	s.addSiblings()
	s.addRecomputed()
	roots, err := s.run(dev, nil)
	if err != nil {
		return err
	}
	for n := range s.Pending {
		n.MarkComputed()
	}
	for i, n := range s.Roots {
		n.Settle(roots[i])
	}
	return nil
}

// run computes the roots with a cached plan, and has observe do so if it is set.
func (s *Snapshot) run(dev *graph.Device, observe func(f *Frame, run func() error) error) ([]*device.Memory, error) {
	if slices.Contains(s.Memory, nil) {
		return nil, errs.New("read", "the value depends on the arguments or variables of a compiled function, so it exists only when that runs; return it instead")
	}
	key := cacheKey{dev, s.Key()}
	p, ok := cache.Get(key)
	var err error
	if !ok {
		if p, err = New(s, dev, nil); err != nil {
			return nil, err
		}
		cache.Add(key, p)
	}
	roots := make([]*device.Memory, len(s.Roots))
	for i, n := range s.Roots {
		if roots[i], err = Alloc(dev, n); err != nil {
			return nil, err
		}
	}
	f, err := p.NewFrame()
	if err != nil {
		return nil, err
	}
	defer f.Release()
	if observe != nil {
		observed := f
		return roots, observe(&observed, func() error { return observed.Run(s.Memory, s.Scalars, roots) })
	}
	return roots, f.Run(s.Memory, s.Scalars, roots)
}

func (s *Snapshot) addPending(n *graph.Node) {
	if n.Memory() == nil && (s.find(n) < 0 || !slices.Contains(s.Roots, n)) {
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
			e := s.entries[s.find(in)]
			for e.op != nil && (e.op.Kind == graph.View || e.op.Kind == graph.Reshape) {
				e = s.entries[s.find(e.op.Inputs[0])]
			}
			// A scalar or a range has no history to repeat.
			if e.op != nil && len(operands(e.op)) > 0 {
				s.addPending(e.node)
			}
		}
	}
}
