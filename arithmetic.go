package kiln

import (
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/kernel"
)

// numeric returns the dtype of arithmetic on the operands.
func numeric(op string, operands ...Operand) DType {
	t := promote(op, operands...)
	if t == Bool {
		panic(errs.New(op, "does not apply to bool; use And, Or and Not, or Cast"))
	}
	return t
}

// Add returns t + y.
func (t *Tensor) Add(y Operand) *Tensor {
	return t.binary("add", numeric("add", t, y), y, kernel.Value.Add,
		func(g, _, _, _ *Tensor) (dx, dy *Tensor) { return g, g })
}

// Sub returns t - y.
func (t *Tensor) Sub(y Operand) *Tensor {
	return t.binary("sub", numeric("sub", t, y), y, kernel.Value.Sub,
		func(g, _, _, _ *Tensor) (dx, dy *Tensor) { return g, g.Neg() })
}

// Mul returns t * y.
func (t *Tensor) Mul(y Operand) *Tensor {
	return t.binary("mul", numeric("mul", t, y), y, kernel.Value.Mul,
		func(g, x, y, _ *Tensor) (dx, dy *Tensor) { return g.Mul(y), g.Mul(x) })
}

// MulAdd returns t*y + z, rounded once.
func (t *Tensor) MulAdd(y, z Operand) *Tensor {
	dt := numeric("muladd", t, y, z)
	return pointwise("muladd", dt,
		func(_ *kernel.Builder, x []kernel.Value) kernel.Value { return x[0].MulAdd(x[1], x[2]) },
		func(b *Backward) []*Tensor {
			g := b.Grads[0]
			return []*Tensor{g.Mul(b.Inputs[1]), g.Mul(b.Inputs[0]), g}
		},
		t.Cast(dt), operand("muladd", y, dt), operand("muladd", z, dt))
}

// Lerp returns t + weight*(end - t), which is exactly end for a weight of 1.
func (t *Tensor) Lerp(end, weight Operand) *Tensor {
	dt := floatOf(promote("lerp", t, end, weight))
	return pointwise("lerp", dt,
		func(_ *kernel.Builder, x []kernel.Value) kernel.Value {
			gap, w := x[1].Sub(x[0]), x[2]
			return w.Less(0.5).Select(w.MulAdd(gap, x[0]), w.Sub(1).MulAdd(gap, x[1]))
		},
		func(b *Backward) []*Tensor {
			g, w := b.Grads[0], b.Inputs[2]
			return []*Tensor{g.Neg().MulAdd(w, g), g.Mul(w), g.Mul(b.Inputs[1].Sub(b.Inputs[0]))}
		},
		t.Cast(dt), operand("lerp", end, dt), operand("lerp", weight, dt))
}

// Div returns t / y. Integers are divided as F32; see FloorDiv.
func (t *Tensor) Div(y Operand) *Tensor {
	return t.binary("div", floatOf(promote("div", t, y)), y, kernel.Value.Div,
		func(g, _, y, z *Tensor) (dx, dy *Tensor) {
			dx = g.Div(y)
			return dx, dx.Mul(z).Neg()
		})
}

// FloorDiv divides integers, rounding down. A zero divisor is an error.
func (t *Tensor) FloorDiv(y Operand) *Tensor {
	return t.binary("floordiv", integral("floordiv", t, y), y, floorDiv, nil)
}

// Mod returns the remainder of FloorDiv, which has the sign of y.
func (t *Tensor) Mod(y Operand) *Tensor {
	return t.binary("mod", integral("mod", t, y), y, func(x kernel.Value, y kernel.Operand) kernel.Value {
		return x.Sub(floorDiv(x, y).Mul(y))
	}, nil)
}

func floorDiv(x kernel.Value, y kernel.Operand) kernel.Value {
	q := x.Div(y)
	roundedUp := q.Mul(y).NotEqual(x).And(x.Xor(y).Less(0))
	return roundedUp.Select(q.Sub(1), q)
}

func integral(op string, t *Tensor, y Operand) DType {
	dt := promote(op, t, y)
	if !dt.IsInteger() {
		panic(errs.New(op, "needs integers, not %v", dt))
	}
	return dt
}

// Neg returns -t.
func (t *Tensor) Neg() *Tensor {
	return t.unary("neg", numeric("neg", t), kernel.Value.Neg, func(g, _, _ *Tensor) *Tensor { return g.Neg() })
}

