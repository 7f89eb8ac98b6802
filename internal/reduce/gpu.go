package reduce

import "github.com/kiln/kiln/kernel"

// On a GPU n is a parameter. It chooses among schedules only where there are so
// many results that the choice matters, so a new length seldom compiles anything.
const (
	manyRows    = 256
	manyColumns = 1 << 15
	shortColumn = 32 // up to this, a column is not worth sharing among threads
)

func (r reduction) onGPU() {
	switch outer, n, inner := r.x.Dim(0), r.x.Dim(1), r.x.Dim(2); {
	case n == 0:
		r.columns()
	case inner == 1 && outer < manyRows:
		r.sharedRows(blockSize(1))
	case inner == 1 && n >= r.k.Lanes():
		r.sharedRows(min(n, blockSize(1)))
	case inner > 1 && outer*inner < manyColumns || n > shortColumn:
		r.sharedColumns()
	default:
		r.columns()
	}
}

// sharedRows is rows, with as many threads for each as suit the width.
func (r reduction) sharedRows(width int) {
	k := r.k
	k.Rows(r.y.Shape(), width, func(at kernel.Index) {
		start := at[1].Mul(blockSize(1))
		count := k.Param(r.x.Dim(1)).Sub(start).Min(k.Param(blockSize(1)))
		r.y.Store(k.Fold(count, r.identity(), r.combine, func(i kernel.Value) kernel.Value {
			return r.x.Load(at[0], start.Add(i), at[2])
		}), at...)
	})
}

// sharedColumns is columns, with several threads for each.
func (r reduction) sharedColumns() {
	k, n, size := r.k, r.x.Dim(1), blockSize(r.x.Dim(2))
	k.EachFold(kernel.Folds{
		Shape: r.y.Shape(), N: n, DType: r.x.DType(), Identity: r.Identity, Combine: r.combine,
		Span: func(at kernel.Index) (from, to kernel.Value) {
			from = at[1].Mul(size)
			return from, from.Add(k.Param(size)).Min(k.Param(n))
		},
		Term:  func(at kernel.Index, row kernel.Value) kernel.Value { return r.x.Load(at[0], row, at[2]) },
		Store: func(result kernel.Value, at kernel.Index) { r.y.Store(result, at...) },
	})
}
