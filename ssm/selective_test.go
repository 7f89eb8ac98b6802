package ssm_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/ssm"
)

// selectiveCase is a call of SelectiveScan.
type selectiveCase struct {
	batch, steps, width, size int
	dtype                     kiln.DType // of X, B and C
	optional                  bool       // there are D, a state, starts, a bias and a gate
}

func (c selectiveCase) inputs() []*kiln.Tensor {
	r, wide := rand.New(rand.NewPCG(1, 2)), c.dtype.Computed()
	normal := func(dtype kiln.DType, shape ...int) *kiln.Tensor { return tensortest.Normal(r, shape...).Cast(dtype) }
	in := []*kiln.Tensor{
		normal(c.dtype, c.batch, c.steps, c.width), normal(wide, c.batch, c.steps, c.width).Sub(2).Softplus(),
		normal(wide, c.width, c.size).Exp().Neg(), normal(c.dtype, c.batch, c.steps, c.size), normal(c.dtype, c.batch, c.steps, c.size),
		nil, nil, nil, nil, nil,
	}
	if c.optional {
		in[5], in[6], in[7] = normal(wide, c.width), normal(wide, c.batch, c.width, c.size), randomStarts(r, c.batch, c.steps)
		in[1], in[8], in[9] = normal(c.dtype, c.batch, c.steps, c.width), normal(wide, c.width).Sub(2), normal(c.dtype, c.batch, c.steps, c.width)
	}
	return in
}

func selectiveScan(in []*kiln.Tensor) []*kiln.Tensor {
	y, state := ssm.SelectiveScan(ssm.SelectiveInputs{
		X: in[0], Dt: in[1], A: in[2], B: in[3], C: in[4], D: in[5], State: in[6], Starts: in[7], DtBias: in[8], Gate: in[9],
	})
	return []*kiln.Tensor{y, state}
}

// loops puts the softplus and the gate, if there are any, around scanLoops.
func (c selectiveCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	const dt, bias, gate = 1, 8, 9
	if !c.optional {
		return c.scanLoops(in, outGrads)
	}
	sigmoid := func(v float64) float64 { return 1 / (1 + math.Exp(-v)) }
	raw, dy := in[dt], slices.Clone(outGrads[0])
	in[dt] = make([]float64, len(raw))
	for i, z := range in[gate] {
		v := raw[i] + in[bias][i%c.width]
		in[dt][i], dy[i] = max(v, 0)+math.Log1p(math.Exp(-math.Abs(v))), dy[i]*z*sigmoid(z)
	}
	out, grads = c.scanLoops(in, [][]float64{dy, outGrads[1]})
	for i, z := range in[gate] {
		grads[dt][i] *= sigmoid(raw[i] + in[bias][i%c.width])
		grads[bias][i%c.width] += grads[dt][i]
		grads[gate][i] = outGrads[0][i] * out[0][i] * sigmoid(z) * (1 + z*sigmoid(-z))
		out[0][i] *= z * sigmoid(z)
	}
	return out, grads
}

