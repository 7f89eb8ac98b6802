package kiln

import (
	"math"

	"github.com/kiln/kiln/kernel"
)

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
	return t.function("asin", func(x kernel.Value) kernel.Value { return atan2(x, otherSide(x)) },
		func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Neg().MulAdd(x, 1).Rsqrt()) })
}

// Acos returns the inverse cosine.
func (t *Tensor) Acos() *Tensor {
	return t.function("acos", func(x kernel.Value) kernel.Value { return atan2(otherSide(x), x) },
		func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Neg().MulAdd(x, 1).Rsqrt()).Neg() })
}

// otherSide completes a right triangle whose hypotenuse is 1.
func otherSide(x kernel.Value) kernel.Value { return x.Neg().MulAdd(x, 1).Sqrt() }

// Atan returns the inverse tangent.
func (t *Tensor) Atan() *Tensor { return t.given("atan").Atan2(1) }

// Atan2 returns the angle of the point (x, t), from -π to π.
func (t *Tensor) Atan2(x Operand) *Tensor {
	return t.binary("atan2", floatOf(promote("atan2", t, x)), x,
		func(y kernel.Value, x kernel.Operand) kernel.Value { return atan2(y, x.(kernel.Value)) },
		func(g, y, x, _ *Tensor) (dy, dx *Tensor) {
			wide := y.DType().Computed()
			y, x = y.Cast(wide), x.Cast(wide)
			square := y.MulAdd(y, x.Square())
			scaled := g.Div(Where(square.Equal(0), 1, square))
			return scaled.Mul(x), scaled.Mul(y).Neg()
		})
}

// atan2 reflects and turns the point until its angle is within π/8, where
// Taylor's series gains 2.5 bits with each term.
func atan2(y, x kernel.Value) kernel.Value {
	a, b := x.Abs(), y.Abs()
	low, high := lesser(a, b), greater(a, b)
	huge := high.Greater(0x1p64) // so that their sum may overflow
	low, high = huge.Select(low.Mul(0.5), low), huge.Select(high.Mul(0.5), high)
	turned := low.Greater(high.Mul(math.Sqrt2 - 1))
	above, below := turned.Select(low.Sub(high), low), turned.Select(low.Add(high), high)
	// Two zeros or two infinities have no quotient.
	z, turned := low.Equal(high).Select(0, above.Div(below)), turned.Or(low.Equal(math.Inf(1)))
	minusSquare, terms := z.Mul(z).Neg(), 5*x.DType().Size()/2
	series := minusSquare.MulAdd(1/float64(2*terms+1), 1/float64(2*terms-1))
	for n := terms - 2; n > 0; n-- {
		series = series.MulAdd(minusSquare, 1/float64(2*n+1))
	}
	angle := series.Mul(minusSquare).MulAdd(z, z)
	angle = turned.Select(angle.Add(math.Pi/4), angle)
	angle = b.Greater(a).Select(angle.Neg().Add(math.Pi/2), angle)
	angle = x.Bits().Less(0).Select(angle.Neg().Add(math.Pi), angle)
	return y.Bits().Less(0).Select(angle.Neg(), angle)
}
