package reduce

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// TruePositions stores in y the positions at which the vector x is true, of which it has that many.
func TruePositions(k *kernel.Builder, x, y *kernel.Buffer) {
	if !k.OnGPU() {
		truePositionsByBlock(k, x, y)
		return
	}
	n, zero := x.Dim(0), k.Int(0)
	seen := k.Temp(kernel.I64, 1, n, 1)
	Scan(k, Sum(), k.Source("nonzero", kernel.I64, seen.Shape(), func(at kernel.Index) kernel.Value { return x.Load(at[1]) }), seen)
	k.Each(x.Shape(), func(at kernel.Index) {
		k.If(x.Load(at...), func() { y.Store(at[0], seen.Load(zero, at[0], zero).Sub(1)) })
	})
}

// truePositionsByBlock counts in each block, and then lists. It writes every position
// down and moves on only past the true ones, since a CPU could not predict a branch.
func truePositionsByBlock(k *kernel.Builder, x, y *kernel.Buffer) {
	const size = 4096
	n, zero := x.Dim(0), k.Int(0)
	blocks := ints.CeilDiv(n, size)
	counts, ends := k.Temp(kernel.I32, 1, blocks, 1), k.Temp(kernel.I64, 1, blocks, 1)
	k.Parallel([]int{blocks}, func(task kernel.Index) {
		k.Block(n, size, task[0], func(start kernel.Value, length int) {
			count := k.Sums(length, kernel.I32, 1, func(i kernel.Value) []kernel.Value {
				return []kernel.Value{x.Load(start.Add(i)).Cast(kernel.I32)}
			})
			counts.Store(count[0], zero, task[0], zero)
		})
	})
	Scan(k, Sum(), counts, ends)
	k.Parallel([]int{blocks}, func(task kernel.Index) {
		truths, found, count := k.Local(kernel.I32, size), k.Local(kernel.I32, size), k.Var(k.Const(kernel.I32, 0))
		k.Block(n, size, task[0], func(start kernel.Value, length int) {
			k.Across(length, func(i kernel.Value) { truths.Store(x.Load(start.Add(i)), i) })
			k.For(0, length, func(i kernel.Value) {
				found.Store(i, count.Get().Cast(kernel.I64).Uniform().And(size-1))
				count.Set(count.Get().Add(truths.Load(i)))
			})
			total := counts.Load(zero, task[0], zero).Cast(kernel.I64).Min(size)
			first := ends.Load(zero, task[0], zero).Sub(total)
			k.Across(total, func(i kernel.Value) { y.Store(found.Load(i).Cast(kernel.I64).Add(start), first.Add(i)) })
		})
	})
}
