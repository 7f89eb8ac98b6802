package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/kernel"
)

// gradient is the rule of a custom op's call, whose results include the saved values.
func (c *custom) gradient(call *Backward) []*Tensor {
	outputs := len(call.Outputs) - c.saved
	b := &Backward{
		Inputs: spread(call.Inputs, c.present), Wanted: spread(call.Wanted, c.present),
		Outputs: call.Outputs[:outputs], Saved: call.Outputs[outputs:], Grads: call.Grads[:outputs],
	}
	// A saved value has a gradient only in a second derivative of the op's own rule.
	if len(compact(call.Grads[outputs:])) == 0 {
		switch op := c.op.(type) {
		case backwarder:
			return chosen(c.checked(b, op.Backward(b)), c.present)
		case backwardKerneler:
			grads := Apply(gradientOp{c, b.Wanted}, slices.Concat(b.Inputs, b.Saved, b.Grads)...)
			return chosen(spread(grads, b.Wanted), c.present)
		}
	}
	_, grads := differentiate(c.define, b.Inputs, b.Wanted, call.Grads)
	return chosen(grads, c.present)
}

// checked returns what a Backward method returned, if it fits the inputs.
func (c *custom) checked(b *Backward, grads []*Tensor) []*Tensor {
	if len(grads) != len(b.Inputs) {
		panic(errs.New(c.name, "Backward returned %d gradients for %d inputs", len(grads), len(b.Inputs)))
	}
	for i, g := range grads {
		if b.Wanted[i] && g != nil && !g.sameType(b.Inputs[i]) {
			panic(errs.New(c.name, "Backward returned %s as the gradient of input %d, which is %s", g.describe(), i, b.Inputs[i].describe()))
		}
	}
	return grads
}

// gradientOp is the op whose kernel is another op's BackwardKernel. Its inputs
// are that op's inputs, saved values and output gradients, and its outputs are
// the wanted gradients.
type gradientOp struct {
	of     *custom
	wanted []bool
}

// Define ignores the saved values, so they never pass for constants in a
// second derivative.
func (g gradientOp) Define(in []*Tensor) []*Tensor {
	n := len(g.wanted)
	resultGrads := slices.Concat(in[n+g.of.saved:], make([]*Tensor, g.of.saved))
	_, grads := differentiate(g.of.define, in[:n], g.wanted, resultGrads)
	return chosen(grads, g.wanted)
}

func (g gradientOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	n := len(g.wanted)
	g.of.op.(backwardKerneler).BackwardKernel(k, kernel.Backward{
		In: in[:n], Saved: in[n : n+g.of.saved], OutGrad: in[n+g.of.saved:], InGrad: spread(out, g.wanted),
	})
}
