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
