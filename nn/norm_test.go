package nn_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func ExampleGatedRMSNormalize() {
	x, weight := kiln.FromSlice([]float32{3, 4, 30, 40}), kiln.Ones(kiln.F32, 4)
	fmt.Printf("%.3f\n", kiln.Values[float32](nn.GatedRMSNormalize(x, nil, weight, 2, 1e-5)))
	// Output: [0.849 1.131 0.849 1.131]
}

func ExampleNorm_Backward() {
	x, dy := kiln.FromSlice([]float32{1, 2, 6}), kiln.FromSlice([]float32{1, 0, 0})
	norm := nn.Norm{Centered: true, Weight: kiln.Ones(kiln.F32, 3), Epsilon: 1e-5}
	_, stats := norm.Forward(x)
	grads := norm.Backward(x, stats, dy, nn.NormWanted{X: true})
	fmt.Printf("%v %.3f %v\n", stats.Mean.Item(), kiln.Values[float32](grads.X), grads.Weight == nil)
	// Output: 3 [0.176 -0.220 0.044] true
}

// normCase is a call of a Norm. An operand whose dtype is 0 is absent.
type normCase struct {
	centered              bool
	rows, groups, width   int
	x, gate, weight, bias kiln.DType
}

func (c normCase) inputs() []*kiln.Tensor {
	r, columns := rand.New(rand.NewPCG(1, 2)), c.groups*c.width
	draw := func(dtype kiln.DType, shape ...int) *kiln.Tensor {
		if dtype == 0 {
			return nil
		}
		return tensortest.Normal(r, shape...).Cast(dtype)
	}
	return []*kiln.Tensor{draw(c.x, c.rows, columns), draw(c.gate, c.rows, columns), draw(c.weight, columns), draw(c.bias, columns)}
}

func (c normCase) norm(in []*kiln.Tensor) nn.Norm {
	return nn.Norm{Centered: c.centered, Gate: in[1], Weight: in[2], Bias: in[3], Groups: c.groups, Epsilon: normEps}
}

func (c normCase) call(in []*kiln.Tensor) []*kiln.Tensor {
	y, _ := c.norm(in).Forward(in[0])
	return []*kiln.Tensor{y}
}

func (c normCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	x, gate, dy, columns, width := in[0], in[1], outGrads[0], c.groups*c.width, float64(c.width)
	weight, bias := append(in[2], slices.Repeat([]float64{1}, columns)...), append(in[3], make([]float64, columns)...)
	y, dx, dGate, dWeight, dBias := slices.Clone(x), slices.Clone(x), slices.Clone(x), make([]float64, columns), make([]float64, columns)
	opening := func(i int) (silu, slope float64) {
		if gate == nil {
			return 1, 0
		}
		e := math.Exp(-gate[i])
		return gate[i] / (1 + e), (1 + e + gate[i]*e) / ((1 + e) * (1 + e))
	}
	for first := 0; first < len(x); first += c.width {
		mean, meanGrad, variance, dot := 0.0, 0.0, normEps, 0.0
		for i := first; c.centered && i < first+c.width; i++ {
			silu, _ := opening(i)
			mean, meanGrad = mean+x[i]*silu/width, meanGrad+weight[i%columns]*dy[i]/width
		}
		for i := first; i < first+c.width; i++ {
			silu, _ := opening(i)
			u := x[i]*silu - mean
			variance, dot = variance+u*u/width, dot+u*weight[i%columns]*dy[i]/width
		}
		std := math.Sqrt(variance)
		for i := first; i < first+c.width; i++ {
			silu, slope := opening(i)
			u, column := x[i]*silu-mean, i%columns
			du := (dy[i]*weight[column] - meanGrad - u*dot/variance) / std
			y[i], dx[i], dGate[i] = u/std*weight[column]+bias[column], du*silu, du*x[i]*slope
			dWeight[column] += dy[i] * u / std
			dBias[column] += dy[i]
		}
	}
	return [][]float64{y}, [][]float64{dx, dGate, dWeight, dBias}
}

