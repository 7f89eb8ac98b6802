package graph

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kiln/kiln/kernel"
)

// Replay returns pending copies of nodes, made of copies of all the ops under
// them that are newer than the serial. Older nodes are read through a view with
// the given rule, which keeps the copies from being fused into the kernels that
// made those, and so from being computed as early as the originals were.
func Replay(nodes []*Node, since uint64, viewGradient any) []*Node {
	r := replay{since: since, ops: map[*Node]*Op{}, copies: map[*Node]*Node{}}
	r.find(nodes...)
	// Copying in order keeps together the ops of each checkpoint among them.
	r.originals = slices.SortedFunc(maps.Keys(r.ops), func(a, b *Node) int { return cmp.Compare(a.Serial, b.Serial) })
	for _, n := range r.originals {
		if n.Serial < since {
			r.copies[n] = New(&Op{Name: "barrier", Kind: View, Inputs: []*Node{n}, Element: sameElement, Gradient: viewGradient}, n.DType, n.Shape)
		} else {
			r.copies[n] = r.remake(n, *r.ops[n])
		}
	}
	return r.copiesOf(nodes)
}

type replay struct {
	since     uint64
	ops       map[*Node]*Op // of the originals, which other goroutines may evaluate
	originals []*Node       // by serial
	copies    map[*Node]*Node
}

func (r *replay) find(nodes ...*Node) {
	for _, n := range nodes {
		// A node that has let go of its op is on no tape, and may stay as it is.
		op := n.Op()
		if op == nil || op.Kind == Scalar || r.ops[n] != nil {
			continue
		}
		if r.ops[n] = op; n.Serial < r.since {
			continue
		}
		r.find(op.Inputs...)
		r.find(op.Results...)
		if op.Call != nil {
			r.find(op.Call)
		}
	}
}

func (r *replay) copiesOf(nodes []*Node) []*Node {
	copies := make([]*Node, len(nodes))
	for i, n := range nodes {
		copies[i] = cmp.Or(r.copies[n], n)
	}
	return copies
}

func (r *replay) remake(n *Node, op Op) *Node {
	op.Inputs, op.Results, op.Call, op.Siblings = r.copiesOf(op.Inputs), slices.Clone(op.Results), r.copies[op.Call], nil
	if op.ReplayFrom != 0 {
		op.ReplayFrom = r.serialOfCopiesFrom(op.ReplayFrom)
	}
	c := New(&op, n.DType, n.Shape)
	c.Device, c.tapes = n.Device, n.tapes
	if op.Call != nil {
		op.Call.Op().Results[op.Params[0]] = c
	}
	return c
}

// serialOfCopiesFrom parts the copies as the given serial parts their originals.
func (r *replay) serialOfCopiesFrom(serial uint64) uint64 {
	i, _ := slices.BinarySearchFunc(r.originals, serial, func(n *Node, serial uint64) int { return cmp.Compare(n.Serial, serial) })
	if first := r.copies[r.originals[i]]; first != nil {
		return first.Serial
	}
	return NextSerial()
}

func sameElement(_ *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
	return in[0].Load(at...)
}
