package kiln

import (
	"math"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/kernel"
)

// activation is function for an op whose derivative is worked out from its
// input, so that the backward pass keeps nothing else.
func (t *Tensor) activation(name string, f func(kernel.Value) kernel.Value, derivative func(x *Tensor) *Tensor) *Tensor {
	return t.function(name, f, func(g, x, _ *Tensor) *Tensor { return g.Mul(x.widened(name, derivative)) })
}

// Sigmoid returns 1 / (1 + exp(-t)).
func (t *Tensor) Sigmoid() *Tensor { return sigmoidFor(F32).of(t) }

// A sigmoid is one way to compute that function.
type sigmoid struct {
	name string
	f    func(kernel.Value) kernel.Value
}

// sigmoidFor returns the fastest whose error does not show in a dtype. The exact
// one takes a GPU longer than moving 16-bit numbers does.
func sigmoidFor(t DType) sigmoid {
	if t == F16 || t == BF16 {
		return sigmoid{"roughsigmoid", kernel.Value.RoughSigmoid}
	}
	return sigmoid{"sigmoid", kernel.Value.Sigmoid}
}

func (s sigmoid) of(t *Tensor) *Tensor {
	return t.function(s.name, s.f, func(g, _, y *Tensor) *Tensor { return g.Mul(y.Neg().MulAdd(y, y)) })
}

// LogSigmoid returns the logarithm of Sigmoid, without overflow.
func (t *Tensor) LogSigmoid() *Tensor {
	return t.activation("logsigmoid", func(x kernel.Value) kernel.Value { return x.Neg().Softplus().Neg() },
		func(x *Tensor) *Tensor { return x.Neg().Sigmoid() })
}

// Softplus returns log(1 + exp(t)), without overflow.
func (t *Tensor) Softplus() *Tensor {
	return t.activation("softplus", kernel.Value.Softplus, (*Tensor).Sigmoid)
}

// Softsign returns t / (1 + |t|).
func (t *Tensor) Softsign() *Tensor {
	return t.activation("softsign", func(x kernel.Value) kernel.Value { return x.Div(x.Abs().Add(1)) },
		func(x *Tensor) *Tensor { return x.Abs().Add(1).Square().Reciprocal() })
}

// SiLU returns t * sigmoid(t).
func (t *Tensor) SiLU() *Tensor {
	sigmoid := sigmoidFor(t.given("silu").DType())
	return t.activation("silu", func(x kernel.Value) kernel.Value { return x.Mul(sigmoid.f(x)) }, func(x *Tensor) *Tensor {
		s := sigmoid.of(x)
		return s.Neg().MulAdd(s, s).MulAdd(x, s)
	})
}

// Mish returns t * tanh(softplus(t)).
func (t *Tensor) Mish() *Tensor {
	return t.activation("mish", func(x kernel.Value) kernel.Value { return x.Mul(x.Softplus().Tanh()) }, func(x *Tensor) *Tensor {
		h := x.Softplus().Tanh()
		return h.Neg().MulAdd(h, 1).Mul(x.Sigmoid()).MulAdd(x, h)
	})
}

// GELU returns t times the standard normal distribution function of t.
func (t *Tensor) GELU() *Tensor {
	return t.activation("gelu", func(x kernel.Value) kernel.Value {
		return x.Mul(x.Mul(1/math.Sqrt2).Erf().MulAdd(0.5, 0.5))
	}, func(x *Tensor) *Tensor {
		density := x.Square().Mul(-0.5).Exp().Mul(1 / (math.Sqrt2 * math.SqrtPi))
		return x.MulAdd(density, x.Mul(1/math.Sqrt2).Erf().MulAdd(0.5, 0.5))
	})
}

// GELUTanh returns the approximation of GELU that GPT-2 uses, in which the
// distribution function is (1 + tanh(√(2/π) * (t + 0.044715 t³))) / 2.
func (t *Tensor) GELUTanh() *Tensor {
	// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u is negative.
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	const cubic = 0.044715 * linear
	sigmoid := sigmoidFor(t.given("gelutanh").DType())
	return t.activation("gelutanh", func(x kernel.Value) kernel.Value {
		return x.Mul(sigmoid.f(x.Mul(x).MulAdd(cubic, linear).Mul(x)))
	}, func(x *Tensor) *Tensor {
		square := x.Square()
		s := sigmoid.of(square.MulAdd(cubic, linear).Mul(x))
		return s.Neg().MulAdd(s, s).Mul(x).MulAdd(square.MulAdd(3*cubic, linear), s)
	})
}

