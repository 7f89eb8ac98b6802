package cuda_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func cardWithLibrary(t *testing.T) *kiln.Device {
	d := card(t)
	if underlying(t, d).Target().Library == nil {
		t.Skip("cuDNN is not installed")
	}
	return d
}

// checkAgainstCPU compares f and its gradients with the CPU's in f64. It also requires
// the same bits again when they are replayed in a graph on other addresses.
func checkAgainstCPU(t *testing.T, d *kiln.Device, dtype kiln.DType, f tensortest.Function, shapes ...[]int) {
	r := rand.New(rand.NewPCG(1, 2))
	draw := func(shape []int) *tensor { return tensortest.OnHost(tensortest.Normal(r, shape...).Cast(dtype)) }
	var inputs []*tensor
	for _, shape := range shapes {
		inputs = append(inputs, draw(shape))
	}
	inputs = append(inputs, draw(f(inputs)[0].Shape()))
	both := func(_ *kiln.Scope, in ...*tensor) []*tensor {
		return slices.Concat(kiln.VJP(f, in[:len(shapes)], in[len(shapes):]))
	}
	each := func(change func(*tensor) *tensor) (changed []*tensor) {
		for _, x := range inputs {
			changed = append(changed, change(x))
		}
		tensortest.Eval(changed...)
		return changed
	}
	onCard := func(x *tensor) *tensor { return x.To(d) }
	want := both(nil, each(func(x *tensor) *tensor { return x.Cast(kiln.F64) })...)
	step, s := kiln.Compile(both), kiln.NewScope(0)
	first := step(s, each(onCard)...)
	tolerance := map[kiln.DType]float64{kiln.BF16: 1.0 / 100, kiln.F16: 1.0 / 800, kiln.F32: 1e-5, kiln.F64: 1e-13}[dtype]
	for i, got := range first {
		tensortest.Close(t, fmt.Sprint("result ", i), got, want[i], tolerance)
	}
	for range 5 {
		for i, got := range step(s, each(onCard)...) {
			tensortest.Identical(t, fmt.Sprint("result ", i, " again"), got, first[i])
		}
	}
}

func TestLibraryConvolves(t *testing.T) {
	d := cardWithLibrary(t)
	for _, dtype := range []kiln.DType{kiln.BF16, kiln.F16, kiln.F32, kiln.F64} {
		for _, c := range []struct {
			x, w   []int
			config nn.ConvConfig
		}{
			{[]int{8, 64, 28, 28}, []int{64, 64, 3, 3}, nn.ConvConfig{Same: true}},
			{[]int{8, 28, 28, 64}, []int{128, 64, 3, 3}, nn.ConvConfig{Stride: []int{2}, Padding: []int{1}, ChannelsLast: true}},
			{[]int{3, 10, 101}, []int{6, 5, 4}, nn.ConvConfig{Same: true, Groups: 2}},
			{[]int{2, 8, 5, 6, 7}, []int{8, 8, 3, 3, 3}, nn.ConvConfig{Dilation: []int{1, 2, 1}}},
		} {
			t.Run(fmt.Sprint(dtype, c.x), func(t *testing.T) {
				convolve := func(in []*tensor) []*tensor { return []*tensor{nn.Convolve(in[0], in[1], nil, c.config)} }
				tensortest.Run(t, d, func() { checkAgainstCPU(t, d, dtype, convolve, c.x, c.w) })
			})
		}
	}
}

func TestLibraryAttends(t *testing.T) {
	d := cardWithLibrary(t)
	for _, c := range []struct {
		q, kv  []int
		causal bool
		dtype  kiln.DType
	}{
		{[]int{2, 4, 256, 64}, []int{2, 4, 256, 64}, true, kiln.BF16},
		{[]int{2, 6, 320, 128}, []int{2, 2, 320, 128}, true, kiln.F16},
		{[]int{1, 2, 64, 40}, []int{1, 1, 192, 40}, false, kiln.BF16},
		{[]int{2, 128, 2048, 32}, []int{2, 32, 2048, 32}, true, kiln.BF16}, // whose backward pass is in pieces
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			attend := func(in []*tensor) []*tensor {
				return []*tensor{nn.ScaledDotProductAttention(kiln.NewScope(0), in[0], in[1], in[2], nn.AttentionOptions{Causal: c.causal})}
			}
			tensortest.Run(t, d, func() { checkAgainstCPU(t, d, c.dtype, attend, c.q, c.kv, c.kv) })
		})
	}
}
