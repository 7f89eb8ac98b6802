package gputest

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/kernel"
)

type value = kernel.Value

type number interface {
	int32 | int64 | float32 | float64
}

// operation is a function of three numbers, whose result is cast to their type.
type operation struct {
	name  string
	apply func(a, b, c value) value
}

func unary(name string, f func(value) value) operation {
	return operation{name, func(a, _, _ value) value { return f(a) }}
}

func binary(name string, f func(value, kernel.Operand) value) operation {
	return operation{name, func(a, b, _ value) value { return f(a, b) }}
}

func through(t kernel.DType) operation {
	return unary("through "+t.String(), func(a value) value { return a.Cast(t) })
}

var anyNumber = []operation{
	binary("Add", value.Add), binary("Sub", value.Sub), binary("Mul", value.Mul), binary("Min", value.Min), binary("Max", value.Max),
	binary("Equal", value.Equal), binary("NotEqual", value.NotEqual), binary("Less", value.Less), binary("LessEqual", value.LessEqual),
	unary("Neg", value.Neg), unary("Abs", value.Abs),
	through(kernel.Bool), through(kernel.U8), through(kernel.I32), through(kernel.I64),
	through(kernel.F16), through(kernel.BF16), through(kernel.F32),
	{"Select", func(a, b, c value) value { return a.Less(b).Xor(b.Less(c)).Or(a.Equal(c)).Not().Select(a, c) }},
}

var integerOnly = []operation{
	binary("And", value.And), binary("Or", value.Or), binary("Xor", value.Xor),
	{"Div", func(a, b, _ value) value { return a.Div(b.Or(1)) }},
	{"shifts", func(a, b, c value) value { return a.ShiftLeft(5).Add(b.ShiftRight(9)).Add(c.ShiftRightSigned(31)) }},
	// Drivers have got these two wrong.
	unary("widened < 3", func(a value) value { return a.Cast(kernel.I32).Cast(kernel.I64).Less(3) }),
	unary("widened << 31", func(a value) value { return a.Cast(kernel.I32).Cast(kernel.I64).ShiftLeft(31) }),
}

// Shader compilers would like to simplify most of these.
var floatOnly = []operation{
	unary("IsNaN", value.IsNaN), unary("Floor", value.Floor), unary("Round", value.Round),
	unary("a-a", func(a value) value { return a.Sub(a) }),
	unary("a*0", func(a value) value { return a.Mul(0) }),
	unary("a+0", func(a value) value { return a.Add(0) }),
	unary("a<inf", func(a value) value { return a.Less(math.Inf(1)) }),
	unary("magic rounding", func(a value) value { return a.Add(0x1.8p23).Sub(0x1.8p23) }),
	{"a+b-b", func(a, b, _ value) value { return a.Add(b).Sub(b) }},
	{"a*b+c", func(a, b, c value) value { return a.Mul(b).Add(c) }},
}

var rounded = []operation{
	binary("Div", value.Div), unary("Sqrt", value.Sqrt),
	unary("a/a", func(a value) value { return a.Div(a) }),
	unary("a/3", func(a value) value { return a.Div(3) }),
	{"MulAdd", func(a, b, c value) value { return a.MulAdd(b, c) }},
	{"lost in a*b", func(a, b, _ value) value { return a.MulAdd(b, a.Mul(b).Neg()) }},
}

var transcendental = []operation{
	unary("Exp", value.Exp), unary("Expm1", value.Expm1), unary("Log", value.Log), unary("Log1p", value.Log1p),
	unary("Sin", value.Sin), unary("Tanh", value.Tanh), unary("Erf", value.Erf),
	unary("Sigmoid", value.Sigmoid), unary("Softplus", value.Softplus), binary("Pow", value.Pow),
}

// operands returns all pairs of special numbers, and then random triples.
func operands[T number](special []T, random func(*rand.Rand) T) (abc [3][]T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, a := range special {
		for _, b := range special {
			abc = [3][]T{append(abc[0], a), append(abc[1], b), append(abc[2], special[r.IntN(len(special))])}
		}
	}
	for i := range 3 * 5000 {
		abc[i%3] = append(abc[i%3], random(r))
	}
	return abc
}

func integers[T int32 | int64]() [3][]T {
	var special []T
	for _, n := range []int64{0, 1, -1, 255, 256, 65520, 1<<24 + 1, 1<<53 + 1, math.MaxInt32, math.MinInt32, math.MaxInt64, math.MinInt64} {
		special = append(special, T(n))
	}
	return operands(special, func(r *rand.Rand) T { return T(int64(r.Uint64()) >> r.IntN(64)) })
}

func floats[T float32 | float64](extremes ...T) [3][]T {
	special := append(extremes, 0, 0.5, 1, 1.5, 2.5, 3e-8, 6e-8, 6.1e-5, 65504, 65520, 88, 1<<31, 1<<63, T(math.Inf(1)), T(math.NaN()))
	for _, x := range special {
		special = append(special, -x)
	}
	return operands(special, func(r *rand.Rand) T { return T(math.Ldexp(r.NormFloat64(), r.IntN(12)*(r.IntN(4)-2))) })
}

