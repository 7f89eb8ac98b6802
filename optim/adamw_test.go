package optim_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

type stepFunc = func(s *kiln.Scope, grads ...*kiln.Tensor) []*kiln.Tensor

func plainAndCompiled(t *testing.T, d *kiln.Device, test func(t *testing.T, stepOf func(*optim.AdamW) stepFunc)) {
	plain := func(opt *optim.AdamW) stepFunc {
		return func(s *kiln.Scope, grads ...*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{opt.Step(s, grads)} }
	}
	compiled := func(opt *optim.AdamW) stepFunc { return kiln.Compile(plain(opt)) }
	t.Run("plain", func(t *testing.T) { tensortest.Run(t, d, func() { test(t, plain) }) })
	t.Run("compiled", func(t *testing.T) { tensortest.Run(t, d, func() { test(t, compiled) }) })
}

func TestAdamWFollowsPyTorch(t *testing.T) {
	v := golden.Read(t, "testdata/adamw.safetensors")
	golden.EachPrecision(t, func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64) {
		plainAndCompiled(t, d, func(t *testing.T, stepOf func(*optim.AdamW) stepFunc) {
			params := nn.Params(struct{ Matrix, Vector *kiln.Var }{
				kiln.NewVar(v["start.matrix"].Cast(dtype).To(d)), kiln.NewVar(v["start.vector"].Cast(dtype).To(d)),
			})
			options := optim.Options{
				Rate: 0.05, Betas: [2]float64{0.8, 0.95}, Epsilon: 1e-6, WeightDecay: 0.1, MaxGradNorm: 1,
				Schedule: optim.WarmupCosine(3, 12, 0.1),
				Groups:   []optim.Group{{Params: params[1:], RateScale: 0.5}},
			}
			s, opt := kiln.NewScope(0).On(d), optim.NewAdamW(params, options)
			step := stepOf(opt)
			for i := range 12 {
				if i == 7 { // carry on in a new optimiser, as after a checkpoint
					restored := optim.NewAdamW(params, options)
					golden.Must(t, restored.State().Assign(opt.State().Values()))
					step = stepOf(restored)
				}
				norm := step(s, v["grad.matrix"].Index(0, i).Cast(dtype), v["grad.vector"].Index(0, i).Cast(dtype))[0]
				tensortest.Close(t, fmt.Sprint("norm at step ", i), norm, v["norm"].Index(0, i), tolerance)
				for _, p := range params {
					tensortest.Close(t, fmt.Sprint(p.Name, " at step ", i), p.Var.Value(), v["after."+p.Name].Index(0, i), tolerance)
				}
			}
		})
	})
}

func zeros(dtype kiln.DType) nn.ParamList {
	return nn.Params([]*kiln.Var{kiln.NewVar(kiln.Zeros(dtype, 2))})
}

// With a constant gradient, each step of Adam moves a parameter by the learning rate.
func TestSetRateReachesTheNextStep(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, stepOf func(*optim.AdamW) stepFunc) {
			for _, dtype := range []kiln.DType{kiln.F32, kiln.BF16} {
				s, params := kiln.NewScope(0).On(d), zeros(dtype)
				opt := optim.NewAdamW(params, optim.Options{Rate: 1})
				step, grad := stepOf(opt), kiln.FromSlice([]float32{3, -5}).Cast(dtype)
				step(s, grad)
				opt.SetRate(s, 0.25)
				step(s, grad)
				tensortest.Close(t, dtype.String(), params[0].Var.Value(), kiln.FromSlice([]float32{-1.25, 1.25}), 1e-6)
			}
		})
	})
}

func TestNonFiniteGradientChangesNothing(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, stepOf func(*optim.AdamW) stepFunc) {
			s, params := kiln.NewScope(0).On(d), zeros(kiln.F32)
			opt := optim.NewAdamW(params, optim.Options{})
			step, all := stepOf(opt), append(opt.State(), params...)
			step(s, kiln.Ones(kiln.F32, 2))
			before := all.Values()
			for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
				golden.Fails(t, kiln.Try(func() { step(s, kiln.FromSlice([]float32{1, float32(bad)})) }), "gradients are not finite")
			}
			for name, after := range all.Values() {
				tensortest.Close(t, name, after, before[name], 0)
			}
		})
	})
}

func TestWarmupCosineEnds(t *testing.T) {
	steps := kiln.FromSlice([]float64{0, 1, 2, 4, 6, 100})
	tensortest.Close(t, "with warm-up", optim.WarmupCosine(2, 6, 0.2)(steps), kiln.FromSlice([]float64{0.5, 1, 1, 0.6, 0.2, 0.2}), 1e-15)
	tensortest.Close(t, "without", optim.WarmupCosine(0, 2, 0)(steps), kiln.FromSlice([]float64{1, 0.5, 0, 0, 0, 0}), 1e-15)
}

func TestMisuseIsNamed(t *testing.T) {
	params := zeros(kiln.F32)
	build := func(o optim.Options) func() { return func() { optim.NewAdamW(params, o) } }
	step := func(grads ...*kiln.Tensor) func() {
		return func() { optim.NewAdamW(params, optim.Options{}).Step(kiln.NewScope(0), grads) }
	}
	for phrase, misuse := range map[string]func(){
		"no parameters":            func() { optim.NewAdamW(nil, optim.Options{}) },
		"Rate is -1":               build(optim.Options{Rate: -1}),
		"Betas[1] is 1":            build(optim.Options{Betas: [2]float64{0.9, 1}}),
		"in two groups":            build(optim.Options{Groups: []optim.Group{{Params: params}, {Params: params}}}),
		"not among the parameters": build(optim.Options{Groups: []optim.Group{{Params: zeros(kiln.F32)}}}),
		"0 gradients for 1":        step(),
		"gradient has shape [1]":   step(kiln.Ones(kiln.F32, 1)),
		"warm-up of 5 steps":       func() { optim.WarmupCosine(5, 4, 0) },
	} {
		golden.Fails(t, kiln.Try(misuse), phrase)
	}
}
