package kernel

import "github.com/kiln/kiln/internal/ir"

// Factor is a [Matrix] or a *[Tile].
type Factor interface {
	Extents() (rows, columns int)
	element(e Element) Value
	// words returns a square of elements as tensor cores take them, in type t.
	words(top, left int, t DType) [4]*ir.Instr
}

// AddProduct adds a·b to the tile, in an order that depends only on the device.
//
// If there are tensor cores and b is F16 or BF16, a is rounded to that type
// first. They are fed fastest from Local memory whose rows, or columns, start
// at odd multiples of 16 bytes. All other products are in the tile's own type.
func (t *Tile) AddProduct(a Factor, b Matrix) {
	k := t.k
	t.checkProduct(a, b)
	m, inMemory := a.(Matrix)
	switch {
	case k.packs(b.buffer.dtype) && t.dtype == F32:
		t.addOnTensorCores(a, b)
	case k.splitsF32 && t.dtype == F32:
		t.addInParts(a, b)
	case inMemory:
		t.addByElements(m, b)
	default:
		t.addThroughLocal(a.(*Tile), b)
	}
}

func (t *Tile) checkProduct(a Factor, b Matrix) {
	t.k.requireGroup("AddProduct")
	if rows, depth := a.Extents(); rows != t.rows() || depth != b.rows || b.columns != t.columns() || depth%TileSide != 0 {
		panic(t.k.misuse("a %d×%d tile cannot sum the product of %d×%d and %d×%d, whose extents must also be multiples of %d",
			t.rows(), t.columns(), rows, depth, b.rows, b.columns, TileSide))
	}
}

// packs reports whether elements of type t travel in pairs.
func (k *Builder) packs(t DType) bool { return k.HasTensorCores() && (t == F16 || t == BF16) }

func (k *Builder) pack(low, high Value, t DType) *ir.Instr {
	op := ir.PackBF16
	if t == F16 {
		op = ir.PackF16
	}
	return k.emit(op, ir.I32, low.Cast(F32).vector(), high.Cast(F32).vector())
}

func (k *Builder) unpack(word *ir.Instr, t DType) [2]Value {
	pair := k.wrap(I32, word)
	return [2]Value{widen(pair.And(0xffff), t), widen(pair.ShiftRight(16), t)}
}

func (k *Builder) join(parts [4]*ir.Instr) *ir.Instr {
	return k.pinned(&ir.Instr{Op: ir.Join, Type: ir.Quad, Args: parts[:]})
}

func (t *Tile) words(top, left int, dtype DType) (words [4]*ir.Instr) {
	for block, pair := range t.squares[top][left] {
		words[block] = t.k.pack(pair[0].Get(), pair[1].Get(), dtype)
	}
	return words
}

func (m Matrix) words(top, left int, t DType) [4]*ir.Instr {
	return m.orderedWords(top, left, t, false)
}

// orderedWords can number the blocks across instead of down. A right factor needs
// that, since the two words of one instruction must be in adjacent registers.
func (m Matrix) orderedWords(top, left int, t DType, across bool) (words [4]*ir.Instr) {
	k, blocks := m.buffer.k, m.loadBlocks(top, left, t, across)
	for block := range words {
		if blocks != nil {
			words[block] = k.emitImm(ir.Part, ir.I32, int64(block), blocks)
			continue
		}
		e := k.element(top, left, block, 0)
		if across {
			e = k.element(top, left, block%2*2+block/2, 0)
		}
		words[block] = k.pack(m.Load(e.Row, e.Column), m.Load(e.Row, e.Column.Add(1)), t)
	}
	return words
}

// loadBlocks loads a square with one instruction, or else returns nil.
func (m Matrix) loadBlocks(top, left int, t DType, across bool) *ir.Instr {
	if m.buffer.dtype != t {
		return nil
	}
	if p, op, ok := m.lines(top, left, across, ir.LoadBlocks, ir.LoadBlocksTransposed); ok {
		return m.buffer.k.move(op, ir.Quad, p)
	}
	return nil
}