// compare runs operations on the GPU and in the interpreter, and requires the same bits.
func compare[T number](t *testing.T, dtype kernel.DType, abc [3][]T, operations ...[]operation) {
	eachGPU(t, func(t *testing.T, gpu device.Accelerator, interpreter device.Device) {
		d, err := kiln.OpenDevice(gpu.Name())
		must(t, err)
		if dtype == kernel.F64 && tensortest.Lacks(d, dtype) != nil {
			t.Skip("the device has no f64")
		}
		compareOn(t, gpu, interpreter, dtype, abc, slices.Concat(operations...))
	})
}

func compareOn[T number](t *testing.T, gpu device.Accelerator, interpreter device.Device, dtype kernel.DType, abc [3][]T, all []operation) {
	n, flushes := len(abc[0]), gpu.Name() == "webgpu" && !gpu.Software()
	results := func(d device.Device) []T {
		out := make([]T, len(all)*n)
		must(t, kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
			k.Each([]int{n}, func(at kernel.Index) {
				for i, op := range all {
					x[3].Store(op.apply(x[0].Load(at...), x[1].Load(at...), x[2].Load(at...)), k.Int(i), at[0])
				}
			})
		}, kerneltest.In(dtype, abc[0], n), kerneltest.In(dtype, abc[1], n), kerneltest.In(dtype, abc[2], n), kerneltest.Out(dtype, out, len(all), n)))
		return out
	}
	got, want := results(gpu), results(interpreter)
	for i, op := range all {
		wrong := 0
		for j := range n {
			x, y := got[i*n+j], want[i*n+j]
			if identical(x, y) || flushes && dtype == kernel.F32 && x == 0 && math.Abs(float64(y)) < 0x1p-126 {
				continue // WGSL may flush a subnormal result to zero
			}
			if wrong++; wrong <= 3 {
				t.Errorf("%v %s of %v, %v, %v is %v, want %v", dtype, op.name, abc[0][j], abc[1][j], abc[2][j], x, y)
			}
		}
		if wrong > 3 {
			t.Errorf("%v %s: %d of %d results are wrong", dtype, op.name, wrong, n)
		}
	}
}

func identical[T number](x, y T) bool {
	a, b := float64(x), float64(y)
	return x == y && math.Signbit(a) == math.Signbit(b) || math.IsNaN(a) && math.IsNaN(b)
}

func TestIntegerArithmetic(t *testing.T) {
	compare(t, kernel.I32, integers[int32](), anyNumber, integerOnly)
	compare(t, kernel.I64, integers[int64](), anyNumber, integerOnly)
}

func TestF32Arithmetic(t *testing.T) {
	compare(t, kernel.F32, floats[float32](1e-30, 1e30, math.MaxFloat32), anyNumber, floatOnly)
	compare(t, kernel.F32, floats[float32](1e-12, 1e30), rounded)
	compare(t, kernel.F32, floats[float32](1e-12, 1e30), transcendental)
}

func TestF64Arithmetic(t *testing.T) {
	compare(t, kernel.F64, floats(5e-324, 1e-300, 1e300, math.MaxFloat64), anyNumber, floatOnly)
	compare(t, kernel.F64, floats(1e-100, 1e100), rounded)
	compare(t, kernel.F64, floats(1e-100, 1e100), transcendental)
}

func TestCUDAKeepsSubnormalsThroughout(t *testing.T) {
	eachGPU(t, func(t *testing.T, gpu device.Accelerator, interpreter device.Device) {
		if gpu.Name() != "cuda" {
			t.Skip("WGSL does not promise it")
		}
		compareOn(t, gpu, interpreter, kernel.F32, floats[float32](1e-45, 1e-40, 1e-38, 1e-20, math.MaxFloat32), slices.Concat(anyNumber, floatOnly, rounded))
		compareOn(t, gpu, interpreter, kernel.F64, floats(5e-324, 1e-310, 1e-160, math.MaxFloat64), rounded)
	})
}

func TestEveryHalfSurvivesWidening(t *testing.T) { eachGPU(t, widenEveryHalf) }

func widenEveryHalf(t *testing.T, gpu device.Accelerator, _ device.Device) {
	halves := make([]uint16, 1<<16)
	for i := range halves {
		halves[i] = uint16(i)
	}
	wide, back := make([]float32, len(halves)), make([]uint16, len(halves))
	must(t, kerneltest.Run(t, gpu, func(k *kernel.Builder, x []*kernel.Buffer) {
		k.Each(x[0].Shape(), func(at kernel.Index) { x[1].Store(x[0].Load(at...), at...) })
		k.Each(x[0].Shape(), func(at kernel.Index) { x[2].Store(x[1].Load(at...), at...) })
	}, kerneltest.In(kernel.F16, halves, 1<<16), kerneltest.Out(kernel.F32, wide, 1<<16), kerneltest.Out(kernel.F16, back, 1<<16)))
	for i, bits := range halves {
		half := float16.Frombits(bits)
		if !identical(wide[i], half.Float32()) || back[i] != bits && (!half.IsNaN() || !float16.Frombits(back[i]).IsNaN()) {
			t.Fatalf("%#x widens to %v and narrows to %#x, want %v", bits, wide[i], back[i], half)
		}
	}
}
