package kiln_test

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/tensorio"
)

// complexFunctions are those of scripts/numpy_vectors.py.
var complexFunctions = map[string]func(z, w, x *kiln.Tensor) *kiln.Tensor{
	"arithmetic": func(z, w, x *kiln.Tensor) *kiln.Tensor {
		return z.Mul(w).Sub(x).Div(w.Add(0.5i)).Add(z.Neg().Square().MulAdd(2-1i, z.Reciprocal()))
	},
	"conjugate": func(z, w, x *kiln.Tensor) *kiln.Tensor {
		return z.Conj().Mul(w.Index(0, 0)).Add(kiln.Complex(x, z.Real()).Mul(w.Imag()))
	},
	"polar":       func(z, w, x *kiln.Tensor) *kiln.Tensor { return z.Abs().Mul(x).Add(w.Angle()) },
	"exp and log": func(z, w, x *kiln.Tensor) *kiln.Tensor { return z.Exp().Add(w.Log().Mul(x)) },
	"sums": func(z, w, x *kiln.Tensor) *kiln.Tensor {
		return z.Sum(0).Add(w.Mul(x).Mean()).Add(w.CumSum(1)).Add(z.Prod(1).ExpandDims(1))
	},
	"statistics": func(z, w, x *kiln.Tensor) *kiln.Tensor {
		return z.Var(kiln.Sample, 1).Add(w.Std(kiln.Sample, 1)).Add(z.Mul(x).Norm(2, 1))
	},
	"matmul": func(z, w, x *kiln.Tensor) *kiln.Tensor {
		return z.MatMul(w.T().Conj()).MatMul(x).MatMul(w.Index(0, 1))
	},
	"rearranged": func(z, w, x *kiln.Tensor) *kiln.Tensor {
		return kiln.Concat(0, z.Flip(1).Take(0, kiln.FromSlice([]int32{2, 0, 2})), kiln.Where(x.Greater(0), w, 1i)).Reshape(5, 6).T()
	},
}

func TestComplexOpsMatchPyTorch(t *testing.T) {
	vectors, err := tensorio.ReadNPZ("testdata/complex.npz")
	golden.Must(t, err)
	golden.EachPrecision(t, func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64) {
		if dtype == kiln.F64 && tensortest.Scaled(d, false, true) {
			t.Skip("the same real kernels, at twice the time to compile")
		}
		get := func(name string) *kiln.Tensor {
			x := vectors[name].Real().Cast(dtype)
			if vectors[name].DType().IsComplex() {
				x = kiln.Complex(x, vectors[name].Imag().Cast(dtype))
			}
			return tensortest.OnHost(x).To(d)
		}
		for name, f := range complexFunctions {
			if !tensortest.Scaled(d, true, name == "arithmetic" || name == "polar") {
				continue
			}
			y, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
				return kiln.Checkpoint(func() []*kiln.Tensor { return []*kiln.Tensor{f(in[0], in[1], in[2])} })
			}, []*kiln.Tensor{get("z"), get("w"), get("x")}, []*kiln.Tensor{get(name + "/seed")})
			for i, got := range append(y, grads...) {
				key := name + []string{"/y", "/dz", "/dw", "/dx"}[i]
				if want := get(key); got.DType() != want.DType() {
					t.Errorf("%s is %v, want %v", key, got.DType(), want.DType())
				}
				tensortest.Close(t, key, got, vectors[key], tolerance)
			}
		}
	})
}

func TestComplexOpsHaveSecondDerivatives(t *testing.T) {
	vectors, err := tensorio.ReadNPZ("testdata/complex.npz")
	golden.Must(t, err)
	for _, f := range complexFunctions {
		tensortest.CheckGradients(t, 2, func(in []*kiln.Tensor) []*kiln.Tensor {
			y := f(kiln.Complex(in[0], in[1]), vectors["w"], vectors["x"])
			return []*kiln.Tensor{y.Real().Add(y.Imag().Mul(0.5))}
		}, vectors["z"].Real(), vectors["z"].Imag())
	}
}

