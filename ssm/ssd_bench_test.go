package ssm

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
)

// BenchmarkSSD counts only the multiply-adds on states, which no algorithm can
// avoid: two for each element and token forward, and four more backward.
func BenchmarkSSD(b *testing.B) {
	for _, s := range [][5]int{ // B, T, H, P, N
		{2, 1024, 24, 64, 128}, {2, 256, 8, 64, 64}, {8, 256, 4, 32, 32}, {3, 500, 7, 50, 70}, {1, 1, 24, 64, 128},
	} {
		p := randomScan(s[0], s[1], s[2], s[3], 1, s[4])
		var args []*kiln.Tensor
		for operand, values := range p.in {
			args = append(args, kiln.FromSlice(values, p.shape(operand)...).Cast(kiln.F32))
		}
		dy := kiln.FromSlice(p.dy, p.shape(scanX)...).Cast(kiln.F32)
		args = append(args, dy)
		forward := func(in []*kiln.Tensor) []*kiln.Tensor {
			y, state := callSSD([scanOperands]*kiln.Tensor(in))
			return []*kiln.Tensor{y, state}
		}
		train := func(in []*kiln.Tensor) []*kiln.Tensor {
			y, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor { return forward(in)[:1] }, in[:scanOperands], in[scanOperands:])
			return append(y, grads...)
		}
		measure := func(mode string, products int, f func([]*kiln.Tensor) []*kiln.Tensor) {
			b.Run(fmt.Sprintf("%s/%d,%d,%d,%d,%d", mode, s[0], s[1], s[2], s[3], s[4]), func(b *testing.B) {
				scope := kiln.NewScope(0)
				step := kiln.Compile(func(_ *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor { return f(in) })
				run := func() {
					if err := kiln.Eval(step(scope, args...)...); err != nil {
						b.Fatal(err)
					}
				}
				run()
				for b.Loop() {
					run()
				}
				b.ReportMetric(float64(2*products*len(p.dy)*p.size*b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
			})
		}
		measure("forward", 2, forward)
		measure("train", 6, train)
	}
}
