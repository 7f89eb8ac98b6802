package kiln_test

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

// opCase is a call such as "Sum cube 0 2", with what PyTorch makes of it.
// See scripts/op_vectors.py.
type opCase struct {
	name    string
	inputs  golden.Vectors
	outputs []*kiln.Tensor
	grads   *kiln.Tensor // of all float inputs, flattened and joined; nil if there are none
}

func allOpCases(t *testing.T) []opCase {
	return append(readOpCases(t, "ops"), readOpCases(t, "composites")...)
}

func readOpCases(t *testing.T, file string) (cases []opCase) {
	vectors := golden.Read(t, "testdata/"+file+".safetensors")
	inputs, outputs := vectors.Under("in/"), vectors.Under("out/")
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		if !strings.HasSuffix(name, "'") {
			cases = append(cases, opCase{name: name, inputs: inputs, grads: vectors["grad/"+name]})
		}
		last := &cases[len(cases)-1]
		last.outputs = append(last.outputs, outputs[name])
	}
	return cases
}

func (c opCase) String() string { return c.name }

func (c opCase) op() string { return strings.Fields(c.name)[0] }

func (c opCase) arguments() []string { return strings.Fields(c.name)[1:] }

// smooth reports whether the case is free of ties, NaNs and infinities.
func (c opCase) smooth() bool {
	return !strings.Contains(c.name, "edge") && c.outputs[0].IsFinite().All().Item() == 1
}

// floats returns the float inputs, as the given type.
func (c opCase) floats(d *kiln.Device, dtype kiln.DType) (floats []*kiln.Tensor) {
	for _, word := range c.arguments() {
		if x := c.inputs[word]; x != nil && x.DType().IsFloat() {
			floats = append(floats, kiln.FromBytes(dtype, x.Cast(dtype).Bytes(), x.Shape()...).To(d))
		}
	}
	return floats
}

var opFunctions = map[string]any{
	"Where": kiln.Where, "Concat": kiln.Concat, "Stack": kiln.Stack, "Meshgrid": kiln.Meshgrid, "Linspace": kiln.Linspace, "Eye": kiln.Eye,
}

var opConstants = map[string]any{
	"ascending": kiln.Ascending, "descending": kiln.Descending, "f32": kiln.F32, "sample": kiln.Sample, "population": kiln.Population,
	"reflect": kiln.Reflect, "replicate": kiln.Replicate, "circular": kiln.Circular,
}

// function returns the case as a function of its float inputs.
func (c opCase) function(d *kiln.Device) tensortest.Function {
	op := reflect.ValueOf(opFunctions[c.op()])
	if method, ok := reflect.TypeFor[*kiln.Tensor]().MethodByName(c.op()); ok {
		op = method.Func
	}
	return func(floats []*kiln.Tensor) []*kiln.Tensor {
		var args []reflect.Value
		for i, word := range c.arguments() {
			var arg any
			if x := c.inputs[word]; x != nil && x.DType().IsFloat() {
				arg, floats = floats[0], floats[1:]
			} else if x != nil {
				arg = x.To(d)
			} else if constant, ok := opConstants[word]; ok {
				arg = constant
			} else if n, err := strconv.Atoi(word); err == nil && op.Type().In(min(i, op.Type().NumIn()-1)).Kind() != reflect.Float64 {
				arg = n
			} else {
				arg, _ = strconv.ParseFloat(word, 64)
			}
			args = append(args, reflect.ValueOf(arg))
		}
		var outputs []*kiln.Tensor
		for _, result := range op.Call(args) {
			if list, ok := result.Interface().([]*kiln.Tensor); ok {
				return list
			}
			outputs = append(outputs, result.Interface().(*kiln.Tensor))
		}
		return outputs
	}
}

// roundoff is the spacing of each float type's numbers just above 1.
var roundoff = map[kiln.DType]float64{kiln.F64: 0x1p-52, kiln.F32: 0x1p-23, kiln.F16: 0x1p-10, kiln.BF16: 0x1p-7}

