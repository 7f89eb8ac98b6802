package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
)

// memory is the storage behind a dense buffer.
type memory struct {
	ir.Buffer
	readOnly bool    // so its loads may be shared and hoisted
	cold     bool    // so storing past the caches pays
	launch   *launch // the owner of a Local
}

// address is an element's place, split as the IR's memory operations take it.
type address struct {
	buffer int
	base   *ir.Instr // the part that is the same in all lanes
	offset int64
	lanes  affine  // the rest
	flat   *affine // all of it
}

func (b *Buffer) address(at Index) address {
	return b.k.addressIn(b.memory, b.k.Ravel(at, b.shape...).sum)
}

func (k *Builder) addressIn(m *memory, flat *affine) address {
	if m.Local && m.launch != k.launch {
		panic(k.misuse("a Local is used outside its launch; use Temp"))
	}
	if !slices.Contains(k.buffers, m) {
		k.buffers, k.kernel.Buffers = append(k.buffers, m), append(k.kernel.Buffers, m.Buffer)
	}
	varying, uniform := flat.partition(term.varies)
	lanes := affine{terms: varying, span: spanOf(varying, 0).meet(flat.span.plus(spanOf(uniform, flat.offset).times(point(-1))))}
	a := address{slices.Index(k.buffers, m), nil, flat.offset, lanes, flat}
	k.inLocalAddress = m.Local
	// A scheduled kernel's offsets are its tile's, and too many to pass.
	if (k.perElement || k.inRows) && k.lifts(a.offset) {
		a.base, a.offset = k.materialise(sumOf(uniform, a.offset), ir.Int), 0
	} else if a.base = k.accumulate(uniform, ir.Int); a.base == nil {
		a.base = k.constant(ir.Int, 0)
	}
	k.inLocalAddress = false
	return a
}

func (a address) consecutive() bool { return a.runsBy(1) }

// runsBy reports whether each lane's element is so far past that of the lane before.
func (a address) runsBy(step int64) bool {
	t := a.lanes.terms
	return len(t) == 1 && t[0].in.Op == ir.Lane && t[0].times == step
}

func (k *Builder) laneOffsets(a address) *ir.Instr {
	k.inLocalAddress = k.buffers[a.buffer].Local
	defer func() { k.inLocalAddress = false }()
	return k.materialise(&a.lanes, max(a.lanes.narrowestType(), ir.I32))
}

func (k *Builder) access(op ir.Op, typ ir.Type, a address, args ...*ir.Instr) *ir.Instr {
	e := expression{op: op, typ: typ, buffer: a.buffer, imm: a.offset, args: operands{a.base}}
	if count := 1 + copy(e.args[1:], args); op != ir.LoadOne && op != ir.Prefetch {
		e.args[count] = k.block.mask
	}
	switch {
	case op.HasEffect():
		return k.pinned(k.instrs.make(e))
	case k.buffers[a.buffer].readOnly:
		return k.pure(e)
	case k.kernel.Subgroups == 0: // on a CPU, loading again is better than spilling
		return k.pinned(k.instrs.make(e))
	case k.fresh[e] == nil:
		k.fresh[e] = k.pinned(k.instrs.make(e))
	}
	return k.fresh[e]
}

func (b *Buffer) loadMemory(at Index) Value {
	k, a, t := b.k, b.address(at), b.dtype
	// All of a GPU's threads would queue to prefetch what a hook broadcasts, which is in the cache anyway.
	if k.prefetching && (!k.OnGPU() || ints.Product(b.shape) >= k.prefetched) {
		k.access(ir.Prefetch, ir.Void, a)
	}
	k.note(b, a)
	if v, ok := b.loadTurned(a); ok {
		return v
	}
	if t.Size() < 4 {
		t = I32
	}
	var x *ir.Instr
	switch {
	case a.lanes.isConstant() && t.IsInteger():
		x = k.access(ir.LoadOne, ir.Int, a)
	case a.lanes.isConstant():
		x = k.access(ir.LoadOne, vectorTypes[t], a)
	case a.consecutive():
		x = k.access(ir.Load, vectorTypes[t], a)
	case k.shuffles(a, -1):
		x = k.loadReversed(vectorTypes[t], a)
	case k.shuffles(a, 2):
		x = k.loadAlternate(vectorTypes[t], a)
	case k.doubles(a):
		x = k.loadDoubled(vectorTypes[t], a)
	default:
		x = k.access(ir.Gather, vectorTypes[t], a, k.laneOffsets(a))
	}
	v := k.wrap(t, x)
	if t != b.dtype {
		v = widen(v, b.dtype)
	}
	k.observe(b.memory, a, v)
	return v
}

func (b *Buffer) storeMemory(v Value, at Index) {
	k, a := b.k, b.address(at)
	k.note(b, a)
	if k.observe(b.memory, a, v); k.probe != nil {
		return
	}
	if k.prefetching {
		k.access(ir.Prefetch, ir.Void, a)
		return
	}
	k.kernel.Buffers[a.buffer].Written = true
	if b.dtype.Size() < 4 {
		v = v.narrow(b.dtype)
	} else {
		v = v.Cast(b.dtype)
	}
	switch {
	case a.lanes.isConstant() && k.block.mask == nil:
		k.access(ir.StoreOne, ir.Void, a, v.vector())
	case a.consecutive():
		if k.streams != nil && k.streams(b.memory) {
			k.kernel.Buffers[a.buffer].Streamed = true
		}
		k.access(ir.Store, ir.Void, a, v.vector())
	case k.shuffles(a, 2) && k.hasMaskRegisters():
		k.storeAlternate(a, v.vector())
	default:
		k.access(ir.Scatter, ir.Void, a, k.laneOffsets(a), v.vector())
	}
}

// Prefetch hints that the element at a position, which need not exist, will
// be needed soon. For a hook, that is the memory that it would read or write.
// It does nothing if b is nil, as an absent input or unwanted gradient is.
func (b *Buffer) Prefetch(at ...Value) {
	if b != nil && !b.k.OnGPU() { // where other threads hide the wait
		b.PrefetchAnywhere(at...)
	}
}

// PrefetchAnywhere is Prefetch on a GPU too, into its L2 cache. It is for a
// launch of few tasks, each of which waits at barriers between its loads.
func (b *Buffer) PrefetchAnywhere(at ...Value) {
	if b == nil {
		return
	}
	k := b.k
	if b.memory != nil {
		k.access(ir.Prefetch, ir.Void, b.address(at))
		return
	}
	outer, outerSize := k.prefetching, k.prefetched
	k.prefetching, k.prefetched = true, ints.Product(b.shape)
	indices, inside := b.locate(at)
	// The hook runs without its checks, so no later load may reuse its results.
	k.nest(nil, 1, func(*block) {
		b.where(inside, indices, func(at Index) {
			if b.load != nil {
				b.loadInside(at)
			} else {
				b.Store(k.Const(b.dtype, 0), at...)
			}
		})
	})
	k.prefetching, k.prefetched = outer, outerSize
}
