package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/matmul"
	"github.com/kiln/kiln/kernel"
)

// MatMul returns the matrix product over the last two axes, broadcasting the
// others. A vector is a row on the left and a column on the right, and its
// axis is dropped. 16-bit floats are summed in F32.
func (t *Tensor) MatMul(u *Tensor) *Tensor {
	dt := numeric("matmul", t, u)
	if t.Rank() == 0 || u.Rank() == 0 || t.Dim(-1) != u.Dim(max(u.Rank()-2, 0)) {
		panic(errs.New("matmul", "%s and %s do not have a common inner axis", t.describe(), u.describe()))
	}
	a, b := t.Cast(dt), u.Cast(dt)
	switch {
	case a.Rank() == 1 && b.Rank() == 1 && !dt.IsComplex():
		return dots(a, b)
	case b.Rank() == 1:
		return a.MatMul(b.ExpandDims(1)).Squeeze(-1)
	case a.Rank() == 1:
		return a.ExpandDims(0).MatMul(b).Squeeze(-2)
	case b.Rank() == 2 && misaligned(a, b):
		k, n := b.Dim(0), b.Dim(1)
		return a.Pad(-1, 0, toAlign(k)).MatMul(b.aligned()).Slice(-1, 0, n)
	case b.Rank() == 2:
		// One tall product, and so one product for the gradient of b too.
		rows, n, _ := a.around(a.Rank() - 1)
		return product(a.Reshape(rows, n), b).Reshape(a.shapeWith(a.Rank()-1, b.Dim(1))...)
	}
	batch, ok := broadcastShapes(a.shape()[:a.Rank()-2], b.shape()[:b.Rank()-2])
	if !ok {
		panic(errs.New("matmul", "the leading axes of %s and %s do not broadcast", t.describe(), u.describe()))
	}
	batched := func(x *Tensor) *Tensor { return x.BroadcastTo(slices.Concat(batch, x.shape()[x.Rank()-2:])...) }
	return product(batched(a), batched(b))
}

// misaligned reports whether a tall product of 16-bit floats is worth padding with
// zeros. A vendor's takes several times as long unless rows are multiples of 16 bytes.
func misaligned(a, b *Tensor) bool {
	const leastRows = 512
	dt, k, n := a.DType(), b.Dim(0), b.Dim(1)
	return (dt == F16 || dt == BF16) && toAlign(k)+toAlign(n) > 0 && a.Size() >= leastRows*k && !widensBytes(b.node()) &&
		commonDevice([]*graph.Node{a.node(), b.node()}).Target().VendorProduct
}

// toAlign returns how many zeros to add to a long axis of a product.
func toAlign(n int) int {
	const short, needed, best = 128, 8, 64
	if n <= short || n%needed == 0 {
		return 0
	}
	return -n & (best - 1)
}

// aligned pads a matrix, and keeps its layout in memory.
func (t *Tensor) aligned() *Tensor {
	if t.transposeOf([]int{1, 0}) != nil {
		return t.T().aligned().T()
	}
	return t.Pad(0, 0, toAlign(t.Dim(0))).Pad(1, 0, toAlign(t.Dim(1)))
}

// MatMulAdd returns t.MatMul(u).Add(z). For 16-bit floats, a matrix u and a
// vector z, a GPU may add z before it rounds, which saves a pass over the result.
func (t *Tensor) MatMulAdd(u, z *Tensor) *Tensor {
	const leastRows = 64 // fewer are quick to pass over, and may have better kernels than the vendor's
	y := t.MatMul(u)
	dt := y.DType()
	if z.given("matmul").DType() != dt || dt != F16 && dt != BF16 || t.Rank() < 2 || u.Rank() != 2 ||
		!slices.Equal(z.shape(), u.shape()[1:]) || y.Size() <= leastRows*z.Size() || widensBytes(u.node()) {
		return y.Add(z)
	}
	if t, u = t.Cast(dt), u.Cast(dt); misaligned(t, u) {
		return t.Pad(-1, 0, toAlign(u.Dim(0))).MatMulAdd(u.aligned(), z.Pad(0, 0, toAlign(z.Size()))).Slice(-1, 0, z.Size())
	}
	rows, n, _ := t.around(t.Rank() - 1)
	return recordKernel(&graph.Op{
		Name: "matmuladd", Inputs: []*graph.Node{t.Reshape(rows, n).node(), u.node(), z.node()},
		Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) {
			if !k.VendorProductAdd(in[0], in[1], in[2], out[0]) {
				matmul.Kernel(k, in[0], in[1], k.Sink("matmuladd", dt, out[0].Shape(), func(x kernel.Value, at kernel.Index) {
					out[0].Store(x.Add(in[2].Load(at[1])), at...)
				}))
			}
		},
		Gradient: func(b *Backward) []*Tensor { return append(productGradient(b), b.Grads[0].sumTo(b.Inputs[2].shape())) },
	}, dt, rows, z.Size()).Reshape(y.shape()...)
}

// product multiplies matrices that have the same leading axes.
func product(a, b *Tensor) *Tensor { return productBy(matmul.Kernel, 0, a, b) }

// productOverBatch is product for the gradient of a right operand, which sums over the left one's rows.
func productOverBatch(a, b *Tensor) *Tensor { return productBy(matmul.OverBatch, 1, a, b) }

func productBy(schedule func(k *kernel.Builder, a, b, c *kernel.Buffer), identity uint64, a, b *Tensor) *Tensor {
	dt := a.DType()
	if dt.IsComplex() {
		return bilinear(a, b, product)
	}
	if a.Dim(-2) == 1 && b.Dim(-1) == 1 {
		return dots(a, b.Reshape(a.shape()...)).ExpandDims(-1)
	}
	fuse := widensBytes(b.node())
	return recordKernel(&graph.Op{
		Name: "matmul", Identity: identity, Inputs: []*graph.Node{a.node(), b.node()},
		Kernel:    func(k *kernel.Builder, in, out []*kernel.Buffer) { schedule(k, in[0], in[1], out[0]) },
		ReadsOnce: func(input int) bool { return input == 1 && fuse },
		Gradient:  productGradient,
	}, dt, a.shapeWith(a.Rank()-1, b.Dim(-1))...)
}

func productGradient(back *Backward) []*Tensor {
	a, b, g := back.Inputs[0], back.Inputs[1], back.Grads[0]
	return []*Tensor{productLike(a, product, g, b.T()), productLike(b, productOverBatch, a.T(), g)}
}

// dots multiplies along the last axis. As one chain of multiply-adds, each would use a single lane.
func dots(a, b *Tensor) *Tensor {
	wide := a.DType().Computed()
	return a.Cast(wide).Mul(b.Cast(wide)).Sum(-1).Cast(a.DType())
}

// widensBytes reports whether a node is a short expression of bytes, as a
// quantised weight is. A product does better to compute that as it loads it, even
// more than once, than to read a wider copy.
func widensBytes(n *graph.Node) bool {
	const longest = 8
	for range longest {
		op := n.Op()
		if op == nil || len(op.Inputs) == 0 || op.Kind > graph.View {
			return false
		}
		if n = op.Inputs[0]; n.DType == U8 {
			return true
		}
	}
	return false
}

// productLike returns the product of x and y, laid out in memory as like is.
// So the gradient of a transposed weight has the layout of the weight.
func productLike(like *Tensor, product func(x, y *Tensor) *Tensor, x, y *Tensor) *Tensor {
	if rank := like.Rank(); like.transposeOf(swappedOrder(rank, rank-2, rank-1)) != nil {
		return product(y.T(), x.T()).T()
	}
	return product(x, y)
}
