package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// A pair is two BF16 numbers in the bits of one F32, which may be loaded, stored
// and moved between lanes, but is a number to MulAddPairs alone.

// FastPairs reports whether MulAddPairs costs no more than one MulAdd, which
// makes it worth pairing the operands of a BF16 product.
func (k *Builder) FastPairs() bool { return k.target.DotPairs }

// Pair rounds two numbers to BF16 and returns them as a pair.
func (k *Builder) Pair(first, second Value) Value {
	if k.FastPairs() && (first.fits != BF16 || second.fits != BF16) {
		return first.Cast(F32).apply(ir.ToPairs, 0, second.Cast(F32))
	}
	return first.narrow(BF16).Or(second.Cast(BF16).Bits()).FromBits()
}

// MulAddPairs adds to an F32 sum the product of the second numbers of two pairs,
// and then that of the first. With FastPairs, subnormal numbers count as zero.
func (v Value) MulAddPairs(w, sum Value) Value {
	v.require("MulAddPairs", v.dtype == F32)
	k := v.k
	if w, sum = k.Const(F32, w), k.Const(F32, sum); k.FastPairs() {
		return v.apply(ir.DotPairs, 0, w, sum)
	}
	first := func(pair Value) Value { return widen(pair.Bits(), BF16) }
	second := func(pair Value) Value { return first(pair.Bits().ShiftRight(16).FromBits()) }
	return first(v).MulAdd(first(w), second(v).MulAdd(second(w), sum))
}

// Pairs returns the elements of a BF16 buffer paired with their neighbours along
// an axis, and an odd last one with zero. Vectors move in one piece wherever
// they did before, for which it may have to launch a copy.
func (b *Buffer) Pairs(axis int) *Buffer {
	k := b.k
	if k.betweenLaunches("Pairs"); b.dtype != BF16 {
		panic(k.misuse("Pairs does not apply to %v", b.dtype))
	}
	if axis < 0 {
		axis += len(b.shape)
	}
	shape := b.Shape()
	shape[axis] = (shape[axis] + 1) / 2
	if inPlace := b.pairsInPlace(axis, shape); inPlace != nil {
		return inPlace
	}
	if b.shape[axis] > 2 && b.Contiguous(axis) {
		return b.copiedAlong(axis, 2*shape[axis]).pairsInPlace(axis, shape)
	}
	return k.Source(k.op, F32, shape, func(at Index) Value {
		first, second := slices.Clone(at), slices.Clone(at)
		first[axis], second[axis] = at[axis].Mul(2), at[axis].Mul(2).Add(1)
		return k.Pair(b.Load(first...), b.LoadOr(0, second...))
	})
}

// pairsInPlace reads b's memory as pairs, or returns nil if they do not lie there
// whole and aligned.
func (b *Buffer) pairsInPlace(axis int, shape []int) *Buffer {
	k := b.k
	s, ok := b.strided()
	if !ok || s.strides[axis] != 1 {
		return nil
	}
	s.strides[axis] = 2
	if slices.ContainsFunc(append([]int{s.offset, b.shape[axis]}, s.strides...), func(n int) bool { return n%2 != 0 }) {
		return nil
	}
	last := s.offset / 2
	for i, stride := range s.strides {
		last += max(stride/2, 0) * (shape[i] - 1)
	}
	alias := *s.memory
	words := k.inMemory(F32, []int{last + 1}, &alias)
	return k.Source(k.op, F32, shape, func(at Index) Value {
		word := k.Int(s.offset / 2)
		for i, stride := range s.strides {
			word = word.Add(at[i].Mul(stride / 2))
		}
		return words.Load(word)
	})
}

// copiedAlong copies b to memory that runs along an axis, filled with zeros to a length.
func (b *Buffer) copiedAlong(axis, length int) *Buffer {
	k, last := b.k, len(b.shape)-1
	shape := b.Shape()
	shape[axis] = length
	copied := k.Temp(b.dtype, swapped(shape, axis, last)...)
	k.Each(copied.shape, func(at Index) { copied.Store(b.LoadOr(0, swapped(at, axis, last)...), at...) })
	return k.Source(k.op, b.dtype, shape, func(at Index) Value { return copied.Load(swapped(at, axis, last)...) })
}

func swapped[T any](list []T, i, j int) []T {
	list = slices.Clone(list)
	list[i], list[j] = list[j], list[i]
	return list
}
