package kiln_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

var (
	nan, inf  = math.NaN(), math.Inf(1)
	allDTypes = []kiln.DType{kiln.Bool, kiln.U8, kiln.I32, kiln.I64, kiln.F16, kiln.BF16, kiln.F32, kiln.F64}
)

func vectorOf[T kiln.Element](values ...T) *kiln.Tensor { return kiln.FromSlice(values) }

// tabulate returns a tensor whose element number i is f(i).
func tabulate[T kiln.Element](f func(i int) T, shape ...int) *kiln.Tensor {
	values := make([]T, kiln.Zeros(kiln.Bool, shape...).Size())
	for i := range values {
		values[i] = f(i)
	}
	return kiln.FromSlice(values).Reshape(shape...)
}

func TestPromotion(t *testing.T) {
	of := func(dtype kiln.DType) *kiln.Tensor { return kiln.Ones(dtype, 2) }
	type celsius float32
	for i, c := range []struct {
		got  *kiln.Tensor
		want kiln.DType
	}{
		{of(kiln.F16).Add(of(kiln.BF16)), kiln.F32},
		{of(kiln.F16).Add(of(kiln.I64)), kiln.F16},
		{of(kiln.BF16).Add(of(kiln.F64)), kiln.F64},
		{of(kiln.BF16).Add(1.0), kiln.BF16},
		{of(kiln.U8).Add(of(kiln.Bool)), kiln.U8},
		{of(kiln.U8).Add(true), kiln.U8},
		{of(kiln.I32).Add(uint16(1)), kiln.I32},
		{of(kiln.I64).Add(celsius(1)), kiln.F32},
		{of(kiln.Bool).Add(1), kiln.I64},
		{of(kiln.I32).Div(0.5), kiln.F32},
		{of(kiln.F16).MulAdd(of(kiln.BF16), of(kiln.F16)), kiln.F32},
		{kiln.Where(of(kiln.Bool), 2, of(kiln.F16)), kiln.F16},
	} {
		tensortest.Identical(t, fmt.Sprint("case ", i), c.got, kiln.Full(c.want, 2, 2))
	}
}

func TestMixedTypesGiveEachInputAGradientOfItsOwnType(t *testing.T) {
	x, y := vectorOf(1.5, 2.0).Cast(kiln.BF16), kiln.Scalar(kiln.F64, 3)
	_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return in[0].Mul(in[1]).Cast(kiln.F32).Sum() }, x, y)
	tensortest.Identical(t, "dx", grads[0], kiln.Full(kiln.BF16, 3, 2))
	tensortest.Identical(t, "dy", grads[1], kiln.Scalar(kiln.F64, 3.5))
}

func TestNumbersKeepTheirValues(t *testing.T) {
	tensortest.Identical(t, "int64", vectorOf[int64](1).Add(int64(1)<<60), vectorOf[int64](1<<60+1))
	tensortest.Identical(t, "uint64", vectorOf(1.0).Mul(uint64(1)<<63), vectorOf[float64](1<<63))
	tensortest.Identical(t, "past f16's range", vectorOf(0x1p-10).Cast(kiln.F16).Mul(1<<20), vectorOf(1024.0).Cast(kiln.F16))
	tensortest.Identical(t, "bf16 0.1", kiln.Scalar(kiln.BF16, 0.1).Equal(0.1), kiln.Ones(kiln.Bool))
	tensortest.Identical(t, "past u8's range", vectorOf[uint8](200).Less(300), vectorOf(true))
	tensortest.Identical(t, "the least i64", kiln.Full(kiln.I64, math.MinInt64, 1), vectorOf[int64](math.MinInt64))
}

func TestCastBetweenAllTypes(t *testing.T) {
	tensortest.EachCase(t, allDTypes, func(t *testing.T, d *kiln.Device, from kiln.DType) {
		stored := func(dtype kiln.DType, most int) *kiln.Tensor {
			x := tabulate(func(i int) int32 { return int32(min(i%7*40, most)) }, 19)
			return kiln.FromBytes(dtype, x.Cast(dtype).Bytes(), 19).To(d)
		}
		for _, to := range allDTypes {
			want := stored(kiln.I32, 255)
			if from == kiln.Bool || to == kiln.Bool {
				want = stored(kiln.I32, 1)
			}
			tensortest.Close(t, fmt.Sprint(from, " to ", to), stored(from, 255).Cast(to), want, 0)
		}
	})
}

