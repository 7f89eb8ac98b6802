package ssm

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// zipOp reorders the last axis so that i and i + N/2 become neighbours, or undoes that. A view would
// do the same, but SSD could then not load its keys in wide pieces.
type zipOp struct{ undo bool }

// apply keeps nil.
func (op zipOp) apply(t *kiln.Tensor) *kiln.Tensor {
	if t == nil {
		return nil
	}
	return kiln.Apply(op, t)[0]
}

// shape is that of the matrix whose transposition it is. An odd coordinate stays at the end.
func (op zipOp) shape(size int) (rows, columns int) {
	if op.undo {
		return size / 2, 2
	}
	return 2, size / 2
}

func (op zipOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	rows, columns := op.shape(in[0].Dim(-1))
	parts := in[0].Split(-1, rows*columns, in[0].Dim(-1)%2)
	return []*kiln.Tensor{kiln.Concat(-1, withLastAxes(withLastAxes(parts[0], 1, rows, columns).T(), 2, rows*columns), parts[1])}
}

func (op zipOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	rows, columns := op.shape(in[0].Dim(-1))
	k.Each(out[0].Shape(), func(at kernel.Index) {
		last := len(at) - 1
		n := at[last]
		from := n.Less(rows*columns).Select(n.Mod(rows).Mul(columns).Add(n.Div(rows)), n).Min(in[0].Dim(-1) - 1)
		out[0].Store(in[0].Load(append(at[:last:last], from)...), at...)
	})
}

func (op zipOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	return []*kiln.Tensor{zipOp{undo: !op.undo}.apply(b.Grads[0])}
}