func TestComplexExtremes(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		z := kiln.FromSlice([]complex64{0x3p100 + 0x4p100i, 0x3p-100 - 0x4p-100i, 0}).To(d)
		requireValues(t, "the lengths", z.Abs(), 0x5p100, 0x5p-100, 0)
		requireValues(t, "z/z", z.Div(z).Slice(0, 0, 2).Real(), 1, 1)
		requireValues(t, "the imaginary part of an overflow", z.Real().Cast(kiln.C64).Exp().Imag(), 0, 0, 0)
		_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return in[0].Abs().Add(in[0].Angle()).Index(0, 2) }, z.Add(z.Equal(0).Not()))
		requireValues(t, "the gradient at zero", grads[0].Abs().Slice(0, 2, 3), 0)
	})
}

func TestComplexVariablesAreUpdatedInCompiledSteps(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		v := kiln.NewVar(kiln.FromSlice([]complex64{1, 2i}).To(d))
		turn := kiln.Compile(func(s *kiln.Scope, by *kiln.Tensor) *kiln.Tensor {
			s.Set(v, s.Get(v).Mul(by))
			return s.Get(v).Conj()
		})
		for _, want := range [][]complex128{{-1i, -2}, {-1, 2i}, {1i, 2}} {
			if got := kiln.Values[complex128](turn(kiln.NewScope(1), kiln.FromSlice([]complex64{1i}))); !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
	})
}

func TestComplexDTypes(t *testing.T) {
	z := kiln.FromSlice([]complex64{1 + 2i, -0.5i})
	for want, tensors := range map[kiln.DType][]*kiln.Tensor{
		kiln.C64:  {z.Mul(2.5), kiln.Ones(kiln.I64).Mul(1i), kiln.Ones(kiln.BF16).Add(z), kiln.Zeros(kiln.C64, 0).Prod()},
		kiln.C128: {z.Add(kiln.Ones(kiln.F64)), kiln.Ones(kiln.F64).Mul(1i), z.Cast(kiln.C128)},
		kiln.F32:  {z.Abs(), z.Imag(), z.Norm(math.Inf(1))},
	} {
		for i, x := range tensors {
			if x.DType() != want {
				t.Errorf("tensor %d is %v, want %v", i, x.DType(), want)
			}
		}
	}
	if got, want := z.String(), "c64[2] [(1+2i) (0-0.5i)]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	requireError(t, func() { kiln.Values[float32](z) }, "imaginary part")
	requireError(t, func() { z.Sum().Item() }, "complex")
}

// An op that is written with others must not inherit a meaning for complex numbers by accident.
func TestOtherOpsRefuseComplexNumbers(t *testing.T) {
	defined := strings.Fields(`Abs Add All Angle Any Conj CumSum DiagEmbed Diagonal Diff Div Equal Exp ExpandDims Flatten Flip
		Imag Index IsClose IsFinite IsInf IsNaN Log MatMul MatMulAdd Mean MoveAxis Mul MulAdd Neg NonZero Norm NotEqual Outer Pad PadConstant
		Permute Prod Real Reciprocal Repeat Roll Slice SliceStep Square Std StopGradient Sub Sum SwapAxes T Tile Trace Tril Triu
		Unfold Var`)
	z := kiln.Ones(kiln.C64, 2, 2)
	valid := map[reflect.Type]any{
		reflect.TypeOf(z): z, reflect.TypeFor[kiln.Operand](): z, reflect.TypeFor[int](): 1, reflect.TypeFor[float64](): 1.0,
		reflect.TypeFor[kiln.Correction](): kiln.Sample,
	}
	var accepted []string
	for method := range reflect.TypeOf(z).Methods() {
		var args []reflect.Value
		for in := range method.Type.Ins() {
			if arg := valid[in]; arg != nil {
				args = append(args, reflect.ValueOf(arg))
			}
		}
		complete := len(args) == method.Type.NumIn() || method.Type.IsVariadic() && len(args) == method.Type.NumIn()-1
		if complete && method.Type.NumOut() > 0 && method.Type.Out(0) == reflect.TypeOf(z) && kiln.Try(func() { method.Func.Call(args) }) == nil {
			accepted = append(accepted, method.Name)
		}
	}
	if !slices.Equal(accepted, defined) {
		t.Errorf("these accept complex numbers: %v\nwant %v", accepted, defined)
	}
}
