package kiln

import (
	"math"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/kernel"
)

// Correction says what a variance of n elements divides by. It is no number, so
// that it cannot be taken for an axis.
type Correction bool

// The corrections.
const (
	Population Correction = false // n, as in NumPy
	Sample     Correction = true  // n-1, as in PyTorch
)

// Var returns the variance along the axes, or along all if none is given, and
// drops them.
func (t *Tensor) Var(correction Correction, axes ...int) *Tensor {
	if t.given("var").DType().IsComplex() {
		return t.Real().Var(correction, axes...).Add(t.Imag().Var(correction, axes...))
	}
	return t.widened("var", func(x *Tensor) *Tensor { return x.variance("var", correction, axes) })
}

// Std returns the square root of Var. Where that is zero, so is the gradient.
func (t *Tensor) Std(correction Correction, axes ...int) *Tensor {
	if t.given("std").DType().IsComplex() {
		return t.Var(correction, axes...).root(2)
	}
	return t.widened("std", func(x *Tensor) *Tensor { return x.variance("std", correction, axes).root(2) })
}

// variance takes two passes, since one cancels when the mean is large.
func (t *Tensor) variance(op string, correction Correction, axes []int) *Tensor {
	axes = t.chosenAxes(op, axes)
	deviation := t.Sub(t.Mean(axes...).Reshape(t.keptShape(axes)...))
	n := t.count(axes)
	if correction == Sample && n > 0 {
		n--
	}
	return deviation.Square().Sum(axes...).Div(n)
}

// root returns the p-th root, with no gradient at zero instead of an infinite one.
func (t *Tensor) root(p float64) *Tensor {
	if p != 2 {
		return t.awayFromZero(func(x *Tensor) *Tensor { return x.Pow(1 / p) })
	}
	return t.function("root", kernel.Value.Sqrt, func(g, _, y *Tensor) *Tensor {
		zero := y.Equal(0)
		return Where(zero, 0, g.Div(Where(zero, 1, y.Add(y))))
	})
}

// awayFromZero returns f(t), but a constant zero where t is zero.
func (t *Tensor) awayFromZero(f func(x *Tensor) *Tensor) *Tensor {
	zero := t.Equal(0)
	return Where(zero, 0, f(Where(zero, 1, t)))
}

// Norm returns the p-norm along the axes, or along all if none is given, and
// drops them. For p = 0 it counts what is not zero, and for p = +Inf it is the
// greatest magnitude. Where it is zero, so is the gradient.
func (t *Tensor) Norm(p float64, axes ...int) *Tensor {
	if axes = t.chosenAxes("norm", axes); !(p >= 0) {
		panic(errs.New("norm", "p is %v, but cannot be negative or NaN", p))
	}
	if t.DType().IsComplex() {
		t = t.Abs()
	}
	return t.widened("norm", func(x *Tensor) *Tensor {
		switch {
		case p == 0 || x.count(axes) == 0:
			return x.NotEqual(0).Cast(x.DType()).Sum(axes...)
		case p == 1:
			return x.Abs().Sum(axes...)
		case p == 2:
			return x.Square().Sum(axes...).root(2)
		case math.IsInf(p, 1):
			return x.Abs().Max(axes...)
		}
		return x.awayFromZero(func(x *Tensor) *Tensor { return x.Abs().Pow(p) }).Sum(axes...).root(p)
	})
}

// Normalize divides by the Euclidean norm along an axis, or by 1e-12 if that is more.
func (t *Tensor) Normalize(axis int) *Tensor {
	axis = t.axis("normalize", axis)
	return t.widened("normalize", func(x *Tensor) *Tensor { return x.Div(x.Norm(2, axis).Maximum(1e-12).ExpandDims(axis)) })
}

// CosineSimilarity returns the cosine of the angle between t and u along an
// axis of their broadcast shape, and drops it. Norms count as at least 1e-8.
func (t *Tensor) CosineSimilarity(u *Tensor, axis int) *Tensor {
	const op = "cosinesimilarity"
	dt := floatOf(promote(op, t.notComplex(op), u.notComplex(op)))
	shape, ok := broadcastShapes(t.shape(), u.shape())
	if !ok {
		panic(errs.New(op, "%s and %s do not broadcast", t.describe(), u.describe()))
	}
	t, u = t.Cast(dt.Computed()).BroadcastTo(shape...), u.Cast(dt.Computed()).BroadcastTo(shape...)
	length := func(x *Tensor) *Tensor { return x.Norm(2, axis).Maximum(1e-8) }
	return t.Mul(u).Sum(t.axis(op, axis)).Div(length(t).Mul(length(u))).Cast(dt)
}
