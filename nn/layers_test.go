package nn_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func TestLinearMapsTheLastAxis(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		l := nn.Linear{Weight: kiln.NewVar(kiln.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 2, 3)), Bias: variable(10, 20)}
		y := l.Forward(kiln.NewScope(0).On(d), kiln.FromSlice([]float32{1, 0, -1, 0, 1, 0}, 2, 1, 3))
		tensortest.Close(t, "y", y, kiln.FromSlice([]float32{8, 18, 12, 25}, 2, 1, 2), 0)
	})
}

func TestLinearStartsUniformInItsFanIn(t *testing.T) {
	w := nn.NewLinear(kiln.NewScope(1), 100, 400).Weight.Value()
	low, high, variance := w.Min().Item(), w.Max().Item(), w.Square().Mean().Item()
	if math.Abs(low+0.1) > 1e-3 || math.Abs(high-0.1) > 1e-3 || math.Abs(variance*300-1) > 0.02 {
		t.Errorf("weights span [%v, %v] with variance %v, want ±0.1 and 1/300", low, high, variance)
	}
}

func TestEmbeddingSumsTheGradientsOfRepeatedIDs(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		s := kiln.NewScope(0).On(d)
		e := nn.NewEmbedding(s, 3, 2)
		_, grads := s.Grad(nn.Params(e).Vars(), func(s *kiln.Scope) *kiln.Tensor {
			return e.Forward(s, kiln.FromSlice([]int32{2, 0, 2})).Sum()
		})
		tensortest.Close(t, "gradient", grads[0], kiln.FromSlice([]float32{1, 1, 0, 0, 2, 2}, 3, 2), 0)
	})
}

func TestRMSNormLayer(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		n := nn.RMSNorm{Weight: variable(1, 10), Groups: 1, Epsilon: 1e-12}
		y := n.Forward(kiln.NewScope(0).On(d), kiln.FromSlice([]float32{3, 4}))
		tensortest.Close(t, "y", y, kiln.FromSlice([]float32{0.848528, 11.31371}), 1e-6)
	})
}

func TestPaddingStartsAtZeroAndGetsNoGradient(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		s := kiln.NewScope(0).On(d)
		e := nn.NewEmbedding(s, 3, 2, 0)
		tensortest.Close(t, "the padding's vector", e.Weight.Value().Index(0, 0), kiln.Zeros(kiln.F32, 2), 0)
		_, grads := s.Grad(nn.Params(e).Vars(), func(s *kiln.Scope) *kiln.Tensor {
			return e.Forward(s, kiln.FromSlice([]int32{2, 0, 2})).Sum()
		})
		tensortest.Close(t, "gradient", grads[0], kiln.FromSlice([]float32{0, 0, 0, 0, 2, 2}, 3, 2), 0)
	})
}

func TestPReLUHasASlopeForEachChannel(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		p := &nn.PReLU{Weight: variable(0.5, 2)}
		y, grads := kiln.NewScope(0).On(d).Grad(nn.Params(p).Vars(), func(s *kiln.Scope) *kiln.Tensor {
			return p.Forward(s, kiln.FromSlice([]float32{-2, 3, -4, -1}, 1, 2, 2)).Sum()
		})
		tensortest.Close(t, "sum", y, kiln.Scalar(kiln.F32, -8), 0)
		tensortest.Close(t, "gradient", grads[0], kiln.FromSlice([]float32{-2, -5}), 0)
	})
}

func ExampleSequential() {
	s := kiln.NewScope(0)
	model := nn.Sequential{nn.NewLinear(s, 4, 16), nn.Func((*kiln.Tensor).GELU), nn.Dropout(0.1), nn.NewLinear(s, 16, 2)}
	fmt.Println(model.Forward(s, kiln.Ones(kiln.F32, 8, 4)).Shape(), nn.Params(model)[2].Name)
	// Output: [8 2] 3.weight
}

func TestLinearWithNoInputsGivesAFiniteBias(t *testing.T) {
	s := kiln.NewScope(0)
	if y := nn.NewLinear(s, 0, 3).Forward(s, kiln.Zeros(kiln.F32, 2, 0)); y.IsFinite().All().Item() == 0 {
		t.Errorf("got %v", y)
	}
}

func TestSequentialNamesANilLayer(t *testing.T) {
	for _, layer := range []nn.Layer{nil, (*nn.Linear)(nil), nn.Func(nil)} {
		layers := nn.Sequential{nn.Func((*kiln.Tensor).ReLU), layer}
		golden.Fails(t, kiln.Try(func() { layers.Forward(kiln.NewScope(0), kiln.Zeros(kiln.F32, 2)) }), "layer 1 is nil")
	}
}

func TestLinearNamesItsWidths(t *testing.T) {
	s := kiln.NewScope(0)
	golden.Fails(t, kiln.Try(func() { nn.NewLinear(s, 3, 1).Forward(s, kiln.Ones(kiln.F32, 3, 2)) }), "[3 2]", "from 3 to 1 takes [..., 3]")
}

func TestLayersWithoutParameters(t *testing.T) {
	s := kiln.NewScope(0)
	x, window := s.Normal(kiln.F32, 2, 3, 4), nn.Pool{Size: []int{2}}
	for _, c := range []struct {
		layer nn.Layer
		want  *kiln.Tensor
	}{
		{nn.ReLU{}, x.ReLU()}, {nn.GELU{}, x.GELU()}, {nn.SiLU{}, x.SiLU()}, {nn.Tanh{}, x.Tanh()}, {nn.Sigmoid{}, x.Sigmoid()},
		{nn.Flatten{}, x.Reshape(2, 12)}, {nn.MaxPooling(window), nn.MaxPool(x, window)}, {nn.AvgPooling(window), nn.AvgPool(x, window)},
	} {
		tensortest.Identical(t, fmt.Sprintf("%T", c.layer), c.layer.Forward(s, x), c.want)
	}
}

func ExampleParamList_String() {
	fmt.Println(nn.Params(nn.Sequential{nn.NewLinear(kiln.NewScope(0), 3, 2), nn.ReLU{}}))
	// Output:
	// 0.weight  f32[2 3]
	// 0.bias    f32[2]
	// 8 elements
}

func TestLinearSplitPadsALargeProductUnseen(t *testing.T) {
	const rows, columns = 8192, 2056
	s := kiln.NewScope(1).WithPrecision(kiln.BF16)
	layer, x := nn.NewLinearNoBias(s, 2, columns), s.Normal(kiln.F32, rows, 2)
	results := func(split func(s *kiln.Scope) []*kiln.Tensor) (last, grad *kiln.Tensor) {
		_, grads := s.Grad([]*kiln.Var{layer.Weight}, func(s *kiln.Scope) *kiln.Tensor {
			last = split(s)[1]
			return last.Cast(kiln.F32).Square().Sum()
		})
		return last, grads[0]
	}
	got, gotGrad := results(func(s *kiln.Scope) []*kiln.Tensor { return layer.Split(s, x, columns-3, 3) })
	want, wantGrad := results(func(s *kiln.Scope) []*kiln.Tensor { return layer.Forward(s, x).Split(-1, columns-3, 3) })
	tensortest.Close(t, "the last part", got, want, 0)
	tensortest.Close(t, "the gradient", gotGrad, wantGrad, 0)
}
