package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// OnGPU reports whether the kernel is being built for a GPU. Each and Parallel
// work there too, with a subgroup of 32 threads for a vector; an op asks only
// if it has a schedule of its own for GPUs.
func (k *Builder) OnGPU() bool { return k.target.GPU }

// SharedBytes returns how much Local memory a task of Groups may have.
func (k *Builder) SharedBytes() int { return k.target.SharedBytes }

// MostThreadLanes returns how many lanes Groups grants to a thread at most.
func (k *Builder) MostThreadLanes() int { return k.target.ThreadLanes }

// Group describes a launch in which several subgroups share each task.
type Group struct {
	Grid      []int
	Subgroups int // of 32 threads, for each task
	// ThreadLanes, a power of two, asks for that many consecutive lanes in each
	// thread, so that it loads them at once. A device may grant fewer: see Lanes.
	ThreadLanes int
	// SplitF32 lets tensor cores take the products of F32 tiles, with each factor
	// split in two parts of 11 bits. A product's relative error is then up to 2^-21,
	// and an infinite factor gives NaN.
	SplitF32 bool
}

// Groups is Parallel for a GPU. Body is run by each subgroup of a task, with
// its number. They share the task's Local memory, which is on the chip, and
// see one another's stores to it after a Barrier.
func (k *Builder) Groups(g Group, body func(task Index, subgroup Value)) {
	k.betweenLaunches("Groups")
	if !k.OnGPU() || g.Subgroups < 1 || g.Subgroups > 32 {
		panic(k.misuse("Groups needs a GPU, and from 1 to 32 subgroups"))
	}
	k.withThreadLanes(max(g.ThreadLanes, 1), func() {
		k.Parallel(g.Grid, func(task Index) {
			k.kernel.Subgroups = g.Subgroups
			k.splitsF32 = g.SplitF32 && k.HasTensorCores()
			body(task, k.subgroup())
			if k.kernel.LocalBytes > k.SharedBytes() {
				panic(k.misuse("a group needs %d bytes of shared memory, and the device has %d", k.kernel.LocalBytes, k.SharedBytes()))
			}
		})
	})
}

// Barrier waits for all subgroups of the task. All of them must reach it.
func (k *Builder) Barrier() {
	k.requireGroup("Barrier")
	k.pinned(&ir.Instr{Op: ir.Barrier})
}

func (k *Builder) requireGroup(call string) {
	if k.current().mask != nil || k.kernel.Subgroups == 0 {
		panic(k.misuse("%s belongs in Groups, where all lanes run", call))
	}
}

func (k *Builder) subgroup() Value {
	return k.index(variable(k.emit(ir.Subgroup, ir.Int), span{0, int64(k.kernel.Subgroups - 1)}))
}

// LimitThreadLanes gives a GPU's threads at most n lanes, a power of two, in
// some launches. It is for those that keep so many vectors that registers run out.
func (k *Builder) LimitThreadLanes(n int, launches func()) {
	outer := k.target.ThreadLanes
	k.target.ThreadLanes = min(outer, max(n, 1))
	launches()
	k.target.ThreadLanes = outer
}

func (k *Builder) withThreadLanes(n int, body func()) {
	outer := k.lanes
	k.lanes = ir.SubgroupSize * min(n, k.target.ThreadLanes)
	body()
	k.lanes = outer
}

// mostBakedIn is the greatest number that a GPU's scheduled kernel has in its
// code. Those below it are tile sizes, and those above come from shapes.
const mostBakedIn = 256

// lifts reports whether an index constant is passed to the launch. Compiling
// for a GPU is slow, so one kernel must serve all batch sizes and lengths.
func (k *Builder) lifts(n int64) bool {
	if n = max(n, -n); !k.target.GPU || k.inLocalAddress {
		return false
	}
	return n > mostBakedIn || k.perElement && n > 1 || slices.Contains(k.ragged, n)
}

// raggedSizes returns the small widths of the arguments' rows that no tile would have, and their
// last indices. They are probably lengths, of which the next call will have others.
func raggedSizes(args []ir.Arg) (sizes []int64) {
	const shortest, round = 16, 8
	for _, a := range args {
		last := lastLongAxis(a.Shape)
		if last < 1 {
			continue
		}
		if n := int64(a.Shape[last]); n > shortest && n <= mostBakedIn && n%round != 0 {
			if sizes = append(sizes, n); n%round != 1 {
				sizes = append(sizes, n-1)
			}
		}
	}
	return sizes
}

