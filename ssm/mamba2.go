package ssm

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Mamba2 is the [nn.Mixer] of Dao and Gu's Mamba-2, without the norm and residual connection around
// it. Its parameters have the names and shapes of the official checkpoints.
//
// Its state holds "conv" [B, K-1, C], the convolution's last inputs, oldest first, and "ssm"
// [B, H, P, N], in f32 or wider.
type Mamba2 struct {
	InProj     *nn.Linear  // to the gate z [E], the convolution's input [C] and the step size [H]
	ConvWeight *kiln.Var   `kiln:"conv1d.weight"` // [C, 1, K]
	ConvBias   *kiln.Var   `kiln:"conv1d.bias"`   // [C], or nil
	DtBias     *kiln.Var   // [H]
	ALog       *kiln.Var   `kiln:"A_log"` // [H]
	D          *kiln.Var   `kiln:"D"`     // [H], or [E]
	Norm       *nn.RMSNorm // or nil
	OutProj    *nn.Linear

	config Mamba2Config
}

// NewMamba2 returns a block with the official initialisation. It panics if the config is invalid.
func NewMamba2(s *kiln.Scope, c Mamba2Config) *Mamba2 {
	if err := c.Validate(); err != nil {
		panic(kiln.Errorf("ssm.NewMamba2", "%v", err))
	}
	skips, convBound := c.heads(), c.ConvInit
	if c.DPerChannel {
		skips = c.scanned()
	}
	if convBound == 0 {
		convBound = 1 / math.Sqrt(float64(c.ConvWidth))
	}
	m := &Mamba2{
		DtBias:     kiln.NewVar(drawStepBias(s, c.DtRange, c.DtFloor, c.heads())),
		InProj:     newLinear(s, c.Width, 2*c.bypassed()+c.scanned()+c.channels()+c.heads(), c.Bias),
		ConvWeight: kiln.NewVar(drawUniform(s, -convBound, convBound, c.channels(), 1, c.ConvWidth)),
		ALog:       kiln.NewVar(drawUniform(s, c.ARange[0], c.ARange[1], c.heads()).Log()),
		D:          kiln.NewVar(kiln.Ones(kiln.F32, skips)),
		OutProj:    newLinear(s, c.inner(), c.Width, c.Bias),
		config:     c,
	}
	if c.Norm {
		m.Norm = nn.NewRMSNorm(c.scanned())
		m.Norm.Groups = c.Groups
	}
	if c.ConvBias {
		m.ConvBias = kiln.NewVar(nn.FanInUniform(s, c.ConvWidth, c.channels()))
	}
	return m
}

// ZeroState returns the state at the start of batch sequences.
func (m *Mamba2) ZeroState(batch int) nn.State {
	c, dtype := m.config, m.InProj.DType()
	return nn.State{
		"conv": kiln.Zeros(dtype, batch, c.ConvWidth-1, c.channels()),
		"ssm":  kiln.Zeros(stateDType(dtype), batch, c.heads(), c.HeadWidth, c.StateSize),
	}
}

// Forward maps u [B, T, D] to an output of the same shape and the state after it.
func (m *Mamba2) Forward(s *kiln.Scope, u *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	c := m.config
	u, layout, restore := enter("Mamba2.Forward", m, c.Width, u, state, layout)
	projected := m.InProj.Split(s, u, c.bypassed(), c.bypassed(), c.scanned(), c.channels(), c.heads())
	z0, x0, z, xBC := projected[0], projected[1], projected[2], projected[3]

	wide := stateDType(u.DType())
	dt := projected[4].Cast(wide).Add(s.Get(m.DtBias).Cast(wide)).Softplus()
	if c.DtLimit != [2]float64{0, math.Inf(1)} {
		dt = dt.Clip(c.DtLimit[0], c.DtLimit[1])
	}
	out := checkpointUnlessNarrow(xBC.DType(), func() []*kiln.Tensor {
		xBC, window := CausalConv(xBC, s.Get(m.ConvWeight).Squeeze(1), optional(s, m.ConvBias), state["conv"], layout)
		y, h := m.scan(s, xBC, dt, state["ssm"], layout)
		return []*kiln.Tensor{y, window, h}
	})
	next := nn.State{"conv": out[1], "ssm": out[2]}
	if m.Norm != nil && !c.NormBeforeGate && c.bypassed() == 0 {
		return restore(m.Norm.Projected(s, out[0], z, m.OutProj)), next
	}
	y := m.gate(s, out[0], z)
	if c.bypassed() > 0 {
		y = kiln.Concat(-1, z0.SiLU().Mul(x0), y)
	}
	return restore(m.OutProj.Forward(s, y)), next
}

// checkpointUnlessNarrow is for the convolution's output, which is large and quick to compute again. In
// 16 bits it is half as large, and no longer quick beside the matrix products.
func checkpointUnlessNarrow(dtype kiln.DType, f func() []*kiln.Tensor) []*kiln.Tensor {
	if dtype.Size() == 2 {
		return f()
	}
	return kiln.Checkpoint(f)
}

// scan maps the convolution's output [B, T, C] to [B, T, E] and the last state.
func (m *Mamba2) scan(s *kiln.Scope, xBC, dt, state *kiln.Tensor, layout nn.Layout) (y, last *kiln.Tensor) {
	c, batch, length := m.config, xBC.Dim(0), xBC.Dim(1)
	parts := xBC.Split(-1, c.scanned(), c.Groups*c.StateSize, c.Groups*c.StateSize)
	in := SSDInputs{
		X:     parts[0].Reshape(batch, length, c.heads(), c.HeadWidth),
		B:     parts[1].Reshape(batch, length, c.Groups, c.StateSize),
		C:     parts[2].Reshape(batch, length, c.Groups, c.StateSize),
		State: state,
	}
	in.Dt, in.LogDecay = applyLayout(layout, dt, dt.Mul(s.Get(m.ALog).Cast(dt.DType()).Exp().Neg()))
	if !c.DPerChannel {
		in.D = s.Get(m.D)
	}
	y, last = SSD(in)
	y = y.Reshape(batch, length, c.scanned())
	if c.DPerChannel {
		y = parts[0].MulAdd(s.Get(m.D), y).Cast(y.DType())
	}
	return y, last
}

func (m *Mamba2) gate(s *kiln.Scope, y, z *kiln.Tensor) *kiln.Tensor {
	switch {
	case m.Norm == nil:
		return y.Mul(z.SiLU())
	case m.config.NormBeforeGate:
		return m.Norm.Forward(s, y).Mul(z.SiLU())
	}
	return m.Norm.Gated(s, y, z)
}
