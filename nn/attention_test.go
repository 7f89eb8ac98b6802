package nn_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func ExampleScaledDotProductAttention() {
	// Equal scores make each token the mean of those up to it.
	q, v := kiln.Zeros(kiln.F32, 1, 1, 3, 4), kiln.FromSlice([]float32{2, 4, 9}, 1, 1, 3, 1)
	fmt.Println(kiln.Values[float32](nn.ScaledDotProductAttention(kiln.NewScope(0), q, q, v, nn.AttentionOptions{Causal: true})))
	// Output: [2 3 5]
}

func referenceCPU() *kiln.Device {
	cpu, err := kiln.OpenDevice("cpu")
	tensortest.Must(err)
	return cpu
}

// attentionCase is a call of ScaledDotProductAttention.
type attentionCase struct {
	b, h, g, t, s, d, e int
	dtype               kiln.DType
	options             string // words that inputs and call look for
	mask                []int
}

func (c attentionCase) has(option string) bool {
	return slices.Contains(strings.Fields(c.options), option)
}

// inputs returns q, k, v, and then the mask, offset, lengths and starts, or nil for any of those.
func (c attentionCase) inputs() []*kiln.Tensor {
	r := rand.New(rand.NewPCG(1, 2))
	normal := func(shape ...int) *kiln.Tensor { return tensortest.Normal(r, shape...) }
	in := []*kiln.Tensor{normal(c.b, c.h, c.t, c.d).Cast(c.dtype), normal(c.b, c.g, c.s, c.d).Cast(c.dtype), normal(c.b, c.g, c.s, c.e).Cast(c.dtype), nil, nil, nil, nil}
	if c.has("bool") {
		in[3] = normal(c.mask...).Greater(-0.3)
	} else if c.mask != nil {
		in[3] = kiln.Where(normal(c.mask...).Greater(-1), normal(c.mask...), math.Inf(-1)).Cast(c.dtype)
	}
	rows := kiln.Arange(kiln.I32, c.b)
	if c.has("offset") {
		in[4] = rows.Mul(-c.s / 3).Add(c.s - c.t)
	}
	if c.has("lengths") {
		in[5] = rows.Mul(-c.s / 2).Add(c.s - 1).Maximum(0)
	}
	if c.has("packed") {
		in[6] = normal(c.b, c.t).Greater(1.9)
	}
	return in
}

func (c attentionCase) call(in []*kiln.Tensor) []*kiln.Tensor {
	o := nn.AttentionOptions{Causal: c.has("causal"), Mask: in[3], Offset: in[4], Lengths: in[5], Starts: in[6]}
	if c.has("dropout") {
		o.Dropout = 0.25
	}
	return []*kiln.Tensor{nn.ScaledDotProductAttention(kiln.NewScope(7).WithTraining(true), in[0], in[1], in[2], o)}
}

// sees reports whether the options other than the mask let query i see key j.
func (c attentionCase) sees(in [][]float64, b, i, j int) bool {
	offset := 0
	if in[4] != nil {
		offset = int(in[4][b])
	}
	if c.has("causal") && j > offset+i || in[5] != nil && j >= int(in[5][b]) {
		return false
	}
	if in[6] == nil {
		return true
	}
	between := in[6][b*c.t:][max(min(i, j-offset)+1, 0):min(max(i, j-offset)+1, c.t)]
	return j < offset+c.t && !slices.Contains(between, 1)
}

func (c attentionCase) maskIndex(at ...int) (flat int) {
	for axis, extent := range c.mask {
		flat = flat*extent + at[4-len(c.mask)+axis]%extent
	}
	return flat
}

