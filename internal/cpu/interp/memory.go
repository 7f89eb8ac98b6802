package interp

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

// element is how memory holds a lane. Floats travel as integers of their size.
type element interface{ uint8 | uint16 | int32 | int64 }

// An access is the part of a memory instruction that selects elements.
type access struct {
	buffer    ir.Buffer
	offset    register
	imm       int64
	index     register // has no lanes unless gathering or scattering
	wideIndex bool
	mask      register // has no lanes if absent
}

func (c *compiler) memoryStep(o operands) step {
	a := &access{buffer: c.kernel.Buffers[o.Buffer], offset: o.a, imm: o.Imm}
	rest, value := o.Args[1:], o.Instr
	if o.Op == ir.Gather || o.Op == ir.Scatter {
		a.index, a.wideIndex, rest = o.b, rest[0].Type == ir.I64, rest[1:]
	}
	if o.Op.HasEffect() {
		value, rest = rest[0], rest[1:]
	}
	if len(rest) > 0 {
		a.mask = c.registers[rest[0].ID]
	}
	if laneBytes(value.Type) == 4 {
		return transferOf[int32](o.Op, a, c.registers[value.ID])
	}
	return transferOf[int64](o.Op, a, c.registers[value.ID])
}

func transferOf[T integer](op ir.Op, a *access, value register) step {
	switch a.buffer.ElemSize {
	case 1:
		return transfer[T, uint8](op, a, value)
	case 2:
		return transfer[T, uint16](op, a, value)
	case 4:
		return transfer[T, int32](op, a, value)
	}
	return transfer[T, int64](op, a, value)
}

// transfer forms a pointer only to an element that it then uses, since Go
// forbids pointers outside an allocation.
func transfer[T integer, E element](op ir.Op, a *access, value register) step {
	switch op {
	case ir.LoadOne:
		return func(f frame) { fill(vector[T](f, value), T(*at[E](a.origin(f)))) }
	case ir.StoreOne:
		return func(f frame) { *at[E](a.origin(f)) = E(vector[T](f, value)[0]) }
	case ir.Load, ir.Gather:
		return func(f frame) {
			base, offset := a.origin(f)
			out, mask := vector[T](f, value), a.lanes(f)
			for i := range out {
				out[i] = 0
				if isSet(mask, i) != 0 {
					out[i] = T(*at[E](base, offset+a.distance(f, i)))
				}
			}
		}
	}
	return func(f frame) {
		base, offset := a.origin(f)
		mask := a.lanes(f)
		for i, x := range vector[T](f, value) {
			if isSet(mask, i) != 0 {
				*at[E](base, offset+a.distance(f, i)) = E(x)
			}
		}
	}
}

func at[E element](base unsafe.Pointer, offset int64) *E {
	return (*E)(unsafe.Add(base, offset*int64(unsafe.Sizeof(E(0)))))
}

// origin returns the buffer's start and the element that lanes count from.
func (a *access) origin(f frame) (base unsafe.Pointer, offset int64) {
	offset = *scalar(f, a.offset) + a.imm
	if a.buffer.Local {
		return unsafe.Add(f.locals, a.buffer.Offset), offset
	}
	return f.args[a.buffer.Arg], offset
}

var everyLane = slices.Repeat([]int64{-1}, maxLanes/64)

func (a *access) lanes(f frame) []int64 {
	if a.mask.lanes == 0 {
		return everyLane
	}
	return vector[int64](f, a.mask)
}

// distance returns how many elements past the origin a lane's element lies.
func (a *access) distance(f frame, lane int) int64 {
	switch index := unsafe.Add(f.scratch, a.index.offset); {
	case a.index.lanes == 0:
		return int64(lane)
	case a.wideIndex:
		return (*[maxLanes]int64)(index)[lane]
	default:
		return int64((*[maxLanes]int32)(index)[lane])
	}
}
