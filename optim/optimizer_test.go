package optim_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

type stepFunc = func(s *kiln.Scope, grads ...*kiln.Tensor) []*kiln.Tensor

func plainStep(opt *optim.Optimizer) stepFunc {
	return func(s *kiln.Scope, grads ...*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{opt.Step(s, grads)} }
}

func plainAndCompiled(t *testing.T, d *kiln.Device, test func(t *testing.T, stepOf func(*optim.Optimizer) stepFunc)) {
	compiled := func(opt *optim.Optimizer) stepFunc { return kiln.Compile(plainStep(opt)) }
	t.Run("plain", func(t *testing.T) { tensortest.Run(t, d, func() { test(t, plainStep) }) })
	t.Run("compiled", func(t *testing.T) { tensortest.Run(t, d, func() { test(t, compiled) }) })
}

// steps is the length of each run in scripts/training_vectors.py.
const steps = 12

type segmented struct{ Matrix, Vector *kiln.Var }

func (m *segmented) Segments() map[*kiln.Var][]nn.Segment {
	return map[*kiln.Var][]nn.Segment{m.Matrix: {{Rows: 4, Hidden: true}, {Rows: 1}, {}, {Rows: 2, Hidden: true}}}
}

type recipe struct {
	name    string
	make    func(nn.ParamList, optim.Options) *optim.Optimizer
	options optim.Options
}

func (r recipe) String() string { return r.name }

var recipes = []recipe{
	{"sgd", optim.NewSGD, optim.Options{}},
	{"momentum", optim.NewSGD, optim.Options{Momentum: 0.9, Dampening: 0.25}},
	{"nesterov", optim.NewSGD, optim.Options{Momentum: 0.9, Nesterov: true}},
	{"adam", optim.NewAdam, optim.Options{}},
	{"amsgrad", optim.NewAdam, optim.Options{Betas: [2]float64{0.8, 0.5}, AMSGrad: true}},
	{"adamw", optim.NewAdamW, optim.Options{Betas: [2]float64{0.8, 0.95}, Epsilon: 1e-6}},
	{"rmsprop", optim.NewRMSprop, optim.Options{}},
	{"centered", optim.NewRMSprop, optim.Options{Alpha: 0.9, Momentum: 0.5, Centered: true}},
	{"muon", optim.NewMuon, optim.Options{Momentum: 0.8}},
}

func TestOptimizersFollowPyTorch(t *testing.T) {
	v := golden.Read(t, "testdata/optimizers.safetensors")
	golden.EachPrecision(t, func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64) {
		given := func(x *kiln.Tensor) *kiln.Tensor { return tensortest.OnHost(x.Cast(dtype)).To(d) }
		for _, r := range recipes {
			if tensortest.Scaled(d, false, r.name != "adamw" && (r.name != "muon" || dtype != kiln.F32)) {
				continue
			}
			plainAndCompiled(t, d, func(t *testing.T, stepOf func(*optim.Optimizer) stepFunc) {
				params, options := nn.Params(&segmented{kiln.NewVar(given(v["matrix"])), kiln.NewVar(given(v["vector"]))}), r.options
				options.Rate, options.WeightDecay, options.MaxGradNorm = 0.05, 0.1, 4
				options.Schedule, options.Groups = optim.Warmup(3, optim.Constant()), []optim.Group{{Params: params[1:], RateScale: 0.5}}
				s, opt := kiln.NewScope(0).On(d), r.make(params, options)
				step := stepOf(opt)
				for i := range steps {
					if i == 7 { // carry on in a new optimiser, as after a checkpoint
						restored := r.make(params, options)
						golden.Must(t, restored.State().Assign(opt.State().Values()))
						step = stepOf(restored)
					}
					matrix, vector := v["matrix.grad"].Index(0, i), v["vector.grad"].Index(0, i)
					norm := step(s, given(matrix), given(vector))[0]
					tensortest.Close(t, fmt.Sprint(r, "'s norm at step ", i), norm, flat(matrix, vector).Norm(2), tolerance)
					tensortest.Close(t, fmt.Sprint(r, " at step ", i), flat(params[0].Var.Value(), params[1].Var.Value()), v["after/"+r.name].Index(0, i), tolerance)
				}
			})
		}
	})
}

func flat(matrix, vector *kiln.Tensor) *kiln.Tensor {
	return kiln.Concat(0, tensortest.OnHost(matrix).Reshape(-1), tensortest.OnHost(vector))
}

