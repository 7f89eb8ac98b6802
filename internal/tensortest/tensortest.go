// Package tensortest runs a test on every device, and holds assertions about
// tensors and their gradients.
package tensortest

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
)

// Close requires each element of got to differ from want's by at most tolerance
// times want's largest finite magnitude. NaNs and infinities must match.
func Close(t testing.TB, name string, got, want *kiln.Tensor, tolerance float64) {
	t.Helper()
	var scale float64
	for _, w := range Values(want) {
		if !math.IsNaN(w) && !math.IsInf(w, 0) {
			scale = max(scale, math.Abs(w))
		}
	}
	within(t, name, got, want, func(float64) float64 { return tolerance * scale })
}

// CloseEach is like Close, but each element may differ only by tolerance times
// its own magnitude, or times floor if that is more.
func CloseEach(t testing.TB, name string, got, want *kiln.Tensor, tolerance, floor float64) {
	t.Helper()
	within(t, name, got, want, func(w float64) float64 { return tolerance * max(math.Abs(w), floor) })
}

func within(t testing.TB, name string, got, want *kiln.Tensor, allowed func(want float64) float64) {
	t.Helper()
	if !slices.Equal(got.Shape(), want.Shape()) {
		t.Errorf("%s has shape %v, want %v", name, got.Shape(), want.Shape())
		return
	}
	gots, wants := Values(got), Values(want)
	var wrong []int
	for i, w := range wants {
		g := gots[i]
		if same := g == w || math.IsNaN(g) && math.IsNaN(w); !same && (math.IsInf(w, 0) || !(math.Abs(g-w) <= allowed(w))) {
			wrong = append(wrong, i)
		}
	}
	if wrong != nil {
		i := wrong[0]
		t.Errorf("%s: element %d is %v, want %v within %.2g (%d of %d are wrong)", name, i, gots[i], wants[i], allowed(wants[i]), len(wrong), len(wants))
	}
}

// Identical requires got to have the dtype, shape and bits of want.
func Identical(t testing.TB, name string, got, want *kiln.Tensor) {
	t.Helper()
	if got.DType() != want.DType() || !slices.Equal(got.Shape(), want.Shape()) {
		t.Errorf("%s is %v%v, want %v%v", name, got.DType(), got.Shape(), want.DType(), want.Shape())
		return
	}
	gots, wants, size := got.Bytes(), want.Bytes(), want.DType().Size()
	for i := range want.Size() {
		if g, w := gots[i*size:][:size], wants[i*size:][:size]; !bytes.Equal(g, w) {
			t.Errorf("%s: element %d is %v (bytes %x), want %v (bytes %x)", name, i, Values(got)[i], g, Values(want)[i], w)
			return
		}
	}
}
