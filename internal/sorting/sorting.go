// Package sorting holds the kernels that find the order of the elements along
// the middle axis of an array [outer, n, inner]. Equal elements are ordered by
// their positions, so there is one right answer, which every device gives.
package sorting

import (
	"math"
	"math/bits"
	"slices"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// MaxLength is the longest axis that can be sorted.
const MaxLength = 1 << 29

// Kernel stores in y [outer, count, inner] the positions of the elements of x
// that come first in rising or falling order. NaN is above all numbers.
func Kernel(k *kernel.Builder, x, y *kernel.Buffer, falling bool) {
	rows, n := []int{x.Dim(0), x.Dim(2)}, x.Dim(1)
	if rows[1] == 1 {
		x = x.Along(1)
	}
	s := sorter{k, x, rows, KeyType(x.DType()).Size() / 4}
	first := s.leading(n, y.Dim(1), func(row kernel.Index, i kernel.Value) entry {
		key := Key(x.LoadOr(0, row[0], i, row[1]))
		if falling {
			key = key.Xor(-1)
		}
		return s.paddedFrom(n, newEntry(key, i), i)
	})
	k.Each(y.Shape(), func(at kernel.Index) { y.Store(first(kernel.Index{at[0], at[2]}, at[1]).position(), at...) })
}

// Key returns an integer that is ordered as x is, with NaN last and both zeros equal.
func Key(x kernel.Value) kernel.Value {
	t := KeyType(x.DType())
	if !x.DType().IsFloat() {
		return x.Cast(t)
	}
	magnitude := x.Bits().And(greatest(t))
	return x.IsNaN().Select(greatest(t), x.Bits().Less(0).Select(magnitude.Neg(), magnitude))
}

// KeyType returns the type of the Key of a number.
func KeyType(t kernel.DType) kernel.DType {
	if t.Size() == 8 {
		return kernel.I64
	}
	return kernel.I32
}

func greatest(t kernel.DType) int64 { return math.MaxInt64 >> (64 - 8*t.Size()) }

// source returns entry i of a row.
type source func(row kernel.Index, i kernel.Value) entry

type sorter struct {
	k     *kernel.Builder
	x     *kernel.Buffer
	rows  []int // outer and inner
	words int   // in an entry
}

// paddedFrom returns e if i < n, and otherwise padding.
func (s sorter) paddedFrom(n int, e entry, i kernel.Value) entry {
	return choose(i.Less(s.k.Param(n)), e, s.padding())
}

// padding returns an entry that follows all others.
func (s sorter) padding() entry {
	return slices.Repeat(entry{s.k.Const(kernel.I64, int64(math.MaxInt64))}, s.words)
}

// leading returns rows whose first count entries are the first of n, in order.
//
// To find a few among many, it deals the entries into groups and ranks those by
// their first entries. Only the leading count groups can hold any that are
// wanted, so one pass and two sorts of about √(n·count) entries are enough.
func (s sorter) leading(n, count int, at source) source {
	k, groups := s.k, powerOfTwo(int(math.Sqrt(float64(n)*float64(count))))
	if 4*groups > powerOfTwo(n) {
		return s.sorted(n, at)
	}
	size := ints.CeilDiv(n, groups)
	ranking := s.sorted(groups, func(row kernel.Index, group kernel.Value) entry {
		best := newVariable(k, s.padding())
		k.For(0, k.Param(size), func(member kernel.Value) {
			i := member.Mul(groups).Add(group)
			if s.rows[1] == 1 { // a processor does not foresee these strides
				s.x.Prefetch(row[0].Add(1), i, row[1])
			}
			first, _ := ordered(at(row, i), best.get())
			best.set(first)
		})
		return best.get()
	})
	return s.sorted(count*size, func(row kernel.Index, i kernel.Value) entry {
		member := i.Unravel(size, count)
		first := ranking(row, member[1]).position()
		group := first.And(k.Param(groups - 1).Cast(kernel.I32)).Cast(kernel.I64)
		return s.paddedFrom(count*size, at(row, member[0].Mul(groups).Add(group)), i)
	})
}

func powerOfTwo(atLeast int) int { return 1 << log2(atLeast) }

// log2 rounds up.
func log2(n int) int { return bits.Len(uint(max(n, 1) - 1)) }

// Clamp returns the index below n that is nearest to i, which needs no check.
func Clamp(k *kernel.Builder, i kernel.Value, n int) kernel.Value {
	return i.Cast(kernel.I64).Min(k.Param(n).Sub(1)).Max(0)
}

// Search returns how many of the n keys of a sorted list come before a place
// that is sought, as an I32.
func Search(k *kernel.Builder, n int, comesBefore func(i kernel.Value) kernel.Value) kernel.Value {
	steps, length := log2(n+1), k.Param(n).Cast(kernel.I32)
	count, step := k.Var(k.Const(kernel.I32, 0)), k.Var(k.Param(1<<steps/2).Cast(kernel.I32))
	k.For(0, k.Param(steps), func(kernel.Value) {
		more := count.Get().Add(step.Get())
		count.Set(more.LessEqual(length).And(comesBefore(Clamp(k, more.Sub(1), n))).Select(more, count.Get()))
		step.Set(step.Get().ShiftRight(1))
	})
	return count.Get()
}
