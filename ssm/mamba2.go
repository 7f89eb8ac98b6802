package ssm

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Mamba2 is the mixer of Dao and Gu's Mamba-2, without the norm and residual connection around it.
// Its parameters have the names and shapes of the official checkpoints.
type Mamba2 struct {
	InProj     *nn.Linear // to the gate z [E], the convolution's input [C] and the step size [H]
	ConvWeight *kiln.Var  `kiln:"conv1d.weight"` // [C, 1, K]
	ConvBias   *kiln.Var  `kiln:"conv1d.bias"`   // [C], or nil
	DtBias     *kiln.Var  // [H]
	ALog       *kiln.Var  `kiln:"A_log"` // [H]
	D          *kiln.Var  `kiln:"D"`     // [H]
	Norm       *nn.RMSNorm
	OutProj    *nn.Linear

	config Mamba2Config
}

// Mamba2State is all that a block remembers of the tokens it has seen.
type Mamba2State struct {
	Conv *kiln.Tensor // [B, K-1, C]: the convolution's last inputs, oldest first
	SSM  *kiln.Tensor // [B, H, P, N], in f32 or wider
}

// NewMamba2 returns a block with the official initialisation. It panics if the config is invalid.
func NewMamba2(s *kiln.Scope, c Mamba2Config) *Mamba2 {
	if err := c.Validate(); err != nil {
		panic(kiln.Errorf("ssm.NewMamba2", "%v", err))
	}
	linear := nn.NewLinearNoBias
	if c.Bias {
		linear = nn.NewLinear
	}
	perHead := func(low, high float64) *kiln.Tensor {
		return s.Uniform(kiln.F32, c.heads()).Mul(high - low).Add(low)
	}
	dt := perHead(math.Log(c.DtRange[0]), math.Log(c.DtRange[1])).Exp().Maximum(c.DtFloor)
	m := &Mamba2{
		InProj:     linear(s, c.Width, c.inner()+c.channels()+c.heads()),
		ConvWeight: kiln.NewVar(nn.FanInUniform(s, c.ConvWidth, c.channels(), 1, c.ConvWidth)),
		DtBias:     kiln.NewVar(dt.Add(dt.Neg().Expm1().Neg().Log())), // the inverse of softplus
		ALog:       kiln.NewVar(perHead(c.ARange[0], c.ARange[1]).Log()),
		D:          kiln.NewVar(kiln.Ones(kiln.F32, c.heads())),
		Norm:       nn.NewRMSNorm(c.inner()),
		OutProj:    linear(s, c.inner(), c.Width),
		config:     c,
	}
	m.Norm.Groups = c.Groups
	if c.ConvBias {
		m.ConvBias = kiln.NewVar(nn.FanInUniform(s, c.ConvWidth, c.channels()))
	}
	return m
}

// ZeroState returns the state at the start of a sequence, which nil also stands for.
func (m *Mamba2) ZeroState(batch int) *Mamba2State {
	conv, ssm := m.stateShapes(batch)
	dtype := m.InProj.Weight.DType()
	return &Mamba2State{Conv: kiln.Zeros(dtype, conv...), SSM: kiln.Zeros(stateDType(dtype), ssm...)}
}

// Forward maps u [B, T, D] to an output of the same shape and the state after it.
func (m *Mamba2) Forward(s *kiln.Scope, u *kiln.Tensor, state *Mamba2State) (*kiln.Tensor, *Mamba2State) {
	m.check("Mamba2.Forward", u, 3, state)
	return m.mix(s, u, state)
}

// Step is [Mamba2.Forward] for a single token u [B, D].
func (m *Mamba2) Step(s *kiln.Scope, u *kiln.Tensor, state *Mamba2State) (*kiln.Tensor, *Mamba2State) {
	m.check("Mamba2.Step", u, 2, state)
	y, next := m.mix(s, u.ExpandDims(1), state)
	return y.Squeeze(1), next
}

func (m *Mamba2) mix(s *kiln.Scope, u *kiln.Tensor, state *Mamba2State) (*kiln.Tensor, *Mamba2State) {
	c, batch, length, wide := m.config, u.Dim(0), u.Dim(1), stateDType(u.DType())
	if state == nil {
		state = &Mamba2State{}
	}
	projected := m.InProj.Forward(s, u).Split(-1, c.inner(), c.channels(), c.heads())
	z, xBC, rawDt := projected[0], projected[1], projected[2]

	dt := rawDt.Cast(wide).Add(s.Get(m.DtBias).Cast(wide)).Softplus()
	if c.DtLimit != [2]float64{0, math.Inf(1)} {
		dt = dt.Clip(c.DtLimit[0], c.DtLimit[1])
	}
	// The convolution's output is large and quick to compute again.
	out := kiln.Checkpoint(func() []*kiln.Tensor {
		var convBias *kiln.Tensor
		if m.ConvBias != nil {
			convBias = s.Get(m.ConvBias)
		}
		xBC, window := CausalConv(xBC, s.Get(m.ConvWeight).Squeeze(1), convBias, state.Conv)
		convolved := xBC.Split(-1, c.inner(), c.Groups*c.StateSize, c.Groups*c.StateSize)
		y, h := SSD(SSDInputs{
			X:        convolved[0].Reshape(batch, length, c.heads(), c.HeadWidth),
			B:        convolved[1].Reshape(batch, length, c.Groups, c.StateSize),
			C:        convolved[2].Reshape(batch, length, c.Groups, c.StateSize),
			Dt:       dt,
			LogDecay: dt.Mul(s.Get(m.ALog).Cast(wide).Exp().Neg()),
			D:        s.Get(m.D),
			State:    state.SSM,
		})
		return []*kiln.Tensor{y, window, h}
	})
	y := m.Norm.Gated(s, out[0].Reshape(batch, length, c.inner()), z)
	return m.OutProj.Forward(s, y), &Mamba2State{Conv: out[1], SSM: out[2]}
}

func (m *Mamba2) stateShapes(batch int) (conv, ssm []int) {
	c := m.config
	return []int{batch, c.ConvWidth - 1, c.channels()}, []int{batch, c.heads(), c.HeadWidth, c.StateSize}
}

func (m *Mamba2) check(op string, u *kiln.Tensor, rank int, state *Mamba2State) {
	if u.Rank() != rank || u.Dim(-1) != m.config.Width {
		panic(kiln.Errorf(op, "the input has shape %v, want %d axes of which the last is d_model = %d", u.Shape(), rank, m.config.Width))
	}
	if state == nil {
		return
	}
	if state.Conv == nil || state.SSM == nil {
		panic(kiln.Errorf(op, "the state lacks a tensor; pass a nil state to start a sequence"))
	}
	if conv, ssm := m.stateShapes(u.Dim(0)); !slices.Equal(state.Conv.Shape(), conv) || !slices.Equal(state.SSM.Shape(), ssm) {
		panic(kiln.Errorf(op, "the state has shapes %v and %v, want %v and %v: it comes from another model or batch size",
			state.Conv.Shape(), state.SSM.Shape(), conv, ssm))
	}
}

// stateDType is the dtype of step sizes and states, which 16 bits cannot accumulate.
func stateDType(dtype kiln.DType) kiln.DType {
	if dtype == kiln.F64 {
		return kiln.F64
	}
	return kiln.F32
}
