package nn_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

// convLayers are those of scripts/conv_vectors.py.
func convLayers(s *kiln.Scope) map[string]nn.Layer {
	type config = nn.ConvConfig
	return map[string]nn.Layer{
		"line":      nn.NewConv(s, 3, 5, []int{4}, config{Stride: []int{3}, Padding: []int{5}, Dilation: []int{2}}),
		"unbatched": nn.NewConv(s, 2, 3, []int{3}, config{NoBias: true}),
		"image":     nn.NewConv(s, 4, 6, []int{3, 2}, config{Stride: []int{2, 1}, Padding: []int{1, 0}, Dilation: []int{1, 2}, Groups: 2}),
		"same":      nn.NewConv(s, 2, 3, []int{4, 2}, config{Same: true, Dilation: []int{1, 3}}),
		"depthwise": nn.NewConv(s, 3, 6, []int{3, 3}, config{Padding: []int{1}, Groups: 3}),
		"volume":    nn.NewConv(s, 2, 3, []int{2, 3, 1}, config{Stride: []int{1, 2, 2}, Padding: []int{1}}),
		"line up":   nn.NewConvTranspose(s, 3, 2, []int{3}, config{Dilation: []int{3}, Padding: []int{1}, OutputPadding: []int{2}}),
		"image up":  nn.NewConvTranspose(s, 4, 6, []int{3, 3}, config{Stride: []int{2, 3}, Padding: []int{1, 2}, OutputPadding: []int{1, 0}, Groups: 2}),
		"volume up": nn.NewConvTranspose(s, 2, 3, []int{2, 2, 2}, config{Stride: []int{2}, NoBias: true}),
	}
}

func TestConvLayersMatchPyTorch(t *testing.T) {
	vectors := golden.Read(t, "testdata/conv.safetensors")
	golden.EachPrecision(t, func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64) {
		s := kiln.NewScope(0).On(d)
		if tensortest.Scaled(d, false, true) {
			t.Skip("slow devices are compared with loops")
		}
		for name, layer := range convLayers(s) {
			want := vectors.Under(name + "/")
			nn.Cast(layer, dtype)
			x := kiln.NewVar(want["x"].Cast(dtype).To(d))
			params := append(nn.Params(layer), nn.Param{Name: "x", Var: x})
			for _, p := range params {
				s.Set(p.Var, want[p.Name].Cast(dtype).To(d))
			}
			var y *kiln.Tensor
			_, grads := s.Grad(params.Vars(), func(s *kiln.Scope) *kiln.Tensor {
				y = layer.Forward(s, s.Get(x))
				return y.Mul(want["dy"].Cast(dtype)).Sum()
			})
			tensortest.Close(t, name, y, want["y"], tolerance)
			for i, p := range params {
				tensortest.Close(t, name+": the gradient of "+p.Name, grads[i], want["d"+p.Name], tolerance)
			}
		}
	})
}

// A convCase has the same stride, padding and dilation along all axes.
type convCase struct {
	x, w                              []int // with the channels first
	stride, padding, dilation, groups int
	channelsLast                      bool
	dtype                             kiln.DType
}

func (c convCase) inputs() []*kiln.Tensor {
	r := rand.New(rand.NewPCG(1, 2))
	return []*kiln.Tensor{tensortest.Normal(r, c.x...).Cast(c.dtype), tensortest.Normal(r, c.w...).Cast(c.dtype)}
}

func (c convCase) apply(in []*kiln.Tensor) []*kiln.Tensor {
	config := nn.ConvConfig{Stride: []int{c.stride}, Padding: []int{c.padding}, Dilation: []int{c.dilation}, Groups: c.groups, ChannelsLast: c.channelsLast}
	if !c.channelsLast {
		return []*kiln.Tensor{nn.Convolve(in[0], in[1], nil, config)}
	}
	// Concat stores its inputs, so the channels really are last in memory.
	x := kiln.Concat(0, in[0].MoveAxis(1, -1).Split(0, 1, c.x[0]-1)...)
	return []*kiln.Tensor{nn.Convolve(x, in[1], nil, config).MoveAxis(-1, 1)}
}

