package nn_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func ExampleGatedRMSNorm() {
	x, weight := kiln.FromSlice([]float32{3, 4, 30, 40}), kiln.Ones(kiln.F32, 4)
	fmt.Printf("%.3f\n", kiln.Values[float32](nn.GatedRMSNorm(x, nil, weight, 2, 1e-5)))
	// Output: [0.849 1.131 0.849 1.131]
}

// normCase is a call of GatedRMSNorm.
type normCase struct {
	rows, groups, width int
	x, gate, weight     kiln.DType
}

const (
	noGate  = kiln.Bool
	normEps = 0.1 // large enough that misplacing it shows
)

func (c normCase) inputs() []*kiln.Tensor {
	r, columns := rand.New(rand.NewPCG(1, 2)), c.groups*c.width
	in := []*kiln.Tensor{tensortest.Normal(r, c.rows, columns).Cast(c.x), nil, tensortest.Normal(r, columns).Cast(c.weight)}
	if c.gate != noGate {
		in[1] = tensortest.Normal(r, c.rows, columns).Cast(c.gate)
	}
	return in
}

func (c normCase) call(in []*kiln.Tensor) []*kiln.Tensor {
	return []*kiln.Tensor{nn.GatedRMSNorm(in[0], in[1], in[2], c.groups, normEps)}
}

func (c normCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	x, gate, weight, dy := in[0], in[1], in[2], outGrads[0]
	y, dx, dGate, dWeight := make([]float64, len(x)), make([]float64, len(x)), make([]float64, len(x)), make([]float64, len(weight))
	opening := func(i int) (silu, slope float64) {
		if gate == nil {
			return 1, 0
		}
		e := math.Exp(-gate[i])
		return gate[i] / (1 + e), (1 + e + gate[i]*e) / ((1 + e) * (1 + e))
	}
	for first := 0; first < len(x); first += c.width {
		variance, dot := normEps, 0.0
		for i := first; i < first+c.width; i++ {
			silu, _ := opening(i)
			variance += x[i] * silu * x[i] * silu / float64(c.width)
			dot += x[i] * silu * weight[i%len(weight)] * dy[i] / float64(c.width)
		}
		rms := math.Sqrt(variance)
		for i := first; i < first+c.width; i++ {
			silu, slope := opening(i)
			u, w := x[i]*silu, weight[i%len(weight)]
			du := dy[i]*w/rms - u*dot/(rms*variance)
			y[i], dx[i], dGate[i] = u/rms*w, du*silu, du*x[i]*slope
			dWeight[i%len(weight)] += dy[i] * u / rms
		}
	}
	return [][]float64{y}, [][]float64{dx, dGate, dWeight}
}

func TestGatedRMSNormMatchesLoops(t *testing.T) {
	tensortest.EachCase(t, []normCase{
		{70, 1, 128, kiln.F32, noGate, kiln.F32},
		{33, 3, 37, kiln.F32, kiln.F32, kiln.F32},
		{2100, 2, 3, kiln.F32, kiln.F32, kiln.F32},
		{1, 1, 4099, kiln.F32, kiln.F32, kiln.F32},
		{3, 1, 2048, kiln.BF16, kiln.BF16, kiln.F32},
		{3, 1, 30_001, kiln.F32, kiln.F32, kiln.F32}, // too wide for a GPU's shared memory
		{5, 4, 1, kiln.F32, noGate, kiln.F32},
		{0, 2, 5, kiln.F32, kiln.F32, kiln.F32},
		{40, 2, 21, kiln.F64, kiln.F64, kiln.F64},
		{40, 2, 21, kiln.BF16, kiln.BF16, kiln.BF16},
		{40, 1, 50, kiln.F16, noGate, kiln.F32},
		{7, 1, 50, kiln.F32, kiln.F64, kiln.BF16},
	}, func(t *testing.T, d *kiln.Device, c normCase) {
		tensortest.MatchesLoops(t, d, c.call, c.loops, c.inputs()...)
		if got := c.call(c.inputs())[0].DType(); got != c.x {
			t.Errorf("the result is %v, want %v", got, c.x)
		}
	})
}

func TestGatedRMSNormKeepsItsBits(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, c := range []normCase{{300, 2, 100, kiln.F32, kiln.F32, kiln.F32}, {300, 1, 200, kiln.F32, noGate, kiln.F32}} {
			tensortest.KeepsItsBits(t, d, c.call, c.inputs()...)
		}
	})
}