// ReLU returns max(t, 0).
func (t *Tensor) ReLU() *Tensor {
	return t.unary("relu", numeric("relu", t), func(x kernel.Value) kernel.Value { return x.Less(0).Select(0, x) },
		func(g, _, y *Tensor) *Tensor { return Where(y.LessEqual(0), 0, g) })
}

// ReLU6 returns min(max(t, 0), 6).
func (t *Tensor) ReLU6() *Tensor {
	return t.unary("relu6", numeric("relu6", t), func(x kernel.Value) kernel.Value { return lesser(greater(x, 0), 6) },
		func(g, _, y *Tensor) *Tensor { return Where(y.LessEqual(0).Or(y.GreaterEqual(6)), 0, g) })
}

// LeakyReLU returns t where it is positive, and t * slope elsewhere. The usual
// slope is 0.01.
func (t *Tensor) LeakyReLU(slope Operand) *Tensor {
	return t.binary("leakyrelu", floatOf(promote("leakyrelu", t, slope)), slope,
		func(x kernel.Value, slope kernel.Operand) kernel.Value { return x.Greater(0).Select(x, x.Mul(slope)) },
		func(g, x, slope, _ *Tensor) (dx, dy *Tensor) {
			return Where(x.Greater(0), g, g.Mul(slope)), Where(x.Greater(0), 0, g.Mul(x))
		})
}

// ELU returns t where it is positive, and alpha * (exp(t) - 1) elsewhere. The
// usual alpha is 1.
func (t *Tensor) ELU(alpha Operand) *Tensor {
	return t.binary("elu", floatOf(promote("elu", t, alpha)), alpha,
		func(x kernel.Value, alpha kernel.Operand) kernel.Value {
			return x.Greater(0).Select(x, x.Expm1().Mul(alpha))
		},
		func(g, x, alpha, _ *Tensor) (dx, dy *Tensor) {
			below := Where(x.Greater(0), 0, x) // so that no branch overflows
			return Where(x.Greater(0), g, g.Mul(alpha).Mul(below.Exp())), g.Mul(below.Expm1())
		})
}

// SELU returns the multiple of ELU that keeps a mean of 0 and a variance of 1.
func (t *Tensor) SELU() *Tensor {
	const alpha, scale = 1.6732632423543772, 1.0507009873554805
	return t.widened("selu", func(x *Tensor) *Tensor { return x.ELU(alpha).Mul(scale) })
}

// HardSigmoid returns relu6(t + 3) / 6.
func (t *Tensor) HardSigmoid() *Tensor {
	return t.activation("hardsigmoid", hardSigmoid, func(x *Tensor) *Tensor { return x.Abs().Less(3).Cast(x.DType()).Div(6) })
}

// HardSwish returns t * hardsigmoid(t).
func (t *Tensor) HardSwish() *Tensor {
	return t.activation("hardswish", func(x kernel.Value) kernel.Value { return x.Mul(hardSigmoid(x)) }, func(x *Tensor) *Tensor {
		return Where(x.LessEqual(-3), 0, Where(x.Less(3), x.MulAdd(1.0/3, 0.5), 1))
	})
}

func hardSigmoid(x kernel.Value) kernel.Value { return lesser(greater(x.Add(3), 0), 6).Mul(1.0 / 6) }

// GLU returns the first half of an axis times the sigmoid of the second.
func (t *Tensor) GLU(axis int) *Tensor {
	n := t.shape()[t.axis("glu", axis)]
	if n%2 != 0 {
		panic(errs.New("glu", "axis %d of %s cannot be cut in half", axis, t.describe()))
	}
	return t.widened("glu", func(x *Tensor) *Tensor { return x.Slice(axis, 0, n/2).Mul(x.Slice(axis, n/2, n).Sigmoid()) })
}