func (c attentionCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	y := make([]float64, len(outGrads[0]))
	for _, x := range in {
		grads = append(grads, make([]float64, len(x)))
	}
	scale := 1 / math.Sqrt(float64(max(c.d, 1)))
	dot := func(a, b []float64) (sum float64) {
		for n := range a {
			sum += a[n] * b[n]
		}
		return sum
	}
	addTo := func(sum []float64, factor float64, x []float64) {
		for n := range sum {
			sum[n] += factor * x[n]
		}
	}
	for row := range c.b * c.h * c.t {
		b, h, i := row/(c.h*c.t), row/c.t%c.h, row%c.t
		own := func(x []float64, width int) []float64 { return x[row*width:][:width] }
		key := func(x []float64, j, width int) []float64 { return x[((b*c.g+h/(c.h/c.g))*c.s+j)*width:][:width] }
		weights, total := make([]float64, c.s), 0.0
		for j := range weights {
			if c.sees(in, b, i, j) {
				weights[j] = math.Exp(dot(own(in[0], c.d), key(in[1], j, c.d)) * scale)
			}
			if c.has("bool") {
				weights[j] *= in[3][c.maskIndex(b, h, i, j)]
			} else if c.mask != nil {
				weights[j] *= math.Exp(in[3][c.maskIndex(b, h, i, j)])
			}
			total += weights[j]
		}
		if total == 0 {
			continue
		}
		for j := range weights {
			weights[j] /= total
			addTo(own(y, c.e), weights[j], key(in[2], j, c.e))
		}
		dy := own(outGrads[0], c.e)
		for j, weight := range weights {
			dScore := weight * (dot(dy, key(in[2], j, c.e)) - dot(dy, own(y, c.e)))
			addTo(own(grads[0], c.d), dScore*scale, key(in[1], j, c.d))
			addTo(key(grads[1], j, c.d), dScore*scale, own(in[0], c.d))
			addTo(key(grads[2], j, c.e), weight, dy)
			if c.mask != nil {
				grads[3][c.maskIndex(b, h, i, j)] += dScore
			}
		}
	}
	return [][]float64{y}, grads
}

// results returns the output and the gradients of the float inputs, for a given gradient of the output.
func (c attentionCase) results(d *kiln.Device, inputs []*kiln.Tensor, seed *kiln.Tensor) []*kiln.Tensor {
	in, floats := slices.Clone(inputs), 3
	for i, x := range in {
		if x != nil {
			in[i] = tensortest.OnHost(x).To(d)
		}
	}
	if c.mask != nil && !c.has("bool") {
		floats++
	}
	return slices.Concat(kiln.VJP(func(tracked []*kiln.Tensor) []*kiln.Tensor { return c.call(slices.Concat(tracked, in[floats:])) },
		in[:floats], []*kiln.Tensor{tensortest.OnHost(seed).To(d)}))
}

func (c attentionCase) seed() *kiln.Tensor {
	return tensortest.Normal(rand.New(rand.NewPCG(3, 4)), c.b, c.h, c.t, c.e).Cast(c.dtype)
}

// attentionError allows 16-bit types the rounding of the weights and of the output, which the backward pass reads.
var attentionError = map[kiln.DType]float64{kiln.BF16: 1.0 / 80, kiln.F16: 1.0 / 600, kiln.F32: 3e-6, kiln.F64: 1e-13}

var attentionResults = []string{"the output", "dq", "dk", "dv", "the mask's gradient"}

func (c attentionCase) matchesLoops(t *testing.T, d *kiln.Device) {
	in, seed := c.inputs(), c.seed()
	values := make([][]float64, len(in))
	for i, x := range in {
		if x != nil {
			values[i] = tensortest.Values(x)
		}
	}
	want := slices.Concat(c.loops(values, [][]float64{tensortest.Values(seed)}))
	for i, got := range c.results(d, in, seed) {
		tensortest.Close(t, attentionResults[i], got, kiln.FromSlice(want[i]).Reshape(got.Shape()...), attentionError[c.dtype])
	}
}

// frugalAttention is the one case whose kernels a slow compiler is given, in all tests.
var frugalAttention = attentionCase{2, 2, 1, 135, 150, 16, 8, kiln.BF16, "causal lengths", nil}