// loops visits each product of the convolution.
func (c convCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	x, w, dy := in[0], in[1], outGrads[0]
	y, dx, dw := make([]float64, len(dy)), make([]float64, len(x)), make([]float64, len(w))
	var spatial func(axis, i, j, o int)
	spatial = func(axis, i, j, o int) {
		if axis == len(c.x) {
			y[o], dx[i], dw[j] = y[o]+x[i]*w[j], dx[i]+dy[o]*w[j], dw[j]+dy[o]*x[i]
			return
		}
		outputs := (c.x[axis]+2*c.padding-(c.w[axis]-1)*c.dilation-1)/c.stride + 1
		for position := range outputs {
			for tap := range c.w[axis] {
				if at := position*c.stride + tap*c.dilation - c.padding; at >= 0 && at < c.x[axis] {
					spatial(axis+1, i*c.x[axis]+at, j*c.w[axis]+tap, o*outputs+position)
				}
			}
		}
	}
	for n := range c.x[0] {
		for to := range c.w[0] {
			for from := range c.w[1] {
				spatial(2, n*c.x[1]+to/(c.w[0]/c.groups)*c.w[1]+from, to*c.w[1]+from, n*c.w[0]+to)
			}
		}
	}
	return [][]float64{y}, [][]float64{dx, dw}
}

// The first few cases are also for slow devices.
var convCases = []convCase{
	{[]int{3, 10, 5, 6}, []int{18, 5, 3, 2}, 2, 1, 1, 2, false, kiln.BF16},
	{[]int{2, 5, 9}, []int{10, 1, 3}, 1, 2, 2, 5, true, kiln.F32},
	{[]int{2, 3, 5, 4}, []int{3, 1, 2, 2}, 2, 1, 1, 3, false, kiln.F32},
	{[]int{0, 2, 4, 4}, []int{3, 2, 3, 3}, 1, 0, 1, 1, false, kiln.F32},
	{[]int{2, 0, 4}, []int{3, 0, 3}, 1, 0, 1, 1, false, kiln.F32},

	{[]int{1, 1, 1, 1}, []int{1, 1, 1, 1}, 1, 0, 1, 1, false, kiln.F32},
	{[]int{2, 3, 37, 35}, []int{20, 3, 7, 7}, 2, 3, 1, 1, false, kiln.F32},     // boxes that overhang
	{[]int{11, 83, 5, 5}, []int{135, 83, 3, 3}, 1, 1, 1, 1, false, kiln.F64},   // several images, layers and strips
	{[]int{3, 16, 9, 10}, []int{24, 16, 3, 3}, 1, 1, 1, 1, true, kiln.BF16},    // pairs
	{[]int{3, 7, 8, 8}, []int{9, 7, 3, 3}, 2, 1, 1, 1, false, kiln.BF16},       // pairs with a half missing
	{[]int{2, 270, 5, 4}, []int{17, 270, 1, 1}, 1, 0, 1, 1, false, kiln.BF16},  // pointwise
	{[]int{2, 16, 8, 7}, []int{32, 16, 1, 1}, 2, 0, 1, 1, true, kiln.F16},      // which skips positions
	{[]int{2, 4, 601}, []int{6, 4, 5}, 3, 7, 4, 1, false, kiln.F64},            // a line of several boxes
	{[]int{1, 3, 6, 19, 20}, []int{5, 3, 2, 3, 3}, 1, 1, 1, 1, true, kiln.F32}, // a volume
	{[]int{2, 37, 35, 33}, []int{37, 1, 3, 3}, 1, 1, 1, 37, false, kiln.F32},   // depthwise
	{[]int{3, 20, 9, 8}, []int{20, 1, 5, 5}, 2, 2, 1, 20, true, kiln.BF16},
	{[]int{2, 18, 6, 7}, []int{18, 2, 3, 3}, 1, 1, 1, 9, false, kiln.F16},     // small groups
	{[]int{2, 3, 32, 48}, []int{8, 3, 16, 16}, 16, 0, 1, 1, false, kiln.F32},  // patches
	{[]int{2, 2, 3, 3}, []int{5, 2, 2, 2}, 1, 4, 1, 1, false, kiln.F32},       // outputs of padding alone
	{[]int{1, 1, 4, 5}, []int{2, 1, 3, 3}, 1, 1100, 1100, 1, false, kiln.F32}, // too dilated for a patch
	{[]int{1, 70, 5, 7}, []int{83, 70, 3, 3}, 1, 1, 1, 1, true, kiln.F32},     // by Winograd's tiles
	{[]int{3, 32, 19, 20}, []int{33, 32, 3, 3}, 1, 2, 1, 1, true, kiln.F32},   // which share their filters
	{[]int{2, 6, 20, 21}, []int{1, 6, 3, 3}, 1, 1, 1, 1, false, kiln.F32},     // one channel
	{[]int{2, 49, 5, 6}, []int{51, 49, 3, 3}, 1, 1, 1, 1, false, kiln.F32},    // turned for Winograd's tiles
	{[]int{2, 5, 11, 13}, []int{7, 5, 1, 1}, 1, 0, 1, 1, false, kiln.F32},     // a product for each sample
	{[]int{2, 57, 5, 7}, []int{95, 3, 3, 2}, 2, 1, 1, 19, true, kiln.F32},     // small groups, staged
}

