package kiln

import (
	"math"

	"github.com/kiln/kiln/kernel"
)

// function records a unary op on floats; integers become F32.
func (t *Tensor) function(name string, f func(kernel.Value) kernel.Value, slope func(g, x, y *Tensor) *Tensor) *Tensor {
	return t.unary(name, floatOf(t.given(name).DType()), f, slope)
}

// widened computes f in the type that t is computed in, and rounds once.
func (t *Tensor) widened(name string, f func(x *Tensor) *Tensor) *Tensor {
	dt := floatOf(t.notComplex(name).DType())
	return f(t.Cast(dt.Computed())).Cast(dt)
}

// Sqrt returns the square root.
func (t *Tensor) Sqrt() *Tensor {
	return t.function("sqrt", kernel.Value.Sqrt, func(g, _, y *Tensor) *Tensor { return g.Div(y.Add(y)) })
}

// Rsqrt returns 1 / sqrt(t).
func (t *Tensor) Rsqrt() *Tensor {
	return t.function("rsqrt", func(x kernel.Value) kernel.Value { return x.Sqrt().Reciprocal() },
		func(g, _, y *Tensor) *Tensor {
			return y.widened("rsqrt", func(y *Tensor) *Tensor { return g.Mul(y.Pow(3).Mul(-0.5)) })
		})
}

// Pow returns t to the power y. Integers are raised as F32.
func (t *Tensor) Pow(y Operand) *Tensor {
	dt := floatOf(promote("pow", t, y))
	switch y {
	case 2, 2.0:
		return t.Cast(dt).Square()
	case 3, 3.0:
		return t.activation("cube", func(x kernel.Value) kernel.Value { return x.Mul(x).Mul(x) },
			func(x *Tensor) *Tensor { return x.Square().Mul(3) })
	}
	return t.binary("pow", dt, y, kernel.Value.Pow, func(g, x, y, z *Tensor) (dx, dy *Tensor) {
		dx = Where(y.Equal(0), 0, g.Mul(y).Mul(x.Pow(y.Sub(1))))
		dy = Where(x.Equal(0).And(y.GreaterEqual(0)), 0, g.Mul(z).Mul(x.Log()))
		return dx, dy
	})
}

// Exp returns e to the power t.
func (t *Tensor) Exp() *Tensor {
	return t.function("exp", kernel.Value.Exp, func(g, _, y *Tensor) *Tensor { return g.Mul(y) })
}

// Expm1 returns exp(t) - 1, accurately near zero.
func (t *Tensor) Expm1() *Tensor {
	return t.function("expm1", kernel.Value.Expm1, func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Exp()) })
}

// Log returns the natural logarithm.
func (t *Tensor) Log() *Tensor {
	return t.function("log", kernel.Value.Log, func(g, x, _ *Tensor) *Tensor { return g.Div(x) })
}

// Log1p returns log(1 + t), accurately near zero.
func (t *Tensor) Log1p() *Tensor {
	return t.function("log1p", kernel.Value.Log1p, func(g, x, _ *Tensor) *Tensor { return g.Div(x.Add(1)) })
}

// Log2 returns the logarithm to base 2, which is exact for powers of two.
func (t *Tensor) Log2() *Tensor {
	return t.function("log2", kernel.Value.Log2, func(g, x, _ *Tensor) *Tensor { return g.Div(x.Mul(math.Ln2)) })
}

// Log10 returns the logarithm to base 10, which is exact for powers of ten.
func (t *Tensor) Log10() *Tensor {
	return t.function("log10", kernel.Value.Log10, func(g, x, _ *Tensor) *Tensor { return g.Div(x.Mul(math.Ln10)) })
}

// LogAddExp returns log(exp(t) + exp(y)), without overflow.
func (t *Tensor) LogAddExp(y Operand) *Tensor {
	return t.binary("logaddexp", floatOf(promote("logaddexp", t, y)), y, func(x kernel.Value, y kernel.Operand) kernel.Value {
		gap := x.Equal(y).Select(0, x.Sub(y)) // two infinities have none
		return greater(x, y).Add(gap.Abs().Neg().Softplus())
	}, func(g, x, y, _ *Tensor) (dx, dy *Tensor) {
		gap := Where(x.IsInf().And(x.Equal(y)), 0, x.Sub(y))
		return g.Mul(gap.Sigmoid()), g.Mul(gap.Neg().Sigmoid())
	})
}

// Erf returns the error function.
func (t *Tensor) Erf() *Tensor {
	return t.function("erf", kernel.Value.Erf, func(g, x, _ *Tensor) *Tensor {
		return g.Mul(x.Square().Neg().Exp().Mul(2 / math.SqrtPi))
	})
}
