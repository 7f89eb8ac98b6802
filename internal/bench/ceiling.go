package bench

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// A task holds enough independent sums to fill any CPU's multiply-add pipelines.
const ceilingSums, ceilingWidth = 24, 32

// accumulate adds factor² to its input Rounds times, one multiply-add each, without touching memory.
// Its speed is the most that a matrix product could reach.
type accumulate struct{ Rounds int }

func (op accumulate) Define(in []*kiln.Tensor) []*kiln.Tensor {
	start, factor := in[0], in[1]
	return []*kiln.Tensor{start.Add(factor.Square().Mul(op.Rounds))}
}

func (op accumulate) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	start, together := in[0], min(ceilingSums, k.Registers()/12*12)
	k.Parallel([]int{start.Dim(0), ceilingSums / together, ceilingWidth / k.Lanes()}, func(task kernel.Index) {
		first, lane := task[1].Mul(together), task[2].Mul(k.Lanes()).Add(k.Lane())
		factor, sums := in[1].Load(lane), make([]*kernel.Var, together)
		for i := range sums {
			sums[i] = k.Var(start.Load(task[0], first.Add(i), lane))
		}
		repeat := func(rounds int, p kernel.Product, factor kernel.Value) {
			k.For(0, rounds, func(kernel.Value) {
				for _, sum := range sums {
					sum.Set(p.MulAdd(factor, factor, sum.Get()))
				}
			})
		}
		inPairs := 0
		if start.DType() == kernel.BF16 && k.FastPairs() {
			inPairs = op.Rounds / 2
			repeat(inPairs, kernel.Product{Paired: true}, k.Pair(factor, factor))
		}
		repeat(op.Rounds-2*inPairs, kernel.Product{}, factor)
		for i, sum := range sums {
			out[0].Store(sum.Get(), task[0], first.Add(i), lane)
		}
	})
}

func ceiling(s setup) workload {
	tasks, op := s.shape[0], accumulate{Rounds: s.shape[1]}
	apply := func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Apply(op, in...)[0] }
	w := s.function(apply, s.normal(tasks, ceilingSums, ceilingWidth), s.normal(ceilingWidth))
	w.flops = 2 * ceilingSums * ceilingWidth * float64(tasks) * float64(op.Rounds)
	return w
}
