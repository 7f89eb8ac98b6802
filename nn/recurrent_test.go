package nn_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

// Encode a batch of two sequences, of 7 and 4 tokens, in both directions.
func ExampleLSTM() {
	s := kiln.NewScope(1)
	lstm := nn.NewLSTM(s, 8, 16, nn.RecurrentConfig{Layers: 2, Bidirectional: true, BatchFirst: true})
	y, state := lstm.Forward(s, s.Normal(kiln.F32, 2, 7, 8), nn.LSTMState{}, kiln.FromSlice([]int32{7, 4}))
	fmt.Println(y.Shape(), state.H.Shape())
	// Output: [2 7 32] [4 2 16]
}

// A recurrentPass calls either layer, with the tensors x, h and c in and y, h and c out.
type recurrentPass func(s *kiln.Scope, in golden.Vectors, tokens *kiln.Tensor) golden.Vectors

var recurrentKinds = []string{"lstm", "gru"}

func newRecurrent(kind string, input, hidden int, o nn.RecurrentConfig) (module any, pass recurrentPass) {
	if kind == "gru" {
		gru := nn.NewGRU(kiln.NewScope(0), input, hidden, o)
		return gru, func(s *kiln.Scope, in golden.Vectors, tokens *kiln.Tensor) golden.Vectors {
			y, h := gru.Forward(s, in["x"], in["h"], tokens)
			return golden.Vectors{"y": y, "h": h}
		}
	}
	lstm := nn.NewLSTM(kiln.NewScope(0), input, hidden, o)
	return lstm, func(s *kiln.Scope, in golden.Vectors, tokens *kiln.Tensor) golden.Vectors {
		y, state := lstm.Forward(s, in["x"], nn.LSTMState{H: in["h"], C: in["c"]}, tokens)
		return golden.Vectors{"y": y, "h": state.H, "c": state.C}
	}
}

func TestRecurrentLayersMatchPyTorch(t *testing.T) {
	v := golden.Read(t, "testdata/recurrent.safetensors")
	cases := []struct {
		name          string
		input, hidden int
		options       nn.RecurrentConfig
		lengths       *kiln.Tensor
	}{
		{"plain", 2, 19, nn.RecurrentConfig{}, nil},
		{"stacked", 3, 4, nn.RecurrentConfig{Layers: 2, Bidirectional: true, BatchFirst: true, Dropout: 0.5}, kiln.FromSlice([]int64{2, 6, 1}).Cast(kiln.I32)},
		{"step", 1, 2, nn.RecurrentConfig{NoBias: true}, nil},
	}
	golden.EachPrecision(t, func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64) {
		if dtype == kiln.F64 {
			tensortest.SkipIfCompilerIsSlow(t, d)
		}
		for _, kind := range recurrentKinds {
			for _, c := range tensortest.Scaled(d, cases, cases[:1]) {
				for _, d := range tensortest.Scaled(d, []*kiln.Device{d, d.Unkerneled()}, []*kiln.Device{d}) {
					module, pass := newRecurrent(kind, c.input, c.hidden, c.options)
					v.Under(kind+"."+c.name+".").Replay(t, d, dtype, tolerance, module, func(s *kiln.Scope, in golden.Vectors) golden.Vectors {
						return pass(s, in, c.lengths)
					})
				}
				if t.Failed() {
					t.Fatalf("in the %s %s", c.name, kind)
				}
			}
		}
	})
}

// recurrentResults returns a pass's outputs and all the gradients of a loss.
func recurrentResults(s *kiln.Scope, module any, x *kiln.Tensor, pass func(s *kiln.Scope, x *kiln.Tensor) golden.Vectors) (all golden.Vectors) {
	input := kiln.NewVar(x)
	params := append(nn.Params(module), nn.Param{Name: "x", Var: input})
	_, grads := s.Grad(params.Vars(), func(s *kiln.Scope) *kiln.Tensor {
		all = pass(s, s.Get(input))
		return all["y"].Cast(kiln.F32).Sin().Sum().Add(all["h"].Sum())
	})
	for i, p := range params {
		all["the gradient of "+p.Name] = grads[i]
	}
	return all
}

