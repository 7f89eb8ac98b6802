package kernel_test

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// gramOp finds x·xᵀ for each matrix of a batch, with a schedule for GPUs alone.
type gramOp struct{}

func (gramOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	return []*kiln.Tensor{in[0].MatMul(in[0].T())}
}

func (gramOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	const side, depth = 32, 64 // the largest matrix that it takes
	x, rows := in[0], in[0].Dim(1)
	group := kernel.Group{Grid: []int{x.Dim(0)}, Subgroups: side / kernel.TileSide}
	k.Groups(group, func(task kernel.Index, subgroup kernel.Value) {
		// The padding keeps the rows in different banks of shared memory.
		shared := k.Local(x.DType(), side, depth+8).Plane().Slice(0, 0, side, depth)
		k.Copy(shared, x.Plane(task...).Clip(rows, x.Dim(2)).Slice(0, 0, side, depth))
		k.Commit()
		k.Await(0)
		k.Barrier()

		top := subgroup.Mul(kernel.TileSide)
		sums := k.NewTile(x.DType(), kernel.TileSide, side)
		sums.AddProduct(shared.Slice(top, 0, kernel.TileSide, depth), shared.T())
		sums.Store(out[0].Plane(task...).Clip(rows, rows).Slice(top, 0, kernel.TileSide, side))
	})
}

func ExampleTile() {
	gpu, err := kiln.OpenDevice("cpu:simt")
	if err != nil {
		panic(err)
	}
	x := kiln.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 1, 2, 3).Cast(kiln.BF16).To(gpu)
	fmt.Println(kiln.Values[float32](kiln.Apply(gramOp{}, x)[0]))
	// Output: [14 32 32 77]
}
