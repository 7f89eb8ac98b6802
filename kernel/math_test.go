package kernel_test

import (
	"flag"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

var mathStride = flag.Uint64("math.stride", 9973, "test every nth float32, and other samples in proportion")

type mathFloat interface{ float32 | float64 }

var mathFunctions = []struct {
	name  string
	apply func(kernel.Value) kernel.Value
	inGo  func(float64) float64
	exact func(*big.Float) *big.Float
	span  float64 // the function has settled, or overflowed, beyond ±span
	ulps  float64
}{
	{"Exp", kernel.Value.Exp, math.Exp, bigExp, 750, 1},
	{"Expm1", kernel.Value.Expm1, math.Expm1, bigExpm1, 750, 2},
	{"Log", kernel.Value.Log, math.Log, bigLog, math.MaxFloat64, 1},
	{"Log2", kernel.Value.Log2, func(x float64) float64 { return math.Log(x) / math.Ln2 }, bigLogTo(2), math.MaxFloat64, 2},
	{"Log10", kernel.Value.Log10, math.Log10, bigLogTo(10), math.MaxFloat64, 2},
	{"Log1p", kernel.Value.Log1p, math.Log1p, bigLog1p, math.MaxFloat64, 2},
	{"Sin", kernel.Value.Sin, math.Sin, bigSin, math.MaxFloat64, 2},
	{"Cos", kernel.Value.Cos, math.Cos, bigCos, math.MaxFloat64, 2},
	{"Asin", kernel.Value.Asin, math.Asin, bigAsin, 1, 3},
	{"Acos", kernel.Value.Acos, func(x float64) float64 { return math.Atan2(math.Sqrt((1-x)*(1+x)), x) }, bigAcos, 1, 2},
	{"Atan2", func(v kernel.Value) kernel.Value { return v.Atan2(-3) }, func(y float64) float64 { return math.Copysign(math.Atan2(y, -3), y) }, func(y *big.Float) *big.Float { return bigAtan2(y, bigOf(-3)) }, 1e300, 3},
	{"Atan", func(v kernel.Value) kernel.Value { return v.Atan2(1) }, math.Atan, func(y *big.Float) *big.Float { return bigAtan2(y, bigOf(1)) }, 1e300, 3},
	{"Tanh", kernel.Value.Tanh, math.Tanh, bigTanh, 30, 3},
	{"Erf", kernel.Value.Erf, math.Erf, bigErf, 7, 2},
	{"Sigmoid", kernel.Value.Sigmoid, func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, bigSigmoid, 750, 3},
	{
		"Softplus", kernel.Value.Softplus,
		func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) },
		func(x *big.Float) *big.Float { return bigLog1p(bigExp(x)) }, 750, 3,
	},
}

func TestMathF32(t *testing.T) {
	for _, f := range mathFunctions {
		t.Run(f.name, func(t *testing.T) {
			var worst worstError
			check := func(xs []float32) {
				for i, got := range evaluateEverywhere(t, unaryMath(f.apply), xs) {
					worst.note(errorInULPs(got, f.inGo(float64(xs[i]))), float64(xs[i]))
				}
			}
			check(edgeCases[float32]())
			var xs []float32
			for bits := uint64(0); bits < 1<<32; bits += *mathStride {
				if xs = append(xs, math.Float32frombits(uint32(bits))); len(xs) == 1<<16 || bits+*mathStride >= 1<<32 {
					check(xs)
					xs = xs[:0]
				}
			}
			worst.require(t, f.ulps)
		})
	}
}

// Go's own functions are too inexact to judge float64s, except for where the
// result is a limit or is undefined.
func TestMathF64(t *testing.T) {
	for _, f := range mathFunctions {
		t.Run(f.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			xs := edgeCases[float64]()
			for range 5_000_000 / *mathStride {
				xs = append(xs, math.Float64frombits(random.Uint64()), random.NormFloat64(), 4*random.NormFloat64(),
					math.Ldexp(random.NormFloat64(), -random.IntN(60)), (2*random.Float64()-1)*min(f.span, 1e15))
			}
			var worst worstError
			for i, got := range evaluateEverywhere(t, unaryMath(f.apply), xs) {
				x, want := xs[i], f.inGo(xs[i])
				if x != 0 && math.Abs(x) <= f.span && !math.IsNaN(want) && !math.IsInf(want, -1) {
					worst.note(exactErrorInULPs(got, f.exact(bigOf(x))), x)
				} else {
					worst.note(errorInULPs(got, want), x)
				}
			}
			worst.require(t, f.ulps)
		})
	}
}

