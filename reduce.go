package kiln

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/reduce"
	"github.com/kiln/kiln/kernel"
)

// chosenAxes returns axes in rising order, or all of t's if there are none.
func (t *Tensor) chosenAxes(op string, axes []int) []int {
	if t.given(op); len(axes) == 0 {
		return ints.UpTo(t.Rank())
	}
	axes = t.distinctAxes(op, axes)
	slices.Sort(axes)
	return axes
}

// keptShape returns t's shape with the given axes cut to extent 1.
func (t *Tensor) keptShape(axes []int) []int {
	shape := t.Shape()
	for _, axis := range axes {
		shape[axis] = 1
	}
	return shape
}

// fold reduces the sorted axes away, a run of adjacent ones at a time. Its
// kernels have no gradient rule.
func (t *Tensor) fold(name string, axes []int, m reduce.Monoid) *Tensor {
	for len(axes) > 0 {
		end := axes[len(axes)-1] + 1
		start := end
		for len(axes) > 0 && axes[len(axes)-1] == start-1 {
			axes, start = axes[:len(axes)-1], start-1
		}
		shape := t.shape()
		if end == len(shape) && reduce.ByRows(shape[start:]) {
			axes, start = append(slices.Clip(axes), ints.UpTo(end - 1)[start:]...), end-1
		}
		outer, n, inner := graph.Size(shape[:start]), graph.Size(shape[start:end]), graph.Size(shape[end:])
		result := slices.Concat(shape[:start], shape[end:])
		if n == 1 {
			t = t.Reshape(result...)
		}
		for n != 1 {
			from, to := [3]int{outer, n, inner}, result
			if n = reduce.Blocks(n, inner); n != 1 {
				to = []int{outer, n, inner}
			}
			t = recordKernel(&graph.Op{
				Name: name, Params: from[:], Inputs: []*graph.Node{t.node()}, ReadsOnce: everyInput,
				Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) {
					reduce.Kernel(k, m, in[0].Reshape(from[:]...), out[0].Reshape(outer, reduce.Blocks(from[1], inner), inner))
				},
			}, t.DType(), to...)
		}
	}
	return t
}

func everyInput(int) bool { return true }

// summed returns the dtype of a sum of t's elements.
func (t *Tensor) summed() DType {
	if t.DType().Part().IsFloat() {
		return t.DType()
	}
	return I64
}

// Sum adds along the axes, or along all if none is given, and drops them. Bools
// and integers give I64. The order of addition depends on the shape alone.
func (t *Tensor) Sum(axes ...int) *Tensor {
	if axes = t.chosenAxes("sum", axes); t.DType().IsComplex() {
		return t.byParts(func(part *Tensor) *Tensor { return part.Sum(axes...) })
	}
	wide := t.Cast(t.summed().Computed())
	return withGradient("sum", wide, wide.fold("sum", axes, reduce.Sum()), func(g, x, _ *Tensor) *Tensor {
		return g.Reshape(x.keptShape(axes)...).BroadcastTo(x.shape()...)
	}).Cast(t.summed())
}

// sumTo undoes broadcasting from a shape.
func (t *Tensor) sumTo(shape []int) *Tensor {
	var axes []int
	lead := t.Rank() - len(shape)
	for axis, extent := range t.shape() {
		if extent != 1 && (axis < lead || shape[axis-lead] == 1) {
			axes = append(axes, axis)
		}
	}
	if axes != nil {
		t = t.Sum(axes...)
	}
	return t.Reshape(shape...)
}

// Mean averages along the axes, or along all if none is given, and drops them.
func (t *Tensor) Mean(axes ...int) *Tensor {
	count := t.count(t.chosenAxes("mean", axes))
	if t.DType().IsComplex() {
		return t.byParts(func(part *Tensor) *Tensor { return part.Mean(axes...) })
	}
	return t.widened("mean", func(x *Tensor) *Tensor { return x.Sum(axes...).Div(count) })
}

// count returns how many elements a reduction along the axes takes in.
func (t *Tensor) count(axes []int) int {
	count := 1
	for _, axis := range axes {
		count *= t.shape()[axis]
	}
	return count
}

