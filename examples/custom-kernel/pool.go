package main

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// adaptivePool averages images [N, C, H, W] over a grid of windows, which may
// be uneven and overlap, to give [N, C, Rows, Columns].
type adaptivePool struct{ Rows, Columns int }

// Define says what the op means. Kiln takes shapes and higher derivatives from it.
func (op adaptivePool) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x := in[0]
	averages := func(from, to int) *kiln.Tensor { // [to, from]
		i, j := kiln.Arange(kiln.I32, to).ExpandDims(1), kiln.Arange(kiln.I32, from)
		inside := j.Add(1).Mul(to).Greater(i.Mul(from)).And(j.Mul(to).Less(i.Add(1).Mul(from))).Cast(x.DType())
		return inside.Div(inside.Sum(1).ExpandDims(1))
	}
	return []*kiln.Tensor{averages(x.Dim(2), op.Rows).MatMul(x).MatMul(averages(x.Dim(3), op.Columns).T())}
}

// Kernel computes one output from the inputs that it covers.
func (adaptivePool) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	x, y := in[0], out[0]
	k.Each(y.Shape(), func(at kernel.Index) {
		sum := sumOver(k, at, y, x, func(at kernel.Index) kernel.Value { return x.Load(at...) })
		y.Store(sum.Div(area(at, y, x)), at...)
	})
}

// BackwardKernel gathers one input's gradient from the outputs that cover it,
// so no two threads add to one place.
func (adaptivePool) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	dx, dy := b.InGrad[0], b.OutGrad[0]
	k.Each(dx.Shape(), func(at kernel.Index) {
		share := func(at kernel.Index) kernel.Value { return dy.Load(at...).Div(area(at, dy, dx)) }
		dx.Store(sumOver(k, at, dx, dy, share), at...)
	})
}

// overlap returns the range of cells of grid b that a cell of grid a overlaps along an axis.
func overlap(at kernel.Index, a, b *kernel.Buffer, axis int) (from, to kernel.Value) {
	i, m, n := at[axis], a.Dim(axis), b.Dim(axis)
	return i.Mul(n).Div(m), i.Add(1).Mul(n).Add(m - 1).Div(m)
}

// area counts the cells of b that a cell of a overlaps.
func area(at kernel.Index, a, b *kernel.Buffer) kernel.Value {
	top, bottom := overlap(at, a, b, 2)
	left, right := overlap(at, a, b, 3)
	return bottom.Sub(top).Mul(right.Sub(left)).Cast(a.DType().Computed())
}

// sumOver adds up a term for each cell of b that a cell of a overlaps.
func sumOver(k *kernel.Builder, at kernel.Index, a, b *kernel.Buffer, term func(kernel.Index) kernel.Value) kernel.Value {
	top, bottom := overlap(at, a, b, 2)
	left, right := overlap(at, a, b, 3)
	sum := k.Var(k.Const(a.DType(), 0))
	k.For(top, bottom, func(i kernel.Value) {
		k.For(left, right, func(j kernel.Value) { sum.Set(sum.Get().Add(term(kernel.Index{at[0], at[1], i, j}))) })
	})
	return sum.Get()
}
