package nn_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func numbersOn(d *kiln.Device, dtype kiln.DType, values ...float64) *kiln.Tensor {
	return tensortest.OnHost(kiln.FromSlice(values).Cast(dtype)).To(d)
}

// centeringNorms are the ways to standardise one vector.
var centeringNorms = map[string]func(x *kiln.Tensor, eps float64) *kiln.Tensor{
	"layer": func(x *kiln.Tensor, eps float64) *kiln.Tensor { return nn.LayerNormalize(x, nil, nil, eps) },
	"group": func(x *kiln.Tensor, eps float64) *kiln.Tensor {
		return nn.GroupNormalize(x.Reshape(1, 1, -1), nil, nil, 1, eps).Reshape(-1)
	},
	"batch": func(x *kiln.Tensor, eps float64) *kiln.Tensor {
		y, _, _ := nn.BatchNormalize(x.Reshape(-1, 1), nil, nil, eps)
		return y.Reshape(-1)
	},
}

// eachCenteringNorm tests their kernels and definitions, or on an emulated device LayerNorm's kernel.
func eachCenteringNorm(t *testing.T, test func(t *testing.T, d *kiln.Device, normalize func(*kiln.Tensor, float64) *kiln.Tensor)) {
	tensortest.EachCase(t, []string{"layer", "group", "batch"}, func(t *testing.T, d *kiln.Device, name string) {
		if name != "layer" {
			skipIfEmulated(t, d)
		}
		for _, d := range tensortest.Scaled(d, []*kiln.Device{d, d.Unkerneled()}, []*kiln.Device{d}) {
			test(t, d, centeringNorms[name])
		}
	})
}

func TestNormsTurnEqualNumbersIntoZeros(t *testing.T) {
	eachCenteringNorm(t, func(t *testing.T, d *kiln.Device, normalize func(*kiln.Tensor, float64) *kiln.Tensor) {
		tensortest.Identical(t, "f16", normalize(numbersOn(d, kiln.F16, 3, 3, 3, 3), 1e-12), kiln.Zeros(kiln.F16, 4))
		tenths := inMemory(d, kiln.Full(kiln.F32, 0.1, 777))[0]
		tensortest.Identical(t, "f32", normalize(tenths, 1e-60), kiln.Zeros(kiln.F32, 777))
	})
}

func TestNormsKeepTheVarianceBesideALargeMean(t *testing.T) {
	eachCenteringNorm(t, func(t *testing.T, d *kiln.Device, normalize func(*kiln.Tensor, float64) *kiln.Tensor) {
		got := normalize(numbersOn(d, kiln.F32, 10000, 10001, 10002, 10003), 1e-5)
		tensortest.Close(t, "y", got, kiln.FromSlice([]float64{-1.341635, -.447212, .447212, 1.341635}), 1e-6)
	})
}

func TestGatedRMSNormWorksPerGroup(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x, ones := numbersOn(d, kiln.F32, 1, 1, 10, 10), kiln.Ones(kiln.F32, 4)
		tensortest.Close(t, "y", nn.GatedRMSNormalize(x, kiln.Full(kiln.F32, 20, 4), ones, 2, 1e-5), ones, 1e-6)
	})
}

func TestRMSNormSquaresF16WithoutOverflow(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, d := range []*kiln.Device{d, d.Unkerneled()} {
			got := nn.RMSNormalize(numbersOn(d, kiln.F16, 300, -300, 300, -300), nil, nil, 1e-5)
			tensortest.Identical(t, "y", got, numbersOn(d, kiln.F16, 1, -1, 1, -1))
		}
	})
}

func TestRMSNormPassesGradientsToAnyLayout(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for layout, x := range map[string]*kiln.Tensor{
			"contiguous": numbersOn(d, kiln.F32, 3, 4),
			"strided":    numbersOn(d, kiln.F32, 3, 9, 4, 9).Reshape(2, 2).Index(1, 0),
		} {
			y, dx := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
				return []*kiln.Tensor{nn.RMSNormalize(in[0], nil, nil, 1e-12)}
			}, []*kiln.Tensor{x}, []*kiln.Tensor{kiln.FromSlice([]float32{1, 0})})
			tensortest.Close(t, layout+" y", y[0], kiln.FromSlice([]float64{.848528, 1.131371}), 1e-6)
			tensortest.Close(t, layout+" dx", dx[0], kiln.FromSlice([]float64{.181019, -.135765}), 5e-6)
		}
	})
}

func TestLayerNormHasMoreRowsThanAGridAxis(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		if d.Name() != "webgpu" { // whose limit this is
			skipIfEmulated(t, d)
		}
		const rows = 1<<16 + 1
		row := numbersOn(d, kiln.F32, 1, 2, 4, 8)
		got := nn.LayerNormalize(inMemory(d, row.BroadcastTo(rows, 4))[0], nil, nil, 1e-5)
		tensortest.Identical(t, "y", got, tensortest.OnHost(nn.LayerNormalize(row, nil, nil, 1e-5)).BroadcastTo(rows, 4))
	})
}

