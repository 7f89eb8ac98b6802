package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ints"
)

// A tile of a turning has about so many rows and columns: enough rows to read
// whole cache lines, and enough columns to write long runs.
const turnRows, turnColumns = 64, 512

// A turning is how a CPU runs an Each that reads arrays transposed. A task takes
// a tile, and first turns its part of those arrays into Locals, a square of
// vectors at a time. The body's loads then find their elements there.
type turning struct {
	k     *Builder
	shape []int
	down  int // the axis of the tiles' rows, along which those arrays are consecutive
	first int // the axes from here on are their columns
}

// turned is an array's part of a tile.
type turned struct {
	walk
	local *Buffer
}

// turnedTile is a task's tile, and the place in it that is being built.
type turnedTile struct {
	arrays      []turned
	row, column Value
}

// turningFor looks for an array that body reads transposed, in squares of at least a vector.
func (k *Builder) turningFor(shape []int, body func(at Index)) (t turning, ok bool) {
	var walks []walk
	k.sketch(nil, func(Index) { walks = k.survey(shape, body) })
	last := lastLongAxis(shape)
	for _, w := range walks {
		t = turning{k, shape, slices.Index(w.strides, 1), last}
		if !w.memory.readOnly || t.down < 0 || t.down == last || w.strides[last] == 0 {
			continue
		}
		for t.first-1 > t.down && w.strides[t.first-1] == w.strides[last]*int64(t.columns()) {
			t.first--
		}
		if min(shape[t.down], t.columns()) >= k.lanes {
			return t, true
		}
	}
	return t, false
}

func (t turning) columns() int { return ints.Product(t.shape[t.first:]) }

func (t turning) launch(body func(at Index)) {
	k, rows, columns := t.k, t.shape[t.down], t.columns()
	height := min(rows, turnRows)
	width := min(columns, ints.CeilDiv(columns, ints.CeilDiv(columns, turnColumns)*lineBytes)*lineBytes)
	others := slices.Delete(slices.Clone(t.shape[:t.first]), t.down, t.down+1)
	k.Parallel(append(others, ints.CeilDiv(columns, width), ints.CeilDiv(rows, height)), func(task Index) {
		visit := func(row, column Value) {
			at := slices.Insert(slices.Clone(task[:len(others)]), t.down, row)
			body(append(at, column.Unravel(t.shape[t.first:]...)...))
		}
		// The last tile turns some rows and columns again, so that one copy of that code serves all.
		top, left := task[len(task)-1].Mul(height), task[len(task)-2].Mul(width)
		turnedTop, turnedLeft := top.Min(rows-height), left.Min(columns-width)
		var arrays []turned
		for _, w := range k.survey([]int{rows, columns}, func(at Index) { visit(at[0], at[1]) }) {
			w.start = w.start.plus(turnedTop.sum, 1).plus(turnedLeft.sum, w.strides[1])
			isTurned := func(a turned) bool {
				return a.memory == w.memory && a.start.equals(w.start) && a.strides[1] == w.strides[1]
			}
			if w.memory.readOnly && w.strides[0] == 1 && w.strides[1] != 0 && w.strides[1] != 1 && !slices.ContainsFunc(arrays, isTurned) {
				arrays = append(arrays, turned{w, k.turn(w, height, width)})
			}
		}
		k.For(top, top.Add(height).Min(rows), func(row Value) {
			k.Block(columns, width, task[len(task)-2], func(left Value, count int) {
				k.stream(count, func(j Value) {
					k.tile = turnedTile{arrays, row.Sub(turnedTop), left.Add(j).Sub(turnedLeft)}
					visit(row, left.Add(j))
					k.tile = turnedTile{}
				})
			})
		})
	})
}

// turn copies the first rows and columns of a walk, which is consecutive down its columns.
func (k *Builder) turn(w walk, rows, columns int) *Buffer {
	from := k.inMemory(max(w.dtype, U8), []int{1}, w.memory)
	local := k.Local(from.dtype.Computed(), rows, columns+k.lanes) // so that its rows fall in different sets of the cache
	squares := func(n int, body func(start Value)) {
		k.For(0, ints.CeilDiv(n, k.lanes), func(i Value) { body(i.Mul(k.lanes).Min(n - k.lanes)) })
	}
	squares(columns, func(left Value) {
		squares(rows, func(top Value) {
			square := make([]Value, k.lanes)
			for j := range square {
				at := k.index(w.start).Add(left.Add(j).Mul(w.strides[1])).Add(top)
				square[j] = from.loadMemory(Index{at.Add(k.Lane())})
			}
			for i, v := range k.Transpose(square) {
				local.storeMemory(v, Index{top.Add(i), left.Add(k.Lane())})
			}
		})
	})
	return local
}

// loadTurned returns the element of b at an address, if the task's tile has it.
func (b *Buffer) loadTurned(a address) (v Value, ok bool) {
	tile := b.k.tile
	for _, t := range tile.arrays {
		if t.memory == b.memory && a.flat.equals(t.start.plus(tile.row.sum, 1).plus(tile.column.sum, t.strides[1])) {
			v = t.local.loadMemory(Index{tile.row, tile.column})
			if b.dtype == Bool {
				return v.Cast(Bool), true
			}
			if b.dtype != v.dtype {
				v.fits = b.dtype
			}
			return v, true
		}
	}
	return v, false
}
