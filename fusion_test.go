package kiln_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

var graphs = flag.Uint64("graphs", 60, "how many random graphs to test")

// Each way of running a graph must give the bits of running one op at a time:
// on the interpreter for any CPU, and on a GPU itself, which sums in its own order.
func TestRandomGraphsAgree(t *testing.T) {
	interpreter, err := kiln.OpenDevice("cpu:interp")
	golden.Must(t, err)
	lazily := func(*kiln.Tensor) {}
	eagerly := func(x *kiln.Tensor) { x.Bytes() }
	inputsOn := func(d *kiln.Device, seed uint64) (inputs []*kiln.Tensor) {
		d = d.Guarded()
		for _, x := range randomInputs(seed) {
			inputs = append(inputs, x.To(d))
		}
		return inputs
	}
	var seeds []uint64
	var interpreted []func() []*kiln.Tensor
	for seed := range *graphs {
		seeds = append(seeds, seed)
		interpreted = append(interpreted, sync.OnceValue(func() []*kiln.Tensor {
			return buildGraph(seed, inputsOn(interpreter.Unfused(), seed), eagerly)
		}))
	}
	tensortest.EachCase(t, seeds, func(t *testing.T, d *kiln.Device, seed uint64) {
		if !strings.HasPrefix(d.Name(), "cpu") && seed >= tensortest.Scaled(d, *graphs/2, *graphs/8) {
			t.Skip("a GPU takes some of the graphs, since it compiles a hundred kernels for each")
		}
		want := interpreted[seed]()
		unfused := buildGraph(seed, inputsOn(d.Unfused(), seed), lazily)
		if tensortest.IsGPU(d) {
			tensortest.Eval(unfused...)
			// Any step may have rounded to bf16, and in the other direction.
			for i, got := range unfused[:3] {
				tensortest.CloseEach(t, fmt.Sprint("result ", i), got, want[i], 4*roundoff[kiln.BF16], 1)
			}
			want = unfused
		}
		requireIdentical(t, "unfused", unfused, want)
		requireIdentical(t, "fused", buildGraph(seed, inputsOn(d, seed), lazily), want)
		compiled := kiln.Compile(func(_ *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor { return buildGraph(seed, in, lazily) })
		requireIdentical(t, "compiled", compiled(kiln.NewScope(0), inputsOn(d, seed)...), want)
	})
}

func requireIdentical(t *testing.T, how string, got, want []*kiln.Tensor) {
	t.Helper()
	tensortest.Eval(got...)
	same := func(a, b float64) bool {
		return math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b)
	}
	for i := range want {
		if !slices.EqualFunc(tensortest.Values(got[i]), tensortest.Values(want[i]), same) {
			t.Fatalf("%s: result %d is\n%v\nwant\n%v", how, i, got[i], want[i])
		}
	}
}

func TestFusionSavesLaunches(t *testing.T) {
	s := kiln.NewScope(1)
	x, y, w, bias := s.Normal(kiln.F32, 64, 48), s.Normal(kiln.F32, 64, 48), s.Normal(kiln.F32, 32, 48), s.Normal(kiln.F32, 32)
	if err := kiln.Eval(x, y, w, bias); err != nil {
		t.Fatal(err)
	}
	splitGrad := func() *kiln.Tensor {
		_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor {
			parts := in[0].Split(1, 16, 32)
			return parts[0].Exp().Sum().Add(parts[1].Sin().Sum())
		}, x)
		return grads[0]
	}
	for _, c := range []struct {
		name    string
		results []*kiln.Tensor
		steps   int
		arena   bool
	}{
		{"a chain", []*kiln.Tensor{x.Mul(y).Add(1).Tanh().Mul(x)}, 1, false},
		{"views", []*kiln.Tensor{x.T().Slice(0, 1, 9).Exp().Flip(1).Reshape(-1).Neg()}, 1, false},
		{"into and out of a reduction", []*kiln.Tensor{x.Sub(y).Square().Mean(1).Sqrt()}, 1, false},
		{"a matmul's epilogue", []*kiln.Tensor{x.MatMul(w.T()).Add(bias).GELU().Reshape(8, 8, 32)}, 1, true},
		{"results that share their input", []*kiln.Tensor{x.Exp(), x.Sin(), x.Add(y)}, 1, false},
		{"a concatenation", []*kiln.Tensor{kiln.Concat(1, x.Exp(), y.Slice(1, 0, 5).Neg())}, 2, false},
		{"the gradient of a split", []*kiln.Tensor{splitGrad()}, 2, false},
	} {
		report, err := kiln.Explain(c.results...)
		if err != nil {
			t.Fatal(err)
		}
		if len(report.Steps) != c.steps || report.ArenaBytes > 0 && !c.arena {
			t.Errorf("%s: want %d steps and no intermediates, got\n%v", c.name, c.steps, report)
		}
	}
}

func TestUnfusedRunsEachOpAlone(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x := kiln.FromSlice([]float32{1, 2, 3}).To(d.Unfused())
		if report, err := kiln.Explain(x.Exp().Add(x).Neg()); err != nil || len(report.Steps) != 3 {
			t.Errorf("want 3 steps, got %v (%v)", report, err)
		}
	})
}

func TestArenaReusesDeadIntermediates(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		const size = 1 << 16
		x := kiln.FromSlice(make([]float32, size), 256, 256).To(d)
		for range 20 {
			x = x.CumSum(0)
		}
		if report, err := kiln.Explain(x); err != nil || report.ArenaBytes > 3*4*size {
			t.Errorf("want room for two intermediates, got %v (%v)", report, err)
		}
	})
}

func TestWritesShareATermWithoutStoringIt(t *testing.T) {
	a, b := kiln.NewVar(kiln.Zeros(kiln.F32, 3)), kiln.NewVar(kiln.Ones(kiln.F32, 3))
	step := kiln.Compile(func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
		term := in[0].Add(s.Get(a)).Mul(s.Get(b))
		s.Set(a, s.Get(a).Add(term))
		s.Set(b, s.Get(b).Sub(term))
		return nil
	})
	s, x := kiln.NewScope(0), kiln.FromSlice([]float32{1, 2, 3})
	step(s, x)
	before := kiln.ReadStats().Launches
	step(s, x)
	if launches := kiln.ReadStats().Launches - before; launches != 1 {
		t.Errorf("a step took %d launches, want 1", launches)
	}
	requireValues(t, "a", a.Value(), 1, -2, -9)
	requireValues(t, "b", b.Value(), 0, 3, 10)
}
