package kiln_test

import (
	"math/rand/v2"
	"slices"

	"github.com/kiln/kiln"
)

// randomGraph builds the same ops for the same seed, wherever its inputs are.
type randomGraph struct {
	*rand.Rand
	tensors []*kiln.Tensor
	each    func(*kiln.Tensor) // sees every tensor as it is made
}

var extents = []int{1, 2, 3, 4, 5, 8, 16, 17, 32, 70}

const mostElements = 6000

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomInputs returns float tensors of a few shapes and dtypes.
func randomInputs(seed uint64) (inputs []*kiln.Tensor) {
	r := rand.New(rand.NewPCG(seed, 1))
	for len(inputs) < 3 {
		shape, size := make([]int, r.IntN(4)), 1
		for i := range shape {
			shape[i] = pick(r, extents...)
			size *= shape[i]
		}
		if size > mostElements {
			continue
		}
		data := make([]float32, size)
		for i := range data {
			data[i] = float32(r.NormFloat64())
		}
		t := kiln.FromSlice(data).Reshape(shape...).Cast(pick(r, kiln.F32, kiln.F32, kiln.F32, kiln.F32, kiln.F32, kiln.BF16, kiln.F16, kiln.F64))
		inputs = append(inputs, t)
	}
	if err := kiln.Eval(inputs...); err != nil {
		panic(err)
	}
	return inputs
}

// buildGraph returns some results of random ops on the inputs, and their gradients.
func buildGraph(seed uint64, inputs []*kiln.Tensor, each func(*kiln.Tensor)) (results []*kiln.Tensor) {
	g := &randomGraph{Rand: rand.New(rand.NewPCG(seed, 2)), each: each}
	loss, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor {
		g.tensors = in
		for range 4 + g.IntN(20) {
			if t := g.op(g.recent()); t.Size() <= mostElements {
				g.each(t)
				g.tensors = append(g.tensors, t)
			}
		}
		results = []*kiln.Tensor{g.tensors[len(g.tensors)-1], g.recent(), pick(g.Rand, g.tensors...)}
		return results[0].Sin().Sum().Add(results[2].Mean())
	}, inputs...)
	return append(append(results, loss), grads...)
}

func (g *randomGraph) recent() *kiln.Tensor {
	return pick(g.Rand, g.tensors[max(0, len(g.tensors)-3):]...)
}

func (g *randomGraph) op(x *kiln.Tensor) *kiln.Tensor {
	if x.Rank() == 0 || x.Size() == 0 {
		return x.Sum().BroadcastTo(pick(g.Rand, extents...), pick(g.Rand, extents...))
	}
	axis := g.IntN(x.Rank())
	return pick(g.Rand, g.elementwise, g.elementwise, g.elementwise, g.view, g.view, g.contraction, g.rearrangement)(x, axis)
}

// partner returns an earlier tensor, cut and repeated to a shape.
func (g *randomGraph) partner(shape ...int) *kiln.Tensor {
	size := kiln.Zeros(kiln.F32, shape...).Size()
	y := pick(g.Rand, g.tensors...)
	switch {
	case y.Size() == 0:
		return kiln.Ones(y.DType(), shape...)
	case y.Size() < size:
		y = y.Reshape(-1).BroadcastTo(size/y.Size()+1, y.Size())
	}
	return y.Reshape(-1).Slice(0, 0, size).Reshape(shape...)
}

func (g *randomGraph) elementwise(x *kiln.Tensor, axis int) *kiln.Tensor {
	shape := x.Shape()
	if g.IntN(3) == 0 {
		shape[axis] = 1
	}
	y := g.partner(shape[g.IntN(2)*g.IntN(len(shape)):]...)
	return pick(g.Rand, x.Tanh, x.SiLU, x.ReLU, x.Softplus, x.Neg,
		func() *kiln.Tensor { return x.Add(y) },
		func() *kiln.Tensor { return x.Mul(y).Sub(0.5) },
		func() *kiln.Tensor { return x.MulAdd(y, x) },
		func() *kiln.Tensor { return x.Div(y.Abs().Add(1)) },
		func() *kiln.Tensor { return x.Maximum(y) },
		func() *kiln.Tensor { return kiln.Where(x.Less(y).Or(y.Greater(1)), y, x) },
		func() *kiln.Tensor { return x.Cast(pick(g.Rand, kiln.F32, kiln.F32, kiln.BF16, kiln.F64)) },
		func() *kiln.Tensor {
			return x.Add(y.Clip(-9, 9).Mul(4).Cast(pick(g.Rand, kiln.I32, kiln.I64, kiln.U8, kiln.Bool)).Add(1).Mod(3))
		},
	)()
}

func (g *randomGraph) view(x *kiln.Tensor, axis int) *kiln.Tensor {
	n := x.Dim(axis)
	switch g.IntN(6) {
	case 0:
		return x.Permute(g.Perm(x.Rank())...)
	case 1:
		from := g.IntN(n)
		return x.Slice(axis, from, from+g.IntN(n-from+1))
	case 2:
		return x.Flip(axis)
	case 3:
		return x.ExpandDims(axis).BroadcastTo(slices.Insert(x.Shape(), axis, 3)...)
	}
	var shape []int
	left := x.Size()
	for range 6 {
		if factor := pick(g.Rand, extents...); left%factor == 0 && len(shape) < 3 {
			shape, left = append(shape, factor), left/factor
		}
	}
	return x.Reshape(slices.Insert(shape, g.IntN(len(shape)+1), -1)...)
}

func (g *randomGraph) contraction(x *kiln.Tensor, axis int) *kiln.Tensor {
	switch n := pick(g.Rand, extents...); g.IntN(7) {
	case 0:
		return x.Sum(g.Perm(x.Rank())[:1+axis]...)
	case 1:
		return x.Max(axis)
	case 2:
		return x.Softmax(axis)
	case 3:
		return x.CumSum(axis)
	case 4:
		return x.MatMul(g.partner(n, x.Dim(-1)).T())
	case 5:
		return g.partner(n, x.Dim(max(x.Rank()-2, 0))).MatMul(x)
	default:
		return x.MatMul(g.partner(x.Dim(-1), n))
	}
}

func (g *randomGraph) rearrangement(x *kiln.Tensor, axis int) *kiln.Tensor {
	n, shape := x.Dim(axis), x.Shape()
	shape[axis] = pick(g.Rand, extents[:7]...)
	indices := kiln.Arange(pick(g.Rand, kiln.I32, kiln.I64), shape[axis]).Mul(7).Mod(n)
	switch g.IntN(6) {
	case 0:
		return kiln.Concat(axis, x, g.partner(shape...), x.Tanh())
	case 1:
		return x.Pad(axis, g.IntN(3), g.IntN(20))
	case 2:
		return x.Take(axis, indices)
	case 3:
		return x.IndexAdd(axis, indices, g.partner(shape...))
	case 4:
		return x.TakeAlong(axis, x.ArgMax(axis).ExpandDims(axis))
	}
	halves := x.Split(axis, n/2, n/2, n%2)
	return halves[0].Mul(halves[1].Sigmoid())
}