// Abs returns |t|.
func (t *Tensor) Abs() *Tensor {
	return t.unary("abs", numeric("abs", t), kernel.Value.Abs, func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Sign()) })
}

// Sign returns -1, 0 or 1, and NaN for NaN.
func (t *Tensor) Sign() *Tensor {
	return t.unary("sign", numeric("sign", t), func(x kernel.Value) kernel.Value {
		return x.Greater(0).Select(1, x.Less(0).Select(-1, x))
	}, flat)
}

// flat is the slope of a step function.
func flat(_, _, _ *Tensor) *Tensor { return nil }

// Square returns t * t.
func (t *Tensor) Square() *Tensor {
	return t.unary("square", numeric("square", t), func(x kernel.Value) kernel.Value { return x.Mul(x) },
		func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Add(x)) })
}

// Reciprocal returns 1 / t.
func (t *Tensor) Reciprocal() *Tensor {
	if t.given("reciprocal").DType().IsComplex() {
		return Scalar(t.DType(), 1).Div(t)
	}
	return t.function("reciprocal", kernel.Value.Reciprocal, func(g, x, y *Tensor) *Tensor { return g.Div(x).Mul(y).Neg() })
}

// Floor rounds down.
func (t *Tensor) Floor() *Tensor { return t.rounded("floor", kernel.Value.Floor) }

// Ceil rounds up.
func (t *Tensor) Ceil() *Tensor {
	return t.rounded("ceil", func(x kernel.Value) kernel.Value { return x.Neg().Floor().Neg() })
}

// Trunc rounds towards zero.
func (t *Tensor) Trunc() *Tensor {
	return t.rounded("trunc", func(x kernel.Value) kernel.Value {
		sign := x.Bits().Xor(x.Abs().Bits())
		return x.Abs().Floor().Bits().Or(sign).FromBits()
	})
}

// Round rounds to the nearest whole number, and ties to the even one.
func (t *Tensor) Round() *Tensor { return t.rounded("round", kernel.Value.Round) }

func (t *Tensor) rounded(name string, f func(kernel.Value) kernel.Value) *Tensor {
	if !t.notComplex(name).DType().IsFloat() {
		return t
	}
	return t.unary(name, t.DType(), f, flat)
}

// Maximum returns the greater of t and y, or NaN if either is. Equal ones share
// the gradient.
func (t *Tensor) Maximum(y Operand) *Tensor {
	return t.binary("maximum", numeric("maximum", t, y), y, greater,
		func(g, x, y, _ *Tensor) (dx, dy *Tensor) { return shareOf(g, x, y), shareOf(g, y, x) })
}

// Minimum returns the lesser of t and y, or NaN if either is. Equal ones share
// the gradient.
func (t *Tensor) Minimum(y Operand) *Tensor {
	return t.binary("minimum", numeric("minimum", t, y), y, lesser,
		func(g, x, y, _ *Tensor) (dx, dy *Tensor) { return shareOf(g, y, x), shareOf(g, x, y) })
}

// shareOf returns the part of the gradient of max(x, y) that goes to x.
func shareOf(g, x, y *Tensor) *Tensor { return Where(x.Less(y), 0, Where(x.Equal(y), g.Mul(0.5), g)) }

func greater(x kernel.Value, y kernel.Operand) kernel.Value { return keepNaN(x, x.Max(y)) }

func lesser(x kernel.Value, y kernel.Operand) kernel.Value { return keepNaN(x, x.Min(y)) }

func keepNaN(x, otherwise kernel.Value) kernel.Value {
	if !x.DType().IsFloat() {
		return otherwise
	}
	return x.IsNaN().Select(x, otherwise)
}

// Clip limits t to lie from lo to hi, or gives NaN if any of them is. Its
// gradient is zero only outside them.
func (t *Tensor) Clip(lo, hi Operand) *Tensor {
	dt := numeric("clip", t, lo, hi)
	return pointwise("clip", dt,
		func(_ *kernel.Builder, x []kernel.Value) kernel.Value { return lesser(greater(x[0], x[1]), x[2]) },
		func(b *Backward) []*Tensor {
			g, x, lo, hi := b.Grads[0], b.Inputs[0], b.Inputs[1].Cast(dt), b.Inputs[2].Cast(dt)
			below, above := x.Less(lo), x.Maximum(lo).Greater(hi)
			return []*Tensor{Where(below.Or(above), 0, g), Where(below.And(above.Not()), g, 0), Where(above, g, 0)}
		},
		t.Cast(dt), operand("clip", lo, dt), operand("clip", hi, dt))
}
