package kiln_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

// matMulInGo multiplies matrices, of which each operand has one or all of the batch.
func matMulInGo(a, b *kiln.Tensor, shape ...int) *kiln.Tensor {
	m, k, n := a.Dim(-2), a.Dim(-1), b.Dim(-1)
	as, bs := kiln.Values[float32](a), kiln.Values[float32](b)
	return tabulate(func(i int) (sum float32) {
		for p := range k {
			sum += as[(i/n*k+p)%len(as)] * bs[((i/(m*n)*k+p)*n+i%n)%len(bs)]
		}
		return sum
	}, shape...)
}

func TestLargeMatMul(t *testing.T) {
	type shapes struct{ a, b, result []int }
	tensortest.EachCase(t, []shapes{
		{[]int{67, 301}, []int{301, 83}, []int{67, 83}},
		{[]int{3, 17, 40}, []int{3, 40, 35}, []int{3, 17, 35}},
		{[]int{2, 3, 9, 40}, []int{40, 35}, []int{2, 3, 9, 35}},
		{[]int{17, 40}, []int{2, 3, 40, 35}, []int{2, 3, 17, 35}},
		{[]int{1, 3, 17, 40}, []int{2, 3, 40, 1}, []int{2, 3, 17, 1}},
		{[]int{301}, []int{3, 301, 35}, []int{3, 35}},
		{[]int{3, 35, 301}, []int{301}, []int{3, 35}},
		{[]int{3001}, []int{3001}, nil},
		{[]int{3, 1, 301}, []int{3, 301, 1}, []int{3, 1, 1}},
		{[]int{19, 0}, []int{0, 21}, []int{19, 21}},
		{[]int{0, 2, 3}, []int{1, 3, 4}, []int{0, 2, 4}},
	}, func(t *testing.T, d *kiln.Device, c shapes) {
		a, b := tabulate(small, c.a...), tabulate(func(i int) float32 { return small(i * i % 997) }, c.b...)
		rows, columns := a, b
		if a.Rank() == 1 {
			rows = a.ExpandDims(0)
		}
		if b.Rank() == 1 {
			columns = b.ExpandDims(1)
		}
		want, name := matMulInGo(rows, columns, c.result...), fmt.Sprint(c.a, " by ", c.b)
		for _, dtype := range []kiln.DType{kiln.F32, kiln.BF16, kiln.I64} {
			tensortest.Identical(t, fmt.Sprint(name, " in ", dtype), a.To(d).Cast(dtype).MatMul(b.Cast(dtype)), want.Cast(dtype))
		}
	})
}

func TestMatMulGradientsOfTransposedOperands(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	tensortest.CheckGradients(t, 2, func(in []*kiln.Tensor) []*kiln.Tensor {
		return []*kiln.Tensor{in[0].T().MatMul(in[1].T()), in[1].MatMul(in[1].T()), in[0].T().MatMul(in[0])}
	}, tensortest.Normal(r, 2, 19, 5), tensortest.Normal(r, 7, 19))
}

// The tall products have odd widths, which a vendor's routine needs padded.
func TestMatMulAdd(t *testing.T) {
	tensortest.EachCase(t, [][3]int{{35, 8, 24}, {256, 2, 131}, {256, 131, 2}}, func(t *testing.T, d *kiln.Device, c [3]int) {
		if c[0] > 100 {
			tensortest.SkipIfCompilerIsSlow(t, d)
		}
		r, m, k, n := rand.New(rand.NewPCG(1, 2)), c[0], c[1], c[2]
		var narrow, wide []*kiln.Tensor
		for _, shape := range [][]int{{2, m, k}, {n, k}, {n + 1}, {2, m, n}} {
			x := tensortest.OnHost(tensortest.Normal(r, shape...).Cast(kiln.BF16))
			narrow, wide = append(narrow, x.To(d)), append(wide, x.Cast(kiln.F64))
		}
		results := func(in []*kiln.Tensor, f func(x, u, z *kiln.Tensor) *kiln.Tensor) []*kiln.Tensor {
			out, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
				return []*kiln.Tensor{f(in[0], in[1].T(), in[2].Slice(0, 1, n+1))}
			}, in[:3], in[3:])
			return append(out, grads...)
		}
		apart := func(x, u, z *kiln.Tensor) *kiln.Tensor { return x.MatMul(u).Add(z) }
		want := results(wide, apart)
		for i, got := range append(results(narrow, (*kiln.Tensor).MatMulAdd), results(narrow, apart)...) {
			tensortest.Close(t, fmt.Sprint("result ", i), got, want[i%len(want)], 1e-2)
		}
	})
}
