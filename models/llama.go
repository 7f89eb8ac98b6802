package models

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Llama is the [Network] of a decoder-only transformer with rotary embeddings, grouped-query attention,
// RMS norms and gated MLPs. It has the tensor names of LlamaForCausalLM in transformers.
type Llama struct {
	Embedding *nn.Embedding `kiln:"model.embed_tokens"`
	Layers    nn.Stack      `kiln:"model.layers"` // each is a *LlamaLayer
	Norm      nn.Layer      `kiln:"model.norm"`
	Head      *nn.Linear    `kiln:"lm_head"`
}

// LlamaLayer is an [nn.Residual] under other names.
type LlamaLayer struct {
	Norm    nn.Layer `kiln:"input_layernorm"`
	Mixer   nn.Mixer `kiln:"self_attn"`
	MLPNorm nn.Layer `kiln:"post_attention_layernorm"`
	MLP     nn.Layer
}

// Forward maps x [B, T, D] to an output of the same shape and the state after it.
func (l *LlamaLayer) Forward(s *kiln.Scope, x *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	return (*nn.Residual)(l).Forward(s, x, state, layout)
}

// ZeroState returns the state at the start of batch sequences.
func (l *LlamaLayer) ZeroState(batch int) nn.State { return l.Mixer.ZeroState(batch) }

// LlamaMLP is an [nn.GatedMLP] whose gate has a matrix of its own.
type LlamaMLP struct{ GateProj, UpProj, DownProj *nn.Linear }

// Forward maps x [..., D] to the same shape.
func (m *LlamaMLP) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	x = s.InPrecision(x)
	return m.DownProj.Forward(s, m.GateProj.Forward(s, x).SiLU().Mul(m.UpProj.Forward(s, x)))
}

// Build returns a [*Llama] initialised as transformers does it: normal matrices and zero biases.
func (c LlamaConfig) Build(s *kiln.Scope) Network {
	matrix := func(shape ...int) *kiln.Var { return kiln.NewVar(s.Normal(kiln.F32, shape...).Mul(c.InitDeviation)) }
	linear := func(bias bool, shape ...int) *nn.Linear {
		l := &nn.Linear{Weight: matrix(shape...)}
		if bias {
			l.Bias = kiln.NewVar(kiln.Zeros(kiln.F32, shape[0]))
		}
		return l
	}
	norm := func() nn.Layer {
		n := nn.NewRMSNorm(c.Width)
		n.Epsilon = c.Epsilon
		return n
	}
	m := &Llama{Embedding: &nn.Embedding{Weight: matrix(c.VocabSize, c.Width)}, Norm: norm()}
	if m.Head = (&nn.Linear{Weight: m.Embedding.Weight}); !c.TieEmbeddings {
		m.Head.Weight = matrix(c.VocabSize, c.Width)
	}
	for range c.Layers {
		attention := nn.NewMultiHeadAttention(kiln.BlankScope(), c.attention())
		for _, l := range nn.Modules[*nn.Linear](attention) {
			*l = *linear(c.AttentionBias, l.Weight.Shape()...)
		}
		m.Layers = append(m.Layers, &LlamaLayer{Norm: norm(), Mixer: attention, MLPNorm: norm(), MLP: &LlamaMLP{
			GateProj: linear(c.MLPBias, c.MLPWidth, c.Width),
			UpProj:   linear(c.MLPBias, c.MLPWidth, c.Width),
			DownProj: linear(c.MLPBias, c.Width, c.MLPWidth),
		}})
	}
	return m
}

// ZeroState returns an empty cache for batch sequences.
func (m *Llama) ZeroState(batch int) nn.State { return m.Layers.ZeroState(batch) }

// Encode maps token ids [B, T] to the residual stream [B, T, D] after the last layer, in at least F32.
func (m *Llama) Encode(s *kiln.Scope, tokens *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	x := m.Embedding.Forward(s, tokens)
	return m.Layers.Forward(inPrecisionOf(m.Head, s), x.Cast(x.DType().Computed()), state, layout)
}

// Logits maps the residual stream [..., D] to logits [..., V].
func (m *Llama) Logits(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return m.Head.Forward(inPrecisionOf(m.Head, s), m.Norm.Forward(s, x))
}

func (m *Llama) output() (nn.Layer, *nn.Linear) { return m.Norm, m.Head }