// lines gives each lane a row, or else a column, of one of a square's blocks, if
// those are pieces of Local memory. It also chooses the op that moves them.
func (m Matrix) lines(top, left int, across bool, byRows, byColumns ir.Op) (p piece, op ir.Op, ok bool) {
	k := m.buffer.k
	line, i, j := k.Lane().And(7), k.Lane().Div(8).And(1), k.Lane().Div(16)
	if across {
		i, j = j, i
	}
	i, j = i.Mul(8).Add(top*TileSide), j.Mul(8).Add(left*TileSide)
	if p, ok := m.piece(i.Add(line), j, 8, byRows.HasEffect()); ok && p.memory.Local && p.present == nil {
		return p, byRows, true
	}
	p, ok = m.T().piece(j.Add(line), i, 8, byRows.HasEffect())
	return p, byColumns, ok && p.memory.Local && p.present == nil
}

func (t *Tile) addOnTensorCores(a Factor, b Matrix) {
	k, dtype, op := t.k, b.buffer.dtype, ir.MultiplyBF16
	if dtype == F16 {
		op = ir.MultiplyF16
	}
	// One instruction sums the left or the right half of a square.
	type half struct{ top, left, side int }
	variable := func(h half, part int) *Var { return t.squares[h.top][h.left][2*h.side+part/2][part%2] }
	sums := map[half]*ir.Instr{}
	eachHalf := func(visit func(h half)) {
		for n := range 2 * len(t.squares) * len(t.squares[0]) {
			visit(half{top: n / 2 % len(t.squares), left: n / 2 / len(t.squares), side: n % 2})
		}
	}
	eachHalf(func(h half) {
		var parts [4]*ir.Instr
		for part := range parts {
			parts[part] = variable(h, part).Get().in
		}
		sums[h] = k.join(parts)
	})
	for step := range b.rows / TileSide {
		var strips []*ir.Instr
		for top := range t.squares {
			strips = append(strips, k.join(a.words(top, step, dtype)))
		}
		var columns [4]*ir.Instr
		eachHalf(func(h half) {
			if h.top == 0 && h.side == 0 {
				columns = b.T().orderedWords(h.left, step, dtype, true)
			}
			sums[h] = k.pinned(&ir.Instr{Op: op, Type: ir.Quad, Args: []*ir.Instr{strips[h.top], columns[2*h.side], columns[2*h.side+1], sums[h]}})
		})
	}
	eachHalf(func(h half) {
		for part := range 4 {
			variable(h, part).Set(k.wrap(F32, k.emitImm(ir.Part, ir.F32, int64(part), sums[h])))
		}
	})
}

func (t *Tile) addByElements(a, b Matrix) {
	t.k.For(0, b.rows, func(p Value) {
		// A lane's elements lie in few rows and columns, and each is loaded once.
		left, right := map[int]Value{}, map[int]Value{}
		t.Set(func(e Element) Value {
			row, column := e.HeldRow(), e.HeldColumn()
			if column == 0 {
				left[row] = a.Load(e.Row, p).Cast(t.dtype)
			}
			if row == 0 {
				right[column] = b.Load(p, e.Column).Cast(t.dtype)
			}
			return left[row].MulAdd(right[column], t.At(e))
		})
	})
}

// TileScratch is how many elements of Local memory each subgroup needs to
// multiply a Tile by a Matrix without tensor cores.
const TileScratch = TileSide * (TileSide + 1)

// addThroughLocal passes a from lane to lane through memory, a square at a time.
func (t *Tile) addThroughLocal(a *Tile, b Matrix) {
	k := t.k
	if k.tileScratch[t.dtype] == nil {
		k.tileScratch[t.dtype] = k.Local(t.dtype, k.kernel.Subgroups, TileSide, TileScratch/TileSide)
	}
	scratch := k.tileScratch[t.dtype].Plane(k.subgroup()).Slice(0, 0, TileSide, TileSide)
	for top := 0; top < t.rows(); top += TileSide {
		for p := 0; p < b.rows; p += TileSide {
			a.Slice(top, p, TileSide, TileSide).Store(scratch)
			t.Slice(top, 0, TileSide, t.columns()).addByElements(scratch, b.Slice(p, 0, TileSide, b.columns))
		}
	}
}