func (c attentionCase) resized(batch, queries, keys int) attentionCase {
	c.b, c.t, c.s = batch, queries, keys
	return c
}

// Interpreters take only the first few.
var attentionCases = []attentionCase{
	frugalAttention,
	{2, 2, 2, 19, 35, 5, 17, kiln.F32, "causal offset packed", []int{2, 19, 35}},
	{3, 2, 1, 1, 300, 20, 33, kiln.F32, "causal offset bool", []int{3, 1, 1, 300}},
	{2, 4, 2, 1, 1100, 8, 5, kiln.F16, "causal offset bool", []int{4, 1, 1100}},

	{2, 2, 1, 70, 75, 24, 8, kiln.BF16, "causal offset packed", nil},
	{1, 2, 2, 300, 300, 64, 64, kiln.F32, "causal", nil},
	{1, 2, 1, 200, 200, 64, 64, kiln.BF16, "causal", nil},
	{2, 3, 3, 130, 197, 80, 48, kiln.F16, "", nil},
	{1, 1, 1, 150, 140, 128, 128, kiln.BF16, "causal", []int{150, 140}},
	{1, 4, 1, 290, 290, 16, 16, kiln.F32, "packed", nil},
	{3, 6, 2, 90, 90, 8, 3, kiln.F64, "causal packed", nil},
	{2, 2, 2, 40, 150, 16, 16, kiln.F32, "offset packed lengths", nil},
	{2, 2, 1, 150, 40, 7, 9, kiln.F32, "causal offset", nil},
	{2, 1, 1, 20, 67, 3, 4, kiln.F64, "causal", []int{2, 1, 1, 67}},
	{2, 3, 1, 33, 9, 16, 16, kiln.F32, "", []int{2, 3, 33, 9}},
	{2, 2, 2, 37, 70, 32, 32, kiln.BF16, "bool", []int{2, 1, 37, 70}},
	{2, 2, 1, 9, 5, 4, 4, kiln.F32, "bool", []int{9, 1}},
	{1, 2, 1, 20, 21, 200, 150, kiln.F16, "", nil},
	{3, 6, 2, 1, 700, 64, 64, kiln.BF16, "lengths", nil},
	{33, 4, 2, 1, 300, 16, 16, kiln.BF16, "offset packed", []int{300}},
	{2, 2, 2, 1, 45, 9, 9, kiln.F64, "offset packed", []int{45}},
	{1, 1, 1, 3, 2, 1, 1, kiln.F32, "", nil},
	{0, 2, 1, 3, 4, 5, 6, kiln.F32, "causal", nil},
	{2, 2, 1, 0, 4, 5, 6, kiln.F32, "", nil},
	{2, 2, 1, 3, 0, 5, 6, kiln.F32, "", nil},
	{2, 2, 1, 3, 4, 0, 6, kiln.F32, "", nil},
	{2, 2, 1, 3, 4, 5, 0, kiln.F32, "", nil},
}

func TestAttentionMatchesLoops(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for i, c := range attentionCases[:tensortest.Scaled(d, len(attentionCases), 4)] {
			t.Run(fmt.Sprint(c), func(t *testing.T) {
				if i > 0 {
					tensortest.SkipIfCompilerIsSlow(t, d)
				}
				t.Parallel()
				tensortest.Run(t, d, func() { c.matchesLoops(t, d) })
			})
		}
	})
}

func TestAttentionDefinitionMatchesLoops(t *testing.T) {
	cpu := referenceCPU()
	for _, c := range attentionCases[:3] {
		c.matchesLoops(t, cpu.Unkerneled())
	}
}

