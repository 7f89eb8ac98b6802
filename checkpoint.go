package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/graph"
)

// Checkpoint returns f(), and trades time for memory in its gradient: the
// backward pass computes again what it needs of f's intermediate values, rather
// than keep them. It repeats ops and not the call of f, so random draws are the
// same and writes happen once. Ops whose results it does not need, such as a
// final matrix product, are not repeated. Gradients may round differently.
func Checkpoint(f func() []*Tensor) []*Tensor {
	requireFunction("checkpoint", f == nil)
	start := graph.NextSerial()
	outputs := f()
	for _, y := range outputs {
		y.given("checkpoint")
	}
	if !slices.ContainsFunc(nodesOf(outputs), (*graph.Node).Taped) {
		return outputs
	}
	return recordCall(&graph.Op{
		Name: "checkpoint", Inputs: nodesOf(outputs), ReplayFrom: start,
		Gradient: func(b *Backward) []*Tensor { return b.Grads },
	}, nodesOf(outputs), 0)
}