func TestNormMatchesLoops(t *testing.T) {
	const f16, bf16, f32, f64 = kiln.F16, kiln.BF16, kiln.F32, kiln.F64
	cases := []normCase{
		{false, 3, 2, 1100, bf16, bf16, f32, 0},
		{false, 70, 1, 128, f32, 0, f32, 0},
		{false, 33, 3, 37, f32, f32, f32, f32},
		{false, 2100, 2, 3, f32, f32, f32, 0},
		{false, 5, 4, 1, f32, 0, 0, 0},
		{false, 0, 2, 5, f32, f32, f32, f32},
		{false, 40, 1, 50, f16, 0, f32, bf16},
		{false, 7, 1, 50, f32, f64, bf16, 0},
		{true, 70, 1, 4096, bf16, 0, bf16, bf16},
		{true, 5, 1, 3072, f16, 0, f32, f32},
		{true, 1, 1, 4099, f32, 0, f32, f32},
		{true, 3, 1, 9001, f32, 0, f32, f32},     // too wide for a GPU's registers
		{true, 3, 1, 30_001, f32, f32, f32, f32}, // too wide to be kept
		{true, 40, 2, 21, f64, f64, f64, f64},
		{true, 9, 1, 21, f64, 0, f16, f32},
		{true, 9, 1, 21, f32, 0, 0, f64},
		{true, 0, 1, 5, f32, 0, f32, f32},
		{true, 4, 1, 1, f32, 0, f32, f32},
	}
	tensortest.EachCase(t, cases, func(t *testing.T, d *kiln.Device, c normCase) {
		if c != cases[0] {
			skipIfEmulated(t, d)
		}
		tensortest.MatchesLoops(t, d, c.call, c.loops, c.inputs()...)
		y, stats := c.norm(c.inputs()).Forward(c.inputs()[0])
		if want := max(c.x, c.gate).Computed(); y.DType() != c.x || stats.InvStd.DType() != want {
			t.Errorf("the result is %v and its statistics are %v, want %v and %v", y.DType(), stats.InvStd.DType(), c.x, want)
		}
	})
}

func TestNormKeepsItsBits(t *testing.T) {
	const f32 = kiln.F32
	tensortest.EachCase(t, []normCase{{false, 300, 2, 100, f32, f32, f32, 0}, {true, 300, 1, 200, f32, 0, f32, f32}}, func(t *testing.T, d *kiln.Device, c normCase) {
		skipIfEmulated(t, d)
		tensortest.KeepsItsBits(t, d, c.call, c.inputs()...)
	})
}

func TestNormCompilesOnceForAnyRows(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		c, inputs := normCase{true, 0, 1, 100, kiln.F32, 0, kiln.F32, kiln.F32}, [][]*kiln.Tensor{}
		for _, c.rows = range []int{7, 8, 100, 256, 2101} {
			inputs = append(inputs, c.inputs())
		}
		tensortest.CompilesOnce(t, d, c.call, inputs...)
	})
}

func TestNormDerivativesMatchDifferences(t *testing.T) {
	const f64 = kiln.F64
	for _, centered := range []bool{false, true} {
		c := normCase{centered, 3, 2, 5, f64, f64, f64, f64}
		tensortest.CheckGradients(t, 3, c.call, c.inputs()...)
		tensortest.CheckGradients(t, 2, func(in []*kiln.Tensor) []*kiln.Tensor {
			y, sum, stats := c.norm(in).AddForward(in[0], in[4])
			return []*kiln.Tensor{y, sum, stats.InvStd}
		}, append(c.inputs(), c.inputs()[1])...)
	}
}

// inMemory returns the tensors, with nothing pending, on a device.
func inMemory(d *kiln.Device, tensors ...*kiln.Tensor) []*kiln.Tensor {
	for i, t := range tensors {
		if t != nil {
			tensors[i] = tensortest.OnHost(t).To(d)
			tensortest.Eval(tensors[i])
		}
	}
	return tensors
}

func bytesOfAll(tensors ...*kiln.Tensor) (bytes int) {
	for _, t := range tensors {
		bytes += t.Size() * t.DType().Size()
	}
	return bytes
}

func planOf(tensors ...*kiln.Tensor) []kiln.Step {
	report, err := kiln.Explain(tensors...)
	tensortest.Must(err)
	return report.Steps
}

func TestEachSubsetOfNormGradientsDoesOnlyItsOwnWork(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		skipIfEmulated(t, d)
		c := normCase{true, 70, 1, 48, kiln.BF16, 0, kiln.F32, kiln.F16}
		in := inMemory(d, append(c.inputs(), c.inputs()[0].Flip(0))...)
		norm, x, dy := c.norm(in), in[0], in[4]
		_, stats := norm.Forward(x)
		tensortest.Eval(stats.Mean, stats.InvStd)
		_, all := kiln.VJP(func(w []*kiln.Tensor) []*kiln.Tensor {
			return c.call([]*kiln.Tensor{w[0], nil, w[1], w[2]})
		}, []*kiln.Tensor{x, norm.Weight, norm.Bias}, in[4:])

		for subset := 1; subset < 8; subset++ {
			want := nn.NormWanted{X: subset&1 != 0, Weight: subset&2 != 0, Bias: subset&4 != 0}
			g := norm.Backward(x, stats, dy, want)
			var written []*kiln.Tensor
			for i, got := range []*kiln.Tensor{g.X, g.Weight, g.Bias} {
				if (got != nil) != (subset>>i&1 != 0) {
					t.Fatalf("%+v gives %+v", want, g)
				} else if got != nil {
					written = append(written, got)
				}
			}
			bytes := bytesOfAll(dy) + bytesOfAll(written...)
			if want.X || want.Weight {
				bytes += bytesOfAll(x, stats.Mean, stats.InvStd)
			}
			if want.X {
				bytes += bytesOfAll(norm.Weight)
			}
			if steps := planOf(written...); len(steps) != 1 || steps[0].Bytes != bytes || (steps[0].Launches == 1) != (subset == 1) {
				t.Errorf("%+v takes %+v, want one step that moves %d bytes, and sums only for parameters", want, steps, bytes)
			}
			for i, got := range []*kiln.Tensor{g.X, g.Weight, g.Bias} {
				if got != nil {
					tensortest.Identical(t, fmt.Sprintf("gradient %d of %+v", i, want), got, all[i])
				}
			}
		}
	})
}

