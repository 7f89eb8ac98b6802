package nn

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// GatedRMSNorm returns u / sqrt(mean(u²) + eps) * weight, where u is x * silu(gate), or just
// x if the gate is nil. The mean is taken over each of groups equal runs of the last axis.
// The gate has the shape of x, [..., D], and the weight is [D]. The result has the dtype of
// x, and is computed in F32, or in F64 if any input has it.
func GatedRMSNorm(x, gate, weight *kiln.Tensor, groups int, eps float64) *kiln.Tensor {
	const op = "nn.GatedRMSNorm"
	switch {
	case x == nil || weight == nil:
		misuse(op, "x and the weight cannot be nil")
	case !x.DType().IsFloat() || !weight.DType().IsFloat():
		misuse(op, "x and the weight must be floats, not %v and %v", x.DType(), weight.DType())
	case x.Rank() == 0 || weight.Rank() != 1 || weight.Dim(0) != x.Dim(-1):
		misuse(op, "the weight must be a vector as long as the last axis of x, but has shape %v where x has %v", weight.Shape(), x.Shape())
	case gate != nil && (!gate.DType().IsFloat() || !slices.Equal(gate.Shape(), x.Shape())):
		misuse(op, "the gate must be floats of the shape of x, %v, not %v%v", x.Shape(), gate.DType(), gate.Shape())
	case groups < 1 || x.Dim(-1) == 0 || x.Dim(-1)%groups != 0:
		misuse(op, "a last axis of %d cannot be cut into %d equal groups", x.Dim(-1), groups)
	case !(eps >= 0) || math.IsInf(eps, 1):
		misuse(op, "eps must be finite and not negative, but is %v", eps)
	}
	rows, width := x.Size()/x.Dim(-1), x.Dim(-1)/groups
	if gate != nil {
		gate = gate.Reshape(rows, groups, width)
	}
	return kiln.Apply(rmsNormOp{eps}, x.Reshape(rows, groups, width), gate, weight.Reshape(groups, width))[0].Reshape(x.Shape()...)
}

// rmsNormOp takes x and an optional gate [rows, groups, width], and a weight [groups, width].
// It saves the reciprocal root mean squares [rows, groups].
type rmsNormOp struct{ eps float64 }

func (rmsNormOp) Saved() int { return 1 }

func (op rmsNormOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, gate, weight := in[0], in[1], in[2]
	computed := max(x.DType(), weight.DType()).Computed()
	if gate != nil {
		computed = max(computed, gate.DType())
	}
	u := x.Cast(computed)
	if gate != nil {
		u = u.Mul(gate.Cast(computed).SiLU())
	}
	scale := u.Square().Mean(2).Add(op.eps).Rsqrt()
	return []*kiln.Tensor{u.Mul(scale.ExpandDims(2)).Mul(weight.Cast(computed)).Cast(x.DType()), scale}
}
