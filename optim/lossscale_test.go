package optim_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// slope returns a compiled f16 step on a loss whose gradient in both weights is the step's argument.
// It returns the gradients' norm.
func slope(t *testing.T, d *kiln.Device) (state nn.ParamList, step func(gradient float64) *kiln.Tensor) {
	layer := &nn.Linear{Weight: kiln.NewVar(kiln.Zeros(kiln.F32, 1, 2))}
	opt := optim.NewAdamW(nn.Params(layer), optim.Options{Rate: 1, Epsilon: 1e-30, WeightDecay: 0.5})
	golden.Must(t, nn.To(layer, d))
	compiled := kiln.Compile(func(s *kiln.Scope, gradient *kiln.Tensor) *kiln.Tensor {
		_, norm := opt.Minimize(s, func(s *kiln.Scope) *kiln.Tensor {
			return layer.Forward(s, kiln.Ones(kiln.F32, 2)).Cast(kiln.F32).Mul(gradient)
		})
		return norm
	})
	s := kiln.NewScope(0).WithPrecision(kiln.F16)
	return append(opt.State(), nn.Params(layer)...), func(gradient float64) *kiln.Tensor { return compiled(s, kiln.Scalar(kiln.F32, gradient)) }
}

func requireScale(t *testing.T, state nn.ParamList, want float64) {
	t.Helper()
	if got := state.Values()["adamw.loss_scale"].Item(); got != want {
		t.Errorf("the loss scale is %v, want %v", got, want)
	}
}

func TestGradientsBelowTheRangeOfF16Survive(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		state, step := slope(t, d)
		tensortest.Close(t, "norm", step(0x1p-28).Square(), kiln.Scalar(kiln.F32, 0x1p-55), 1e-6)
		tensortest.Close(t, "weights", state.Values()["weight"], kiln.Full(kiln.F32, -1, 1, 2), 1e-5)
	})
}

func TestOverflowOnlyHalvesTheScale(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		state, step := slope(t, d)
		step(0.25)
		kept := state.Filter(func(p nn.Param) bool { return p.Name != "adamw.loss_scale" && p.Name != "adamw.loss_scale_streak" })
		before := kept.Values()
		for _, scale := range []float64{0x1p15, 0x1p14} { // f16 ends just below 2^16
			if step(2).IsFinite().Item() != 0 {
				t.Error("the norm of a skipped step is finite")
			}
			requireScale(t, state, scale)
		}
		for name, after := range kept.Values() {
			tensortest.Identical(t, name, after, before[name])
		}
		tensortest.Close(t, "norm", step(2).Square(), kiln.Scalar(kiln.F32, 8), 1e-6)
		tensortest.Close(t, "steps", state.Values()["adamw.step"], kiln.Scalar(kiln.I32, 2), 0)
	})
}

func TestScaleDoublesAfter2000GoodSteps(t *testing.T) {
	cpu, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	state, step := slope(t, cpu)
	step(1)
	for range 1999 {
		step(0.125)
	}
	requireScale(t, state, 0x1p15)
	step(0.125)
	step(0.125)
	requireScale(t, state, 0x1p16)
}
