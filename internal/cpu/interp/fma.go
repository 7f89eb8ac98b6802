package interp

import "math"

func fma64(out, x, y, z []float64) {
	for i := range out {
		out[i] = math.FMA(x[i], y[i], z[i])
	}
}

// fma32 relies on a product of float32s being exact as a float64. The sum is
// not, and rounding it again goes wrong if the first rounding landed midway
// between two float32s. Any such point ends in at least 28 zero bits.
func fma32(out, x, y, z []float32) {
	for i := range out {
		product, addend := float64(x[i])*float64(y[i]), float64(z[i])
		sum := product + addend
		if math.Float64bits(sum)&(1<<28-1) == 0 {
			sum = towardExactSum(sum, product, addend)
		}
		out[i] = float32(sum)
	}
}

// towardExactSum moves sum, the rounding of a+b, one step toward the true
// value, if they differ.
func towardExactSum(sum, a, b float64) float64 {
	partOfB := sum - a
	switch lost := (a - (sum - partOfB)) + (b - partOfB); {
	case lost > 0:
		return math.Nextafter(sum, math.Inf(1))
	case lost < 0:
		return math.Nextafter(sum, math.Inf(-1))
	}
	return sum
}

func dotPairs(out []float32, x, y []int32, z []float32) {
	upper := func(pair int32) float32 { return math.Float32frombits(uint32(pair) &^ 0xffff) }
	for i := range out {
		out[i] = flushingFMA(upper(x[i]<<16), upper(y[i]<<16), flushingFMA(upper(x[i]), upper(y[i]), z[i]))
	}
}

// flushingFMA multiplies bf16 numbers. Their product has at most 16 bits, so
// rounding the sum first to float64 and then to float32 does no harm.
func flushingFMA(x, y, z float32) float32 {
	const leastNormal = 0x1p-126
	flushed := func(x, below float64) float64 {
		if math.Abs(x) < below {
			return math.Copysign(0, x)
		}
		return x
	}
	sum := flushed(float64(x), leastNormal)*flushed(float64(y), leastNormal) + flushed(float64(z), leastNormal)
	return float32(flushed(sum, leastNormal*(1-0x1p-25)))
}

// halfOfPair rounds the bits of a float32 for ToPairs.
func halfOfPair(bits int32) int32 {
	const exponent, sign, quiet = 0x7f800000, 0x8000, 0x40
	upper := bits >> 16 & 0xffff
	switch {
	case bits&exponent == 0:
		return upper & sign
	case bits&math.MaxInt32 > exponent:
		return upper | quiet
	}
	return (bits + upper&1 + 0x7fff) >> 16 & 0xffff
}
