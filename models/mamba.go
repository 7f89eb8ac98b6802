package models

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Mamba is the [Network] of Mamba-1, 2 and 3, with the tensor names of the official checkpoints.
type Mamba struct {
	Embedding *nn.Embedding `kiln:"backbone.embedding"`
	Layers    nn.Stack      `kiln:"backbone.layers"` // each is an *nn.Residual
	Norm      nn.Layer      `kiln:"backbone.norm_f"`
	Head      *nn.Linear    `kiln:"lm_head"`

	residualInF32 bool
}

// Build returns a [*Mamba] with the official initialisation.
func (c MambaConfig) Build(s *kiln.Scope) Network {
	f := familyOf(c.Mixer)
	width, rows := *f.width, roundUp(c.VocabSize, c.VocabMultiple)
	table := kiln.NewVar(s.Normal(kiln.F32, rows, width).Mul(0.02))
	m := &Mamba{Embedding: &nn.Embedding{Weight: table}, Norm: c.newNorm(width), Head: &nn.Linear{Weight: table}, residualInF32: c.ResidualInF32}
	if !c.TieEmbeddings {
		m.Head = nn.NewLinearNoBias(s, width, rows)
	}
	for i := range c.Layers {
		build := f.build
		if slices.Contains(c.Hybrid.Layers, i) {
			build = func(s *kiln.Scope) (nn.Mixer, *nn.Linear, *nn.Linear) { return c.Hybrid.build(s, width) }
		}
		block, in, out := build(s)
		c.initBranch(s, in, out)
		layer := &nn.Residual{Norm: c.newNorm(width), Mixer: block}
		if c.MLPWidth > 0 {
			mlp := nn.NewGatedMLP(s, width, roundUp(c.MLPWidth, 128))
			c.initBranch(s, mlp.In, mlp.Out)
			layer.MLPNorm, layer.MLP = c.newNorm(width), mlp
		}
		m.Layers = append(m.Layers, layer)
	}
	return m
}

// initBranch zeroes the biases of a residual branch's projections, and scales what it adds so that
// the stream's variance does not depend on the depth.
func (c MambaConfig) initBranch(s *kiln.Scope, in, out *nn.Linear) {
	s.Set(out.Weight, s.Get(out.Weight).Div(math.Sqrt(float64(c.Layers))))
	for _, l := range []*nn.Linear{in, out} {
		if l.Bias != nil {
			l.Bias = kiln.NewVar(kiln.Zeros(kiln.F32, l.Bias.Shape()...))
		}
	}
}

func (c MambaConfig) newNorm(width int) nn.Layer {
	if c.RMSNorm {
		norm := nn.NewRMSNorm(width)
		norm.Epsilon = c.Epsilon
		return norm
	}
	norm := nn.NewLayerNorm(width)
	norm.Epsilon = c.Epsilon
	return norm
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// ZeroState returns the state at the start of batch sequences.
func (m *Mamba) ZeroState(batch int) nn.State { return m.Layers.ZeroState(batch) }

// Encode maps token ids [B, T] to the residual stream [B, T, D] after the last layer.
func (m *Mamba) Encode(s *kiln.Scope, tokens *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	x := m.Embedding.Forward(s, tokens)
	if m.residualInF32 {
		x = x.Cast(x.DType().Computed()) // 16 bits would round away what late layers add
	}
	return m.Layers.Forward(inPrecisionOf(m.Head, s), x, state, layout)
}

// Logits maps the residual stream [..., D] to logits [..., V] over the padded vocabulary.
func (m *Mamba) Logits(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return m.Head.Forward(inPrecisionOf(m.Head, s), m.Norm.Forward(s, x))
}

func (m *Mamba) output() (nn.Layer, *nn.Linear) { return m.Norm, m.Head }

// inPrecisionOf makes a model with 16-bit weights compute in them, though its stream is wider.
func inPrecisionOf(head *nn.Linear, s *kiln.Scope) *kiln.Scope {
	if dtype := head.DType(); s.Precision() == 0 && dtype != dtype.Computed() {
		return s.WithPrecision(dtype)
	}
	return s
}