// These are the floats nearest a multiple of π/2 in their ranges, where a
// reduction with too few digits loses the whole result.
func TestSinAndCosNearTheirZeros(t *testing.T) {
	checkNearZeros(t, []float32{math.Pi, 252.89820861816406, 0x1.9a48dep+15, 0x1.47d0fep+34, 0x1.f37c8ap+95})
	checkNearZeros(t, []float64{math.Pi, 0x1.6c6cbc45dc8dep+5, 0x1.b951f1572eba5p+23, 6381956970095103 * 0x1p797})
}

func checkNearZeros[T mathFloat](t *testing.T, xs []T) {
	for _, x := range xs {
		xs = append(xs, 2*x, -x)
	}
	var worst worstError
	sines := evaluateEverywhere(t, unaryMath(kernel.Value.Sin), xs)
	for i, cosine := range evaluateEverywhere(t, unaryMath(kernel.Value.Cos), xs) {
		x := float64(xs[i])
		worst.note(exactErrorInULPs(sines[i], bigSin(bigOf(x))), x)
		worst.note(exactErrorInULPs(cosine, bigCos(bigOf(x))), x)
	}
	worst.require(t, 2)
}

func TestSinCosPi(t *testing.T) {
	xs := []float32{1e-20, 0.25, 0.4999999, 0.5000001, 0.9999999, 1<<20 - 0.25}
	for i := range 2000 {
		xs = append(xs, float32(i-1000)*0.0031+1e-4)
	}
	sines := evaluateEverywhere(t, func(x []kernel.Value) kernel.Value { sin, _ := x[0].SinCosPi(); return sin }, xs)
	cosines := evaluateEverywhere(t, func(x []kernel.Value) kernel.Value { _, cos := x[0].SinCosPi(); return cos }, xs)
	var worst worstError
	for i, x := range xs {
		sin, cos := math.Sincos(math.Pi * math.Remainder(float64(x), 2))
		worst.note(max(errorInULPs(sines[i], sin), errorInULPs(cosines[i], cos)), float64(x))
	}
	worst.require(t, 3)
}

func TestPow(t *testing.T) {
	t.Run("F32", func(t *testing.T) { checkPow[float32](t, 105) })
	t.Run("F64", func(t *testing.T) { checkPow[float64](t, 746) })
}

// checkPow chooses powers that spread the logarithms of the results over ±span.
func checkPow[T mathFloat](t *testing.T, span float64) {
	random := rand.New(rand.NewPCG(3, 4))
	var xs, ys []T
	for range 5_000_000 / *mathStride {
		for _, spread := range []float64{1e-4, 0.35, 3, span} {
			x := T(math.Exp((2*random.Float64() - 1) * spread))
			xs, ys = append(xs, x), append(ys, T((2*random.Float64()-1)*span/math.Log(float64(x))))
		}
	}
	special := []float64{0, 0x1p-140, 0.5, 1, 1.5, 2, 3, 1<<23 + 1, 1 << 24, 1<<52 + 1, 1e30, math.Inf(1), math.NaN()}
	for _, x := range special {
		for _, y := range special {
			xs, ys = append(xs, T(x), T(x), T(-x), T(-x)), append(ys, T(y), T(-y), T(y), T(-y))
		}
	}
	var worst worstError
	for i, got := range evaluateEverywhere(t, powMath, xs, ys) {
		x, y := float64(xs[i]), float64(ys[i])
		want := math.Pow(x, y)
		if log := y * math.Log(math.Abs(x)); math.Abs(log) < 2*span && !math.IsNaN(want) {
			exact := bigExp(bigMul(bigOf(y), bigLog(bigOf(math.Abs(x)))))
			worst.note(exactErrorInULPs(got, bigMul(exact, bigOf(math.Copysign(1, want)))), x, y)
		} else {
			worst.note(errorInULPs(got, want), x, y)
		}
	}
	worst.require(t, 1)
}

func TestPowIsExactWhereItCanBe(t *testing.T) {
	checkExactPowers[float32](t, 1<<24)
	checkExactPowers[float64](t, 1<<53)
}

