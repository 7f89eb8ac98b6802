package nn

import (
	"cmp"

	"github.com/kiln/kiln"
)

// suitsInverting holds for a norm that is a weight alone and trains in bf16, whose range is that of f32.
func (n *RMSNorm) suitsInverting(s *kiln.Scope) bool {
	return n != nil && n.Weight != nil && n.Bias == nil && s.Training() && s.Precision() == kiln.BF16
}

// inverted returns the norm of sum = x + residual in bf16, and the sum. The residual may be nil.
// The gradient works back from the result, which the next product keeps anyway, so the sum is not kept.
func (n *RMSNorm) inverted(s *kiln.Scope, x, residual *kiln.Tensor) (y, sum *kiln.Tensor) {
	norm := n.norm(s)
	rows := norm.rowsOf(x)
	out := kiln.Apply(invertedNormOp{n.Epsilon, kiln.BF16},
		rows.elements("x", x), rows.elements("the residual", residual), offZero(rows.columns("the weight", norm.Weight).Cast(kiln.F32)))
	if residual == nil {
		return out[0].Reshape(rows.shape...), x
	}
	return out[0].Reshape(rows.shape...), out[1].Reshape(rows.shape...)
}

// offZero lets a factor be divided out again. What it adds is too small to change
// a sum, yet its multiples keep all their digits.
func offZero(t *kiln.Tensor) *kiln.Tensor {
	const least = 0x1p-60
	return kiln.Where(t.Abs().Less(least), t.Add(2*least), t)
}

// invertedNormOp takes the x, residual and weight of a normOp, and no weight may be zero. It
// returns y in a dtype of its own, and any sum. It saves invStd.
type invertedNormOp struct {
	eps   float64
	dtype kiln.DType
}

func (invertedNormOp) Saved() int { return 1 }

func (op invertedNormOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	norm := normOp{eps: op.eps}
	out := normResultsOf(norm, kiln.Apply(norm, in[0], in[1], nil, in[2], nil))
	return present(out.y.Cast(op.dtype), out.sum, out.invStd)
}

func (invertedNormOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	x, weight := b.Inputs[0], b.Inputs[2]
	var g NormGrads
	if dy := b.Grads[0]; dy != nil {
		op := normBackwardOp{computed: weight.DType(), normed: true, dtypes: [5]kiln.DType{0: x.DType()}}
		if b.Wanted[2] {
			op.dtypes[2] = weight.DType()
		}
		normed := b.Outputs[0].Cast(weight.DType()).Mul(weight.Reciprocal())
		g.X, _, g.Weight, _, _ = normGradsOf(op, kiln.Apply(op, normed, nil, weight, nil, b.Saved[0], dy))
	}
	if len(b.Grads) > 1 {
		g.X = sumOfPresent(g.X, b.Grads[1])
	}
	return []*kiln.Tensor{g.X, g.X, g.Weight}
}

// sumOfPresent adds gradients, of which either may be absent.
func sumOfPresent(a, b *kiln.Tensor) *kiln.Tensor {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return a.Add(b)
}