func TestFrozenNormParametersCostNothing(t *testing.T) {
	s, layer, x := kiln.NewScope(0), nn.NewLayerNorm(48), kiln.NewVar(kiln.Ones(kiln.F32, 70, 48))
	dy := x.Value()
	_, dx := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{layer.Forward(s, in[0])} }, []*kiln.Tensor{x.Value()}, []*kiln.Tensor{dy})
	if steps := planOf(dx...); len(steps) != 2 || steps[0].Launches+steps[1].Launches != 2 {
		t.Errorf("the input's gradient takes %+v, want one launch in each direction", steps)
	}
}

func TestNormBackwardComputesInF64IfAnyOperandHasIt(t *testing.T) {
	// In f32 the second gradient would round to the first, and leave x none.
	x, dy := kiln.FromSlice([]float32{0, 0, 0, 0}), kiln.FromSlice([]float32{1, 1, 1, 1})
	norm := nn.Norm{Centered: true, Weight: kiln.FromSlice([]float64{1, 1 + 0x1p-38, 1, 1}), Epsilon: 1}
	_, stats := norm.Forward(x)
	got := norm.Backward(x, stats, dy, nn.NormWanted{X: true}).X
	tensortest.Identical(t, "dx", got, kiln.FromSlice([]float32{-0x1p-40, 0x3p-40, -0x1p-40, -0x1p-40}))
}

func TestNormFusesWithTheResidualAdd(t *testing.T) {
	const bf16, f32 = kiln.BF16, kiln.F32
	type addCase struct {
		normCase
		residual kiln.DType
	}
	cases := []addCase{{normCase{false, 9, 1, 70, bf16, 0, f32, 0}, f32}, {normCase{true, 9, 1, 70, bf16, 0, f32, f32}, bf16}, {normCase{true, 9, 2, 7, f32, f32, 0, 0}, f32}}
	tensortest.EachCase(t, cases, func(t *testing.T, d *kiln.Device, c addCase) {
		skipIfEmulated(t, d)
		in := inMemory(d, append(c.inputs(), c.inputs()[0].Flip(0).Cast(c.residual))...)
		seeds := inMemory(d, in[0].Flip(1).Cast(c.residual), in[4].Flip(1))
		results := func(add func(x, residual *kiln.Tensor) (y, sum *kiln.Tensor, _ nn.NormStats)) []*kiln.Tensor {
			return slices.Concat(kiln.VJP(func(w []*kiln.Tensor) []*kiln.Tensor {
				y, sum, _ := add(w[0], w[1])
				return []*kiln.Tensor{y, sum}
			}, []*kiln.Tensor{in[0], in[4]}, seeds))
		}
		fused := results(c.norm(in).AddForward)
		if steps := planOf(fused[:3]...); len(steps) != 2 {
			t.Errorf("both directions take %+v, want one step each", steps)
		}
		for i, want := range results(func(x, residual *kiln.Tensor) (y, sum *kiln.Tensor, stats nn.NormStats) {
			sum = x.Add(residual)
			y, stats = c.norm(in).Forward(sum)
			return y, sum, stats
		}) {
			tensortest.Identical(t, fmt.Sprint("result ", i), fused[i], want)
		}
	})
}

func BenchmarkGatedRMSNormalize(b *testing.B) {
	for _, c := range []normCase{
		{false, 2048, 1, 128, kiln.F32, 0, kiln.F32, 0},
		{false, 2048, 1, 256, kiln.F32, kiln.F32, kiln.F32, 0},
		{false, 2048, 1, 1536, kiln.F32, kiln.F32, kiln.F32, 0},
	} {
		b.Run(fmt.Sprintf("%dx%d/gated=%v", c.rows, c.width, c.gate != 0), func(b *testing.B) {
			tensortest.BenchmarkOp(b, c.call, c.inputs()...)
		})
	}
}