func (c selectiveCase) scanLoops(in, outGrads [][]float64) (out, grads [][]float64) {
	const x, dt, A, B, C, D, state, starts = 0, 1, 2, 3, 4, 5, 6, 7
	if !c.optional {
		in[D], in[state], in[starts] = make([]float64, c.width), make([]float64, c.batch*c.width*c.size), make([]float64, c.batch*c.steps)
	}
	for _, values := range in {
		grads = append(grads, make([]float64, len(values)))
	}
	y, last, dy := make([]float64, len(in[x])), make([]float64, len(in[state])), outGrads[0]
	for i := range y {
		y[i], grads[x][i] = in[D][i%c.width]*in[x][i], in[D][i%c.width]*dy[i]
		grads[D][i%c.width] += dy[i] * in[x][i]
	}
	for element := range last {
		b, e, n := element/c.size/c.width, element/c.size%c.width, element%c.size
		// step returns where a token's x and B are, and its decay.
		step := func(t int) (i, j int, decay float64) {
			token := b*c.steps + t
			i, j = token*c.width+e, token*c.size+n
			return i, j, (1 - in[starts][token]) * math.Exp(in[dt][i]*in[A][e*c.size+n])
		}
		h := []float64{in[state][element]}
		for t := range c.steps {
			i, j, decay := step(t)
			h = append(h, decay*h[t]+in[dt][i]*in[x][i]*in[B][j])
			y[i] += h[t+1] * in[C][j]
		}
		last[element] = h[c.steps]
		g := outGrads[1][element]
		for t := range slices.Backward(h[1:]) {
			i, j, decay := step(t)
			g += dy[i] * in[C][j]
			grads[C][j] += dy[i] * h[t+1]
			grads[B][j] += g * in[dt][i] * in[x][i]
			grads[x][i] += g * in[dt][i] * in[B][j]
			grads[dt][i] += g * (in[x][i]*in[B][j] + h[t]*decay*in[A][e*c.size+n])
			grads[A][e*c.size+n] += g * h[t] * decay * in[dt][i]
			g *= decay
		}
		grads[state][element] = g
	}
	return [][]float64{y, last}, grads
}

func TestSelectiveScanMatchesLoops(t *testing.T) {
	eachCaseOf(t, 2, []selectiveCase{
		{2, 37, 35, 5, kiln.F32, true},
		{3, 1, 70, 16, kiln.F32, true},
		{1, 96, 128, 16, kiln.F32, false},
		{2, 21, 150, 3, kiln.F64, true},
		{2, 147, 40, 16, kiln.BF16, true}, // three runs on a GPU
		{1, 17, 20, 1, kiln.F16, false},
		{1, 3, 2, 1900, kiln.F32, true},
		{1, 1, 3, 37, kiln.BF16, false},
		{2, 0, 3, 2, kiln.F32, true},
		{0, 4, 3, 2, kiln.F32, true},
		{2, 4, 3, 0, kiln.F32, true},
	}, func(t *testing.T, d *kiln.Device, c selectiveCase) {
		tensortest.MatchesLoops(t, d, selectiveScan, c.loops, c.inputs()...)
	})
}

func TestSelectiveScanKeepsItsBits(t *testing.T) {
	eachCaseOf(t, 0, []selectiveCase{{2, 40, 150, 6, kiln.F32, true}}, func(t *testing.T, d *kiln.Device, c selectiveCase) {
		tensortest.KeepsItsBits(t, d, selectiveScan, c.inputs()...)
	})
}

func TestSelectiveScanHasSecondDerivatives(t *testing.T) {
	in := selectiveCase{2, 18, 3, 2, kiln.F64, true}.inputs()
	tensortest.CheckGradients(t, 2, func(x []*kiln.Tensor) []*kiln.Tensor { return selectiveScan(slices.Insert(slices.Clone(x), 7, in[7])) }, slices.Concat(in[:7], in[8:])...)
}

func TestSelectiveScanCompilesOnceForAllSizes(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		inputs := func(batch, steps int) []*kiln.Tensor {
			return selectiveCase{batch, steps, 35, 5, kiln.F32, true}.inputs()
		}
		tensortest.CompilesOnce(t, d, selectiveScan, inputs(2, 261), inputs(3, 290))
	})
}

// A step so large that the decay underflows gives the token alone, and finite gradients.
func TestSelectiveScanUnderStrongDecay(t *testing.T) {
	c := selectiveCase{2, 37, 35, 5, kiln.F32, true}
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		in := c.inputs()
		in[1] = kiln.Where(in[1].Greater(1), 3000, in[1])
		tensortest.MatchesLoops(t, d, selectiveScan, c.loops, in...)
	})
}

