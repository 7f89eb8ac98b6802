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
	k, n := r.k, r.x.Dim(1)
	k.Rows(r.y.Shape(), width, func(at kernel.Index) {
		start, end := at[1].Mul(blockSize(1)), k.Param(n)
		r.y.Store(k.Fold(k.Param(min(n, blockSize(1))), r.identity(), r.combine, func(i kernel.Value) kernel.Value {
			x, place := k.Var(r.identity()), start.Add(i)
			k.If(place.Less(end), func() { x.Set(r.x.Load(at[0], place, at[2])) })
			return x.Get()
		}), at...)
	})
}

// sharedColumns is columns, with several threads for each.
func (r reduction) sharedColumns() {
	k, n, size := r.k, r.x.Dim(1), blockSize(r.x.Dim(2))
	k.EachFold(kernel.Folds{
		Shape: r.y.Shape(), N: min(n, size), DType: r.x.DType(), Identity: r.Identity, Combine: r.combine,
		Term: func(at kernel.Index, i kernel.Value) kernel.Value {
			// Without a branch, several loads can be in flight.
			row := at[1].Mul(size).Add(i)
			nearest := row.Min(k.Param(n).Sub(1)).Max(0)
			return nearest.Equal(row).Select(r.x.Load(at[0], nearest, at[2]), r.Identity)
		},
		Store: func(result kernel.Value, at kernel.Index) { r.y.Store(result, at...) },
	})
}
