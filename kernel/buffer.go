package kernel

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
)

// Buffer is an array that a kernel loads from or stores to by position. It is
// either memory or a pair of hooks.
type Buffer struct {
	k      *Builder
	dtype  DType
	shape  []int
	memory *memory

	op     string // the op that the hooks belong to
	load   func(at Index) Value
	store  func(v Value, at Index)
	loaded []loaded
}

// loaded remembers a result of a load hook, so that an expression that uses a
// buffer many times is not built many times.
type loaded struct {
	at    Index
	mask  *ir.Instr
	value Value
}

// Temp returns memory that the op's launches share. It starts undefined.
func (k *Builder) Temp(t DType, shape ...int) *Buffer {
	k.betweenLaunches("Temp")
	arg := k.args + len(k.program.Temps)
	k.program.Temps = append(k.program.Temps, ints.Product(shape)*t.Size())
	return k.inMemory(t, shape, &memory{Buffer: ir.Buffer{Arg: arg}})
}

// maxLocalBytes bounds a task's scratch memory, which no budget accounts for.
const maxLocalBytes = 256 << 20

// Local returns scratch memory of the current task, aligned to 64 bytes. It
// starts undefined.
func (k *Builder) Local(t DType, shape ...int) *Buffer {
	k.current()
	offset := k.kernel.LocalBytes
	k.kernel.LocalBytes += (ints.Product(shape)*t.Size() + 63) &^ 63
	if k.kernel.LocalBytes > maxLocalBytes {
		panic(k.misuse("a task may have %d MiB of Local memory, and %v%v exceeds that; use Temp", maxLocalBytes>>20, t, shape))
	}
	return k.inMemory(t, shape, &memory{Buffer: ir.Buffer{Local: true, Offset: offset}, launch: k.launch})
}

func (k *Builder) inMemory(t DType, shape []int, m *memory) *Buffer {
	size := 1.0 // an int could overflow, and leave the buffer less memory than its shape says
	for _, extent := range shape {
		size *= float64(extent)
	}
	if size > 1<<56 || slices.ContainsFunc(shape, func(extent int) bool { return extent < 0 }) {
		panic(k.misuse("a buffer cannot have the shape %v", shape))
	}
	m.ElemSize = t.Size()
	return &Buffer{k: k, dtype: t, shape: slices.Clone(shape), memory: m}
}

// Source returns a buffer whose loads are computed by a hook, which must
// depend on its position alone. Errors inside the hook are blamed on op.
func (k *Builder) Source(op string, t DType, shape []int, load func(at Index) Value) *Buffer {
	return &Buffer{k: k, dtype: t, shape: shape, op: op, load: load}
}

// Sink returns a buffer whose stores are handed to a hook, rounded to t. The
// hook must have no effect but to store to other buffers.
func (k *Builder) Sink(op string, t DType, shape []int, store func(v Value, at Index)) *Buffer {
	return &Buffer{k: k, dtype: t, shape: shape, op: op, store: store}
}

// given returns b, which must not be nil.
func (b *Buffer) given() *Buffer {
	if b == nil {
		panic(errs.New("kernel", "a buffer is nil, as an absent input and an absent or unwanted gradient are; test for that"))
	}
	return b
}

// DType returns the type of the buffer's elements.
func (b *Buffer) DType() DType { return b.given().dtype }

// Shape returns the buffer's extents.
func (b *Buffer) Shape() []int { return slices.Clone(b.given().shape) }

// Dim returns the extent of an axis, counted from the end if it is negative.
func (b *Buffer) Dim(axis int) int {
	if b.given(); axis < 0 {
		axis += len(b.shape)
	}
	return b.shape[axis]
}