func TestAttentionKeepsItsBits(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		if tensortest.Scaled(d, false, true) {
			t.Skip("it takes many kernels")
		}
		for _, c := range []attentionCase{
			{1, 4, 1, 100, 100, 16, 16, kiln.F32, "causal dropout", []int{100, 100}},
			{2, 2, 2, 40, 40, 32, 32, kiln.BF16, "", nil},
		} {
			tensortest.KeepsItsBits(t, d, c.call, c.inputs()...)
		}
	})
}

func TestAttentionHasSecondDerivatives(t *testing.T) {
	c := attentionCase{2, 2, 1, 3, 4, 3, 2, kiln.F64, "causal dropout", nil}
	bias := tensortest.Normal(rand.New(rand.NewPCG(5, 6)), 3, 4)
	tensortest.CheckGradients(t, 2, func(in []*kiln.Tensor) []*kiln.Tensor {
		return c.call(append(slices.Clone(in), nil, kiln.FromSlice([]int32{0, 4}), nil))
	}, append(c.inputs()[:3], bias)...)
}

func TestAttentionDropsWhatItsDefinitionDoes(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		cases := []attentionCase{
			{2, 2, 1, 20, 40, 8, 8, kiln.F32, "dropout", nil},
			{2, 4, 2, 1, 300, 8, 8, kiln.F16, "dropout", []int{300}},
			{1, 2, 2, 70, 70, 16, 16, kiln.BF16, "dropout causal", nil},
		}
		cpu := referenceCPU()
		for _, c := range cases[:tensortest.Scaled(d, len(cases), 2)] {
			want := c.results(cpu.Unkerneled(), c.inputs(), c.seed())
			for i, got := range c.results(d, c.inputs(), c.seed()) {
				tensortest.Close(t, attentionResults[i], got, want[i], attentionError[c.dtype])
			}
		}
	})
}

// With equal scores and the identity for values, the output is the weights themselves.
func TestAttentionDropoutIsFair(t *testing.T) {
	const n, p = 256, 0.25
	q, j := kiln.Zeros(kiln.F32, 1, 1, n, 1), kiln.Arange(kiln.I32, n)
	identity := j.Equal(j.ExpandDims(1)).Cast(kiln.F32).Reshape(1, 1, n, n)
	weights := func(s *kiln.Scope) *kiln.Tensor {
		return nn.ScaledDotProductAttention(s, q, q, identity, nn.AttentionOptions{Dropout: p}).Reshape(n, n).Mul(n)
	}
	tensortest.Close(t, "the weights outside training", weights(kiln.NewScope(1)), kiln.Ones(kiln.F32, n, n), 1e-6)
	s := kiln.NewScope(1).WithTraining(true)
	noise, again := weights(s).Sub(1), weights(s).Sub(1)
	const variance = p / (1 - p)
	products := map[string]*kiln.Tensor{"mean": noise, "excess variance": noise.Square().Sub(variance), "covariance of two calls": noise.Mul(again)}
	for _, gap := range []int{1, 2, 16, 128} {
		for axis := range 2 {
			products[fmt.Sprintf("covariance at %d along axis %d", gap, axis)] = noise.Slice(axis, gap, n).Mul(noise.Slice(axis, 0, n-gap))
		}
	}
	for name, product := range products {
		if mean := product.Mean().Item(); math.Abs(mean) > 4*math.Sqrt(variance)/n {
			t.Errorf("the %s is %v", name, mean)
		}
	}
}

func TestAttentionOfExtremes(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		nan, least := float32(math.NaN()), float32(-math.MaxFloat32)
		column := func(values ...float32) *kiln.Tensor { return kiln.FromSlice(values, 1, 1, len(values), 1).To(d) }
		// The last key does not exist. The queries have huge scores, a mask as transformers makes them, and a NaN.
		k, v := column(1, -1, nan), column(10, 20, nan)
		q, want := column(1e30, -1e30, 1, nan), column(10, 20, 15, nan)
		attend := func(from, to int) {
			o := nn.AttentionOptions{Lengths: kiln.Scalar(kiln.I32, 2), Mask: column(0, 0, least, 0).Slice(2, from, to)}
			tensortest.Close(t, "the output", nn.ScaledDotProductAttention(kiln.NewScope(0), q.Slice(2, from, to), k, v, o), want.Slice(2, from, to), 1e-6)
		}
		attend(0, 4)
		for i := range 4 {
			attend(i, i+1)
		}
	})
}