func TestSelectiveScanNeverHoldsAllStates(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		c := selectiveCase{1, tensortest.Scaled(d, 512, 48), 64, 16, kiln.F32, false}
		in := c.inputs()[:5]
		for i, x := range in {
			in[i] = tensortest.OnHost(x).To(d)
		}
		tensortest.Eval(in...)
		kiln.ResetPeak()
		before := kiln.ReadStats().LiveBytes
		_, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor { return selectiveScan(append(in, nil, nil, nil, nil, nil))[:1] }, in, in[:1])
		tensortest.Eval(grads...)
		// Differentiating the definition keeps at least the state of every token.
		if used, states := kiln.ReadStats().PeakBytes-before, int64(4*c.steps*c.width*c.size); used > states/2 {
			t.Errorf("the scan and its gradients took %d bytes, and the states of all tokens take %d", used, states)
		}
	})
}

func TestSelectiveScanContinuesFromAStateThatItOverwrites(t *testing.T) {
	c := selectiveCase{2, 147, 40, 16, kiln.BF16, true}
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		in := c.inputs()
		for i, x := range in {
			in[i] = tensortest.OnHost(x).To(d)
		}
		next := func(state *kiln.Tensor) []*kiln.Tensor {
			return selectiveScan(append(in[:6:6], state, nil, in[8], in[9]))
		}
		want := next(in[6])
		state, s := kiln.NewVar(want[1]), kiln.NewScope(0)
		step := kiln.Compile(func(s *kiln.Scope, _ *kiln.Tensor) *kiln.Tensor {
			out := next(s.Get(state))
			s.Set(state, out[1])
			return out[0]
		})
		for range 2 {
			want = next(want[1])
			tensortest.Identical(t, "y", step(s, in[0]), want[0])
		}
		tensortest.Identical(t, "the state", state.Value(), want[1])
	})
}

func TestSelectiveStepUpdatesItsStateInPlace(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		const steps = 3
		c := selectiveCase{2, 1, 64, 256, kiln.F32, true}
		in := c.inputs()
		for i, x := range in {
			in[i] = tensortest.OnHost(x).To(d)
		}
		state, want := kiln.NewVar(in[6].Neg()), in[6].Neg()
		next := func(state *kiln.Tensor) []*kiln.Tensor {
			return selectiveScan(append(in[:6:6], state, nil, in[8], in[9]))
		}
		step, s := kiln.Compile(func(s *kiln.Scope, _ *kiln.Tensor) *kiln.Tensor {
			out := next(s.Get(state))
			s.Set(state, out[1])
			return out[0]
		}), kiln.NewScope(0)
		for range steps {
			want = next(want)[1]
		}
		tensortest.Eval(want)
		tensortest.Eval(state.Value().Sum())
		kiln.ResetPeak()
		before := kiln.ReadStats().LiveBytes
		for range steps {
			step(s, in[0])
		}
		if used, size := kiln.ReadStats().PeakBytes-before, int64(4*want.Size()); used >= 2*size {
			t.Errorf("steps on a state of %d bytes took %d, enough for a second copy", size, used)
		}
		tensortest.Identical(t, "the state", state.Value(), want)
	})
}

func TestSelectiveScanMisuseIsNamed(t *testing.T) {
	for i, name := range []string{"X", "Dt", "A", "B", "C", "D", "State", "Starts", "DtBias", "Gate"} {
		in := selectiveCase{2, 3, 4, 5, kiln.F32, true}.inputs()
		in[i] = in[i].ExpandDims(0)
		golden.Fails(t, kiln.Try(func() { selectiveScan(in) }), "ssm.SelectiveScan", name, "[1 ")
		if in[i] = in[i].Squeeze(0).Cast(kiln.I32); name != "Starts" {
			golden.Fails(t, kiln.Try(func() { selectiveScan(in) }), name+" must be floats")
		}
	}
	golden.Fails(t, kiln.Try(func() { ssm.SelectiveScan(ssm.SelectiveInputs{}) }), "required")
}
