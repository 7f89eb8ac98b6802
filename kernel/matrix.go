package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// Matrix is a rectangle of a buffer's elements, which a task of Groups can
// Copy, or use with a Tile. It moves in wide pieces wherever its elements prove
// to be adjacent and aligned in memory, and otherwise one element at a time.
type Matrix struct {
	buffer        *Buffer
	rows, columns int
	at            func(i, j Value) Index
	height, width []Value // each limits the rows, or the columns, that exist
	swizzled      bool    // see index
}

// Matrix returns the matrix whose element (i, j) is the buffer's at(i, j).
func (b *Buffer) Matrix(rows, columns int, at func(i, j Value) Index) Matrix {
	return Matrix{buffer: b, rows: rows, columns: columns, at: at}
}

// Plane returns the last two axes of the buffer, at a position in the others.
func (b *Buffer) Plane(at ...Value) Matrix {
	return b.Matrix(b.Dim(-2), b.Dim(-1), func(i, j Value) Index { return append(slices.Clip(at), i, j) })
}

// Extents returns how many rows and columns the matrix has.
func (m Matrix) Extents() (rows, columns int) { return m.rows, m.columns }

// Rearrange returns the matrix whose element (i, j) is m's place(i, j).
func (m Matrix) Rearrange(rows, columns int, place func(i, j Value) (row, column Value)) Matrix {
	if m.height != nil {
		panic(m.buffer.k.misuse("a clipped matrix cannot be rearranged"))
	}
	return Matrix{buffer: m.buffer, rows: rows, columns: columns, at: func(i, j Value) Index { return m.at(place(i, j)) }, swizzled: m.swizzled}
}

// T returns the transpose.
func (m Matrix) T() Matrix {
	return Matrix{m.buffer, m.columns, m.rows, func(i, j Value) Index { return m.at(j, i) }, m.width, m.height, m.swizzled}
}

// Slice returns the part whose first element is at the indices (top, left).
func (m Matrix) Slice(top, left Operand, rows, columns int) Matrix {
	remaining := func(limits []Value, start Operand) (rest []Value) {
		for _, limit := range limits {
			rest = append(rest, limit.Sub(start))
		}
		return rest
	}
	at := func(i, j Value) Index { return m.at(i.Add(top), j.Add(left)) }
	return Matrix{m.buffer, rows, columns, at, remaining(m.height, top), remaining(m.width, left), m.swizzled}
}

// Clip returns the matrix with only so many rows and columns in its buffer.
// The other elements load as zero, and stores to them are dropped.
func (m Matrix) Clip(rows, columns Operand) Matrix {
	k := m.buffer.k
	m.height = append(slices.Clip(m.height), k.Const(I64, rows))
	m.width = append(slices.Clip(m.width), k.Const(I64, columns))
	return m
}

func (m Matrix) has(i, j Value) Value {
	inside := m.buffer.k.truth(true)
	for _, limit := range m.height {
		inside = inside.And(i.below(limit))
	}
	for _, limit := range m.width {
		inside = inside.And(j.below(limit))
	}
	return inside
}

// below is Less, but leaves the test of a run-time limit in the code even if it
// must fail, so that a short sequence does not need a kernel of its own.
func (v Value) below(limit Value) Value {
	k, holds := v.k, v.Less(limit)
	if value, ok := holds.decided(); !ok || value || limit.sum.isConstant() {
		return holds
	}
	holds = k.emitComparison(ir.Less, v.sum, limit.sum)
	holds.facts = []*affine{v.sum.plus(limit.sum, -1).shifted(1)}
	return holds
}

// swizzleColumns is the last extent of a swizzled buffer, whose elements have 16 bits.
const swizzleColumns = 64

// index returns an element's position in the buffer. If that is swizzled, each of
// eight rows has its pieces in another order, so that a column meets every bank.
func (m Matrix) index(i, j Value) Index {
	at := m.at(i, j)
	if last := len(at) - 1; m.swizzled {
		piece, rest := at[last].divMod(m.buffer.k.Int(8))
		at[last] = piece.indexOp(ir.Xor, at[last-1].Mod(8), span{0, 7}).Mul(8).Add(rest)
	}
	return at
}

