package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// TileSide is the number that a Tile's extents are multiples of.
const TileSide = 16

// Tile is a matrix of floats in the registers of one subgroup, which sums
// matrix products. It works on every GPU, in Groups with one lane to a thread.
type Tile struct {
	k       *Builder
	dtype   DType
	squares [][]square // by row, then column
}

// A square is 16×16 elements, in the four blocks of [ir.LoadBlocks]. Of each
// block a lane has two neighbours in a row.
type square [4][2]*Var

// Element is one of the places in a Tile that each lane holds. It is the same
// place in all tiles of one shape.
type Element struct {
	Row, Column Value

	top, left, block, second int
}

// HasTensorCores reports whether a Tile's products with F16 and BF16 matrices
// use special hardware, and copies run in the background.
func (k *Builder) HasTensorCores() bool { return k.target.TensorCores }

// usesTensorOps reports whether this launch may use the ops of tensor cores.
func (k *Builder) usesTensorOps() bool {
	return k.HasTensorCores() && k.kernel.Subgroups > 0 && k.lanes == ir.SubgroupSize
}

// NewTile returns a tile of zeros, of the type that t is computed in.
func (k *Builder) NewTile(t DType, rows, columns int) *Tile {
	k.requireGroup("NewTile")
	if !t.IsFloat() || k.lanes != ir.SubgroupSize || min(rows, columns) <= 0 || rows%TileSide != 0 || columns%TileSide != 0 {
		panic(k.misuse("a tile needs floats, extents that are multiples of %d and one lane to a thread, not %v[%d %d] and %d",
			TileSide, t, rows, columns, k.lanes/ir.SubgroupSize))
	}
	tile := &Tile{k: k, dtype: t.Computed()}
	for range rows / TileSide {
		tile.squares = append(tile.squares, make([]square, columns/TileSide))
	}
	tile.Each(func(e Element) { *tile.slot(e) = k.Var(k.Const(t, 0)) })
	return tile
}

// Extents returns how many rows and columns the tile has.
func (t *Tile) Extents() (rows, columns int) { return t.rows(), t.columns() }

func (t *Tile) rows() int    { return len(t.squares) * TileSide }
func (t *Tile) columns() int { return len(t.squares[0]) * TileSide }

func (t *Tile) slot(e Element) **Var { return &t.squares[e.top][e.left][e.block][e.second] }

// Slice returns a part of the tile, which shares its registers. All four
// numbers are multiples of TileSide.
func (t *Tile) Slice(top, left, rows, columns int) *Tile {
	if (top|left|rows|columns)%TileSide != 0 || min(top, left, rows-1, columns-1) < 0 || top+rows > t.rows() || left+columns > t.columns() {
		panic(t.k.misuse("a %d×%d tile has no %d×%d slice at (%d, %d)", t.rows(), t.columns(), rows, columns, top, left))
	}
	part := &Tile{k: t.k, dtype: t.dtype}
	for _, row := range t.squares[top/TileSide:][:rows/TileSide] {
		part.squares = append(part.squares, row[left/TileSide:][:columns/TileSide])
	}
	return part
}

func (k *Builder) element(top, left, block, second int) Element {
	row := k.Lane().Div(4).Add(top*TileSide + block%2*8)
	column := k.Lane().And(3).Mul(2).Add(left*TileSide + block/2*8 + second)
	return Element{row, column, top, left, block, second}
}

// Each calls visit for the places that a lane holds. Between them the lanes
// hold each place once.
func (t *Tile) Each(visit func(e Element)) {
	t.eachSquare(func(top, left int) {
		for n := range 8 {
			visit(t.k.element(top, left, n/2, n%2))
		}
	})
}

func (t *Tile) eachSquare(visit func(top, left int)) {
	for top, row := range t.squares {
		for left := range row {
			visit(top, left)
		}
	}
}

// At returns an element.
func (t *Tile) At(e Element) Value {
	if e.top >= len(t.squares) || e.left >= len(t.squares[0]) {
		panic(t.k.misuse("an Element of a larger tile is used with a %d×%d one", t.rows(), t.columns()))
	}
	return (*t.slot(e)).Get()
}

// Set replaces each element.
func (t *Tile) Set(value func(e Element) Value) {
	t.Each(func(e Element) { (*t.slot(e)).Set(value(e)) })
}

