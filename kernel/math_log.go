package kernel

import "math"

// Log returns the natural logarithm of v, within 1 ULP.
func (v Value) Log() Value {
	f := v.format("Log")
	exponent, x := f.decompose(v)
	return v.logOrSpecial(f.logOfParts(exponent, x, exponent.Mul(f.ln2[1])))
}

// Log2 returns the logarithm of v to base 2, within 2 ULP and exactly for powers of two.
func (v Value) Log2() Value {
	return v.logarithm("Log2", [2]float64{math.Log2E, 2.0355273740931033e-17}, [2]float64{1, 0})
}

// Log10 is Log2 for base 10.
func (v Value) Log10() Value {
	return v.logarithm("Log10", [2]float64{math.Log10E, 1.098319650216765e-17}, [2]float64{math.Ln2 / math.Ln10, -2.8037281277851704e-18})
}

// logarithm is given those of e and of 2, each as a sum of two numbers.
func (v Value) logarithm(op string, ofE, ofTwo [2]float64) Value {
	f := v.format(op)
	pair := func(x [2]float64) floatPair {
		if v.dtype == F32 {
			x[0], x[1] = float64(float32(x[0])), x[0]-float64(float32(x[0]))
		}
		return v.pairLike(x[:])
	}
	exponent, x := f.decompose(v)
	e, two := pair(ofE), pair(ofTwo)
	small := x.Mul(x.polynomial(f.log)).MulAdd(x.Mul(e.hi), x.MulAdd(e.lo, exponent.Mul(two.lo)))
	return v.logOrSpecial(exponent.MulAdd(two.hi, x.MulAdd(e.hi, small)))
}

// Log1p returns Log(1 + v), within 2 ULP also near zero.
func (v Value) Log1p() Value {
	f := v.format("Log1p")
	sum := v.Add(1)
	lost := v.Sub(sum.Sub(1))
	exponent, x := f.decomposeNormal(sum)
	result := f.logOfParts(exponent, x, exponent.MulAdd(f.ln2[1], lost.Div(sum)))
	return v.Equal(0).Select(v, sum.logOrSpecial(result))
}

// Pow returns v to the power y, within 1 ULP. Its special cases are those of C.
func (v Value) Pow(y Operand) Value {
	f := v.format("Pow")
	base, power := v.Abs(), v.k.Const(v.dtype, y)
	result := f.expOfPair(f.logAsPair(base).scaled(power))

	whole, half := power.Round().Equal(power), power.Mul(0.5)
	odd := whole.And(half.Round().NotEqual(half))
	result = odd.Select(result.flipSign(v.signBit()), result)
	result = v.Less(0).And(v.Greater(math.Inf(-1))).And(whole.Not()).Select(math.NaN(), result)
	isOne := v.Equal(1).Or(power.Equal(0)).Or(base.Equal(1).And(power.Abs().Equal(math.Inf(1))))
	return isOne.Select(1, result)
}

// decomposeNormal writes a positive normal v as 2^exponent * (1+x), with 1+x
// between √½ and √2.
func (f *floatFormat) decomposeNormal(v Value) (exponent, x Value) {
	n := v.Bits().Sub(v.like(math.Sqrt2 / 2).Bits()).ShiftRightSigned(f.fraction)
	return n.Cast(I32).Cast(v.dtype), v.Bits().Sub(n.ShiftLeft(f.fraction)).FromBits().Sub(1)
}

// decompose is decomposeNormal for subnormals too.
func (f *floatFormat) decompose(v Value) (exponent, x Value) {
	subnormal := v.Less(math.Ldexp(1, 1-f.bias))
	exponent, x = f.decomposeNormal(subnormal.Select(v.Mul(math.Ldexp(1, f.headroom())), v))
	return subnormal.Select(exponent.Sub(f.headroom()), exponent), x
}

// logOfParts returns exponent*ln2[0] + ln(1+x) + small, adding the least terms first.
func (f *floatFormat) logOfParts(exponent, x, small Value) Value {
	return exponent.MulAdd(f.ln2[0], x.Mul(x.polynomial(f.log)).MulAdd(x, small).Add(x))
}

// logOrSpecial returns log where v is positive and finite, and elsewhere the
// logarithm that v has by convention.
func (v Value) logOrSpecial(log Value) Value {
	log = v.Less(math.Inf(1)).Select(log, v)
	return v.LessEqual(0).Select(v.Equal(0).Select(v.like(math.Inf(-1)), math.NaN()), log)
}

// logAsPair is Log with the ten or so bits more that Pow needs, as its power
// magnifies any error. It uses ln(1+x) = 2 atanh(s) with s = x / (2+x).
func (f *floatFormat) logAsPair(v Value) floatPair {
	exponent, x := f.decompose(v)
	divisor := exactOrderedSum(v.like(2), x)
	quotient := x.Div(divisor.hi)
	remainder := quotient.Neg().MulAdd(divisor.lo, quotient.Neg().MulAdd(divisor.hi, x))
	s := floatPair{quotient, remainder.Div(divisor.hi)}

	square := s.times(s)
	series := exactOrderedSum(v.like(f.third[0]), square.hi.MulAdd(square.hi.polynomial(f.atanh), f.third[1]))
	atanh := s.plusSmaller(s.times(square).times(series))
	log := v.pairLike(f.ln2).scaled(exponent).plusSmaller(floatPair{atanh.hi.Mul(2), atanh.lo.Mul(2)})
	return floatPair{v.logOrSpecial(log.hi), log.lo}
}
