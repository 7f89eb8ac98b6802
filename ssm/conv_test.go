package ssm_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/ssm"
)

func ExampleCausalConv() {
	weight := kiln.Ones(kiln.F32, 1, 3)
	y, state := ssm.CausalConv(kiln.FromSlice([]float32{10, 20, 30}, 1, 3, 1), weight, nil, nil, nn.Layout{})
	next, _ := ssm.CausalConv(kiln.FromSlice([]float32{40}, 1, 1, 1), weight, nil, state, nn.Layout{})
	fmt.Printf("%.0f %.0f\n", kiln.Values[float32](y), kiln.Values[float32](next))
	// Output: [10 30 60] [90]
}

// convCase is a call of CausalConv.
type convCase struct {
	batch, steps, channels, taps int
	dtypes                       convDTypes
}

// convDTypes are those of x, the weight, the bias and the state.
type convDTypes [4]kiln.DType

const convAbsent = kiln.Bool

var (
	convF32  = convDTypes{kiln.F32, kiln.F32, kiln.F32, kiln.F32}
	convF64  = convDTypes{kiln.F64, kiln.F64, kiln.F64, kiln.F64}
	convBare = convDTypes{kiln.F32, kiln.F32, convAbsent, convAbsent}
)

func (c convCase) inputs() []*kiln.Tensor {
	r, in := rand.New(rand.NewPCG(1, 2)), make([]*kiln.Tensor, 4)
	for i, shape := range [][]int{{c.batch, c.steps, c.channels}, {c.channels, c.taps}, {c.channels}, {c.batch, c.taps - 1, c.channels}} {
		if c.dtypes[i] != convAbsent {
			in[i] = tensortest.Normal(r, shape...).Cast(c.dtypes[i])
		}
	}
	return in
}

func causalConv(in []*kiln.Tensor) []*kiln.Tensor {
	y, state := ssm.CausalConv(in[0], in[1], in[2], in[3], nn.Layout{})
	return []*kiln.Tensor{y, state}
}

func (c convCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	const x, weight, bias, state = 0, 1, 2, 3
	kept := c.taps - 1
	for i, size := range []int{len(in[x]), len(in[weight]), c.channels, c.batch * kept * c.channels} {
		if grads = append(grads, make([]float64, size)); in[i] == nil {
			in[i] = make([]float64, size)
		}
	}
	y, newState := make([]float64, len(in[x])), make([]float64, len(in[state]))
	for lane := range c.batch * c.channels {
		b, ch := lane/c.channels, lane%c.channels
		// find returns where the input of step t is, which is in the state if t < 0.
		find := func(t int) (input, at int) {
			if t < 0 {
				return state, (b*kept+kept+t)*c.channels + ch
			}
			return x, (b*c.steps+t)*c.channels + ch
		}
		for t := range c.steps {
			sum := in[bias][ch]
			for j := range c.taps {
				input, at := find(t - kept + j)
				sum += in[weight][ch*c.taps+j] * in[input][at]
			}
			_, here := find(t)
			e := math.Exp(-sum)
			y[here] = sum / (1 + e)
			g := outGrads[0][here] * (1 + e + sum*e) / ((1 + e) * (1 + e))
			grads[bias][ch] += g
			for j := range c.taps {
				input, at := find(t - kept + j)
				grads[input][at] += g * in[weight][ch*c.taps+j]
				grads[weight][ch*c.taps+j] += g * in[input][at]
			}
		}
		for t := -kept; t < 0; t++ {
			_, slot := find(t)
			input, at := find(c.steps + t)
			newState[slot] = in[input][at]
			grads[input][at] += outGrads[1][slot]
		}
	}
	return [][]float64{y, newState}, grads
}

func TestCausalConvMatchesLoops(t *testing.T) {
	eachCaseOf(t, 3, []convCase{
		{2, 203, 37, 4, convF32},
		{1, 128, 16, 4, convBare},
		{3, 1, 40, 4, convF32},
		{1, 9, 1100, 3, convF32},
		{2, 2, 5, 4, convBare},
		{1, 17, 5, 4, convF32},
		{2, 0, 5, 4, convF32},
		{0, 6, 5, 4, convF32},
		{2, 6, 0, 4, convF32},
		{2, 70, 3, 1, convF32},
		{2, 70, 1, 2, convF32},
		{1, 330, 3, 19, convF32},
		{1, 20, 2, 200, convF32},
		{2, 71, 11, 4, convF64},
		{2, 71, 19, 4, convDTypes{kiln.BF16, kiln.BF16, kiln.BF16, convAbsent}},
		{2, 2, 19, 4, convDTypes{kiln.F16, kiln.F32, convAbsent, kiln.F32}},
		{2, 7, 19, 3, convDTypes{kiln.F32, kiln.F16, kiln.F64, kiln.BF16}},
	}, func(t *testing.T, d *kiln.Device, c convCase) {
		if tensortest.IsGPU(d) {
			c.taps = min(c.taps, 40) // the taps are unrolled, which takes its compiler long
		}
		tensortest.MatchesLoops(t, d, causalConv, c.loops, c.inputs()...)
	})
}

