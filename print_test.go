package kiln_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
)

func TestString(t *testing.T) {
	for _, c := range []struct {
		tensor *kiln.Tensor
		want   string
	}{
		{nil, "<nil>"},
		{kiln.Scalar(kiln.F32, 1.0/3), "f32[] 0.333333"},
		{kiln.Zeros(kiln.F64, 2, 0), "f64[2 0] []"},
		{vectorOf(true, false), "bool[2] [true false]"},
		{vectorOf[uint8](0, 255), "u8[2] [0 255]"},
		{vectorOf[int64](math.MaxInt64, -1), "i64[2] [9223372036854775807 -1]"},
		{vectorOf(nan, -inf, 1e-20), "f64[3] [NaN -Inf 1e-20]"},
		{vectorOf(0.1, 300).Cast(kiln.BF16), "bf16[2] [0.1001 300]"},
		{vectorOf(0.1, -2).Cast(kiln.F16), "f16[2] [0.09998 -2]"},
		{vectorOf[int32](1, -20, 300, 4).Reshape(2, 2), "i32[2 2]\n[[  1 -20]\n [300   4]]"},
		{kiln.Arange(kiln.I32, 4).Reshape(2, 1, 2), "i32[2 1 2]\n[[[0 1]]\n\n [[2 3]]]"},
		{kiln.Arange(kiln.I32, 1001), "i32[1001] [0 1 2 ... 998 999 1000]"},
		{kiln.Arange(kiln.I32, 1002).Reshape(-1, 1), "i32[1002 1]\n[[   0]\n [   1]\n [   2]\n ...\n [ 999]\n [1000]\n [1001]]"},
		{vectorOf(1.0).Take(0, vectorOf[int32](1)), "f64[1] (take: an index is out of range for an axis of size 1)"},
	} {
		if got := fmt.Sprint(c.tensor); got != c.want {
			t.Errorf("got\n%s\nwant\n%s", got, c.want)
		}
	}
}

func TestParseDType(t *testing.T) {
	for _, want := range allDTypes {
		if got, err := kiln.ParseDType(want.String()); got != want || err != nil {
			t.Errorf("%v parses as %v, %v", want, got, err)
		}
	}
	_, err := kiln.ParseDType("float")
	golden.Fails(t, err, `"float"`, "f32")
}

func ExampleTensor_Format() {
	x := kiln.FromSlice([]float32{0.5, 12.25})
	fmt.Printf("%.1f of %.2f, %03d, %v\n", x.Sum(), x, kiln.FromSlice([]int{7}), kiln.NewVar(x))
	// Output: 12.8 of [0.50 12.25], [007], f32[2] [0.5 12.25]
}