// Reshape returns the same elements, in row-major order, in another shape.
func (b *Buffer) Reshape(shape ...int) *Buffer {
	k := b.given().k
	if ints.Product(shape) != ints.Product(b.shape) {
		panic(k.misuse("a buffer of shape %v cannot be reshaped to %v", b.shape, shape))
	}
	if slices.Equal(shape, b.shape) {
		return b
	}
	if b.memory != nil {
		return k.inMemory(b.dtype, shape, b.memory)
	}
	view := &Buffer{k: k, dtype: b.dtype, shape: shape, op: b.op}
	if b.load != nil {
		view.load = func(at Index) Value { return b.Load(k.reindex(at, shape, b.shape)...) }
	} else {
		view.store = func(v Value, at Index) { b.Store(v, k.reindex(at, shape, b.shape)...) }
	}
	return view
}

// reindex maps a position between two shapes of one size. Each run of axes is
// mapped alone, so an axis that both shapes have keeps its index.
func (k *Builder) reindex(at Index, from, to []int) Index {
	result := make(Index, 0, len(to))
	for len(to) > 0 {
		i, j := 0, 1
		for ints.Product(from[:i]) != ints.Product(to[:j]) {
			if ints.Product(from[:i]) < ints.Product(to[:j]) {
				i++
			} else {
				j++
			}
		}
		if i == 1 && j == 1 {
			result = append(result, at[0])
		} else {
			result = append(result, k.Ravel(at[:i], from[:i]...).Unravel(to[:j]...)...)
		}
		at, from, to = at[i:], from[i:], to[j:]
	}
	return result
}

// Contiguous reports whether a vector that runs along the axis moves in one
// piece, rather than lane by lane.
func (b *Buffer) Contiguous(axis int) bool {
	k := b.k
	if axis < 0 {
		axis += len(b.shape)
	}
	if b.memory != nil {
		return ints.Product(b.shape[axis+1:]) <= 1 || b.shape[axis] == 1
	}
	return ints.Product(b.shape) == 0 || !k.gathers(k.schedule(b.shape, axis, axis+1, func(at Index) {
		if b.load != nil {
			k.Local(b.dtype, k.lanes).Store(b.Load(at...), k.Lane())
		} else {
			b.Store(k.Local(b.dtype, k.lanes).Load(k.Lane()), at...)
		}
	}))
}

// Along returns an input with the same elements, for loops along an axis. If a CPU would
// gather those from a large transposed array, a launch copies it first.
func (b *Buffer) Along(axis int) *Buffer {
	k := b.k
	if k.betweenLaunches("Along"); k.OnGPU() || ints.Product(b.shape) < taskElements || b.Contiguous(axis) {
		return b
	}
	if _, ok := k.turningFor(b.shape, func(at Index) { b.Load(at...) }); !ok {
		return b
	}
	dense := k.Temp(b.dtype, b.shape...)
	k.copy(dense, b)
	return dense
}

// Plain reports whether a load only reads memory, with nothing to compute or
// convert, so that loading an element again costs less than keeping a copy.
func (b *Buffer) Plain() bool {
	k := b.k
	load := func(at Index) { k.Local(b.dtype.Computed(), 1).Store(b.Load(at...), k.Int(0)) }
	return ints.Product(b.shape) == 0 || !k.wouldContain(b.shape, load, func(in *ir.Instr) bool {
		return in.Op == ir.If || in.Type > ir.Int && in.Op != ir.LoadOne && in.Op != ir.Splat
	})
}

// Load returns the element at a position.
func (b *Buffer) Load(at ...Value) Value {
	if b.memory != nil && b.plainlyHas(at) {
		return b.loadMemory(at)
	}
	indices, inside := b.locate(at)
	b.checkInside(inside)
	return b.loadWhere(inside, 0, indices)
}

// LoadOr returns the element at a position, or fill if there is none.
func (b *Buffer) LoadOr(fill Operand, at ...Value) Value {
	indices, inside := b.locate(at)
	return b.loadWhere(inside, fill, indices)
}

