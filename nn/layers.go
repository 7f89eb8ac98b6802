package nn

import (
	"math"

	"github.com/kiln/kiln"
)

// FanInUniform draws f32 values uniformly from ±1/√fanIn, the usual start for the weights and bias
// of a layer whose outputs each sum fanIn products.
func FanInUniform(s *kiln.Scope, fanIn int, shape ...int) *kiln.Tensor {
	bound := 1 / math.Sqrt(float64(fanIn))
	return s.Uniform(kiln.F32, shape...).Mul(2 * bound).Sub(bound)
}

// Linear is an affine map of the last axis.
type Linear struct {
	Weight *kiln.Var // [out, in]
	Bias   *kiln.Var // [out], or nil
}

// NewLinear returns a randomly initialised layer with a bias.
func NewLinear(s *kiln.Scope, in, out int) *Linear {
	l := NewLinearNoBias(s, in, out)
	l.Bias = kiln.NewVar(FanInUniform(s, in, out))
	return l
}

// NewLinearNoBias returns a randomly initialised layer without a bias.
func NewLinearNoBias(s *kiln.Scope, in, out int) *Linear {
	return &Linear{Weight: kiln.NewVar(FanInUniform(s, in, out, in))}
}

// Forward maps x [..., in] to [..., out], in the scope's precision.
func (l *Linear) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	y := s.InPrecision(x).MatMul(s.InPrecision(s.Get(l.Weight)).T())
	if l.Bias == nil {
		return y
	}
	return y.Add(s.InPrecision(s.Get(l.Bias)))
}

// Embedding is a table of vectors.
type Embedding struct {
	Weight *kiln.Var // [count, width]
}

// NewEmbedding returns a table of standard normal values.
func NewEmbedding(s *kiln.Scope, count, width int) *Embedding {
	return &Embedding{Weight: kiln.NewVar(s.Normal(kiln.F32, count, width))}
}

// Forward maps integer ids [...] to their vectors [..., width].
func (e *Embedding) Forward(s *kiln.Scope, ids *kiln.Tensor) *kiln.Tensor {
	return s.Get(e.Weight).Take(0, ids)
}

// RMSNorm scales each of Groups equal runs of the last axis to unit root mean square, then
// multiplies by Weight.
type RMSNorm struct {
	Weight  *kiln.Var // [width]
	Groups  int
	Epsilon float64
}

// NewRMSNorm returns a norm with one group, unit weights and an epsilon of 1e-5.
func NewRMSNorm(width int) *RMSNorm {
	return &RMSNorm{Weight: kiln.NewVar(kiln.Ones(kiln.F32, width)), Groups: 1, Epsilon: 1e-5}
}

// Forward normalises x [..., width]. The result has x's dtype.
func (n *RMSNorm) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return n.Gated(s, x, nil)
}

// Gated normalises x·silu(gate).
func (n *RMSNorm) Gated(s *kiln.Scope, x, gate *kiln.Tensor) *kiln.Tensor {
	return GatedRMSNorm(x, gate, s.Get(n.Weight), n.Groups, n.Epsilon)
}