func TestGatedRMSNormCompilesOnceForAnyRows(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		c, inputs := normCase{0, 1, 100, kiln.F32, kiln.F32, kiln.F32}, [][]*kiln.Tensor{}
		for _, c.rows = range []int{7, 8, 100, 256, 2101} {
			inputs = append(inputs, c.inputs())
		}
		tensortest.CompilesOnce(t, d, c.call, inputs...)
	})
}

func TestGatedRMSNormDerivativesMatchDifferences(t *testing.T) {
	c := normCase{3, 2, 5, kiln.F64, kiln.F64, kiln.F64}
	tensortest.CheckGradients(t, 2, c.call, c.inputs()...)
}

func TestGatedRMSNormWorksPerGroup(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x, ones := kiln.FromSlice([]float32{1, 1, 10, 10}).To(d), kiln.Ones(kiln.F32, 4)
		tensortest.Close(t, "y", nn.GatedRMSNorm(x, kiln.Full(kiln.F32, 20, 4), ones, 2, 1e-5), ones, 1e-6)
	})
}

func TestGatedRMSNormSquaresF16WithoutOverflow(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		signs := kiln.FromSlice([]float32{1, -1, 1, -1}).Cast(kiln.F16).To(d)
		for _, d := range []*kiln.Device{d, d.Unkerneled()} {
			tensortest.Identical(t, "y", nn.GatedRMSNorm(signs.Mul(300).To(d), nil, kiln.Ones(kiln.F16, 4), 1, 1e-5), signs)
		}
	})
}

func TestGatedRMSNormPassesGradientsToAnyLayout(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for layout, x := range map[string]*kiln.Tensor{
			"contiguous": kiln.FromSlice([]float32{3, 4}).To(d),
			"strided":    kiln.FromSlice([]float32{3, 9, 4, 9}, 2, 2).To(d).Index(1, 0),
		} {
			y, dx := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
				return []*kiln.Tensor{nn.GatedRMSNorm(in[0], nil, kiln.Ones(kiln.F32, 2), 1, 1e-12)}
			}, []*kiln.Tensor{x}, []*kiln.Tensor{kiln.FromSlice([]float32{1, 0})})
			tensortest.Close(t, layout+" y", y[0], kiln.FromSlice([]float64{.848528, 1.131371}), 1e-6)
			tensortest.Close(t, layout+" dx", dx[0], kiln.FromSlice([]float64{.181019, -.135765}), 5e-6)
		}
	})
}

func TestGatedRMSNormMisuseIsNamed(t *testing.T) {
	x, weight := kiln.Zeros(kiln.F32, 2, 6), kiln.Ones(kiln.F32, 6)
	for want, call := range map[string]func(){
		"cannot be nil":               func() { nn.GatedRMSNorm(x, nil, nil, 1, 0) },
		"not i32 and f32":             func() { nn.GatedRMSNorm(x.Cast(kiln.I32), nil, weight, 1, 0) },
		"shape [6] where x has [6 2]": func() { nn.GatedRMSNorm(x.T(), nil, weight, 1, 0) },
		"[2 6], not f32[6]":           func() { nn.GatedRMSNorm(x, weight, weight, 1, 0) },
		"into 4 equal groups":         func() { nn.GatedRMSNorm(x, nil, weight, 4, 0) },
		"into 0 equal groups":         func() { nn.GatedRMSNorm(x, nil, weight, 0, 0) },
		"but is -1":                   func() { nn.GatedRMSNorm(x, nil, weight, 1, -1) },
		"but is NaN":                  func() { nn.GatedRMSNorm(x, nil, weight, 1, math.NaN()) },
	} {
		if err := kiln.Try(call); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

func BenchmarkGatedRMSNorm(b *testing.B) {
	for _, c := range []normCase{
		{2048, 1, 128, kiln.F32, noGate, kiln.F32},
		{2048, 1, 256, kiln.F32, kiln.F32, kiln.F32},
		{2048, 1, 1536, kiln.F32, kiln.F32, kiln.F32},
	} {
		b.Run(fmt.Sprintf("%dx%d/gated=%v", c.rows, c.width, c.gate != noGate), func(b *testing.B) {
			tensortest.BenchmarkOp(b, c.call, c.inputs()...)
		})
	}
}
