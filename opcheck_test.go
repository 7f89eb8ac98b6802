package kiln_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/kernel"
)

// flawedProduct is x*y, with one of a newcomer's mistakes or with none.
type flawedProduct struct{ flaw string }

func (flawedProduct) Define(in []*kiln.Tensor) []*kiln.Tensor {
	return []*kiln.Tensor{in[0].Mul(in[1])}
}

func (op flawedProduct) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(out[0].Shape(), func(at kernel.Index) {
		y := in[0].Load(at...).Mul(in[1].Load(at...))
		if op.flaw == "output" {
			y = y.Add(float32(0.01))
		}
		out[0].Store(y, at...)
	})
}

func (op flawedProduct) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	over, other := b.OutGrad[0], b.In[0]
	switch op.flaw {
	case "unwanted":
		over = b.InGrad[0]
	case "gradient":
		other = b.In[1]
	}
	k.Each(over.Shape(), func(at kernel.Index) {
		g := b.OutGrad[0].Load(at...)
		b.InGrad[0].Store(g.Mul(b.In[1].Load(at...)), at...)
		b.InGrad[1].Store(g.Mul(other.Load(at...)), at...)
	})
}

func TestCheckOpFindsEachFlaw(t *testing.T) {
	x, y := vector(1, 2, 3), vector(4, -5, 6)
	for _, dtype := range []kiln.DType{kiln.BF16, kiln.F32, kiln.F64} {
		golden.Must(t, kiln.CheckOp(flawedProduct{}, x.Cast(dtype), y.Cast(dtype)))
	}
	golden.Fails(t, kiln.CheckOp(flawedProduct{"output"}, x, y), "flawedProduct: output 0, f32[3], has 4.01 at element 0, but Define gives 4")
	golden.Fails(t, kiln.CheckOp(flawedProduct{"gradient"}, x, y), "the gradient of input 1")
	golden.Fails(t, kiln.CheckOp(flawedProduct{"unwanted"}, x, y), "a buffer is nil")
}

type pointerKernel struct{ flawedProduct }

func (*pointerKernel) Kernel(*kernel.Builder, []*kernel.Buffer, []*kernel.Buffer) {}

type mistypedBackward struct{ flawedProduct }

func (mistypedBackward) BackwardKernel(*kernel.Builder, *kernel.Backward) {}

func TestAMethodThatWouldBeIgnoredIsMisuse(t *testing.T) {
	x := vector(1)
	requireMisuse(t, "apply", func() { kiln.Apply(pointerKernel{}, x, x) }, "the Kernel method", "value receiver")
	requireMisuse(t, "apply", func() { kiln.Apply(mistypedBackward{}, x, x) }, "func(*kernel.Builder, kernel.Backward)")
}
