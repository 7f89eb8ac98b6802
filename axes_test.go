package kiln_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestANegativeAxisCountsFromTheEnd(t *testing.T) {
	type tensor = *kiln.Tensor
	x, places := tensortest.Normal(rand.New(rand.NewPCG(1, 1)), 2, 2, 2).Cast(kiln.F32), kiln.Zeros(kiln.I32, 2, 2, 2)
	tensortest.Eval(x)
	first := func(values, _ tensor) tensor { return values }
	for name, op := range map[string]func(x tensor, axis int) tensor{
		"Softmax": tensor.Softmax, "LogSoftmax": tensor.LogSoftmax, "LogSumExp": tensor.LogSumExp, "GLU": tensor.GLU,
		"CumSum": tensor.CumSum, "CumProd": tensor.CumProd, "Diff": tensor.Diff, "Median": tensor.Median,
		"Normalize": tensor.Normalize, "Flip": tensor.Flip,

		"ArgMax":           func(x tensor, axis int) tensor { return x.ArgMax(axis).Mul(x.Max(axis)) },
		"Prod":             func(x tensor, axis int) tensor { return x.Prod(axis) },
		"Std":              func(x tensor, axis int) tensor { return x.Std(kiln.Population, axis) },
		"CosineSimilarity": func(x tensor, axis int) tensor { return x.CosineSimilarity(x.Exp(), axis) },
		"Quantile":         func(x tensor, axis int) tensor { return x.Quantile(axis, 0.25) },
		"Sort":             func(x tensor, axis int) tensor { return first(x.Sort(axis, kiln.Ascending)) },
		"TopK":             func(x tensor, axis int) tensor { return first(x.TopK(axis, 1)) },
		"SliceStep":        func(x tensor, axis int) tensor { return x.SliceStep(axis, 1, -3, -2) },
		"Unfold":           func(x tensor, axis int) tensor { return x.Unfold(axis, 1, 2) },
		"Unflatten":        func(x tensor, axis int) tensor { return x.Unflatten(axis, 1, 2) },
		"MoveAxis":         func(x tensor, axis int) tensor { return x.MoveAxis(axis, 0) },
		"Chunk":            func(x tensor, axis int) tensor { return x.Chunk(axis, 2)[1].Add(x.Unbind(axis)[0]) },
		"Repeat":           func(x tensor, axis int) tensor { return x.Repeat(axis, 2).Roll(axis, 1) },
		"PadWith":          func(x tensor, axis int) tensor { return x.PadWith(axis, 1, 1, kiln.Reflect) },
		"Put":              func(x tensor, axis int) tensor { return x.Put(axis, kiln.Ones(kiln.I32), x.Slice(axis, 0, 1)) },
		"Scatter":          func(x tensor, axis int) tensor { return x.Scatter(axis, places, x.TakeAlong(axis, places)) },
		"IndexCopy":        func(x tensor, axis int) tensor { return x.IndexCopy(axis, kiln.Ones(kiln.I32), x.Index(axis, 0)) },
	} {
		results := func(axis int) []tensor {
			y, grads := kiln.Grad(func(in []tensor) tensor { return op(in[0], axis).Square().Sum() }, x)
			return []tensor{op(x, axis), y, grads[0]}
		}
		got := results(-1)
		for i, want := range results(2) {
			tensortest.Identical(t, fmt.Sprint(name, "'s result ", i), got[i], want)
		}
	}
}