func TestConvMatchesLoops(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, c := range tensortest.Scaled(d, convCases, convCases[:5]) {
			t.Run(fmt.Sprint(c), func(t *testing.T) {
				t.Parallel()
				tensortest.Run(t, d, func() {
					tensortest.MatchesLoops(t, d, c.apply, c.loops, c.inputs()...)
				})
			})
		}
	})
}

func TestConvKeepsItsBits(t *testing.T) {
	layered := convCase{[]int{1, 75, 4, 4}, []int{4, 75, 3, 3}, 1, 1, 1, 1, false, kiln.F32}
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		for _, c := range tensortest.Scaled(d, []convCase{convCases[0], convCases[6], convCases[7], convCases[14], convCases[21], layered}, nil) {
			in := c.inputs()
			tensortest.KeepsItsBits(t, d, c.apply, in...)
			in[0] = tensortest.OnHost(in[0]).To(d)
			wide := tensortest.OnHost(c.apply(in)[0].Cast(kiln.F64)) // which halves a CPU's lanes
			tensortest.Identical(t, "the output with a cast fused", wide, tensortest.OnHost(c.apply(in)[0]).Cast(kiln.F64))
		}
	})
}

func TestConvHasHigherDerivatives(t *testing.T) {
	c := convCase{[]int{2, 4, 5, 4}, []int{6, 2, 3, 2}, 2, 1, 1, 2, false, kiln.F64}
	tensortest.CheckGradients(t, 3, func(in []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{c.apply(in)[0].Sin()} }, c.inputs()...)
}

func TestConvFusesBiasAndActivationInLittleMemory(t *testing.T) {
	cpu, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	s := kiln.NewScope(0).On(cpu)
	layer, x := nn.NewConv(s, 8, 8, []int{5, 5}, nn.ConvConfig{Same: true}), s.Normal(kiln.F32, 4, 8, 32, 32)
	tensortest.Eval(x, layer.Weight.Value(), layer.Bias.Value())
	report, err := kiln.Explain(layer.Forward(s, x).ReLU())
	golden.Must(t, err)
	if len(report.Steps) != 1 || report.ArenaBytes > 4*x.Size() {
		t.Errorf("want one step, with less scratch memory than the input has:\n%v", report)
	}
}

