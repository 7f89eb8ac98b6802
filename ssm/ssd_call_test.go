package ssm

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

// callCase is an ssdCall with every operand. The definition that it is compared
// with is itself held to the reference by the tests of Mamba3.
type callCase struct {
	batch, length, rank, heads, width, groups, size, pairs int
	dtype                                                  kiln.DType
}

var callOperandNames = []string{"x", "dt", "logDecay", "ownDt", "b", "c", "bBias", "cBias", "angle", "d", "state"}

func (c callCase) inputs() []*kiln.Tensor {
	r, wide := rand.New(rand.NewPCG(1, 2)), stateDType(c.dtype)
	normal := func(dtype kiln.DType, shape ...int) *kiln.Tensor { return tensortest.Normal(r, shape...).Cast(dtype) }
	perToken := func(scale float64) *kiln.Tensor { return normal(wide, c.batch, c.length, c.heads).Abs().Mul(scale) }
	keys := []int{c.batch, c.length, c.rank, c.groups, c.size}
	resets := kiln.Arange(kiln.I32, c.batch*c.length*c.heads).Mod(97).Equal(29).Reshape(c.batch, c.length, c.heads)
	in := []*kiln.Tensor{
		normal(c.dtype, c.batch, c.length, c.rank, c.heads, c.width), perToken(1), kiln.Where(resets, math.Inf(-1), perToken(-0.05)), perToken(1),
		normal(c.dtype, keys...), normal(c.dtype, keys...), normal(wide, c.heads, c.rank, c.size), normal(c.dtype, c.heads, c.rank, c.size),
		nil, normal(wide, c.heads), normal(wide, c.batch, c.heads, c.width, c.size),
	}
	if c.pairs > 0 {
		in[8] = normal(wide, c.batch, c.length, c.heads, c.pairs)
	}
	return in
}

func runCall(in []*kiln.Tensor) []*kiln.Tensor {
	y, state := ssdCall{in[0], in[1], in[2], in[3], headKeys{in[4], in[5], in[6], in[7], in[8], false}, in[9], in[10]}.run()
	return []*kiln.Tensor{y, state}
}

// withAllGradients returns the outputs of f on d and the gradients of its float
// inputs, evaluated. With widen it works in f64.
func withAllGradients(d *kiln.Device, widen bool, f tensortest.Function, inputs []*kiln.Tensor) (results []*kiln.Tensor, numbers []int) {
	place := func(t *kiln.Tensor) *kiln.Tensor {
		if widen && t.DType().IsFloat() {
			t = t.Cast(kiln.F64)
		}
		return tensortest.OnHost(t).To(d)
	}
	var tracked, seeds []*kiln.Tensor
	r, in := rand.New(rand.NewPCG(3, 4)), slices.Clone(inputs)
	for _, y := range f(inputs) {
		seeds = append(seeds, place(tensortest.Normal(r, y.Shape()...).Cast(y.DType())))
	}
	for i, t := range in {
		if t == nil {
			continue
		}
		if in[i] = place(t); t.DType().IsFloat() {
			tracked, numbers = append(tracked, in[i]), append(numbers, i)
		}
	}
	results = slices.Concat(kiln.VJP(func(tracked []*kiln.Tensor) []*kiln.Tensor {
		for n, i := range numbers {
			in[i] = tracked[n]
		}
		return f(in)
	}, tracked, seeds))
	tensortest.Eval(results...)
	return results, numbers
}

// definedResults returns a function that compares the kernels of a device with the definition in f64.
func definedResults(t *testing.T, f tensortest.Function, inputs []*kiln.Tensor, names []string) func(t *testing.T, d *kiln.Device, tolerance float64) {
	want, numbers := withAllGradients(fastestScanRunner(t).device.Unkerneled(), true, f, inputs)
	return func(t *testing.T, d *kiln.Device, tolerance float64) {
		got, _ := withAllGradients(d, false, f, inputs)
		for i, outputs := 0, len(want)-len(numbers); i < len(want); i++ {
			name := fmt.Sprint("output ", i)
			if i >= outputs {
				name = "the gradient of " + names[numbers[i-outputs]]
			}
			tensortest.Close(t, name, got[i], want[i], tolerance)
		}
	}
}

func TestSSDCallMatchesItsDefinition(t *testing.T) {
	for _, c := range []struct {
		callCase
		slowDevices string // those that run it too
	}{
		{callCase{1, 70, 1, 2, 64, 1, 128, 32, kiln.BF16}, "cpu:simt"}, // the usual sizes
		{callCase{2, 19, 4, 4, 20, 2, 37, 11, kiln.BF16}, "cpu:simt"},
		{callCase{1, 19, 2, 2, 5, 1, 9, 3, kiln.F32}, "cpu:interp webgpu"},
		{callCase{1, 35, 2, 2, 8, 1, 16, 4, kiln.F16}, "cuda:90"},
		{callCase{1, 34, 1, 2, 5, 1, 270, 100, kiln.BF16}, "cpu:simt"}, // a GPU's last slice does not turn
		{callCase{1, 3, 16, 2, 5, 1, 9, 3, kiln.F32}, "cpu:simt"},      // too many ranks to make the keys on the chip
		{callCase{1, 3, 2, 130, 8, 1, 16, 8, kiln.F16}, "cpu:simt"},    // two heads to a GPU's task
		{callCase{70, 3, 1, 7, 8, 1, 16, 8, kiln.BF16}, ""},            // more heads than stages
		{callCase{1, 9, 8, 2, 70, 1, 24, 0, kiln.F64}, "cpu:simt"},
		{callCase{1, 3, 20, 1, 3, 1, 5, 2, kiln.F32}, "cpu:simt"}, // a token longer than a vector
	} {
		t.Run(fmt.Sprint(c.callCase), func(t *testing.T) {
			t.Parallel()
			check := definedResults(t, runCall, c.inputs(), callOperandNames)
			t.Run("on", func(t *testing.T) {
				tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
					if tensortest.Scaled(d, false, !strings.Contains(c.slowDevices, d.Name())) {
						t.Skip("too slow here")
					}
					check(t, d, map[kiln.DType]float64{kiln.F64: 1e-13, kiln.F32: 1e-5, kiln.F16: 0x1p-9, kiln.BF16: 0x1p-6}[c.dtype])
				})
			})
		})
	}
}

func TestSSDCallKeepsItsBits(t *testing.T) {
	tensortest.KeepsItsBits(t, fastestScanRunner(t).device, runCall, callCase{2, 19, 2, 2, 3, 1, 6, 2, kiln.F32}.inputs()...)
}

func TestSSDBackwardNeedsHalfTheMemoryOfItsDefinition(t *testing.T) {
	for _, rank := range []int{1, 4} {
		in := callCase{1, 256 / rank, rank, 4, 64, 1, 128, 32, kiln.F32}.inputs()
		bytes := func(d *kiln.Device) int {
			for i, x := range in {
				in[i] = tensortest.OnHost(x).To(d)
			}
			tensortest.Eval(in...)
			report, err := kiln.Explain(slices.Concat(kiln.VJP(runCall, in, []*kiln.Tensor{in[0], in[10]}))...)
			tensortest.Must(err)
			return report.ArenaBytes
		}
		cpu := fastestScanRunner(t).device
		if kernels, plain := bytes(cpu), bytes(cpu.Unkerneled()); kernels > plain/2 {
			t.Errorf("at rank %d the kernels hold %d bytes and the definition %d", rank, kernels, plain)
		} else {
			t.Logf("rank %d: %d bytes against %d", rank, kernels, plain)
		}
	}
}
