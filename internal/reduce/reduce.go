// Package reduce holds the kernels that combine elements along the middle axis
// of an array [outer, n, inner]. The order in which they do so depends on that
// shape alone, on all CPUs alike: not on the threads or what is fused in. A GPU
// has an order of its own.
package reduce

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// Monoid is a way to combine elements.
type Monoid struct {
	Identity kernel.Operand
	Combine  func(kernel.Value, kernel.Operand) kernel.Value
}

// Sum is addition.
func Sum() Monoid { return Monoid{Identity: 0, Combine: kernel.Value.Add} }

// Product is multiplication.
func Product() Monoid { return Monoid{Identity: 1, Combine: kernel.Value.Mul} }

const (
	shortRow    = 8   // below this, a row is not worth spreading over lanes
	longRow     = 256 // from here, folding its lanes costs little beside reading it
	narrow      = 64  // below this, a task holds one vector of columns in a register
	taskColumns = 512 // otherwise it holds this many in memory
)

// blockSize bounds each running result, for accuracy and to make tasks.
func blockSize(inner int) int {
	if inner == 1 {
		return 8192
	}
	return 256
}

// Blocks returns how many results Kernel leaves of n elements. It is applied
// again until one is left.
func Blocks(n, inner int) int { return max(ints.CeilDiv(n, blockSize(inner)), 1) }

// ByRows reports whether trailing axes of this shape are reduced in two steps, the last
// axis first. Many long rows take two anyway, and a transposed array is then read in order.
func ByRows(shape []int) bool {
	return len(shape) > 1 && shape[len(shape)-1] >= longRow && ints.Product(shape) > blockSize(1) && ints.Product(shape[:len(shape)-1]) >= narrow
}

// Kernel reduces x [outer, n, inner] to y [outer, Blocks(n, inner), inner].
func Kernel(k *kernel.Builder, m Monoid, x, y *kernel.Buffer) {
	r := reduction{k, m, x, y}
	switch n, inner := x.Dim(1), x.Dim(2); {
	case k.OnGPU():
		r.onGPU()
	case inner == 1 && n >= shortRow && x.Dim(0) >= k.Lanes() && !x.Contiguous(1) && x.Contiguous(0):
		r.turnedRows()
	case inner == 1 && n >= shortRow:
		r.x = x.Along(1)
		r.rows()
	case min(n, inner) >= k.Lanes() && !x.Contiguous(2) && x.Contiguous(1):
		r.turnedColumns()
	case inner >= narrow && n > shortRow:
		r.x = x.Along(2)
		r.columnBlocks()
	default:
		r.columns()
	}
}

type reduction struct {
	k *kernel.Builder
	Monoid
	x, y *kernel.Buffer
}

func (r reduction) identity() kernel.Value { return r.k.Const(r.x.DType(), r.Identity) }

func (r reduction) combine(a, b kernel.Value) kernel.Value { return r.Combine(a, b) }

func (r reduction) rows() {
	k, n := r.k, r.x.Dim(1)
	k.Parallel(r.y.Shape(), func(at kernel.Index) {
		k.Block(n, blockSize(1), at[1], func(start kernel.Value, count int) {
			r.y.Store(k.Fold(count, r.identity(), r.combine, func(i kernel.Value) kernel.Value {
				return r.x.Load(at[0], start.Add(i), at[2])
			}), at...)
		})
	})
}

// span returns the rows of x that make row number block of y.
func (r reduction) span(block kernel.Value) (from, to kernel.Value) {
	size := blockSize(r.x.Dim(2))
	from = block.Mul(size)
	return from, from.Add(size).Min(r.x.Dim(1))
}

func (r reduction) columns() {
	k := r.k
	k.Each(r.y.Shape(), func(at kernel.Index) {
		running := k.Var(r.identity())
		from, to := r.span(at[1])
		k.For(from, to, func(i kernel.Value) {
			x := r.x.Load(at[0], i, at[2])
			running.Set(r.Combine(running.Get(), x))
		})
		r.y.Store(running.Get(), at...)
	})
}

// columnBlocks gives the results of columns, but reads x a row at a time.
func (r reduction) columnBlocks() {
	k, inner := r.k, r.x.Dim(2)
	k.Parallel([]int{r.y.Dim(0), r.y.Dim(1), ints.CeilDiv(inner, taskColumns)}, func(task kernel.Index) {
		running := k.Local(r.x.DType(), taskColumns)
		k.Block(inner, taskColumns, task[2], func(left kernel.Value, width int) {
			k.Across(width, func(j kernel.Value) { running.Store(r.identity(), j) })
			from, to := r.span(task[1])
			k.For(from, to, func(i kernel.Value) {
				k.Across(width, func(j kernel.Value) {
					running.Store(r.Combine(running.Load(j), r.x.Load(task[0], i, left.Add(j))), j)
				})
			})
			k.Across(width, func(j kernel.Value) { r.y.Store(running.Load(j), task[0], task[1], left.Add(j)) })
		})
	})
}
