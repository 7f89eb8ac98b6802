package ssm

import (
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Mamba1Config describes a [Mamba1] block. Start from [DefaultMamba1Config]. Comments and error
// messages use the names that the official implementation gives these options.
type Mamba1Config struct {
	Width     int  // d_model
	Expand    int  // expand: the inner width as a multiple of Width
	StateSize int  // d_state
	ConvWidth int  // d_conv
	DtRank    int  // dt_rank: the width through which step sizes are computed; 0 is "auto", ⌈Width/16⌉
	Bias      bool // bias: whether the input and output projections have one
	ConvBias  bool // conv_bias

	// These matter only for initialisation.
	DtRange    [2]float64 // dt_min and dt_max: step sizes start log-uniform in this range
	DtFloor    float64    // dt_init_floor
	DtScale    float64    // dt_scale: the weights of dt_proj start uniform in ±DtScale/√dt_rank
	DtConstant bool       // dt_init is "constant": they all start at the top of that range
}

// DefaultMamba1Config returns the official defaults for a block of the given width.
func DefaultMamba1Config(width int) Mamba1Config {
	return Mamba1Config{
		Width: width, Expand: 2, StateSize: 16, ConvWidth: 4, ConvBias: true,
		DtRange: [2]float64{0.001, 0.1}, DtFloor: 1e-4, DtScale: 1,
	}
}

// Validate reports why no block can be built from c.
func (c Mamba1Config) Validate() error {
	err := checkSizes(
		namedSize{"d_model", c.Width}, namedSize{"expand", c.Expand}, namedSize{"d_state", c.StateSize},
		namedSize{"d_conv", c.ConvWidth}, namedSize{"dt_rank", c.dtRank()},
	)
	switch {
	case err != nil:
		return err
	case !(0 <= c.DtScale && c.DtScale <= math.MaxFloat32):
		return fmt.Errorf("dt_scale is %v, but must be finite and not negative", c.DtScale)
	}
	return checkStepInit(c.DtRange, c.DtFloor)
}

func (c Mamba1Config) inner() int { return c.Expand * c.Width }

func (c Mamba1Config) dtRank() int {
	if c.DtRank == 0 {
		return ceilDiv(c.Width, 16)
	}
	return c.DtRank
}

// Mamba1 is the mixer of Gu and Dao's Mamba, without the norm and residual connection around it. Its
// parameters have the names and shapes of the official checkpoints.
//
// It is an [nn.Mixer] whose state is "conv" [B, K-1, E], the convolution's last inputs, oldest first,
// and "ssm" [B, E, N], in f32 or wider.
type Mamba1 struct {
	InProj     *nn.Linear // to the convolution's input [E] and the gate z [E]
	ConvWeight *kiln.Var  `kiln:"conv1d.weight"` // [E, 1, K]
	ConvBias   *kiln.Var  `kiln:"conv1d.bias"`   // [E], or nil
	XProj      *nn.Linear // to the input of DtProj, B [N] and C [N]
	DtProj     *nn.Linear // to the step sizes [E], before their softplus
	ALog       *kiln.Var  `kiln:"A_log"` // [E, N]
	D          *kiln.Var  `kiln:"D"`     // [E]
	OutProj    *nn.Linear

	config Mamba1Config
}

// NewMamba1 returns a block with the official initialisation. It panics if the config is invalid.
func NewMamba1(s *kiln.Scope, c Mamba1Config) *Mamba1 {
	if err := c.Validate(); err != nil {
		panic(kiln.Errorf("ssm.NewMamba1", "%v", err))
	}
	inner, rank := c.inner(), c.dtRank()
	most := c.DtScale / math.Sqrt(float64(rank))
	least := -most
	if c.DtConstant {
		least = most
	}
	m := &Mamba1{
		InProj:     newLinear(s, c.Width, 2*inner, c.Bias),
		ConvWeight: kiln.NewVar(nn.FanInUniform(s, c.ConvWidth, inner, 1, c.ConvWidth)),
		XProj:      nn.NewLinearNoBias(s, inner, rank+2*c.StateSize),
		DtProj: &nn.Linear{
			Weight: kiln.NewVar(drawUniform(s, least, most, inner, rank)),
			Bias:   kiln.NewVar(drawStepBias(s, c.DtRange, c.DtFloor, inner)),
		},
		ALog:    kiln.NewVar(kiln.Arange(kiln.F32, c.StateSize).Add(1).Log().BroadcastTo(inner, c.StateSize)),
		D:       kiln.NewVar(kiln.Ones(kiln.F32, inner)),
		OutProj: newLinear(s, inner, c.Width, c.Bias),
		config:  c,
	}
	if c.ConvBias {
		m.ConvBias = kiln.NewVar(nn.FanInUniform(s, c.ConvWidth, inner))
	}
	return m
}

// ZeroState returns the state at the start of batch sequences.
func (m *Mamba1) ZeroState(batch int) nn.State {
	c, dtype := m.config, m.InProj.DType()
	return nn.State{
		"conv": kiln.Zeros(dtype, batch, c.ConvWidth-1, c.inner()),
		"ssm":  kiln.Zeros(stateDType(dtype), batch, c.inner(), c.StateSize),
	}
}

// Forward maps u [B, T, D] to an output of the same shape and the state after it.
func (m *Mamba1) Forward(s *kiln.Scope, u *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	c := m.config
	u, layout, restore := enter("Mamba1.Forward", m, c.Width, u, state, layout)
	xz := m.InProj.Forward(s, u).Split(-1, c.inner(), c.inner())
	x, window := CausalConv(xz[0], s.Get(m.ConvWeight).Squeeze(1), optional(s, m.ConvBias), state["conv"], layout)
	selected := m.XProj.Forward(s, x).Split(-1, c.dtRank(), c.StateSize, c.StateSize)

	// The bias sets the scale of a step, so it is not rounded to the precision of the product.
	unbiased := *m.DtProj
	unbiased.Bias = nil
	dt := unbiased.Forward(s, selected[0])
	if layout.Mask != nil {
		dt = kiln.Where(layout.Mask.ExpandDims(2), dt, math.Inf(-1))
	}
	y, h := SelectiveScan(SelectiveInputs{
		X: x, Dt: dt, DtBias: s.Get(m.DtProj.Bias), A: s.Get(m.ALog).Cast(stateDType(x.DType())).Exp().Neg(),
		B: selected[1], C: selected[2], D: s.Get(m.D), Gate: xz[1], State: state["ssm"], Starts: layout.Starts,
	})
	return restore(m.OutProj.Forward(s, y)), nn.State{"conv": window, "ssm": h}
}
