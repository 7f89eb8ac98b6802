// Package ints has the arithmetic on extents and axes that the standard library lacks.
package ints

// CeilDiv returns n/d rounded up, for n >= 0 and d > 0.
func CeilDiv(n, d int) int { return (n + d - 1) / d }

// RoundUp returns the least multiple of d that is at least n, for n >= 0 and d > 0.
func RoundUp(n, d int) int { return CeilDiv(n, d) * d }

// Product returns the number of elements in a shape.
func Product(shape []int) int {
	n := 1
	for _, extent := range shape {
		n *= extent
	}
	return n
}

// UpTo returns 0, 1, ..., n-1.
func UpTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}