// Load returns an element.
func (m Matrix) Load(i, j Value) Value {
	k, inside := m.buffer.k, m.has(i, j)
	if proved, ok := inside.decided(); ok && proved {
		return m.buffer.Load(m.index(i, j)...)
	}
	result := k.Var(k.Const(m.buffer.dtype, 0))
	k.If(inside, func() { result.Set(m.buffer.Load(m.index(i, j)...)) })
	return result.Get()
}

// Store sets an element.
func (m Matrix) Store(v, i, j Value) {
	m.buffer.k.If(m.has(i, j), func() { m.buffer.Store(v, m.index(i, j)...) })
}

// pieceBytes is the most that a thread moves at once.
const pieceBytes = 16

// A piece is a run of a row's elements in each lane, aligned to its own size.
type piece struct {
	address
	memory  *memory
	present *ir.Instr // the lanes whose run exists; nil if all do
}

// piece finds the n elements from (i, j) on in memory, if they make a piece. It
// looks through the buffer's hooks by building an access with one more index,
// which must reach the address unchanged.
func (m Matrix) piece(i, j Value, n int, storing bool) (p piece, ok bool) {
	b, k := m.buffer, m.buffer.k
	along := k.pinned(&ir.Instr{Op: ir.Const, Type: ir.Int})
	extra := variable(along, span{0, int64(n - 1)})
	inside, last := m.has(i, j), j.Add(n-1)
	for _, limit := range m.width {
		if proved, decided := last.Less(limit).decided(); (!decided || !proved) && !limit.sum.plus(j.sum, -1).isMultipleOf(int64(n)) {
			return p, false
		}
	}
	if proved, decided := inside.decided(); !decided {
		p.present = inside.vector()
	} else if !proved {
		return p, false
	}
	column := j.Add(k.index(extra))
	k.masked(p.present, m.has(i, column).facts, func() {
		var found *probe
		trace := func() { found = b.trace(m.index(i, column), storing) }
		// A hook that checks values must not be run on the stand-in that is stored.
		if k.unreached(trace); found == nil {
			return
		}
		trace()
		first := found.flat.plus(extra, -1)
		if ok = first.isMultipleOf(int64(n)) && !slices.ContainsFunc(first.terms, func(t term) bool { return dependsOn(t.in, along) }); ok {
			first.span = found.flat.span
			p.memory, p.address = found.memory, k.addressIn(found.memory, first)
		}
	})
	return p, ok
}

// trace returns the access to memory that loading or storing an element is, or
// nil if that does anything more.
func (b *Buffer) trace(at Index, storing bool) *probe {
	k := b.k
	v := k.Var(k.Const(b.dtype, 0)).Get() // unlike any other value
	v.fits = b.dtype
	p, here, start := new(probe), k.block, len(k.block.body)
	if k.probe = p; storing {
		b.Store(v, at...)
	} else {
		v = b.Load(at...)
	}
	k.probe = nil
	branches := slices.ContainsFunc(here.body[start:], func(in *ir.Instr) bool { return in.Op.HasBody() || in.Op.HasEffect() })
	if branches || p.accesses != 1 || p.value.in != v.in || v.in == nil || p.memory.ElemSize != b.dtype.Size() {
		return nil
	}
	return p
}

func dependsOn(in, source *ir.Instr) bool {
	return in == source || in.ID > source.ID && slices.ContainsFunc(in.Args, func(arg *ir.Instr) bool { return dependsOn(arg, source) })
}

// masked runs body in the lanes of a mask, or in all if it is nil. It opens no
// block, so what body makes can be used afterwards.
func (k *Builder) masked(mask *ir.Instr, facts []*affine, body func()) {
	here := k.block
	outerMask, outerFacts := here.mask, here.facts
	if mask != nil {
		here.mask, here.facts = k.active(mask), slices.Concat(outerFacts, facts)
	}
	body()
	here.mask, here.facts = outerMask, outerFacts
}

// move emits an operation on a piece, in the running lanes where it exists.
func (k *Builder) move(op ir.Op, typ ir.Type, p piece, args ...*ir.Instr) (in *ir.Instr) {
	k.masked(p.present, nil, func() {
		in = k.access(op, typ, p.address, append([]*ir.Instr{k.laneOffsets(p.address)}, args...)...)
	})
	return in
}
