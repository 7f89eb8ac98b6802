package kernel_test

import (
	"math"
	"math/big"
	"slices"
	"sync"
	"testing"
	"unsafe"
)

// errorInULPs counts a wrong sign, NaN or infinity as infinitely wrong.
func errorInULPs[T mathFloat](got T, want float64) float64 {
	x, rounded := float64(got), float64(T(want))
	switch {
	case math.IsNaN(x) && math.IsNaN(want), math.IsInf(x, 0) && x == rounded:
		return 0
	case math.IsNaN(x - rounded), math.Signbit(x) != math.Signbit(want):
		return math.Inf(1)
	}
	return math.Ldexp(math.Abs(x-want), -lastPlace[T](want))
}

func exactErrorInULPs[T mathFloat](got T, exact *big.Float) float64 {
	want, _ := exact.Float64()
	if rough := errorInULPs(got, want); math.IsInf(rough, 0) || math.IsInf(float64(got), 0) {
		return rough
	}
	difference := bigSub(bigOf(float64(got)), exact)
	ulps, _ := difference.SetMantExp(difference, -lastPlace[T](want)).Float64()
	return math.Abs(ulps)
}

// lastPlace returns the exponent of one ULP of the Ts around x.
func lastPlace[T mathFloat](x float64) int {
	if unsafe.Sizeof(T(0)) == 4 {
		return max(math.Ilogb(x), -126) - 23
	}
	return max(math.Ilogb(x), -1022) - 52
}

type worstError struct {
	ulps float64
	at   []float64
}

func (w *worstError) note(ulps float64, at ...float64) {
	if ulps > w.ulps {
		w.ulps, w.at = ulps, slices.Clone(at)
	}
}

func (w *worstError) require(t *testing.T, bound float64) {
	t.Helper()
	t.Logf("the largest error is %.3f ULP, at %v", w.ulps, w.at)
	if w.ulps > bound {
		t.Errorf("that exceeds %v ULP", bound)
	}
}

// The functions below sum Taylor series in many more bits than a float64 has,
// and share no method with the functions that they judge.

const (
	oracleBits  = 192
	largestBits = 1024 + oracleBits // for exact sums with the largest and least floats
)

func bigOf(x float64) *big.Float { return big.NewFloat(x).SetPrec(oracleBits) }

func bigAdd(x, y *big.Float) *big.Float { return new(big.Float).Add(x, y) }
func bigSub(x, y *big.Float) *big.Float { return new(big.Float).Sub(x, y) }
func bigMul(x, y *big.Float) *big.Float { return new(big.Float).Mul(x, y) }
func bigDiv(x, y *big.Float) *big.Float { return new(big.Float).Quo(x, y) }

// bigSeries sums terms of which the nth is the one before times x*ratio(n).
func bigSeries(first, x *big.Float, ratio func(n float64) (above, below float64)) *big.Float {
	sum, term := new(big.Float).Copy(first), new(big.Float).Copy(first)
	for n := 1.0; term.Sign() != 0 && term.MantExp(nil) > sum.MantExp(nil)-int(sum.Prec()); n++ {
		above, below := ratio(n)
		term.Mul(term, x).Mul(term, big.NewFloat(above)).Quo(term, big.NewFloat(below))
		sum.Add(sum, term)
	}
	return sum
}

func bigExp(x *big.Float) *big.Float {
	halvings := max(x.MantExp(nil)+8, 0)
	e := bigSeries(bigOf(1), new(big.Float).SetMantExp(x, -halvings), func(n float64) (_, _ float64) { return 1, n })
	for range halvings {
		e.Mul(e, e)
	}
	return e
}

func bigExpm1(x *big.Float) *big.Float {
	if x.MantExp(nil) > -8 {
		return bigSub(bigExp(x), bigOf(1))
	}
	return bigSeries(x, x, func(n float64) (_, _ float64) { return 1, n + 1 })
}

// bigLog refines an estimate y, knowing that ln x = y + ln(x / e^y).
func bigLog(x *big.Float) *big.Float {
	mantissa := new(big.Float)
	exponent := x.MantExp(mantissa)
	m, _ := mantissa.Float64()
	y := bigOf(math.Log(m) + float64(exponent)*math.Ln2)
	return bigAdd(y, bigLog1p(bigSub(bigDiv(x, bigExp(y)), bigOf(1))))
}

func bigLogTo(base float64) func(*big.Float) *big.Float {
	log := sync.OnceValue(func() *big.Float { return bigLog(bigOf(base)) })
	return func(x *big.Float) *big.Float { return bigDiv(bigLog(x), log()) }
}

func bigLog1p(x *big.Float) *big.Float {
	if x.Sign() != 0 && x.MantExp(nil) > -8 {
		return bigLog(bigAdd(x, bigOf(1)))
	}
	return bigSeries(x, x, func(n float64) (_, _ float64) { return -n, n + 1 })
}

// bigPi is 6 asin(1/2).
var bigPi = sync.OnceValue(func() *big.Float {
	return bigSeries(bigOf(3).SetPrec(largestBits), bigOf(0.25), func(n float64) (_, _ float64) {
		return (2*n - 1) * (2*n - 1), 2 * n * (2*n + 1)
	})
})

func bigSin(x *big.Float) *big.Float {
	turn := bigMul(bigPi(), bigOf(2))
	turns, _ := bigDiv(x, turn).Int(nil)
	r := bigSub(x, bigMul(turn, new(big.Float).SetInt(turns))).SetPrec(oracleBits)
	return bigSeries(r, bigMul(r, r), func(n float64) (_, _ float64) { return -1, 2 * n * (2*n + 1) })
}

func bigCos(x *big.Float) *big.Float { return bigSin(bigAdd(x, bigMul(bigPi(), bigOf(0.5)))) }

func bigTanh(x *big.Float) *big.Float {
	m := bigExpm1(bigAdd(x, x))
	return bigDiv(m, bigAdd(m, bigOf(2)))
}

func bigSigmoid(x *big.Float) *big.Float {
	e := bigExp(x)
	return bigDiv(e, bigAdd(e, bigOf(1)))
}

func bigErf(x *big.Float) *big.Float {
	sum := bigSeries(x, bigMul(x, x), func(n float64) (_, _ float64) { return 1 - 2*n, n * (2*n + 1) })
	return bigDiv(bigAdd(sum, sum), bigOf(0).Sqrt(bigPi()))
}

// bigAtan2 turns the point back by Go's estimate of its angle. What is left is so small that it equals its tangent.
func bigAtan2(y, x *big.Float) *big.Float {
	roughY, _ := y.Float64()
	roughX, _ := x.Float64()
	angle := bigOf(math.Copysign(math.Atan2(roughY, roughX), roughY))
	sin, cos := bigSin(angle), bigCos(angle)
	return bigAdd(angle, bigDiv(bigSub(bigMul(y, cos), bigMul(x, sin)), bigAdd(bigMul(x, cos), bigMul(y, sin))))
}

func bigAsin(x *big.Float) *big.Float { return bigAtan2(x, otherSide(x)) }
func bigAcos(x *big.Float) *big.Float { return bigAtan2(otherSide(x), x) }

// otherSide completes a right triangle whose hypotenuse is 1.
func otherSide(x *big.Float) *big.Float {
	square := bigSub(bigOf(1), bigMul(x, x))
	return square.Sqrt(square)
}
