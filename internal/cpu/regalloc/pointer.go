package regalloc

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// Reach returns how much of a displacement in bytes a memory operation can hold.
type Reach func(op ir.Op, elemSize int, displacement int64) int64

// FlattenWithPointers is Flatten for an instruction set that cannot add both an
// index and a displacement to an address. A memory operation's first argument
// becomes a pointer and its Imm a displacement within reach. Pointers are
// computed by ordinary steps, and shared among the accesses that lie near them.
func FlattenWithPointers(k *ir.Kernel, reach Reach) *Program {
	f := newFlattener(k)
	f.pointers = &pointers{reach: reach, known: map[sum]*Value{}}
	scratch := f.input(Scratch, 0)
	for i, b := range f.buffers {
		if b.Local {
			b.Base = f.displaced(scratch, int64(b.Offset))
		}
		f.pointers.bases, f.buffers[i].Base = append(f.pointers.bases, b.Base), nil
	}
	f.body(k.Body)
	f.dropUnreadInts()
	return &f.Program
}

type pointers struct {
	reach Reach
	bases []*Value // by buffer
	known map[sum]*Value
}

// sum stands for base + index*bytes, or without an index for base + bytes.
type sum struct {
	base, index *Value
	bytes       int64
}

// pointer returns where a memory operation starts, given its offset.
func (f *flattener) pointer(in *ir.Instr, offset *Value) (p *Value, displacement int64) {
	p, size := f.pointers.bases[in.Buffer], f.buffers[in.Buffer].ElemSize
	if displacement = in.Imm * int64(size); offset.Op == ir.Const {
		displacement += offset.Imm * int64(size)
	} else {
		p = f.indexed(p, offset, int64(size))
	}
	near := f.pointers.reach(in.Op, size, displacement)
	return f.displaced(p, displacement-near), near
}

// hoistPointers adds to each base, ahead of a loop, the part of an offset that the loop does not change.
func (f *flattener) hoistPointers(loop *ir.Instr) {
	for _, in := range loop.Body {
		if in.Op.AccessesMemory() && in.Args[0].Op == ir.Add && in.Args[0].Args[0].ID < loop.ID {
			f.add(sum{f.pointers.bases[in.Buffer], f.current[in.Args[0].Args[0].ID], int64(f.buffers[in.Buffer].ElemSize)})
		}
	}
}

func (f *flattener) indexed(base, offset *Value, size int64) *Value {
	if offset.Op == ir.Add {
		if hoisted := f.pointers.known[sum{base, offset.Args[0], size}]; hoisted != nil {
			base, offset = hoisted, offset.Args[1]
		}
	}
	if offset.Op == ir.Mul && offset.Args[1].Op == ir.Const {
		offset, size = offset.Args[0], size*offset.Args[1].Imm
	}
	return f.add(sum{base, offset, size})
}

// dropUnreadInts empties the steps that computed the offsets which pointers have replaced.
func (f *flattener) dropUnreadInts() {
	for _, v := range slices.Backward(f.Steps) {
		if v.Type == ir.Int && v.Readers == 0 {
			for _, arg := range v.Args {
				arg.Readers--
			}
			v.Args, v.Folded = nil, true
		}
	}
}

func (f *flattener) displaced(p *Value, bytes int64) *Value {
	if bytes == 0 {
		return p
	}
	return f.add(sum{base: p, bytes: bytes})
}

func (f *flattener) add(s sum) *Value {
	if f.pointers.known[s] == nil {
		term := f.value(ir.Const, ir.Int, s.bytes)
		if s.index != nil {
			term = f.step(ir.Mul, ir.Int, 0, s.index, term)
		}
		f.pointers.known[s] = f.step(ir.Add, ir.Int, 0, s.base, term)
	}
	return f.pointers.known[s]
}

// forget drops the pointers that a region computed, which end with it.
func (p *pointers) forget(r *Region) {
	for s, v := range p.known {
		if v.Step > r.enter {
			delete(p.known, s)
		}
	}
}
