package cuda_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
)

func BenchmarkElementwise(b *testing.B) {
	d := card(b)
	cases := []struct {
		name string
		f    func(x, y *tensor) *tensor
	}{
		{"add", func(x, y *tensor) *tensor { return x.Add(y) }},
		{"gate", func(x, y *tensor) *tensor { return x.SiLU().Mul(y) }},
		{"bias", func(x, y *tensor) *tensor { return x.Add(x.Index(0, 0)).Mul(y) }},
		{"transpose", func(x, y *tensor) *tensor { return x.Add(y.T()) }},
	}
	for _, dtype := range []kiln.DType{kiln.BF16, kiln.F32} {
		for _, side := range []int{8192, 8191} {
			s := kiln.NewScope(1).On(d)
			x, y := s.Normal(dtype, side, side), s.Normal(dtype, side, side)
			must(b, kiln.Eval(x, y))
			for _, c := range cases {
				b.Run(fmt.Sprint(dtype, "/", side, "/", c.name), func(b *testing.B) {
					b.SetBytes(int64(3 * x.Size() * dtype.Size()))
					must(b, kiln.Eval(c.f(x, y)))
					must(b, d.Wait())
					b.ResetTimer()
					for range b.N {
						must(b, kiln.Eval(c.f(x, y)))
					}
					must(b, d.Wait())
				})
			}
		}
	}
}
