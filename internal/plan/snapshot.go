package plan

import (
	"encoding/binary"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
)

// Snapshot is the pending graph under some roots, frozen so that other
// goroutines may go on evaluating its nodes.
type Snapshot struct {
	Device  *graph.Device // set first; what is pending on a device with other memory is a leaf
	Roots   []*graph.Node
	Leaves  []*graph.Node
	Memory  []*device.Memory // of each leaf; nil for an input of a trace, or one that is pending elsewhere
	Scalars []uint64

	entries []entry // inputs before their consumers
	index   map[*graph.Node]int
	key     []byte
}

type entry struct {
	node *graph.Node
	op   *graph.Op // nil for a leaf
	slot int       // in Leaves or Scalars, where an op's Offsets begin
}

// Add makes a node one of the roots.
func (s *Snapshot) Add(root *graph.Node) {
	i := s.visit(root)
	s.Roots = append(s.Roots, root)
	s.key = binary.AppendUvarint(append(s.key, 'r'), uint64(i))
}

// Key returns what tells this graph from others, apart from the values of its
// leaves and scalars.
func (s *Snapshot) Key() string { return string(s.key) }

// Pending yields the nodes that are yet to be computed, inputs first. Those
// that roots added meanwhile bring in are yielded too.
func (s *Snapshot) Pending(yield func(*graph.Node, *graph.Op) bool) {
	for i := 0; i < len(s.entries); i++ {
		if e := s.entries[i]; e.op != nil && !yield(e.node, e.op) {
			return
		}
	}
}

// find returns the number of a node's entry, or -1.
func (s *Snapshot) find(n *graph.Node) int {
	if len(s.entries) <= searchLimit {
		for i := range s.entries {
			if s.entries[i].node == n {
				return i
			}
		}
	} else if i, ok := s.index[n]; ok {
		return i
	}
	return -1
}

// searchLimit is the most entries that are searched rather than hashed.
const searchLimit = 24

// keptIndex is the most entries whose index serves again. A larger one would take small graphs long to clear.
const keptIndex = 256

func (s *Snapshot) visit(n *graph.Node) int {
	if i := s.find(n); i >= 0 {
		return i
	}
	e := entry{node: n, op: n.Op()}
	if m := n.Memory(); m != nil || e.op == nil || s.IsForeign(n) {
		e.op, e.slot = nil, len(s.Leaves)
		s.Leaves, s.Memory = append(s.Leaves, n), append(s.Memory, m)
		s.key = append(s.key, 'l')
	} else {
		s.visitOp(&e)
	}
	s.key = append(s.key, byte(n.DType))
	s.key = appendInts(s.key, n.Shape)

	s.entries = append(s.entries, e)
	if len(s.entries) > searchLimit {
		if s.index == nil {
			s.index = make(map[*graph.Node]int, 8*searchLimit)
		}
		for i := len(s.index); i < len(s.entries); i++ {
			s.index[s.entries[i].node] = i
		}
	}
	return len(s.entries) - 1
}

func (s *Snapshot) visitOp(e *entry) {
	op := e.op
	inputs := make([]int, 0, 8)
	for _, in := range operands(op) {
		inputs = append(inputs, s.visit(in))
	}
	if e.slot = len(s.Scalars); op.Kind == graph.Scalar {
		s.Scalars = append(s.Scalars, op.Bits)
	}
	for _, offset := range op.Offsets {
		s.Scalars = append(s.Scalars, uint64(offset))
	}
	s.key = appendInts(appendOp(s.key, op), inputs)
}

// reset empties the snapshot and keeps its capacity.
func (s *Snapshot) reset() {
	clear(s.Roots)
	clear(s.Leaves)
	clear(s.Memory)
	clear(s.entries)
	if len(s.index) > keptIndex {
		s.index = nil
	}
	clear(s.index)
	*s = Snapshot{nil, s.Roots[:0], s.Leaves[:0], s.Memory[:0], s.Scalars[:0], s.entries[:0], s.index, s.key[:0]}
}

// IsForeign reports whether a node is placed on a device with other memory.
func (s *Snapshot) IsForeign(n *graph.Node) bool {
	return n.Device != nil && n.Device != s.Device && n.Device.Remote() != s.Device.Remote()
}

// operands returns the nodes that must be computed before op's.
func operands(op *graph.Op) []*graph.Node {
	if op.Kind == graph.Result {
		return []*graph.Node{op.Call}
	}
	return op.Inputs
}
