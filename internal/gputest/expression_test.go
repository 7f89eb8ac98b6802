package gputest

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln/kernel"
)

var expressionKernels = flag.Uint64("kernels", 8, "how many kernels of random expressions to try")

// expressions makes random ones of mixed types and constants, which is where
// the rewriting rules of shader compilers go wrong.
type expressions struct {
	*rand.Rand
	k      *kernel.Builder
	leaves []kernel.Value
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (e expressions) of(t kernel.DType, depth int) kernel.Value {
	if depth == 0 {
		return pick(e.Rand, e.leaves...).Cast(t)
	}
	a, b := e.of(t, depth-1), e.k.Const(t, pick(e.Rand, 0, 1, -1, 2, 3, -7, 255, 1<<16, math.MaxInt32, 1<<32+1))
	if e.IntN(2) == 0 {
		b = e.of(t, e.IntN(depth))
	}
	if e.IntN(2) == 0 {
		a, b = b, a
	}
	switch choice := e.IntN(6); {
	case choice == 0:
		return e.of(pick(e.Rand, kernel.I32, kernel.I64, kernel.F32), depth-1).Cast(pick(e.Rand, t, kernel.U8)).Cast(t)
	case choice == 1:
		return pick(e.Rand, a.Less, a.LessEqual, a.Equal, a.NotEqual)(b).Select(e.of(t, depth-1), 1)
	case choice == 2 && t.IsInteger():
		return pick(e.Rand, a.And, a.Or, a.Xor, a.Div, a.Mod)(b.Or(1))
	case choice == 3 && t.IsInteger():
		return pick(e.Rand, a.ShiftLeft, a.ShiftRight, a.ShiftRightSigned)(e.IntN(8 * t.Size()))
	}
	return pick(e.Rand, a.Add, a.Sub, a.Mul, a.Min, a.Max)(b)
}

func TestRandomExpressions(t *testing.T) {
	const count = 40
	for seed := range *expressionKernels {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			agree(t, []int{count, 8, 32}, func(k *kernel.Builder, in, out *kernel.Buffer) {
				k.Parallel([]int{8}, func(task kernel.Index) {
					varying, uniform := in.Load(k.Int(0), task[0], k.Lane()), in.Load(k.Int(1), task[0], k.Int(0))
					e := expressions{rand.New(rand.NewPCG(seed, 6)), k, []kernel.Value{
						varying.ShiftLeft(1), varying.ShiftLeft(1).ShiftRightSigned(29), uniform, uniform.Cast(kernel.I64).Mod(5).Sub(2), task[0], k.Lane(),
					}}
					for i := range count {
						x := e.of(pick(e.Rand, kernel.I32, kernel.I64, kernel.I64, kernel.F32), 3).Cast(kernel.I64)
						out.Store(x.Xor(x.ShiftRight(32)), k.Int(i), task[0], k.Lane())
					}
				})
			})
		})
	}
}
