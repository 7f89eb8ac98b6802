package graph

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Tape marks the nodes that depend on what a gradient is being taken of. While
// it is open they keep their ops when evaluated, so reading a value never
// changes a gradient.
type Tape struct {
	closed atomic.Bool
	mu     sync.Mutex
	held   []*Node // evaluated, and keeping their ops for this tape
}

// Watch puts a node that is not yet shared on the tape.
func (t *Tape) Watch(n *Node) { n.tapes = append(slices.Clip(n.tapes), t) }

// Has reports whether the node depends on a watched one.
func (t *Tape) Has(n *Node) bool { return slices.Contains(n.tapes, t) }

// Close lets the tape's evaluated nodes drop their ops.
func (t *Tape) Close() {
	t.mu.Lock()
	t.closed.Store(true)
	held := t.held
	t.held = nil
	t.mu.Unlock()
	for _, n := range held {
		n.release()
	}
}

func (t *Tape) isOpen() bool { return !t.closed.Load() }

func (t *Tape) hold(n *Node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isOpen() {
		t.held = append(t.held, n)
	}
	return t.isOpen()
}

// Taped reports whether the node is on an open tape.
func (n *Node) Taped() bool { return slices.ContainsFunc(n.tapes, (*Tape).isOpen) }

// Untape takes a node that is not yet shared off all tapes.
func (n *Node) Untape() { n.tapes = nil }

func (n *Node) release() {
	for _, t := range n.tapes {
		if t.hold(n) {
			return
		}
	}
	n.op.Store(nil)
}

// mergeTapes adds the open tapes of b to a, sharing b where it can.
func mergeTapes(a, b []*Tape) []*Tape {
	if a == nil && len(b) == 1 && b[0].isOpen() {
		return b
	}
	for _, t := range b {
		if t.isOpen() && !slices.Contains(a, t) {
			a = append(slices.Clip(a), t)
		}
	}
	return a
}
