package matmul

import (
	"slices"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

const lineBytes = 64 // of the cache

// loader returns the elements of a matrix.
type loader = func(i, j kernel.Value) kernel.Value

// matrix is the last two axes of a buffer, in either order.
type matrix struct {
	*kernel.Buffer
	k       *kernel.Builder
	batch   kernel.Index
	swapped bool
	// Whether vectors move in one piece along a row, and along a column.
	byRows, byColumns bool
}

func newMatrix(k *kernel.Builder, b *kernel.Buffer) matrix {
	return matrix{Buffer: b, k: k, byRows: b.Contiguous(-1), byColumns: b.Contiguous(-2)}
}

func (x matrix) transposed() matrix {
	x.swapped, x.byRows, x.byColumns = !x.swapped, x.byColumns, x.byRows
	return x
}

func (x matrix) onlyByColumns() bool { return x.byColumns && !x.byRows }

// window is a rectangle of a matrix, indexed from its own corner.
type window struct {
	matrix
	top, left     kernel.Value
	rows, columns int
}

func (x matrix) window(top, left kernel.Value, rows, columns int) window {
	return window{x, top, left, rows, columns}
}

func (w window) transposed() window {
	return w.matrix.transposed().window(w.left, w.top, w.columns, w.rows)
}

func (w window) index(i, j kernel.Value) kernel.Index {
	i, j = w.top.Add(i), w.left.Add(j)
	if w.swapped {
		i, j = j, i
	}
	return slices.Concat(w.batch, kernel.Index{i, j})
}

func (w window) load(i, j kernel.Value) kernel.Value { return w.Load(w.index(i, j)...) }

func (w window) store(v, i, j kernel.Value) { w.Store(v, w.index(i, j)...) }

// each runs body at every position, with the lanes along the rows.
func (w window) each(body func(i, j kernel.Value)) {
	w.k.For(0, w.rows, func(i kernel.Value) {
		w.k.Across(w.columns, func(j kernel.Value) { body(i, j) })
	})
}

// copyTo hands every element to store, with the lanes along the rows.
func (w window) copyTo(store func(v, i, j kernel.Value)) {
	if w.onlyByColumns() {
		w.k.Transposed(w.columns, w.rows, w.transposed().load, func(v, j, i kernel.Value) { store(v, i, j) })
	} else {
		w.each(func(i, j kernel.Value) { store(w.load(i, j), i, j) })
	}
}

// copyFrom stores what load gives, with its lanes along the rows, in every element.
func (w window) copyFrom(load loader) {
	switch k := w.k; {
	case w.onlyByColumns() && min(w.rows, w.columns) >= k.Lanes()/4:
		k.Transposed(w.rows, w.columns, load, w.store)
	case !w.swapped && w.Dim(-1)*w.DType().Size()%lineBytes == 0: // so no two tiles share a line
		k.For(0, w.rows, func(i kernel.Value) {
			w.Stream(w.index(i, k.Int(0)), w.columns, func(j kernel.Value) { w.store(load(i, j), i, j) })
		})
	default:
		w.each(func(i, j kernel.Value) { w.store(load(i, j), i, j) })
	}
}

// packed copies the window, the way it lies, to local memory.
func (w window) packed(t kernel.DType) loader {
	if w.onlyByColumns() {
		load := w.transposed().packed(t)
		return func(i, j kernel.Value) kernel.Value { return load(j, i) }
	}
	// Rows of an odd number of lines spread over all sets of the cache.
	line := lineBytes / t.Size()
	local := w.k.Local(t, w.rows, (ints.CeilDiv(w.columns, line)|1)*line)
	w.copyTo(func(v, i, j kernel.Value) { local.Store(v, i, j) })
	return func(i, j kernel.Value) kernel.Value { return local.Load(i, j) }
}

// prefetch fetches one of several equal parts of the window's cache lines.
func (w window) prefetch(part kernel.Value, parts int) {
	if w.onlyByColumns() {
		w = w.transposed()
	}
	line := lineBytes / w.DType().Size()
	const longestRun = 8 // of lines, which share the work of finding an address
	lines := ints.CeilDiv(w.columns, line)
	across := ints.CeilDiv(lines, min(longestRun, ints.CeilDiv(w.rows*lines, parts)))
	run, share := ints.CeilDiv(lines, across), ints.CeilDiv(w.rows*across, parts)
	w.k.For(0, share, func(i kernel.Value) {
		n := part.Mul(share).Add(i)
		w.k.If(n.Less(w.rows*across), func() {
			row, first := n.Div(across), n.Mod(across).Mul(run).Min(lines-run)
			for j := range run {
				w.Prefetch(w.index(row, first.Add(j).Mul(line))...)
			}
		})
	})
}

func (w window) prefetchColumn(j kernel.Value) {
	for i := range w.rows {
		w.Prefetch(w.index(w.k.Int(i), j)...)
	}
}
