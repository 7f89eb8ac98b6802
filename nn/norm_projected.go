package nn

import (
	"slices"

	"github.com/kiln/kiln"
)

// Projected returns l.Forward(s, n.Gated(s, x, gate)). If both layers are a weight alone, training does
// not keep what passes between them: the norm's backward pass, which has it at hand, writes it again.
func (n *RMSNorm) Projected(s *kiln.Scope, x, gate *kiln.Tensor, l *Linear) *kiln.Tensor {
	norm := n.norm(s)
	rows, matrix := norm.rowsOf(x), s.InPrecision(s.Get(l.Weight))
	if gate == nil || n.Weight == nil || n.Bias != nil || !l.isPlainFor(x, matrix) || matrix.Dim(1) != x.Dim(-1) {
		return l.Forward(s, n.Gated(s, x, gate))
	}
	y := kiln.Apply(projectedNormOp{n.Epsilon},
		rows.elements("x", x), rows.elements("the gate", gate), rows.columns("the weight", norm.Weight), matrix)[0]
	return y.Reshape(append(slices.Clone(rows.shape[:x.Rank()-1]), matrix.Dim(0))...)
}

// projectedNormOp takes the x, gate and weight of a normOp, and a matrix [out, groups·width]. It saves invStd.
type projectedNormOp struct{ eps float64 }

func (projectedNormOp) Saved() int { return 1 }

func (op projectedNormOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	norm := normOp{eps: op.eps}
	out := normResultsOf(norm, kiln.Apply(norm, in[0], nil, in[1], in[2], nil))
	return []*kiln.Tensor{out.y.Flatten(1, 2).MatMul(in[3].T()), out.invStd}
}

func (projectedNormOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	x, gate, weight, matrix, g := b.Inputs[0], b.Inputs[1], b.Inputs[2], b.Inputs[3], b.Grads[0]
	op := normBackwardOp{computed: computedFor(x, gate, weight), dtypes: [5]kiln.DType{x.DType(), gate.DType(), weight.DType(), 0, x.DType()}}
	dx, dGate, dWeight, _, y := normGradsOf(op, kiln.Apply(op, x, gate, weight, nil, b.Saved[0], g.MatMul(matrix).Reshape(x.Shape()...)))
	return []*kiln.Tensor{dx, dGate, dWeight, g.T().MatMul(y.Flatten(1, 2))}
}
