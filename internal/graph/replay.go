package graph

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// Replay returns pending copies of nodes, made of copies of all the ops under
// them that are newer than the serial. Older nodes are read through a view with
// the given rule, which keeps the copies from being fused into the kernels that
// made those, and so from being computed as early as the originals were.
func Replay(nodes []*Node, since uint64, viewGradient any) []*Node {
	r := replay{since, viewGradient, map[*Node]*Node{}}
	return r.all(nodes)
}

type replay struct {
	since        uint64
	viewGradient any
	copies       map[*Node]*Node
}

func (r replay) all(nodes []*Node) []*Node {
	copies := make([]*Node, len(nodes))
	for i, n := range nodes {
		copies[i] = r.one(n)
	}
	return copies
}

func (r replay) one(n *Node) *Node {
	if c := r.copies[n]; c != nil {
		return c
	}
	switch op := n.Op(); {
	case op == nil || op.Kind == Scalar:
		return n
	case n.Serial < r.since:
		r.copies[n] = New(&Op{Name: "barrier", Kind: View, Inputs: []*Node{n}, Element: sameElement, Gradient: r.viewGradient}, n.DType, n.Shape)
	case op.Call != nil:
		r.call(op.Call)
	default:
		r.copies[n] = r.remake(n, *op)
	}
	return r.copies[n]
}

func (r replay) call(n *Node) {
	op := *n.Op()
	originals := op.Results
	op.Results = slices.Clone(originals)
	call := r.remake(n, op)
	for i, result := range originals {
		// A result that has let go of its op is on no tape, and may stay as it is.
		if resultOp := result.Op(); resultOp != nil {
			remade := *resultOp
			remade.Call = call
			op.Results[i] = r.remake(result, remade)
		}
		r.copies[result] = op.Results[i]
	}
}

func (r replay) remake(n *Node, op Op) *Node {
	op.Inputs, op.Siblings = r.all(op.Inputs), nil
	c := New(&op, n.DType, n.Shape)
	c.Device, c.tapes = n.Device, n.tapes
	return c
}

func sameElement(_ *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
	return in[0].Load(at...)
}