func TestRecurrentLayersSkipPaddingAnywhere(t *testing.T) {
	mask, tokens := kiln.FromSlice([]bool{false, true, true, false, true, false}, 6, 1), kiln.FromSlice([]int32{1, 2, 4})
	x := kiln.Where(mask.ExpandDims(2), kiln.NewScope(1).Normal(kiln.F32, 6, 1, 3), math.NaN())
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		for _, kind := range tensortest.Scaled(d, recurrentKinds, recurrentKinds[:1]) {
			module, pass := newRecurrent(kind, 3, 5, nn.RecurrentConfig{Bidirectional: true})
			want := recurrentResults(kiln.NewScope(0), module, x, func(s *kiln.Scope, x *kiln.Tensor) golden.Vectors {
				out := pass(s, golden.Vectors{"x": x.Take(0, tokens)}, nil)
				out["y"] = kiln.Zeros(kiln.F32, 6, 1, 10).IndexAdd(0, tokens, out["y"])
				return out
			})
			for name, got := range recurrentResults(kiln.NewScope(0).On(d), module, x, func(s *kiln.Scope, x *kiln.Tensor) golden.Vectors {
				return pass(s, golden.Vectors{"x": x}, mask)
			}) {
				tensortest.Close(t, kind+": "+name, got, want[name], 2e-5)
			}
		}
	})
}

// The kernels cut the batch and the gates into blocks, which the reference's layers are too small for.
func TestLargeRecurrentLayersMatchTheirDefinition(t *testing.T) {
	tensortest.EachCase(t, []kiln.DType{kiln.F32, kiln.BF16}, func(t *testing.T, d *kiln.Device, precision kiln.DType) {
		if tensortest.Scaled(d, false, true) {
			t.Skip("too slow here")
		}
		tolerance := map[kiln.DType]float64{kiln.F32: 2e-5, kiln.BF16: 0.03}[precision]
		for _, kind := range recurrentKinds {
			module, pass := newRecurrent(kind, 5, 150, nn.RecurrentConfig{})
			x, run := kiln.NewScope(1).Normal(kiln.F32, 3, 53, 5), func(s *kiln.Scope, x *kiln.Tensor) golden.Vectors {
				return pass(s, golden.Vectors{"x": x}, nil)
			}
			want := recurrentResults(kiln.NewScope(0).On(d.Unkerneled()), module, x, run)
			got := recurrentResults(kiln.NewScope(0).On(d).WithPrecision(precision), module, x, run)
			if got["y"].DType() != precision || got["h"].DType() != kiln.F32 {
				t.Errorf("%s: the output is %v and the state %v, want %v and f32", kind, got["y"].DType(), got["h"].DType(), precision)
			}
			for name := range want {
				tensortest.Close(t, kind+": "+name, got[name], want[name], tolerance)
			}
		}
	})
}

func TestRecurrentLayersHaveSecondDerivatives(t *testing.T) {
	r, lengths := rand.New(rand.NewPCG(1, 2)), kiln.FromSlice([]int32{3, 2})
	for _, kind := range recurrentKinds {
		module, pass := newRecurrent(kind, 2, 3, nn.RecurrentConfig{Bidirectional: true})
		nn.Cast(module, kiln.F64)
		vars, s := nn.Params(module).Vars(), kiln.NewScope(0)
		// Among the weights' gradients is that of the recurrence, so they are differentiated as well.
		tensortest.CheckGradients(t, 1, func(in []*kiln.Tensor) []*kiln.Tensor {
			_, grads := s.Grad(vars, func(s *kiln.Scope) *kiln.Tensor {
				return pass(s, golden.Vectors{"x": in[0], "h": in[1]}, lengths)["y"].Sin().Sum()
			})
			return grads
		}, tensortest.Normal(r, 3, 2, 2), tensortest.Normal(r, 2, 2, 3))
	}
}

func TestRecurrentDropoutActsBetweenLayers(t *testing.T) {
	s := kiln.NewScope(0)
	training, x := s.WithTraining(true), s.Normal(kiln.F32, 4, 2, 3)
	two := nn.NewGRU(s, 3, 3, nn.RecurrentConfig{Layers: 2, Dropout: 1})
	second := nn.NewGRU(s, 3, 3, nn.RecurrentConfig{Dropout: 1})
	for _, name := range []string{"weight_ih", "weight_hh", "bias_ih", "bias_hh"} {
		second.RecurrentWeights[name+"_l0"] = two.RecurrentWeights[name+"_l1"]
	}
	got, _ := two.Forward(training, x, nil, nil)
	want, _ := second.Forward(s, kiln.Zeros(kiln.F32, 4, 2, 3), nil, nil)
	tensortest.Close(t, "the output when all is dropped", got, want, 1e-6)
}