func TestConvCompilesOnceForAllBatches(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		c := convCase{[]int{2, 6, 300}, []int{8, 6, 3}, 1, 1, 1, 1, false, kiln.F32}
		first := c.inputs()
		c.x = []int{3, 6, 410}
		tensortest.CompilesOnce(t, d, c.apply, first, c.inputs())
	})
}

func TestConvStartsAsPyTorchDoes(t *testing.T) {
	s, config := kiln.NewScope(0), nn.ConvConfig{Groups: 2}
	conv, up := nn.NewConv(s, 8, 200, []int{3, 5}, config), nn.NewConvTranspose(s, 8, 200, []int{3, 5}, config)
	for v, fanIn := range map[*kiln.Var]float64{conv.Weight: 4 * 15, conv.Bias: 4 * 15, up.Weight: 100 * 15, up.Bias: 100 * 15} {
		if largest := v.Value().Abs().Max().Item() * math.Sqrt(fanIn); largest > 1 || largest < 0.95 {
			t.Errorf("values of shape %v reach %v of their bound", v.Shape(), largest)
		}
	}
	if y := conv.Forward(s.WithPrecision(kiln.BF16), kiln.Ones(kiln.F32, 1, 8, 3, 5)); y.DType() != kiln.BF16 {
		t.Errorf("the output is %v in a scope of bf16", y.DType())
	}
}

func TestConvRefusesMisuse(t *testing.T) {
	type config = nn.ConvConfig
	ones := func(shape ...int) *kiln.Tensor { return kiln.Ones(kiln.F32, shape...) }
	x, w := ones(1, 4, 5, 5), ones(4, 4, 3, 3)
	for phrase, misuse := range map[string]func(){
		"cannot be nil":               func() { nn.Convolve(x, nil, nil, config{}) },
		"must be floats":              func() { nn.Convolve(x.Cast(kiln.I32), w, nil, config{}) },
		"same number of spatial axes": func() { nn.Convolve(x, ones(4, 4, 3), nil, config{}) },
		"from 1 to 3 axes":            func() { nn.Convolve(ones(1, 1, 1, 1, 1, 1), ones(1, 1, 1, 1, 1, 1), nil, config{}) },
		"must have the 8 channels":    func() { nn.Convolve(x, w, nil, config{Groups: 2}) },
		"into 3 equal groups":         func() { nn.ConvolveTransposed(x, w, nil, config{Groups: 3}) },
		"cannot be -1 groups":         func() { nn.Convolve(x, w, nil, config{Groups: -1}) },
		"the stride is [0]":           func() { nn.Convolve(x, w, nil, config{Stride: []int{0}}) },
		"the kernel is [0 3]":         func() { nn.Convolve(x, ones(4, 4, 0, 3), nil, config{}) },
		"there are 2 spatial axes":    func() { nn.Convolve(x, w, nil, config{Padding: []int{1, 1, 1}}) },
		"leave no output":             func() { nn.Convolve(x, w, nil, config{Dilation: []int{3}}) },
		"padding of 4 leave no":       func() { nn.ConvolveTransposed(x, w, nil, config{Padding: []int{4}}) },
		"Same needs a stride of 1":    func() { nn.Convolve(x, w, nil, config{Same: true, Stride: []int{2}}) },
		"only a transposed":           func() { nn.Convolve(x, w, nil, config{OutputPadding: []int{1}}) },
		"less than the stride":        func() { nn.ConvolveTransposed(x, w, nil, config{OutputPadding: []int{1}}) },
		"floats of shape [4]":         func() { nn.Convolve(x, w, ones(5), config{}) },
		"4 input and 6 output":        func() { nn.NewConv(kiln.NewScope(0), 4, 6, []int{3}, config{Groups: 4}) },
	} {
		golden.Fails(t, kiln.Try(misuse), "Conv", phrase)
	}
}
