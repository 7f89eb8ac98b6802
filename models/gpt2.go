package models

import (
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// GPT2 is the [Network] of a decoder-only transformer with learned positions, layer norms and GELU. It
// has the tensor names of GPT2LMHeadModel in transformers, which stores the layers' matrices transposed.
type GPT2 struct {
	Embedding *nn.Embedding `kiln:"transformer.wte"`
	Positions *nn.Embedding `kiln:"transformer.wpe"`
	Dropout   nn.Dropout
	Layers    nn.Stack   `kiln:"transformer.h"` // each is a *GPT2Layer
	Norm      nn.Layer   `kiln:"transformer.ln_f"`
	Head      *nn.Linear `kiln:"lm_head"`

	context int
}

// GPT2Layer is an [nn.Residual] under other names.
type GPT2Layer struct {
	Norm    nn.Layer `kiln:"ln_1"`
	Mixer   nn.Mixer `kiln:"attn"`
	MLPNorm nn.Layer `kiln:"ln_2"`
	MLP     nn.Layer
}

// Forward maps x [B, T, D] to an output of the same shape and the state after it.
func (l *GPT2Layer) Forward(s *kiln.Scope, x *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	return (*nn.Residual)(l).Forward(s, x, state, layout)
}

// ZeroState returns the state at the start of batch sequences.
func (l *GPT2Layer) ZeroState(batch int) nn.State { return l.Mixer.ZeroState(batch) }

// GPT2Attention is causal self-attention with one projection to the queries, keys and values.
type GPT2Attention struct {
	In      *nn.Linear `kiln:"c_attn"`
	Heads   nn.CausalAttention
	Out     *nn.Linear `kiln:"c_proj"`
	Dropout nn.Dropout
}

// Forward maps x [B, T, D] to an output of the same shape and the state after it.
func (a *GPT2Attention) Forward(s *kiln.Scope, x *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	x, layout, restore := layout.Compact("GPT2Attention.Forward", x)
	y, next := a.Heads.Forward(s, a.In.Forward(s, x), state, layout)
	return restore(a.Dropout.Forward(s, a.Out.Forward(s, y))), next
}

// ZeroState returns an empty cache for batch sequences.
func (a *GPT2Attention) ZeroState(batch int) nn.State {
	return a.Heads.ZeroState(a.In.DType(), batch)
}

// GPT2MLP is a perceptron with one hidden layer.
type GPT2MLP struct {
	In         *nn.Linear `kiln:"c_fc"`
	Activation nn.Func
	Out        *nn.Linear `kiln:"c_proj"`
	Dropout    nn.Dropout
}

// Forward maps x [..., D] to the same shape.
func (m *GPT2MLP) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return m.Dropout.Forward(s, m.Out.Forward(s, m.Activation(m.In.Forward(s, x))))
}

// Build returns a [*GPT2] initialised as transformers does it: normal matrices, smaller where they add
// to the residual stream, and zero biases.
func (c GPT2Config) Build(s *kiln.Scope) Network {
	matrix := func(rows, columns int, scale float64) *kiln.Var {
		return kiln.NewVar(s.Normal(kiln.F32, rows, columns).Mul(scale * c.InitDeviation))
	}
	linear := func(in, out int, scale float64) *nn.Linear {
		return &nn.Linear{Weight: matrix(out, in, scale), Bias: kiln.NewVar(kiln.Zeros(kiln.F32, out))}
	}
	norm := func() nn.Layer {
		n := nn.NewLayerNorm(c.Width)
		n.Epsilon = c.Epsilon
		return n
	}
	m := &GPT2{
		Embedding: &nn.Embedding{Weight: matrix(c.VocabSize, c.Width, 1)}, Positions: &nn.Embedding{Weight: matrix(c.Context, c.Width, 1)},
		Dropout: nn.Dropout(c.EmbeddingDropout), Norm: norm(), context: c.Context,
	}
	if m.Head = (&nn.Linear{Weight: m.Embedding.Weight}); !c.TieEmbeddings {
		m.Head.Weight = matrix(c.VocabSize, c.Width, 1)
	}
	small, dropout := 1/math.Sqrt(2*float64(c.Layers)), nn.Dropout(c.ResidualDropout)
	for i := range c.Layers {
		m.Layers = append(m.Layers, &GPT2Layer{
			Norm: norm(), MLPNorm: norm(),
			Mixer: &GPT2Attention{linear(c.Width, 3*c.Width, 1), nn.NewCausalAttention(c.attention(i)), linear(c.Width, c.Width, small), dropout},
			MLP:   &GPT2MLP{linear(c.Width, c.hidden(), 1), activations[c.Activation], linear(c.hidden(), c.Width, small), dropout},
		})
	}
	return m
}

// ZeroState returns an empty cache for batch sequences.
func (m *GPT2) ZeroState(batch int) nn.State { return m.Layers.ZeroState(batch) }

// Encode maps token ids [B, T] to the residual stream [B, T, D] after the last layer, in at least F32.
func (m *GPT2) Encode(s *kiln.Scope, tokens *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	x := m.Embedding.Forward(s, tokens)
	x = x.Cast(x.DType().Computed()).Add(m.Positions.Forward(s, m.positions(tokens.Dim(1), state, layout)))
	return m.Layers.Forward(inPrecisionOf(m.Head, s), m.Dropout.Forward(s, x), state, layout)
}

// positions returns each token's place in its sequence, which the first layer's cache has counted so far.
func (m *GPT2) positions(length int, state nn.State, layout nn.Layout) *kiln.Tensor {
	positions := positionsIn(layout, length)
	if held, start := state["0.length"], state["0.start"]; held != nil && start != nil {
		earlier := held.Sub(start).ExpandDims(1)
		if layout.Starts != nil {
			earlier = kiln.Where(layout.Starts.CumSum(1).Equal(0), earlier, 0)
		}
		if layout.Mask != nil {
			earlier = kiln.Where(layout.Mask, earlier, 0)
		}
		positions = positions.Add(earlier)
	}
	return positions.Require(positions.Less(m.context), fmt.Sprintf("a sequence has outgrown the model's context of %d tokens", m.context))
}

// Logits maps the residual stream [..., D] to logits [..., V].
func (m *GPT2) Logits(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return m.Head.Forward(inPrecisionOf(m.Head, s), m.Norm.Forward(s, x))
}

func (m *GPT2) output() (nn.Layer, *nn.Linear) { return m.Norm, m.Head }
