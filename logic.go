package kiln

import (
	"math"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/kernel"
)

func (t *Tensor) compare(name string, y Operand, f func(kernel.Value, kernel.Operand) kernel.Value) *Tensor {
	dt := promote(name, t, y)
	if dt == U8 {
		dt = I32 // so that any number can be compared with
	}
	other := operand(name, y, dt)
	if dt.IsFloat() {
		other = other.Cast(dt) // so that a 16-bit 0.1 equals 0.1
	}
	return pointwise(name, Bool, func(_ *kernel.Builder, x []kernel.Value) kernel.Value { return f(x[0], x[1]) }, nil, t.Cast(dt), other)
}

// Equal returns where t == y.
func (t *Tensor) Equal(y Operand) *Tensor { return t.compare("equal", y, kernel.Value.Equal) }

// NotEqual returns where t != y.
func (t *Tensor) NotEqual(y Operand) *Tensor { return t.compare("notequal", y, kernel.Value.NotEqual) }

// Less returns where t < y.
func (t *Tensor) Less(y Operand) *Tensor { return t.compare("less", y, kernel.Value.Less) }

// LessEqual returns where t <= y.
func (t *Tensor) LessEqual(y Operand) *Tensor {
	return t.compare("lessequal", y, kernel.Value.LessEqual)
}

// Greater returns where t > y.
func (t *Tensor) Greater(y Operand) *Tensor { return t.compare("greater", y, kernel.Value.Greater) }

// GreaterEqual returns where t >= y.
func (t *Tensor) GreaterEqual(y Operand) *Tensor {
	return t.compare("greaterequal", y, kernel.Value.GreaterEqual)
}

// IsNaN returns where t is NaN.
func (t *Tensor) IsNaN() *Tensor { return t.given("isnan").NotEqual(t) }

// IsInf returns where t is infinite.
func (t *Tensor) IsInf() *Tensor { return t.compareMagnitude("isinf", kernel.Value.Equal) }

// IsClose returns where t is y, or is within absolute + relative*|y| of a finite y.
func (t *Tensor) IsClose(y *Tensor, relative, absolute float64) *Tensor {
	dt := floatOf(promote("isclose", t, y)).Computed()
	gap := t.Cast(dt).Sub(y).Abs()
	return t.Equal(y).Or(gap.IsFinite().And(gap.LessEqual(y.Cast(dt).Abs().MulAdd(relative, absolute))))
}

// IsFinite returns where t is neither infinite nor NaN.
func (t *Tensor) IsFinite() *Tensor { return t.compareMagnitude("isfinite", kernel.Value.Less) }

// compareMagnitude compares |t| with infinity.
func (t *Tensor) compareMagnitude(name string, f func(kernel.Value, kernel.Operand) kernel.Value) *Tensor {
	if t = t.Cast(floatOf(t.given(name).DType())); t.DType().IsComplex() {
		t = t.Abs()
	}
	return pointwise(name, Bool, func(_ *kernel.Builder, x []kernel.Value) kernel.Value { return f(x[0].Abs(), math.Inf(1)) }, nil, t)
}

func (t *Tensor) bitwise(name string, y Operand, f func(kernel.Value, kernel.Operand) kernel.Value) *Tensor {
	dt := promote(name, t, y)
	if dt.IsFloat() {
		panic(errs.New(name, "needs bools or integers, not %v", dt))
	}
	return t.binary(name, dt, y, f, nil)
}

// And returns t && y for bools, and t & y for integers.
func (t *Tensor) And(y Operand) *Tensor { return t.bitwise("and", y, kernel.Value.And) }

// Or returns t || y for bools, and t | y for integers.
func (t *Tensor) Or(y Operand) *Tensor { return t.bitwise("or", y, kernel.Value.Or) }

// Xor returns t != y for bools, and t ^ y for integers.
func (t *Tensor) Xor(y Operand) *Tensor { return t.bitwise("xor", y, kernel.Value.Xor) }

// Not returns !t.
func (t *Tensor) Not() *Tensor {
	requireBool("not", t)
	return t.unary("not", Bool, kernel.Value.Not, nil)
}

// Where returns a where the condition is true, and b elsewhere.
func Where(condition *Tensor, a, b Operand) *Tensor {
	requireBool("where", condition)
	dt := promote("where", a, b)
	return pointwise("where", dt,
		func(_ *kernel.Builder, x []kernel.Value) kernel.Value {
			return x[0].Select(x[1].Cast(dt.Part()), x[2].Cast(dt.Part()))
		},
		func(b *Backward) []*Tensor {
			condition, g := b.Inputs[0], b.Grads[0]
			return []*Tensor{nil, Where(condition, g, 0), Where(condition, 0, g)}
		},
		condition, operand("where", a, dt), operand("where", b, dt))
}