func TestCausalConvOnAFullGPUMatchesTheCPU(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		if !tensortest.IsGPU(d) {
			t.Skip("only a GPU's runs grow with the work")
		}
		s := kiln.NewScope(1)
		x, weight := tensortest.OnHost(s.Normal(kiln.F32, 2, 75, 1<<14)), tensortest.OnHost(s.Normal(kiln.F32, 1<<14, 4))
		want, _ := ssm.CausalConv(x, weight, nil, nil, nn.Layout{})
		got, _ := ssm.CausalConv(x.To(d), weight.To(d), nil, nil, nn.Layout{})
		tensortest.Close(t, "y", got, want, 1e-6)
	})
}

func TestCausalConvKeepsItsBits(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.KeepsItsBits(t, d, causalConv, convCase{2, 150, 100, 4, convF32}.inputs()...)
	})
}

func TestCausalConvCompilesOnceForAnyBatchAndLength(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		var inputs [][]*kiln.Tensor
		for _, size := range [][2]int{{2, 20}, {3, 21}, {2, 64}, {5, 33}, {4, 300}} {
			inputs = append(inputs, convCase{size[0], size[1], 160, 4, convF32}.inputs())
		}
		tensortest.CompilesOnce(t, d, causalConv, inputs...)
	})
}

func TestCausalConvDerivativesMatchDifferences(t *testing.T) {
	for _, steps := range []int{2, 9} {
		in := convCase{2, steps, 3, 4, convF64}.inputs()
		tensortest.CheckGradients(t, 2, causalConv, in...)
		for output := range 2 {
			tensortest.CheckGradients(t, 1, func(in []*kiln.Tensor) []*kiln.Tensor { return causalConv(in)[output : output+1] }, in...)
		}
	}
}

func TestCausalConvResumesFromItsState(t *testing.T) {
	in := convCase{2, 12, 21, 4, convBare}.inputs()
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x, weight := in[0].To(d), in[1]
		wantY, wantState := ssm.CausalConv(x, weight, nil, nil, nn.Layout{})
		var state *kiln.Tensor
		pieces := x.Split(1, 1, 0, 2, 8, 1)
		for i, piece := range pieces {
			pieces[i], state = ssm.CausalConv(piece, weight, nil, state, nn.Layout{})
		}
		tensortest.Identical(t, "y", kiln.Concat(1, pieces...), wantY)
		tensortest.Identical(t, "the state", state, wantState)
	})
}

func TestCausalConvShiftsAStateThatOutlastsTheInput(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		column := func(values ...float32) *kiln.Tensor { return kiln.FromSlice(values, 1, len(values), 1).To(d) }
		out, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
			return causalConv([]*kiln.Tensor{in[0], kiln.Ones(kiln.F32, 1, 4), nil, in[1]})
		}, []*kiln.Tensor{column(4), column(1, 2, 3)}, []*kiln.Tensor{nil, column(10, 20, 30)})
		tensortest.Identical(t, "the new state", out[1], column(2, 3, 4))
		tensortest.Identical(t, "dx", grads[0], column(30))
		tensortest.Identical(t, "the old state's gradient", grads[1], column(0, 10, 20))
	})
}

func TestCausalConvStopsAtTheStartOfASequence(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x := kiln.FromSlice([]float32{100, 200, 10, 20, 30}, 1, 5, 1).To(d)
		y, _ := ssm.CausalConv(x, kiln.Ones(kiln.F32, 1, 3), nil, nil, nn.Layout{Starts: kiln.FromSlice([]int32{0, 0, 1, 0, 0}, 1, 5)})
		tensortest.Close(t, "y", y, kiln.FromSlice([]float32{100, 300, 10, 30, 60}, 1, 5, 1).SiLU(), 1e-6)
	})
}