// Store sets the element at a position to v, cast to the buffer's type. If the
// position is the same in all lanes, v must be too. It does nothing if b is
// nil, as an unwanted gradient is, and v is then not computed.
func (b *Buffer) Store(v Value, at ...Value) {
	if b == nil {
		return
	}
	k := b.k
	if b.store == nil && (b.memory == nil || b.memory.readOnly) {
		panic(k.misuse("an input cannot be stored to"))
	}
	if b.memory != nil && !k.inRows && b.plainlyHas(at) {
		b.storeMemory(v, at)
		return
	}
	indices, inside := b.locate(at)
	b.checkInside(inside)
	if k.inRows && k.kernel.Subgroups > 0 && !k.inLanes && (b.memory == nil || !b.memory.Local) {
		inside = inside.And(k.subgroup().Equal(0)) // a hook may update in place, so it must run once
	}
	b.where(inside, indices, func(at Index) {
		if b.memory != nil {
			b.storeMemory(v, at)
		} else {
			b.blame(func() { b.store(v.Cast(b.dtype), at) })
		}
	})
}

// plainlyHas reports whether a position is one of indices whose ranges lie inside, as most are.
func (b *Buffer) plainlyHas(at Index) bool {
	b.k.current()
	return slices.EqualFunc(at, b.shape, func(i Value, extent int) bool {
		return i.dtype == I64 && i.sum.span.within(span{0, int64(extent - 1)}) && extent > 0
	})
}

// locate returns a position as indices, and whether the buffer has it.
func (b *Buffer) locate(at Index) (Index, Value) {
	k := b.given().k
	if len(at) != len(b.shape) {
		panic(k.misuse("%d indices for a buffer of shape %v", len(at), b.shape))
	}
	indices, inside := make(Index, len(at)), k.truth(ints.Product(b.shape) > 0)
	for axis, i := range at {
		i.require("indexing", i.dtype.IsInteger())
		i = i.Cast(I64)
		if indices[axis] = i; !i.sum.span.within(span{0, int64(b.shape[axis] - 1)}) {
			inside = inside.And(i.GreaterEqual(0)).And(i.Less(b.shape[axis]))
		}
	}
	return indices, inside
}

func (b *Buffer) checkInside(inside Value) {
	if proved, ok := inside.decided(); !ok || !proved {
		b.k.Check(inside, fmt.Sprintf("a kernel's index is out of range for the shape %v", b.shape))
	}
}

// where runs body where a position is inside the buffer, and lets it know so.
func (b *Buffer) where(inside Value, at Index, body func(at Index)) {
	b.k.If(inside, func() {
		for axis, i := range at {
			if valid := (span{0, int64(b.shape[axis] - 1)}); !i.sum.span.within(valid) {
				at[axis] = b.k.index(i.sum.knowing(valid))
			}
		}
		body(at)
	})
}

func (b *Buffer) loadWhere(inside Value, fill Operand, at Index) (v Value) {
	k := b.k
	if b.load == nil && b.memory == nil {
		panic(k.misuse("an output cannot be loaded from; use Temp or Local"))
	}
	if proved, ok := inside.decided(); ok && proved {
		b.where(inside, at, func(at Index) { v = b.loadInside(at) })
		return v
	}
	result := k.Var(k.Const(b.dtype, fill))
	b.where(inside, at, func(at Index) { result.Set(b.loadInside(at)) })
	return result.Get()
}

func (b *Buffer) loadInside(at Index) (v Value) {
	if b.memory != nil {
		return b.loadMemory(at)
	}
	k := b.k
	b.loaded = slices.DeleteFunc(b.loaded, func(l loaded) bool { return !l.value.inScope() })
	for _, l := range b.loaded[max(0, len(b.loaded)-8):] {
		if l.mask == k.block.mask && slices.EqualFunc(l.at, at, func(i, j Value) bool { return i.sum.equals(j.sum) }) {
			return l.value
		}
	}
	b.blame(func() { v = b.load(slices.Clone(at)).Cast(b.dtype) })
	v.scope = k.block
	b.loaded = append(b.loaded, loaded{at, k.block.mask, v})
	return v
}

func (b *Buffer) blame(hook func()) {
	outer := b.k.op
	b.k.op = b.op
	hook()
	b.k.op = outer
}