func TestEmptySequencesKeepTheirState(t *testing.T) {
	s := kiln.NewScope(0)
	gru, h := nn.NewGRU(s, 3, 4, nn.RecurrentConfig{}), s.Normal(kiln.F32, 1, 2, 4)
	y, last := gru.Forward(s, kiln.Zeros(kiln.F32, 0, 2, 3), h, nil)
	tensortest.Identical(t, "no outputs", y, kiln.Zeros(kiln.F32, 0, 2, 4))
	tensortest.Identical(t, "the state after no steps", last, h)
	_, last = gru.Forward(s, s.Normal(kiln.F32, 5, 2, 3), h, kiln.Zeros(kiln.I32, 2))
	tensortest.Identical(t, "the state after padding", last, h)
	if y, _ = gru.Forward(s, kiln.Zeros(kiln.F32, 5, 0, 3), nil, nil); !slices.Equal(y.Shape(), []int{5, 0, 4}) {
		t.Errorf("an empty batch gives %v", y.Shape())
	}
}

func TestARecurrentPlanDoesNotGrowWithTheLength(t *testing.T) {
	lstm, s := nn.NewLSTM(kiln.NewScope(0), 3, 5, nn.RecurrentConfig{}), kiln.NewScope(0)
	plan := func(length int) (steps, launches int) {
		x := kiln.Ones(kiln.F32, length, 2, 3)
		_, grads := s.Grad(nn.Params(lstm).Vars(), func(s *kiln.Scope) *kiln.Tensor {
			_, state := lstm.Forward(s, x, nn.LSTMState{}, nil)
			return state.H.Sum()
		})
		report, err := kiln.Explain(grads...)
		golden.Must(t, err)
		for _, step := range report.Steps {
			launches += step.Launches
		}
		return len(report.Steps), launches
	}
	short, _ := plan(100)
	if long, launches := plan(1000); long > short+2 || launches > 4*1000+40 {
		t.Errorf("100 tokens take %d steps, and 1000 take %d with %d launches", short, long, launches)
	}
}

func TestRecurrentLayersCompileOnceForAllSizes(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		s := kiln.NewScope(0)
		lstm := nn.NewLSTM(s, 2, 19, nn.RecurrentConfig{})
		golden.Must(t, nn.To(lstm, d))
		tensortest.CompilesOnce(t, d, func(in []*kiln.Tensor) []*kiln.Tensor {
			y, _ := lstm.Forward(s, in[0], nn.LSTMState{}, nil)
			return []*kiln.Tensor{y}
		}, []*kiln.Tensor{s.Normal(kiln.F32, 7, 41, 2)}, []*kiln.Tensor{s.Normal(kiln.F32, 6, 51, 2)})
	})
}

func TestRecurrentMisuseIsNamed(t *testing.T) {
	s := kiln.NewScope(0)
	gru, x := nn.NewGRU(s, 3, 4, nn.RecurrentConfig{}), kiln.Zeros(kiln.F32, 5, 2, 3)
	fails := func(x, state, tokens *kiln.Tensor, phrases ...string) {
		t.Helper()
		golden.Fails(t, kiln.Try(func() {
			y, _ := gru.Forward(s, x, state, tokens)
			y.Bytes()
		}), append(phrases, "GRU.Forward")...)
	}
	fails(x.Index(0, 0), nil, nil, "[2 3]")
	fails(x.Cast(kiln.I32), nil, nil, "floats")
	fails(x, kiln.Zeros(kiln.F32, 2, 4), nil, "[2 4]", "[1 2 4]")
	fails(x, nil, kiln.Zeros(kiln.Bool, 2, 5), "[2 5]", "[5 2]")
	fails(x, nil, kiln.FromSlice([]int32{1, 6}), "length")
	golden.Fails(t, kiln.Try(func() { nn.NewLSTM(s, 3, 0, nn.RecurrentConfig{}) }), "nn.NewLSTM", "positive")
	golden.Fails(t, kiln.Try(func() { nn.NewGRU(s, 3, 4, nn.RecurrentConfig{Dropout: 2}) }), "nn.NewGRU", "dropout")
}
