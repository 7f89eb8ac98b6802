package kiln_test

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

func Example() {
	x := kiln.Arange(kiln.F32, 15).Reshape(5, 3)
	w := kiln.Ones(kiln.F32, 3, 1)
	fmt.Println(x.MatMul(w).Add(1).ReLU().Squeeze(1))
	fmt.Println(x.Slice(0, 0, 2).T())
	// Output:
	// f32[5] [4 13 22 31 40]
	// f32[3 2]
	// [[0 3]
	//  [1 4]
	//  [2 5]]
}

func ExampleGrad() {
	value, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor {
		return in[0].Square().Sum()
	}, kiln.FromSlice([]float32{1, 2, 3}))
	fmt.Println(value, grads[0])
	// Output: f32[] 14 f32[3] [2 4 6]
}

func ExampleCompile() {
	w := kiln.NewVar(kiln.Zeros(kiln.F32, 2))
	step := kiln.Compile(func(s *kiln.Scope, x, y *kiln.Tensor) *kiln.Tensor {
		loss, grads := s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor {
			return x.MatMul(s.Get(w)).Sub(y).Square().Mean()
		})
		s.Set(w, s.Get(w).Sub(grads[0].Mul(0.3)))
		return loss
	})

	s := kiln.NewScope(1)
	for range 100 {
		x := s.Normal(kiln.F32, 16, 2)
		step(s, x, x.MatMul(kiln.FromSlice([]float32{3, -2})))
	}
	fmt.Printf("%.3f\n", kiln.Values[float32](w.Value()))
	// Output: [3.000 -2.000]
}

// neighbours adds each element of a vector to the two beside it.
type neighbours struct{}

func (neighbours) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, n := in[0].Pad(0, 1, 1), in[0].Dim(0)
	return []*kiln.Tensor{x.Slice(0, 0, n).Add(in[0]).Add(x.Slice(0, 2, n+2))}
}

func (neighbours) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(out[0].Shape(), func(at kernel.Index) {
		x, i := in[0], at[0]
		out[0].Store(x.LoadOr(0, i.Sub(1)).Add(x.Load(i)).Add(x.LoadOr(0, i.Add(1))), i)
	})
}

func ExampleApply() {
	x := kiln.FromSlice([]float32{1, 2, 3, 4})
	fmt.Println(kiln.Apply(neighbours{}, x)[0])

	// With no backward rule, the gradient is that of the definition.
	_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Apply(neighbours{}, in[0])[0].Sum() }, x)
	fmt.Println(grads[0])
	// Output:
	// f32[4] [3 6 9 7]
	// f32[4] [2 3 3 2]
}

func ExampleTry() {
	fmt.Println(kiln.Try(func() { kiln.Zeros(kiln.F32, 2, 3).Add(kiln.Zeros(kiln.F32, 4)) }))

	table := kiln.Zeros(kiln.F32, 10, 4)
	fmt.Println(kiln.Eval(table.Take(0, kiln.FromSlice([]int32{3, 10}))))
	// Output:
	// add: f32[2 3] and f32[4] do not broadcast
	// take: an index is out of range for an axis of size 10
}
