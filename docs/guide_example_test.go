package docs_test

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/einsum"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

func Example_tensors() {
	x := kiln.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 2, 3)
	y := x.MatMul(x.T()).Mul(0.5).Add(1) // nothing has run yet
	fmt.Printf("%.1f\n", y.Sum(1))       // [25.0 56.5]
	values := kiln.Values[float32](y)    // a copy, in row-major order
	fmt.Println(values)
	// Output:
	// [25.0 56.5]
	// [8 17 17 39.5]
}

func Example_complex() {
	z := kiln.FromSlice([]complex64{1 + 2i, -1i})
	fmt.Println(kiln.Values[complex64](z.Mul(z.Conj()))) // [(5+0i) (1+0i)]
	// Output: [(5+0i) (1+0i)]
}

func Example_gradients() {
	s := kiln.NewScope(1)
	w := kiln.NewVar(kiln.FromSlice([]float32{1, 2}))
	loss, grads := s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor {
		return s.Get(w).Square().Sum()
	})
	s.Set(w, s.Get(w).Sub(grads[0].Mul(0.25)))
	fmt.Println(loss, w) // f32[] 5 f32[2] [0.5 1]
	// Output: f32[] 5 f32[2] [0.5 1]
}

type MLP struct{ Hidden, Out *nn.Linear } // hidden.weight, hidden.bias, out.weight, out.bias

func (m *MLP) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	return m.Out.Forward(s, m.Hidden.Forward(s, x).GELU())
}

func Example_optimiser() {
	s := kiln.NewScope(1)
	model := &MLP{Hidden: nn.NewLinear(s, 3, 16), Out: nn.NewLinear(s, 16, 3)}
	x := s.Normal(kiln.F32, 64, 3)
	labels := x.ArgMax(1)
	opt := optim.NewAdamW(nn.Params(model), optim.Options{Rate: 0.03, Schedule: optim.WarmupCosine(10, 200, 0.1)})
	step := kiln.Compile(func(s *kiln.Scope, x, labels *kiln.Tensor) *kiln.Tensor {
		loss, _ := opt.Minimize(s, func(s *kiln.Scope) *kiln.Tensor {
			return nn.CrossEntropyLoss{}.Forward(model.Forward(s, x), labels)
		})
		return loss
	})
	for range 200 {
		step(s, x, labels)
	}
	must(nn.Save("model.safetensors", model))
	fmt.Println(step(s, x, labels).Item() < 0.1)
	// Output: true
}

func Example_errors() {
	err := kiln.Try(func() { kiln.Zeros(kiln.F32, 2, 3).Add(kiln.Zeros(kiln.F32, 4)) })
	fmt.Println(err) // add: f32[2 3] and f32[4] do not broadcast
	// Output: add: f32[2 3] and f32[4] do not broadcast
}

func Example_devices() {
	model, x := nn.NewLinear(kiln.NewScope(0), 3, 2), kiln.Ones(kiln.F32, 4, 3)
	gpu, err := kiln.OpenDevice("auto")
	must(err)
	must(nn.To(model, gpu))          // the model's variables; an optimiser's follow them
	s := kiln.NewScope(1).On(gpu)    // what the scope reads and draws
	y := model.Forward(s, x.To(gpu)) // gradients flow back through To
	fmt.Println(y.Shape(), y.Device() == gpu, kiln.Eval(y))
	// Output: [4 2] true <nil>
}

func Example_walk() {
	x, w := kiln.Ones(kiln.F32, 64, 32), kiln.Ones(kiln.F32, 32, 16)
	must(kiln.Eval(x, w))
	y := x.MatMul(w).Add(1).ReLU()
	report, err := kiln.Explain(y)
	must(err)
	fmt.Println(len(report.Steps)) // 1
	// Output: 1
}

func Example_einsum() {
	a, b := kiln.Ones(kiln.F32, 8, 2, 3), kiln.Ones(kiln.F32, 8, 3, 2)
	m := kiln.Eye(kiln.F32, 4, 4)
	c := kiln.Einsum("bij,bjk->bik", a, b)
	trace := kiln.EinsumLabels([][]int{{0, 1}, {1, 2}, {2, 0}}, nil, m, m, m) // integer labels, for generated networks
	fmt.Println(c.Shape(), trace.Item())
	// Output: [8 2 2] 4
}

func Example_plans() {
	a, b, c := kiln.Ones(kiln.F32, 50, 2), kiln.Ones(kiln.F32, 2, 60), kiln.Ones(kiln.F32, 60, 3)
	plan, err := einsum.Search("ij,jk,kl->il", [][]int{{50, 2}, {2, 60}, {60, 3}}, einsum.Options{Runs: einsum.ManyRuns})
	must(err)
	fmt.Println(plan.Path(), plan.Flops()) // [[1 2] [0 1]] 1320
	result := kiln.Contract(plan, a, b, c)
	fmt.Println(result.Mean().Item())
	// Output:
	// [[1 2] [0 1]] 1320
	// 120
}