// Prod multiplies along the axes, or along all if none is given, and drops them.
// Bools and integers give I64. The gradient divides by nothing, so zeros are safe.
func (t *Tensor) Prod(axes ...int) *Tensor {
	if axes = t.chosenAxes("prod", axes); t.DType().IsComplex() {
		return t.complexProduct(axes)
	}
	product := t.Cast(t.summed().Computed())
	for _, axis := range slices.Backward(axes) {
		folded := product.fold("prod", []int{axis}, reduce.Product())
		product = withGradient("prod", product, folded, func(g, x, _ *Tensor) *Tensor {
			before, after := x.CumProd(axis).delayed(axis, 1), x.Flip(axis).CumProd(axis).delayed(axis, 1).Flip(axis)
			return before.Mul(after).Mul(g.ExpandDims(axis))
		})
	}
	return product.Cast(t.summed())
}

// Max returns the greatest element along the axes, or along all if none is
// given, or NaN if there is one. Equal greatest elements share the gradient.
func (t *Tensor) Max(axes ...int) *Tensor { return t.extreme("max", axes, greater, -1) }

// Min is like Max, for the least element.
func (t *Tensor) Min(axes ...int) *Tensor { return t.extreme("min", axes, lesser, 1) }

// extreme reduces with pick, which never prefers the far end of the given sign.
func (t *Tensor) extreme(name string, axes []int, pick func(kernel.Value, kernel.Operand) kernel.Value, sign int) *Tensor {
	axes = t.notComplex(name).chosenAxes(name, axes)
	if slices.ContainsFunc(axes, func(axis int) bool { return t.shape()[axis] == 0 }) {
		panic(errs.New(name, "%s has no elements along the axes %v", t.describe(), axes))
	}
	dt := max(t.DType().Computed(), I32)
	m := reduce.Monoid{Identity: math.Inf(sign), Combine: pick}
	if !dt.IsFloat() {
		m.Identity = int64(sign)<<(8*dt.Size()-1) - int64(max(sign, 0))
	}
	return withGradient(name, t, t.Cast(dt).fold(name, axes, m).Cast(t.DType()), func(g, x, y *Tensor) *Tensor {
		kept := x.keptShape(axes)
		chosen := x.Equal(y.Reshape(kept...)).Or(x.IsNaN())
		return Where(chosen, g.Div(chosen.Cast(F32).Sum(axes...)).Reshape(kept...), 0)
	})
}

// Any reports whether some element along the axes, or along all if none is
// given, is not zero.
func (t *Tensor) Any(axes ...int) *Tensor {
	axes = t.chosenAxes("any", axes)
	return t.Cast(Bool).fold("any", axes, reduce.Monoid{Identity: false, Combine: kernel.Value.Or})
}

// All is like Any, for every element.
func (t *Tensor) All(axes ...int) *Tensor {
	axes = t.chosenAxes("all", axes)
	return t.Cast(Bool).fold("all", axes, reduce.Monoid{Identity: true, Combine: kernel.Value.And})
}

// ArgMax returns the position, as I64, of the first greatest element or NaN
// along an axis, and drops the axis.
func (t *Tensor) ArgMax(axis int) *Tensor { return t.firstExtreme("argmax", axis, greater, -1) }

// ArgMin is like ArgMax, for the least element.
func (t *Tensor) ArgMin(axis int) *Tensor { return t.firstExtreme("argmin", axis, lesser, 1) }

func (t *Tensor) firstExtreme(name string, axis int, pick func(kernel.Value, kernel.Operand) kernel.Value, sign int) *Tensor {
	axis = t.axis(name, axis)
	dt := I32
	if t.shape()[axis] > math.MaxInt32 {
		dt = I64
	}
	best := t.extreme(name, []int{axis}, pick, sign).ExpandDims(axis)
	return pointwise("first", dt, func(_ *kernel.Builder, x []kernel.Value) kernel.Value {
		return x[0].Equal(x[1]).Or(x[0].IsNaN()).Select(x[2], int64(1)<<(8*dt.Size()-1)-1)
	}, nil, t, best, t.positions(dt, axis)).Min(axis).Cast(I64)
}

// positions returns 0, 1, ... along an axis of t, shaped to broadcast with it.
func (t *Tensor) positions(dt DType, axis int) *Tensor {
	return Arange(dt, t.shape()[axis]).withTrailingAxes(t.Rank() - 1 - axis)
}
