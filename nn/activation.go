package nn

import (
	"slices"

	"github.com/kiln/kiln"
)

// The commonest activations as layers, as in Sequential{first, ReLU{}, second}. [Func] makes any other.
type (
	ReLU    struct{}
	GELU    struct{}
	SiLU    struct{}
	Tanh    struct{}
	Sigmoid struct{}
)

// Forward returns x.ReLU().
func (ReLU) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.ReLU() }

// Forward returns x.GELU().
func (GELU) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.GELU() }

// Forward returns x.SiLU().
func (SiLU) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.SiLU() }

// Forward returns x.Tanh().
func (Tanh) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Tanh() }

// Forward returns x.Sigmoid().
func (Sigmoid) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Sigmoid() }

// PReLU is a leaky ReLU that learns its slope.
type PReLU struct {
	Weight *kiln.Var // a slope for each channel, or one for all
}

// NewPReLU returns a layer whose slopes are 0.25.
func NewPReLU(channels int) *PReLU {
	return &PReLU{Weight: kiln.NewVar(kiln.Full(kiln.F32, 0.25, channels))}
}

// Forward applies the slopes to x [N, channels, ...], or a single slope to any x. It keeps x's dtype.
func (p *PReLU) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	slopes := s.Get(p.Weight)
	var shape []int
	if channels := slopes.Size(); channels != 1 {
		if x.Rank() < 2 || x.Dim(1) != channels {
			panic(kiln.Errorf("nn.PReLU", "x has shape %v, want [N, %d, ...]", x.Shape(), channels))
		}
		shape = append([]int{channels}, slices.Repeat([]int{1}, x.Rank()-2)...)
	}
	return x.LeakyReLU(slopes.Reshape(shape...)).Cast(x.DType())
}