func checkExactPowers[T mathFloat](t *testing.T, limit T) {
	var xs, ys, want []T
	for x := T(2); x < 1000; x++ {
		xs, ys, want = append(xs, x*x), append(ys, 0.5), append(want, x)
		for y, power := T(1), -x; max(power, -power) < limit; y, power = y+1, power*-x {
			xs, ys, want = append(xs, -x), append(ys, y), append(want, power)
		}
	}
	for i, got := range evaluateEverywhere(t, powMath, xs, ys) {
		if got != want[i] {
			t.Fatalf("%T Pow(%v, %v) = %v, want %v", got, xs[i], ys[i], got, want[i])
		}
	}
}

func TestMathReachesItsLimitsExactly(t *testing.T) {
	for _, c := range []struct {
		apply    func(kernel.Value) kernel.Value
		xs, want []float64
	}{
		{kernel.Value.Exp, []float64{0, -1000}, []float64{1, 0}},
		{kernel.Value.Expm1, []float64{-100}, []float64{-1}},
		{kernel.Value.Cos, []float64{0}, []float64{1}},
		{kernel.Value.Tanh, []float64{44, 100, -100}, []float64{1, 1, -1}},
		{kernel.Value.Erf, []float64{6, -100}, []float64{1, -1}},
		{kernel.Value.Sigmoid, []float64{-1000, 0, 100}, []float64{0, 0.5, 1}},
		{kernel.Value.Softplus, []float64{-1000, 100, 1000}, []float64{0, 100, 1000}},
	} {
		if got := evaluateEverywhere(t, unaryMath(c.apply), c.xs); !slices.Equal(got, c.want) {
			t.Errorf("F64 at %v: got %v, want %v", c.xs, got, c.want)
		}
		got := evaluateEverywhere(t, unaryMath(c.apply), floatsAs[float32](c.xs))
		if !slices.Equal(got, floatsAs[float32](c.want)) {
			t.Errorf("F32 at %v: got %v, want %v", c.xs, got, c.want)
		}
	}
}

// The builder folds the bits of constants, and masks the variables of a block.
func TestMathOfConstantsAndInSomeLanes(t *testing.T) {
	checkEveryContext(t, []float32{0.75, 3e9, -2, 1e-40})
	checkEveryContext(t, []float64{0.75, 3e200, -2, 1e-310})
}

func checkEveryContext[T mathFloat](t *testing.T, xs []T) {
	for _, f := range mathFunctions {
		want := evaluateEverywhere(t, unaryMath(f.apply), xs)
		for i, x := range xs {
			constant, masked := make([]T, 1), make([]T, len(xs))
			kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
				err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
					out, in, one := args[0], args[1], args[2]
					k.Each(in.Shape(), func(at kernel.Index) {
						v := in.Load(at...)
						k.If(v.Equal(float64(x)), func() { out.Store(f.apply(v), at...) })
					})
					k.Each(one.Shape(), func(at kernel.Index) { one.Store(f.apply(k.Const(in.DType(), float64(x))), at...) })
				}, append(mathArgs(masked, xs), mathArgs(constant)...)...)
				if err != nil || errorInULPs(constant[0], float64(want[i])) != 0 || errorInULPs(masked[i], float64(want[i])) != 0 {
					t.Errorf("%s(%v) is %v of a constant and %v in one lane, want %v (%v)", f.name, x, constant[0], masked[i], want[i], err)
				}
			})
		}
	}
}

func TestF32MathKeepsAllLanes(t *testing.T) {
	var all mathBody = func(x []kernel.Value) kernel.Value {
		for _, f := range mathFunctions {
			x[0] = f.apply(x[0])
		}
		return x[0].Pow(x[0])
	}
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		xs := make([]float32, 64)
		p := kerneltest.Compile(t, d, all.kernel, mathArgs(xs, xs)...)
		if got, want := p.Phases[0].Kernel.Lanes, d.Target().VectorBytes/4; got < want {
			t.Errorf("the kernel has %d lanes, want %d", got, want)
		}
	})
}

func BenchmarkMathF32(b *testing.B) {
	d, err := cpu.Open("")
	if err != nil {
		b.Fatal(err)
	}
	xs, out := make([]float32, 2048), make([]float32, 2048)
	for i := range xs {
		xs[i] = float32(i+1) / 256
	}
	for _, f := range mathFunctions {
		b.Run(f.name, func(b *testing.B) {
			p := kerneltest.Compile(b, d, unaryMath(f.apply).kernel, mathArgs(out, xs)...)
			for b.Loop() {
				if err := p.Run(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(xs)), "ns/element")
		})
	}
}