func TestAttentionPositionsDoNotWrap(t *testing.T) {
	q, v := kiln.Zeros(kiln.F32, 1, 1, 2, 1), kiln.FromSlice([]float32{2, 4}, 1, 1, 2, 1)
	for _, o := range []nn.AttentionOptions{{Lengths: kiln.Scalar(kiln.I64, 1<<32)}, {Causal: true, Offset: kiln.Scalar(kiln.I32, math.MaxInt32)}} {
		tensortest.Close(t, "the mean of all", nn.ScaledDotProductAttention(kiln.NewScope(0), q, q, v, o), q.Add(3), 1e-6)
	}
}

func TestAttentionTakesLinearMemory(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		c := tensortest.Scaled(d, attentionCase{1, 1, 1, 2048, 2048, 8, 8, kiln.F32, "causal packed dropout", []int{2048}}, frugalAttention.resized(2, 453, 468))
		results := c.results(d, c.inputs(), c.seed())
		kiln.ResetPeak()
		before := kiln.ReadStats().LiveBytes
		tensortest.Eval(results...)
		if used, weights := kiln.ReadStats().PeakBytes-before, int64(c.b*c.h*c.t*c.s*4); used > weights/4 {
			t.Errorf("%v took %d bytes, and its weights would take %d", c, used, weights)
		}
	})
}

func TestAttentionCompilesOnceOnAGPU(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		tensortest.CompilesOnce(t, d, frugalAttention.call, frugalAttention.inputs(), frugalAttention.resized(3, 141, 130).inputs(), frugalAttention.resized(2, 325, 340).inputs())
	})
}

func TestAttentionRefusesMisuse(t *testing.T) {
	zeros := func(shape ...int) *kiln.Tensor { return kiln.Zeros(kiln.F32, shape...) }
	q, k := zeros(2, 4, 3, 8), zeros(2, 2, 5, 8)
	for want, c := range map[string]struct {
		k, v *kiln.Tensor
		o    nn.AttentionOptions
	}{
		"cannot be nil":                  {k: k},
		"f32, bf16 and f32":              {k: k.Cast(kiln.BF16), v: k},
		"[2 2 5 8] and [2 2 4 8]":        {k: k, v: zeros(2, 2, 4, 8)},
		"the 4 heads":                    {k: zeros(2, 3, 5, 8), v: zeros(2, 3, 5, 8)},
		"[5 3] does not broadcast":       {k, k, nn.AttentionOptions{Mask: zeros(5, 3)}},
		"cast it to bool":                {k, k, nn.AttentionOptions{Mask: kiln.Ones(kiln.I32, 5)}},
		"Offset is f32[2]":               {k, k, nn.AttentionOptions{Offset: zeros(2)}},
		"Lengths is i32[3]":              {k, k, nn.AttentionOptions{Lengths: kiln.Ones(kiln.I32, 3)}},
		"Starts has shape [2 5]":         {k, k, nn.AttentionOptions{Starts: zeros(2, 5)}},
		"Starts needs an Offset":         {k, k, nn.AttentionOptions{Starts: zeros(2, 3)}},
		"the scale must be finite":       {k, k, nn.AttentionOptions{Scale: math.NaN()}},
		"the dropout must be at least 0": {k, k, nn.AttentionOptions{Dropout: 1}},
	} {
		err := kiln.Try(func() { nn.ScaledDotProductAttention(kiln.NewScope(0), q, c.k, c.v, c.o) })
		golden.Fails(t, err, want)
	}
}