// taskAt returns a task's position in the grid. On a GPU each extent is a
// parameter of its own, however small it is, and never merges with a stride.
func (k *Builder) taskAt(number Value, grid []int) Index {
	if !k.OnGPU() {
		return number.Unravel(grid...)
	}
	perElement, literals := k.perElement, k.literals
	defer func() { k.perElement, k.literals = perElement, literals }()
	at := make(Index, len(grid))
	for axis, extent := range slices.Backward(grid) {
		k.perElement, k.literals = true, map[literal]*ir.Instr{}
		i := number
		if axis > 0 {
			number, i = number.divMod(k.Int(extent))
		}
		at[axis] = k.index(variable(k.materialise(i.sum, ir.Int), span{0, int64(extent - 1)}))
	}
	return at
}

// literal returns an index constant, as a parameter if it is lifted.
func (k *Builder) literal(typ ir.Type, l literal) *ir.Instr {
	if !k.lifts(l.n) {
		return k.constant(typ, l.n)
	}
	return k.convert(k.lifted(l), typ)
}

// literal is an index constant. Equal ones share a parameter, but a factor never
// shares with an offset, since other shapes would part them and so compile again.
type literal struct {
	n      int64
	factor bool
}

func (k *Builder) lifted(l literal) *ir.Instr {
	if k.literals[l] == nil {
		k.literals[l] = k.param(l.n)
	}
	return k.literals[l]
}

// divideByLifted returns x/d for 0 <= x < 2^31 and 1 < d < 2^31, with the same
// instructions for every d: the upper half of x times 2^64/d, rounded up.
func (k *Builder) divideByLifted(x *ir.Instr, d int64) *ir.Instr {
	typ := ir.I64
	if x.Type == ir.Int {
		typ = ir.Int
	}
	reciprocal := k.lifted(literal{int64(^uint64(0)/uint64(d) + 1), true})
	low32 := k.constant(ir.Int, 1<<32-1)
	wide := k.emit(ir.And, typ, k.convert(x, typ), k.convert(low32, typ))
	times := func(half *ir.Instr) *ir.Instr { return k.emit(ir.Mul, typ, wide, k.convert(half, typ)) }
	low := k.emitImm(ir.ShiftRight, typ, 32, times(k.emit(ir.And, ir.Int, reciprocal, low32)))
	high := times(k.emitImm(ir.ShiftRight, ir.Int, 32, reciprocal))
	return k.convert(k.emitImm(ir.ShiftRight, typ, 32, k.emit(ir.Add, typ, high, low)), x.Type)
}

// strided is where a buffer's elements lie, if its hooks only move them.
type strided struct {
	memory  *memory
	offset  int
	strides []int
}

// probe records the memory accesses of a launch that is built only to see them.
type probe struct {
	accesses int
	memory   *memory
	flat     *affine
	value    Value
}

// strided finds out whether a buffer is a view of memory with a stride for each
// axis, which is all that vendor routines and copy engines can address.
func (b *Buffer) strided() (s strided, ok bool) {
	k := b.k
	faults := len(k.program.Faults)
	defer func() { k.program.Faults = k.program.Faults[:faults] }()
	var visit func(at Index)
	visit = func(at Index) {
		if len(at) < len(b.shape) {
			k.For(0, b.shape[len(at)], func(i Value) { visit(append(at, i)) })
			return
		}
		var v Value
		if b.store != nil {
			v = k.Local(b.dtype, 1).Load(k.Int(0))
		}
		if k.probe = new(probe); b.store != nil {
			b.Store(v, at...)
		} else {
			v = b.Load(at...)
		}
		p := k.probe
		if ok = p.accesses == 1 && p.value.same(v) && p.memory.ElemSize == b.dtype.Size() && len(k.program.Faults) == faults; !ok {
			return
		}
		s = strided{p.memory, int(p.flat.offset), make([]int, len(at))}
		for _, t := range p.flat.terms {
			axis := slices.IndexFunc(at, func(i Value) bool { return !i.sum.isConstant() && i.sum.terms[0].in == t.in })
			if ok = ok && axis >= 0; ok {
				s.strides[axis] = int(t.times)
			}
		}
	}
	k.record(nil, func(Index) { visit(nil) })
	return s, ok
}

func (k *Builder) observe(m *memory, a address, v Value) {
	if p := k.probe; p != nil {
		*p = probe{p.accesses + 1, m, a.flat, v}
	}
}

func (v Value) same(w Value) bool {
	return v.dtype == w.dtype && v.fits == w.fits && v.in == w.in && (v.sum == nil || v.sum.equals(w.sum))
}
