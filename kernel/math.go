package kernel

import "math"

// The transcendental functions are built from IEEE operations alone, so they
// give the same bits on every CPU. Each is written once for both float types,
// handles subnormals, zeros, infinities and NaN as C does, and states its error
// in units in the last place (ULP). None of them needs 64-bit lanes for F32.

// floatFormat holds what differs between F32 and F64.
type floatFormat struct {
	fraction int     // the bits below the exponent
	bias     int     // of the exponent
	erfLimit float64 // from here erf rounds to 1

	ln2, third, halfPi []float64 // each as a sum of floats of falling size
	twoOverPi          []float64 // its digits, of fraction+1 bits each

	// Polynomials P, the constant term first.
	exp      []float64 // e^r = 1 + r + r²P(r) for |r| <= ln(2)/2
	log      []float64 // ln(1+x) = x + x²P(x) for √½ <= 1+x <= √2
	logToOne []float64 // the same for 0 <= x <= 1
	atanh    []float64 // atanh(s) = s + s³/3 + s⁵P(s²) for |s| <= 3-√8
	sin      []float64 // sin(r) = r + r³P(r²) for |r| <= π/4
	cos      []float64 // cos(r) = 1 + r²P(r²) likewise
	asin     []float64 // asin(s) = s + s³P(s²) for |s| <= ½
	atan     []float64 // atan(z) = z + z³P(z²) for |z| <= √2-1
	erf      []float64 // erfc(x) = e^-(x + xP(x)) for 0 <= x <= erfLimit
}

// format checks that a float function applies to v.
func (v Value) format(op string) *floatFormat {
	v.require(op, v.dtype.IsFloat())
	if v.dtype == F32 {
		return &singleFormat
	}
	return &doubleFormat
}

// rounder returns a number so large that adding it rounds to a whole number n,
// and leaves n+offset in the low bits of the sum.
func (f *floatFormat) rounder(offset int) float64 {
	return math.Ldexp(1.5, f.fraction) + float64(offset)
}

// like returns a constant of v's type.
func (v Value) like(x float64) Value { return v.k.Const(v.dtype, x) }

func (v Value) polynomial(coefficients []float64) Value {
	last := len(coefficients) - 1
	sum := v.like(coefficients[last])
	for i := last - 1; i >= 0; i-- {
		sum = sum.MulAdd(v, coefficients[i])
	}
	return sum
}

// atMost is Min, except that it keeps a NaN, as does atLeast.
func (v Value) atMost(limit float64) Value  { return v.like(limit).Min(v) }
func (v Value) atLeast(limit float64) Value { return v.like(limit).Max(v) }

func (v Value) signBit() Value { return v.Bits().And(v.like(math.Copysign(0, -1)).Bits()) }

func (v Value) negativeAbs() Value {
	return v.Bits().Or(v.like(math.Copysign(0, -1)).Bits()).FromBits()
}

// flipSign negates v where the only bit that sign may have, the top one, is set.
func (v Value) flipSign(sign Value) Value { return v.Bits().Xor(sign).FromBits() }

// A floatPair is an unevaluated sum with nearly twice the precision of its parts.
type floatPair struct{ hi, lo Value }

func exactSum(a, b Value) floatPair {
	sum := a.Add(b)
	partOfB := sum.Sub(a)
	return floatPair{sum, a.Sub(sum.Sub(partOfB)).Add(b.Sub(partOfB))}
}

// exactOrderedSum is exactSum where a is zero or has no lower an exponent than b.
func exactOrderedSum(a, b Value) floatPair {
	sum := a.Add(b)
	return floatPair{sum, b.Sub(sum.Sub(a))}
}

func exactProduct(a, b Value) floatPair {
	product := a.Mul(b)
	return floatPair{product, a.MulAdd(b, product.Neg())}
}

// plusSmaller returns p + q, where their high parts are as exactOrderedSum needs.
func (p floatPair) plusSmaller(q floatPair) floatPair {
	sum := exactOrderedSum(p.hi, q.hi)
	return floatPair{sum.hi, sum.lo.Add(p.lo.Add(q.lo))}
}

func (p floatPair) times(q floatPair) floatPair {
	product := exactProduct(p.hi, q.hi)
	return floatPair{product.hi, p.hi.MulAdd(q.lo, p.lo.MulAdd(q.hi, product.lo))}
}

func (p floatPair) scaled(x Value) floatPair {
	product := exactProduct(p.hi, x)
	return floatPair{product.hi, p.lo.MulAdd(x, product.lo)}
}

func (v Value) pairLike(parts []float64) floatPair {
	return floatPair{v.like(parts[0]), v.like(parts[1])}
}