// HeldRows returns the rows in which this lane holds elements.
func (t *Tile) HeldRows() []Value {
	rows := make([]Value, t.rows()/8)
	for n := range rows {
		rows[n] = t.k.element(n/2, 0, n%2, 0).Row
	}
	return rows
}

// HeldColumns returns the columns in which this lane holds elements.
func (t *Tile) HeldColumns() []Value {
	columns := make([]Value, t.columns()/4)
	for n := range columns {
		columns[n] = t.k.element(0, n/4, n&2, n%2).Column
	}
	return columns
}

// HeldRow returns the place of the element's row among its tile's HeldRows.
func (e Element) HeldRow() int { return 2*e.top + e.block%2 }

// HeldColumn returns the place of the element's column among its tile's HeldColumns.
func (e Element) HeldColumn() int { return 4*e.left + e.block/2*2 + e.second }

// FoldRow combines v among the lanes that hold the same rows of a Tile, and
// returns the result in each. The function must be commutative.
func (v Value) FoldRow(combine func(a, b Value) Value) Value {
	v = combine(v, v.Exchange(1))
	return combine(v, v.Exchange(2))
}

// SumRows finds a sum over each row i, and runs done in one lane for each. A
// lane starts from zero, and add returns its total with one more element's term.
func (t *Tile) SumRows(add func(e Element, total Value) Value, done func(sum, i Value)) {
	k := t.k
	k.requireGroup("SumRows")
	sums := slices.Repeat([]Value{k.Const(t.dtype, 0)}, t.rows()/8)
	t.Each(func(e Element) { sums[e.HeldRow()] = add(e, sums[e.HeldRow()]) })
	for n, sum := range sums {
		sums[n] = sum.FoldRow(func(a, b Value) Value { return a.Add(b) })
	}
	k.If(k.Lane().And(3).Equal(0), func() {
		for n, row := range t.HeldRows() {
			done(sums[n], row)
		}
	})
}

// Tile loads the matrix into registers.
func (m Matrix) Tile() *Tile {
	k, dtype := m.buffer.k, m.buffer.dtype
	t := k.NewTile(dtype, m.rows, m.columns)
	if !k.packs(dtype) {
		t.Set(func(e Element) Value { return m.Load(e.Row, e.Column) })
		return t
	}
	t.eachSquare(func(top, left int) {
		for block, word := range m.words(top, left, dtype) {
			for second, v := range k.unpack(word, dtype) {
				t.squares[top][left][block][second].Set(v)
			}
		}
	})
	return t
}

// Store stores the tile to a matrix of its shape.
func (t *Tile) Store(to Matrix) {
	k, dtype := t.k, to.buffer.dtype
	if to.rows != t.rows() || to.columns != t.columns() {
		panic(k.misuse("a %d×%d tile cannot be stored to a %d×%d matrix", t.rows(), t.columns(), to.rows, to.columns))
	}
	if !k.packs(dtype) || t.dtype != F32 {
		t.EachPair(func(left, right Element) { t.storePair(to, left, right) })
		return
	}
	t.eachSquare(func(top, left int) {
		words := t.words(top, left, dtype)
		if k.HasTeams() && k.block.mask == nil {
			if p, op, ok := to.lines(top, left, false, ir.StoreBlocks, ir.StoreBlocksTransposed); ok {
				k.move(op, ir.Void, p, k.join(words))
				return
			}
		}
		for block, word := range words {
			e := k.element(top, left, block, 0)
			if p, ok := to.piece(e.Row, e.Column, 2, true); ok {
				k.move(ir.ScatterWords, ir.Void, p, word)
				continue
			}
			for second, v := range k.unpack(word, dtype) {
				to.Store(v, e.Row, e.Column.Add(second))
			}
		}
	})
}

func (t *Tile) storePair(to Matrix, left, right Element) {
	k, a, b := t.k, t.At(left), t.At(right)
	if k.HasTensorCores() && t.dtype == F32 && to.buffer.dtype == F32 {
		if p, ok := to.piece(left.Row, left.Column, 2, true); ok {
			k.move(ir.ScatterPair, ir.Void, p, k.join([4]*ir.Instr{a.in, b.in, a.in, b.in}))
			return
		}
	}
	to.Store(a, left.Row, left.Column)
	to.Store(b, right.Row, right.Column)
}