func TestFrozenParametersStayAndCostNothing(t *testing.T) {
	s := kiln.NewScope(0)
	body, head := nn.NewLinearNoBias(s, 2, 2), nn.NewLinearNoBias(s, 2, 1)
	model := nn.Sequential{body, head}
	opt := optim.NewAdamW(nn.Params(model), optim.Options{WeightDecay: 1, Groups: []optim.Group{{Params: nn.Params(body), Frozen: true}}})
	before := nn.Params(model).Values()
	opt.Minimize(s, func(s *kiln.Scope) *kiln.Tensor {
		if !s.Training() {
			t.Error("the loss is not computed in training mode")
		}
		return model.Forward(s, kiln.Ones(kiln.F32, 2))
	})
	tensortest.Identical(t, "the frozen weight", body.Weight.Value(), before["0.weight"])
	if head.Weight.Value().Equal(before["1.weight"]).Any().Item() != 0 {
		t.Error("the head was not trained")
	}
	if state := opt.State().Values(); len(opt.Params()) != 1 || state["adamw.exp_avg.0.weight"] != nil || state["adamw.exp_avg.1.weight"] == nil {
		t.Errorf("the optimiser keeps %v", slices.Sorted(maps.Keys(state)))
	}
}

// A parameter costs each optimiser but Muon one loop for the norm, and one that updates it in place.
func TestCompiledStepsAreFused(t *testing.T) {
	t.Setenv("KILN_FUSE", "1")
	cpu, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	grad := kiln.FromSlice(make([]float32, 4*256), 4, 256)
	for _, r := range recipes[:len(recipes)-1] {
		for _, precision := range []kiln.DType{kiln.F32, kiln.F16} {
			launches := func(params int) int64 {
				vars, grads, options := make([]*kiln.Var, params), make([]*kiln.Tensor, params), r.options
				for i := range vars {
					vars[i], grads[i] = kiln.NewVar(grad), tensortest.OnHost(grad)
				}
				options.WeightDecay, options.MaxGradNorm = 0.1, 1
				opt, before := r.make(nn.Params(vars), options), kiln.ReadStats().Launches
				kiln.Compile(plainStep(opt))(kiln.NewScope(0).On(cpu).WithPrecision(precision), grads...)
				return kiln.ReadStats().Launches - before
			}
			if more := launches(3) - launches(2); more > 2 {
				t.Errorf("%s in %v takes %d launches for a parameter", r, precision, more)
			}
		}
	}
}

func zeros(dtype kiln.DType) nn.ParamList {
	return nn.Params([]*kiln.Var{kiln.NewVar(kiln.Zeros(dtype, 2))})
}

// With a constant gradient, each step of Adam moves a parameter by the learning rate.
func TestSetRateReachesTheNextStep(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, stepOf func(*optim.Optimizer) stepFunc) {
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
		plainAndCompiled(t, d, func(t *testing.T, stepOf func(*optim.Optimizer) stepFunc) {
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
		"Momentum does not apply":  build(optim.Options{Momentum: 0.9}),
		"Nesterov needs Momentum":  func() { optim.NewSGD(params, optim.Options{Nesterov: true}) },
		"only floats":              func() { optim.NewSGD(zeros(kiln.I32), optim.Options{}) },
		"no parameter is a hidden": func() { optim.NewMuon(params, optim.Options{}) },
		"do not divide the rows":   func() { optim.NewMuon(nn.Params(&segmented{Matrix: params[0].Var}), optim.Options{}) },
		"at least 1 steps":         func() { optim.StepDecay(0, 0.5) },
		"the factor is -1":         func() { optim.Exponential(-1) },
		"in two groups":            build(optim.Options{Groups: []optim.Group{{Params: params}, {Params: params}}}),
		"not among the parameters": build(optim.Options{Groups: []optim.Group{{Params: zeros(kiln.F32)}}}),
		"0 gradients for 1":        step(),
		"gradient has shape [1]":   step(kiln.Ones(kiln.F32, 1)),
		"warm-up of 5 steps":       func() { optim.WarmupCosine(5, 4, 0) },
	} {
		golden.Fails(t, kiln.Try(misuse), phrase)
	}
}

func TestNormCoversGradientsOfEveryShape(t *testing.T) {
	var vars []*kiln.Var
	var grads []*kiln.Tensor
	for _, shape := range [][]int{{}, {7}, {3, 2, 150}, {0, 300}, {58, 2}} {
		vars, grads = append(vars, kiln.NewVar(kiln.Zeros(kiln.BF16, shape...))), append(grads, kiln.Full(kiln.BF16, 3, shape...))
	}
	norm := optim.NewSGD(nn.Params(vars), optim.Options{}).Step(kiln.NewScope(0), grads)
	tensortest.Identical(t, "the norm of 1024 threes", norm, kiln.Scalar(kiln.F32, 96))
}

func TestPlainStepsUpdateInPlace(t *testing.T) {
	const size = 1 << 16
	s, weights := kiln.NewScope(0), []*kiln.Var{kiln.NewVar(kiln.Ones(kiln.F32, size))}
	opt, grads := optim.NewAdamW(nn.Params(weights), optim.Options{}), []*kiln.Tensor{kiln.Ones(kiln.F32, size)}
	opt.Step(s, grads)
	before := kiln.ReadStats().LiveBytes
	kiln.ResetPeak()
	opt.Step(s, grads)
	if grown := kiln.ReadStats().PeakBytes - before; grown >= size {
		t.Errorf("a step outside Compile took %d bytes more", grown)
	}
}
