package kiln_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

// permuted moves the elements of x [a, b, c] to where x.Permute(axes...) has them, in Go.
func permuted(x *kiln.Tensor, axes ...int) *kiln.Tensor {
	from, size := x.Bytes(), x.DType().Size()
	strides := []int{x.Dim(1) * x.Dim(2), x.Dim(2), 1}
	var to []byte
	for i := range x.Dim(axes[0]) {
		for j := range x.Dim(axes[1]) {
			for k := range x.Dim(axes[2]) {
				to = append(to, from[size*(i*strides[axes[0]]+j*strides[axes[1]]+k*strides[axes[2]]):][:size]...)
			}
		}
	}
	return kiln.FromBytes(x.DType(), to, x.Dim(axes[0]), x.Dim(axes[1]), x.Dim(axes[2]))
}

// A CPU reads these in tiles, with some rows and columns left over, and streams the results.
func TestTransposedArraysGiveTheBitsOfDenseOnes(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		dtypes := []kiln.DType{kiln.F32, kiln.BF16, kiln.F64, kiln.Bool}
		if tensortest.IsGPU(d) {
			dtypes = dtypes[:1]
		}
		for i, dtype := range dtypes {
			x := kiln.NewScope(1).Normal(kiln.F32, 2, 531, 71)
			if dtype == kiln.Bool {
				x = x.Greater(2.5)
			}
			x, axes := tensortest.OnHost(x.Cast(dtype)), [][]int{{0, 2, 1}, {2, 0, 1}}[i%2]
			name, dense := fmt.Sprint(dtype, axes), permuted(x, axes...).To(d)
			tensortest.Identical(t, name, x.To(d).Permute(axes...), dense)
			if dtype == kiln.F32 && !tensortest.IsGPU(d) {
				rows := x.To(d).Index(0, 0).T()
				tensortest.Identical(t, "softmax", rows.Softmax(1), dense.Index(0, 0).Softmax(1))
				tensortest.Identical(t, "running sums", rows.CumSum(1), dense.Index(0, 0).CumSum(1))
			}
			for _, axis := range []int{1, 2} {
				sum := (*kiln.Tensor).Sum
				if dtype == kiln.Bool {
					sum = (*kiln.Tensor).Any
				}
				tensortest.Identical(t, fmt.Sprint(name, " along ", axis), sum(x.To(d).T(), axis), sum(permuted(x, 0, 2, 1).To(d), axis))
			}
		}
	})
}

func TestLargeResultsWithOddRows(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		const rows, columns = 131, 521
		for _, dtype := range []kiln.DType{kiln.F32, kiln.F16} {
			sums := kiln.Arange(dtype, rows).To(d).ExpandDims(1).Add(kiln.Arange(dtype, columns))
			for i, got := range kiln.Values[float32](tensortest.OnHost(sums.Flip(1).Pad(1, 3, 0))) {
				row, column := i/(columns+3), i%(columns+3)
				if want := float32(row + columns + 2 - column); column < 3 && got != 0 || column >= 3 && got != want {
					t.Fatalf("in %v, row %d has %v in column %d", dtype, row, got, column)
				}
			}
		}
	})
}

// From 2^21 elements on, a CPU divides their positions in two parts.
func TestShortRowsOfALargeArray(t *testing.T) {
	const rows = 1<<21/3 + 100
	got := kiln.Values[int32](kiln.Arange(kiln.I32, rows).ExpandDims(1).Mul(4).Add(kiln.Arange(kiln.I32, 3)))
	for i, v := range got {
		if want := int32(i/3*4 + i%3); v != want {
			t.Fatalf("element %d is %d, want %d", i, v, want)
		}
	}
}

func TestReshapedInputsAreNotCopied(t *testing.T) {
	x, g := kiln.FromSlice([]float32{1, 2, 3, 4}), kiln.FromSlice([]float32{5, 6, 7, 8}, 2, 2)
	f := func(_ *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
		y, dx := kiln.VJP(func(x []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{x[0].Reshape(2, 2)} }, in[:1], in[1:])
		return []*kiln.Tensor{y[0], nil, dx[0]}
	}
	for _, f := range []func(*kiln.Scope, ...*kiln.Tensor) []*kiln.Tensor{f, kiln.Compile(f)} {
		before := kiln.ReadStats().Launches
		out := f(kiln.NewScope(0), x, g)
		tensortest.Identical(t, "the value", out[0], x.Reshape(2, 2))
		tensortest.Identical(t, "the gradient", out[2], g.Reshape(4))
		if launches := kiln.ReadStats().Launches - before; launches != 0 {
			t.Errorf("it took %d launches", launches)
		}
	}
}

func TestNonZeroOfSeveralBlocks(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		mask, want := make([]bool, 3*4096+77), []int64(nil)
		for i := range mask {
			if mask[i] = i < 4096 || i >= 2*4096 && i*i%7 < 2; mask[i] {
				want = append(want, int64(i))
			}
		}
		tensortest.Identical(t, "the positions", kiln.FromSlice(mask).To(d).NonZero(), kiln.FromSlice(want, len(want), 1))
	})
}

// A CPU shuffles whole vectors to load and store every other element, and to load each twice.
func TestInterleaving(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, dtype := range []kiln.DType{kiln.F32, kiln.U8} {
			x := tensortest.OnHost(kiln.Arange(dtype, 2*77)).To(d)
			even, odd := x.SliceStep(0, 0, 2*77, 2), x.SliceStep(0, 1, 2*77, 2)
			tensortest.Identical(t, "the odd elements", odd, kiln.Arange(kiln.I32, 77).MulAdd(2, 1).Cast(dtype))
			tensortest.Identical(t, "all", kiln.Stack(1, even, odd), x.Reshape(77, 2))
			tensortest.Identical(t, "each twice", x.Reshape(-1, 1).Repeat(1, 2), kiln.Arange(kiln.I32, 4*77).To(d).Reshape(-1, 2).Cast(kiln.F32).Mul(0.5).Floor().Cast(dtype))
		}
	})
}