// edgeCases surrounds the places where a function changes method or overflows.
func edgeCases[T mathFloat]() []T {
	xs := []float64{math.NaN()}
	for _, x := range []float64{
		0, 5e-324, 0x1p-1022, 0x1p-149, 0x1p-126, 0x1p-54, 0x1p-25, 1, math.Sqrt2, math.Sqrt2 / 2, math.Ln2 / 2,
		math.Pi / 4, 4, 6, 30, 0x1p17, 0x1p46, 0x1p49, 0x1p107, 126 * math.Ln2, 128 * math.Ln2, 150 * math.Ln2,
		1022 * math.Ln2, 1024 * math.Ln2, 1075 * math.Ln2, math.MaxFloat32, math.MaxFloat64, math.Inf(1),
	} {
		for _, nudge := range []float64{0, 0x1p-52, -0x1p-52, 0x1p-23, -0x1p-23} {
			xs = append(xs, x*(1+nudge), -x*(1+nudge))
		}
	}
	return floatsAs[T](xs)
}

func floatsAs[T mathFloat](xs []float64) []T {
	converted := make([]T, len(xs))
	for i, x := range xs {
		converted[i] = T(x)
	}
	return converted
}

type mathBody func(x []kernel.Value) kernel.Value

func unaryMath(f func(kernel.Value) kernel.Value) mathBody {
	return func(x []kernel.Value) kernel.Value { return f(x[0]) }
}

func powMath(x []kernel.Value) kernel.Value { return x[0].Pow(x[1]) }

// evaluateEverywhere maps body over the inputs on every instruction set that
// the machine has, and requires the same bits of all.
func evaluateEverywhere[T mathFloat](t *testing.T, body mathBody, inputs ...[]T) (first []T) {
	t.Helper()
	for _, isa := range cpu.ISAs() {
		d, err := cpu.Open(isa)
		if err != nil || first != nil && *mathStride < 1000 { // a long sweep takes only the fastest
			continue
		}
		out := make([]T, len(inputs[0]))
		if err := kerneltest.Run(t, d, body.kernel, mathArgs(out, inputs...)...); err != nil {
			t.Fatal(err)
		}
		if first == nil {
			first = out
			continue
		}
		for i, x := range out {
			if errorInULPs(x, float64(first[i])) != 0 {
				t.Fatalf("at %v, %s gives %v and a faster device %v", inputs[0][i], d.Name(), x, first[i])
			}
		}
	}
	return first
}

func mathArgs[T mathFloat](out []T, inputs ...[]T) []kerneltest.Arg {
	dtype := kernel.F64
	if unsafe.Sizeof(out[0]) == 4 {
		dtype = kernel.F32
	}
	args := []kerneltest.Arg{kerneltest.Out(dtype, out, len(out))}
	for _, input := range inputs {
		args = append(args, kerneltest.In(dtype, input, len(input)))
	}
	return args
}

func (body mathBody) kernel(k *kernel.Builder, args []*kernel.Buffer) {
	k.Each(args[0].Shape(), func(at kernel.Index) {
		var x []kernel.Value
		for _, input := range args[1:] {
			x = append(x, input.Load(at...))
		}
		args[0].Store(body(x), at...)
	})
}

func TestExpFlushedIsExpAboveTheSubnormals(t *testing.T) {
	xs := []float32{0, -1e-8, -0.35, -1, -30, -87, 1, 80}
	var worst worstError
	for i, got := range evaluateEverywhere(t, unaryMath(kernel.Value.ExpFlushed), xs) {
		worst.note(errorInULPs(got, math.Exp(float64(xs[i]))), float64(xs[i]))
	}
	worst.require(t, 1)
	got := evaluateEverywhere(t, unaryMath(kernel.Value.ExpFlushed), []float64{-709.5, -math.MaxFloat64, math.Inf(-1), math.NaN()})
	if !slices.Equal(got[:3], []float64{0, 0, 0}) || !math.IsNaN(got[3]) {
		t.Errorf("got %v, want three zeros and a NaN", got)
	}
}