func (c opCase) check(t *testing.T, d *kiln.Device, dtype kiln.DType) {
	name, floats := c.name+" in "+dtype.String(), c.floats(d, dtype)
	var seeds, outputs, grads []*kiln.Tensor
	if c.grads == nil {
		outputs = c.function(d)(floats)
	} else {
		for _, y := range c.outputs {
			seeds = append(seeds, c.inputs["seed"].Slice(0, 0, y.Size()).Reshape(y.Shape()...).Cast(dtype).To(d))
		}
		outputs, grads = kiln.VJP(c.function(d), floats, seeds)
	}
	tensortest.Eval(slices.Concat(outputs, grads)...)
	for i, want := range c.outputs {
		if want.DType() == kiln.F64 {
			want = want.Cast(dtype)
		}
		if got := outputs[i]; got.DType() != want.DType() || !want.DType().IsFloat() {
			tensortest.Identical(t, name, got, want)
		} else {
			// Whatever a 16-bit op is made of, it rounds to 16 bits once.
			tensortest.CloseEach(t, name, got, want, max(roundoff[want.DType()], 8*roundoff[want.DType().Computed()]), 1)
		}
	}
	start := 0
	for i, got := range grads {
		want := c.grads.Slice(0, start, start+got.Size()).Reshape(floats[i].Shape()...).Cast(dtype)
		if start += got.Size(); got.DType() != dtype {
			t.Errorf("%s: gradient %d is %v", name, i, got.DType())
		}
		// A rule is a few ops, each of which rounds.
		tensortest.CloseEach(t, name+": gradient "+strconv.Itoa(i), got, want, max(4*roundoff[dtype], 8*roundoff[dtype.Computed()]), 4)
	}
}

func TestOpsMatchPyTorch(t *testing.T) {
	tensortest.EachCase(t, readOpCases(t, "ops"), checkInEachDType)
}

func checkInEachDType(t *testing.T, d *kiln.Device, c opCase) {
	if len(c.floats(d, kiln.F32)) > 0 {
		c.check(t, d, kiln.F32)
		c.check(t, d, kiln.BF16)
		c.check(t, d, kiln.F16)
	}
	c.check(t, d, kiln.F64)
}

func TestCompositesMatchPyTorch(t *testing.T) {
	// An emulated GPU is slow to compile, so it tries only ops that have kernels of their own.
	withKernels := []string{"Atan2 x y", "CumProd zeros 1", "SearchSorted rising edge", "MaskedSelect x bool", "Scatter matrix 1 places column"}
	tensortest.EachCase(t, readOpCases(t, "composites"), func(t *testing.T, d *kiln.Device, c opCase) {
		if !tensortest.IsGPU(d) || tensortest.Scaled(d, true, false) {
			checkInEachDType(t, d, c)
		} else if slices.Contains(withKernels, c.name) {
			c.check(t, d, kiln.F32)
		}
	})
}

// A tangent's product with an output's gradient is the same on both sides of an op.
func TestJVPIsTheTransposeOfPyTorchsGradient(t *testing.T) {
	d, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	for _, c := range allOpCases(t) {
		if c.grads == nil || !c.smooth() {
			continue
		}
		floats, seed := c.floats(d, kiln.F64), c.inputs["seed"]
		tangents, start := make([]*kiln.Tensor, len(floats)), 0
		for i, x := range floats {
			tangents[i], start = seed.Slice(0, start, start+x.Size()).Reshape(x.Shape()...), start+x.Size()
		}
		_, changes := kiln.JVP(c.function(d), floats, tangents)
		var got float64
		for _, change := range changes {
			got += dot(change, seed)
		}
		if want := dot(c.grads, seed); !(math.Abs(got-want) <= 1e-11*max(math.Abs(want), 1)) {
			t.Errorf("%s: got %v, want %v", c, got, want)
		}
	}
}

// dot multiplies the elements of x with the first of y, and sums them.
func dot(x, y *kiln.Tensor) (sum float64) {
	weights := tensortest.Values(y)
	for i, value := range tensortest.Values(x) {
		sum += value * weights[i]
	}
	return sum
}

func TestOpsMatchFiniteDifferences(t *testing.T) {
	d, err := kiln.OpenDevice("cpu") // the rules are the same on every device
	golden.Must(t, err)
	for _, c := range allOpCases(t) {
		if c.grads != nil && c.smooth() {
			t.Run(c.name, func(t *testing.T) { tensortest.CheckGradients(t, 2, c.function(d), c.floats(d, kiln.F64)...) })
		}
	}
}

func TestEveryOpHasVectors(t *testing.T) {
	covered := map[string]bool{"Cast": true, "MatMulAdd": true, "Put": true, "Require": true, "StopGradient": true, "To": true} // elsewhere
	for _, name := range []string{"Real", "Imag", "Conj", "Angle"} {                                                            // in complex_test.go
		covered[name] = true
	}
	for _, c := range allOpCases(t) {
		covered[c.op()] = true
	}
	for method := range reflect.TypeFor[*kiln.Tensor]().Methods() {
		if method.Type.NumOut() > 0 && method.Type.Out(0) == method.Type.In(0) && !covered[method.Name] {
			t.Errorf("scripts/op_vectors.py has no case for %s", method.Name)
		}
	}
}