func TestCastRounds(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, c := range []struct {
			from *kiln.Tensor
			to   kiln.DType
			want []float64
		}{
			{vectorOf[float32](-2.9, -0.5, 2.9), kiln.I32, []float64{-2, 0, 2}},
			{vectorOf(-0x1p40-0.5, 0x1p62), kiln.I64, []float64{-0x1p40, 0x1p62}},
			{vectorOf[int64](1<<32+5, 1<<31), kiln.I32, []float64{5, -1 << 31}},
			{vectorOf[int32](256, -1, 300), kiln.U8, []float64{0, 255, 44}},
			{vectorOf[int64](1<<32, 0), kiln.Bool, []float64{1, 0}},
			{vectorOf(nan, 1e-300, math.Copysign(0, -1)), kiln.Bool, []float64{1, 1, 0}},
			{vectorOf[int64](1<<24+1, 1<<24+3, 1<<60+1<<36+1), kiln.F32, []float64{1 << 24, 1<<24 + 4, 1<<60 + 1<<37}},
			{vectorOf(1e300, 1e-300, nan), kiln.F32, []float64{inf, 0, nan}},
			{vectorOf(257, 259, 3.4e38, nan), kiln.BF16, []float64{256, 260, inf, nan}},
			{vectorOf(2049, 2051, 65519, 65520, 0x1.8p-24, nan), kiln.F16, []float64{2048, 2052, 65504, inf, 0x1p-23, nan}},
		} {
			got := c.from.To(d).Cast(c.to)
			tensortest.Close(t, fmt.Sprint(c.from, " to ", c.to), got, kiln.FromSlice(c.want), 0)
		}
	})
}

func TestPointwiseAtEveryLength(t *testing.T) {
	tensortest.EachCase(t, allDTypes[1:], func(t *testing.T, d *kiln.Device, dtype kiln.DType) {
		for _, n := range []int{0, 1, 3, 4, 7, 8, 9, 16, 17, 63, 65, 129, 256, 4099} {
			x := tabulate(func(i int) int32 { return int32(i % 11) }, n).Cast(dtype)
			want := tabulate(func(i int) int32 { return int32(i%11*3 + (n-1-i)%11) }, n).Cast(dtype)
			golden.Must(t, kiln.Eval(x))
			tensortest.Identical(t, fmt.Sprint(n, " of ", dtype), x.To(d).MulAdd(3, x.Flip(0)), want)
		}
	})
}

func TestIntegerDivisionNeverCrashes(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, least := range []*kiln.Tensor{vectorOf[int32](math.MinInt32).To(d), vectorOf[int64](math.MinInt64).To(d)} {
			tensortest.Identical(t, "the least by -1", least.FloorDiv(-1), least)
			tensortest.Identical(t, "the remainder", least.Mod(-1), kiln.Zeros(least.DType(), 1))
			golden.Fails(t, kiln.Eval(least.FloorDiv(0)), "floordiv", "zero")
			golden.Fails(t, kiln.Eval(least.Mod(vectorOf[int32](1, 0))), "mod", "zero")
		}
	})
}

func TestClipKeepsNaNBounds(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		got := vectorOf(1.0, 1, 1).To(d).Clip(vectorOf(nan, 0, 3), vectorOf(2, nan, 2))
		tensortest.Close(t, "clip", got, vectorOf(nan, nan, 2), 0)
	})
}

func TestStopGradient(t *testing.T) {
	_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return in[0].Mul(in[0].StopGradient()).Sum() }, vectorOf(2.0, 3))
	tensortest.Identical(t, "dx", grads[0], vectorOf(2.0, 3))
}

func TestRequire(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x := vectorOf(1.0, -2).To(d)
		tensortest.Identical(t, "met", x.Require(x.IsFinite(), "x is not finite"), x)
		golden.Fails(t, kiln.Eval(x.Require(x.Greater(0), "x is negative").Exp()), "x is negative")
	})
}

func TestALackingDTypeIsNamed(t *testing.T) {
	tensortest.EachCase(t, allDTypes, func(t *testing.T, d *kiln.Device, dtype kiln.DType) {
		switch err := tensortest.Lacks(d, dtype); {
		case err != nil && dtype.Size() == 8:
			golden.Fails(t, err, d.Name(), dtype.String())
		case err != nil:
			t.Errorf("every device has %v, but: %v", dtype, err)
		}
	})
}