// The wide tensor is never stored: its elements are their own positions, less a multiple of a prime.
func TestNormsAndPoolsReadPastOffsetsOf32Bits(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		skipIfEmulated(t, d)
		const rows, stride, width, prime = 1<<16 + 1, 1 << 15, 8, 251
		narrow := kiln.Arange(kiln.I64, rows*stride).Reshape(rows, stride).Slice(1, 0, width)
		x := narrow.Mod(numbersOn(d, kiln.I64, prime)).Square().Cast(kiln.F32)
		last := inMemory(d, kiln.Arange(kiln.I64, width).Add((rows-1)*stride%prime).Square().Cast(kiln.F32))[0]
		tensortest.Identical(t, "the norm", nn.LayerNormalize(x, nil, nil, 1e-5).Index(0, rows-1), nn.LayerNormalize(last, nil, nil, 1e-5))
		tensortest.Identical(t, "the pool", nn.AdaptiveAvgPool(x, 3).Index(0, rows-1), nn.AdaptiveAvgPool(last, 3))
	})
}

func TestNormsAndPoolsWritePastOffsetsOf32Bits(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		if skipIfEmulated(t, d); !tensortest.IsGPU(d) {
			t.Skip("it takes over 30 GB")
		}
		const rows, width = 1<<20 + 1, 4096
		x := kiln.NewScope(0).On(d).Normal(kiln.BF16, rows, width)
		for name, f := range map[string]tensortest.Function{
			"the norm": func(in []*kiln.Tensor) []*kiln.Tensor {
				return []*kiln.Tensor{nn.LayerNormalize(in[0], nil, nil, 1e-5)}
			},
			"the pool": poolCase{size: []int{width / 3}}.greatest,
		} {
			kiln.ResetPeak() // which reclaims the last results
			gradient := func(x *kiln.Tensor) *kiln.Tensor {
				_, dx := kiln.VJP(f, []*kiln.Tensor{x}, []*kiln.Tensor{x.Slice(1, 0, f([]*kiln.Tensor{x})[0].Dim(1))})
				return dx[0]
			}
			dx := gradient(x)
			if err := kiln.Eval(x, dx); err != nil {
				golden.Fails(t, err, "out of memory") // a smaller GPU refuses, and so does WebGPU
				t.Skip(err)
			}
			lastRows := inMemory(d, x.Slice(0, rows-2, rows))[0]
			tensortest.Identical(t, name, dx.Slice(0, rows-2, rows), gradient(lastRows))
		}
	})
}

func TestNormMisuseIsNamed(t *testing.T) {
	x, weight, s := kiln.Zeros(kiln.F32, 2, 6), kiln.Ones(kiln.F32, 6), kiln.NewScope(0)
	rms, layer := nn.Norm{Epsilon: 1}, nn.Norm{Centered: true, Epsilon: 1}
	_, stats := rms.Forward(x)
	for want, call := range map[string]func(){
		"nn.RMSNorm: x is nil":                   func() { rms.Forward(nil) },
		"nn.LayerNorm: x is i32[2 6]":            func() { layer.Forward(x.Cast(kiln.I32)) },
		"not empty, but has shape [2 0]":         func() { rms.Forward(x.Slice(1, 0, 0)) },
		"not empty, but has shape []":            func() { rms.Forward(x.Sum()) },
		"shape [2] when x has shape [6 2]":       func() { nn.RMSNormalize(x.T(), weight, nil, 1) },
		"the bias is f32[1 6]":                   func() { nn.LayerNormalize(x, nil, weight.ExpandDims(0), 1) },
		"the gate is f32[6]":                     func() { nn.GatedRMSNormalize(x, weight, weight, 1, 1) },
		"the residual is f32[6]":                 func() { rms.AddForward(x, weight) },
		"the residual is nil":                    func() { rms.AddForward(x, nil) },
		"into 4 equal groups":                    func() { nn.GatedRMSNormalize(x, nil, weight, 4, 1) },
		"positive, but is 0":                     func() { nn.RMSNormalize(x, nil, nil, 0) },
		"positive, but is -1":                    func() { nn.LayerNormalize(x, nil, nil, -1) },
		"positive, but is NaN":                   func() { nn.GroupNormalize(x, nil, nil, 1, math.NaN()) },
		"positive, but is +Inf":                  func() { nn.BatchNormalize(x, nil, nil, math.Inf(1)) },
		"a Mean exactly if":                      func() { layer.Backward(x, stats, x, nn.NormWanted{X: true}) },
		"InvStd is f32[2 1]":                     func() { rms.Backward(x.T(), stats, x.T(), nn.NormWanted{X: true}) },
		"the output's gradient is f32[6 2]":      func() { rms.Backward(x, stats, x.T(), nn.NormWanted{X: true}) },
		"an operand that is nil":                 func() { rms.Backward(x, stats, x, nn.NormWanted{Weight: true}) },
		"nn.GroupNorm: the 6 channels of [2 6]":  func() { nn.NewGroupNorm(4, 6).Forward(s, x) },
		"nn.BatchNorm: the weight is f32[5]":     func() { nn.NewBatchNorm(5).Forward(s, x) },
		"x is f32[6], but must be floats [N, C,": func() { nn.NewBatchNorm(6).Forward(s, weight) },
		"[1 6] has only one value":               func() { nn.NewBatchNorm(6).Forward(s.WithTraining(true), x.Slice(0, 0, 1)) },
		"nn.InstanceNorm: x of shape [2 6]":      func() { nn.NewInstanceNorm().Forward(s, x) },
		"the running mean is f32[5]":             func() { (&nn.BatchNorm{RunningStats: nn.NewRunningStats(5), Epsilon: 1}).Forward(s, x) },
	} {
		golden.Fails(t, kiln.Try(call), want)
	}
}
