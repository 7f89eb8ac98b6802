package kiln

import "github.com/kiln/kiln/kernel"

// Sin returns the sine.
func (t *Tensor) Sin() *Tensor {
	return t.function("sin", kernel.Value.Sin, func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Cos()) })
}

// Cos returns the cosine.
func (t *Tensor) Cos() *Tensor {
	return t.function("cos", kernel.Value.Cos, func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Sin().Neg()) })
}

// Tanh returns the hyperbolic tangent.
func (t *Tensor) Tanh() *Tensor {
	return t.function("tanh", kernel.Value.Tanh, func(g, _, y *Tensor) *Tensor { return g.Mul(y.Neg().MulAdd(y, 1)) })
}

// Tan returns the tangent.
func (t *Tensor) Tan() *Tensor {
	return t.function("tan", func(x kernel.Value) kernel.Value { return x.Sin().Div(x.Cos()) },
		func(g, _, y *Tensor) *Tensor { return g.Mul(y.MulAdd(y, 1)) })
}

// Sinh returns the hyperbolic sine.
func (t *Tensor) Sinh() *Tensor {
	return t.function("sinh", func(x kernel.Value) kernel.Value { return x.Tanh().Mul(cosh(x)) },
		func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Cosh()) })
}

// Cosh returns the hyperbolic cosine.
func (t *Tensor) Cosh() *Tensor {
	return t.function("cosh", cosh, func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Sinh()) })
}

func cosh(x kernel.Value) kernel.Value {
	root := x.Abs().Mul(0.5).Exp() // exp itself overflows a little before cosh does
	return root.Mul(0.5).MulAdd(root, x.Abs().Neg().Exp().Mul(0.5))
}

// Asin returns the inverse sine.
func (t *Tensor) Asin() *Tensor {
	return t.function("asin", kernel.Value.Asin,
		func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Neg().MulAdd(x, 1).Rsqrt()) })
}

// Acos returns the inverse cosine.
func (t *Tensor) Acos() *Tensor {
	return t.function("acos", kernel.Value.Acos,
		func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Neg().MulAdd(x, 1).Rsqrt()).Neg() })
}

// Atan returns the inverse tangent.
func (t *Tensor) Atan() *Tensor { return t.given("atan").Atan2(1) }

// Atan2 returns the angle of the point (x, t), from -π to π.
func (t *Tensor) Atan2(x Operand) *Tensor {
	return t.binary("atan2", floatOf(promote("atan2", t, x)), x, kernel.Value.Atan2,
		func(g, y, x, _ *Tensor) (dy, dx *Tensor) {
			wide := y.DType().Computed()
			y, x = y.Cast(wide), x.Cast(wide)
			square := y.MulAdd(y, x.Square())
			scaled := g.Div(Where(square.Equal(0), 1, square))
			return scaled.Mul(x), scaled.Mul(y).Neg()
		})
}
