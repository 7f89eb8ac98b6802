package docs_test

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// swiGLU is x·sigmoid(Beta·x)·y.
type swiGLU struct{ Beta float64 }

func (op swiGLU) Define(in []*kiln.Tensor) []*kiln.Tensor {
	if len(in) != 2 || !slices.Equal(in[0].Shape(), in[1].Shape()) {
		panic(kiln.Errorf("swiGLU", "needs two tensors of one shape"))
	}
	x, y := in[0], in[1]
	return []*kiln.Tensor{x.Mul(op.Beta).Sigmoid().Mul(x).Mul(y)}
}

func (op swiGLU) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(out[0].Shape(), func(at kernel.Index) {
		x, y := in[0].Load(at...), in[1].Load(at...)
		out[0].Store(x.Mul(op.Beta).Sigmoid().Mul(x).Mul(y), at...)
	})
}

func (op swiGLU) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	k.Each(b.OutGrad[0].Shape(), func(at kernel.Index) {
		x, y, dz := b.In[0].Load(at...), b.In[1].Load(at...), b.OutGrad[0].Load(at...)
		gate := x.Mul(op.Beta).Sigmoid()
		slope := gate.Neg().Add(1).Mul(x).Mul(op.Beta).MulAdd(gate, gate)
		b.InGrad[0].Store(dz.Mul(y).Mul(slope), at...)
		b.InGrad[1].Store(dz.Mul(x).Mul(gate), at...)
	})
}

func Example_kernel() {
	s := kiln.NewScope(1)
	x, y := s.Normal(kiln.F32, 3, 37), s.Normal(kiln.F32, 3, 37)
	z := kiln.Apply(swiGLU{Beta: 1.5}, x, y)[0]
	must(kiln.CheckOp(swiGLU{Beta: 1.5}, x, y))
	fmt.Println(z.Shape())
	// Output: [3 37]
}