// oneByOne convolves each token of each row on its own, as a layout says.
func oneByOne(in []*kiln.Tensor, isToken, starts []bool) []*kiln.Tensor {
	batch, steps := in[0].Dim(0), in[0].Dim(1)
	var ys, states []*kiln.Tensor
	for b := range batch {
		state := in[3].Slice(0, b, b+1)
		restart := false
		for t := range steps {
			x := in[0].Slice(0, b, b+1).Slice(1, t, t+1)
			y := kiln.Zeros(x.DType(), x.Shape()...)
			if restart = restart || starts[b*steps+t]; isToken[b*steps+t] {
				if restart {
					state, restart = nil, false
				}
				y, state = ssm.CausalConv(x, in[1], in[2], state, nn.Layout{})
			}
			ys = append(ys, y)
		}
		states = append(states, state)
	}
	return []*kiln.Tensor{kiln.Concat(1, ys...).Reshape(in[0].Shape()...), kiln.Concat(0, states...)}
}

func TestCausalConvFollowsALayout(t *testing.T) {
	const batch, steps = 3, 77
	r, in := rand.New(rand.NewPCG(3, 4)), convCase{batch, steps, 21, 4, convF32}.inputs()
	isToken, starts := make([]bool, batch*steps), make([]bool, batch*steps)
	for i := range isToken {
		isToken[i], starts[i] = i < steps || i < 2*steps-5 && r.IntN(4) > 0 || i == 2*steps+9, i < 2*steps && r.IntN(4) == 0
	}
	seeds := []*kiln.Tensor{tensortest.Normal(r, in[0].Shape()...).Cast(kiln.F32), tensortest.Normal(r, in[3].Shape()...).Cast(kiln.F32)}
	want := slices.Concat(kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor { return oneByOne(in, isToken, starts) }, in, seeds))
	tensortest.Eval(want...)
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		layout := nn.Layout{Mask: kiln.FromSlice(isToken, batch, steps).To(d), Starts: kiln.FromSlice(starts, batch, steps).To(d)}
		got := slices.Concat(kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
			y, state := ssm.CausalConv(in[0].To(d), in[1].To(d), in[2].To(d), in[3].To(d), layout)
			return []*kiln.Tensor{y, state}
		}, in, seeds))
		tensortest.Eval(got...)
		for i, name := range []string{"y", "the state", "dx", "dweight", "dbias", "dstate"} {
			tensortest.Close(t, name, got[i], want[i], 1e-5)
		}
	})
}

func TestCausalConvKeepsTheDTypesOfXAndTheState(t *testing.T) {
	out := causalConv(convCase{1, 2, 3, 4, convDTypes{kiln.BF16, kiln.F64, kiln.F16, kiln.F32}}.inputs())
	if out[0].DType() != kiln.BF16 || out[1].DType() != kiln.F32 {
		t.Errorf("y is %v and the state %v, want bf16 and f32", out[0].DType(), out[1].DType())
	}
}

func TestCausalConvMisuseIsNamed(t *testing.T) {
	x, weight := kiln.Zeros(kiln.F32, 2, 5, 3), kiln.Zeros(kiln.F32, 3, 4)
	for want, in := range map[string][]*kiln.Tensor{
		"the weight cannot be nil":         {x, nil, nil, nil},
		"the bias must be floats, not i32": {x, weight, kiln.Zeros(kiln.I32, 3), nil},
		"channels], not [5 3]":             {x.Index(0, 0), weight, nil, nil},
		"at least 1, not [4 3]":            {x, weight.T(), nil, nil},
		"at least 1, not [3 0]":            {x, weight.Slice(1, 0, 0), nil, nil},
		"a bias of shape [3], not [3 4]":   {x, weight, weight, nil},
		"a state of shape [2 3 3], not":    {x, weight, nil, x},
	} {
		if err := kiln.Try(func() { causalConv(in) }); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

func BenchmarkCausalConv(b *testing.B) {
	for _, c := range []convCase{{8, 256, 384, 4, convF32}, {2, 256, 640, 4, convF32}, {1, 2048, 1792, 4, convF32}, {2, 1, 640, 4, convF32}} {
		b.Run(fmt.Sprintf("%dx%dx%d", c.batch, c.steps, c.channels), func(b *testing.B) {
			tensortest.BenchmarkOp(b, causalConv, c.inputs()...)
		})
	}
}
