package kernel

import "math"

// Asin returns the inverse sine of v, within 3 ULP.
func (v Value) Asin() Value {
	angle, halved := v.format("Asin").smallAngle(v)
	return halved.Select(angle.Mul(-2).plusQuarterTurns(1), angle).flipSign(v.signBit())
}

// Acos returns the inverse cosine of v, within 2 ULP.
func (v Value) Acos() Value {
	angle, halved := v.format("Acos").smallAngle(v)
	angle = angle.flipSign(v.signBit())
	whole := angle.Add(angle)
	return halved.Select(v.Less(0).Select(whole.plusQuarterTurns(2), whole), angle.Neg().plusQuarterTurns(1))
}

// smallAngle returns asin|v| or, where that is above π/6, half of acos|v|.
func (f *floatFormat) smallAngle(v Value) (angle, halved Value) {
	halved = v.Abs().Greater(0.5)
	square := halved.Select(v.Abs().MulAdd(-0.5, 0.5), v.Mul(v))
	sine := halved.Select(square.Sqrt(), v.Abs())
	return sine.Mul(square).MulAdd(square.polynomial(f.asin), sine), halved
}

// plusQuarterTurns returns v + n*π/2.
func (v Value) plusQuarterTurns(n float64) Value {
	halfPi := v.format("Add").halfPi
	return v.Add(n * halfPi[1]).Add(n * halfPi[0])
}

// Atan2 returns the angle of the point (x, v), from -π to π, within 3 ULP. It
// reflects and turns the point until its angle is within π/8.
func (v Value) Atan2(x Operand) Value {
	f, across := v.format("Atan2"), v.k.Const(v.dtype, x)
	steep := v.Abs().Greater(across.Abs())
	low, high := steep.Select(across, v).Abs(), steep.Select(v, across).Abs()
	scale := high.Greater(0x1p64).Select(v.like(0.5), 1) // so that their sum is finite
	low, high = low.Mul(scale), high.Mul(scale)
	turned := low.Greater(high.Mul(math.Sqrt2 - 1)).Or(low.Equal(math.Inf(1)))
	above, below := turned.Select(low.Sub(high), low), turned.Select(low.Add(high), high)
	z := low.Equal(high).Select(0, above.Div(below)) // two zeros or two infinities have no quotient
	angle := z.Mul(z).Mul(z).MulAdd(z.Mul(z).polynomial(f.atan), z)
	angle = turned.Select(angle.plusQuarterTurns(0.5), angle)
	angle = steep.Select(angle.Neg().plusQuarterTurns(1), angle)
	return across.Bits().Less(0).Select(angle.Neg().plusQuarterTurns(2), angle).flipSign(v.signBit())
}
