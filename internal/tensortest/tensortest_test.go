package tensortest_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

// witness notes a failure instead of reporting it.
type witness struct {
	testing.TB
	failed bool
}

func (w *witness) Errorf(string, ...any) { w.failed = true }

func TestClose(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		got, want []float64
		fails     bool
	}{
		{[]float64{100, 1.05, nan, inf}, []float64{100, 1, nan, inf}, false},
		{[]float64{100, 1.2, inf}, []float64{100, 1, inf}, true},
		{[]float64{nan}, []float64{1}, true},
		{[]float64{1}, []float64{nan}, true},
		{[]float64{1}, []float64{inf}, true},
		{[]float64{1, 1}, []float64{1}, true},
	} {
		w := &witness{TB: t}
		if tensortest.Close(w, "x", kiln.FromSlice(c.got), kiln.FromSlice(c.want), 1e-3); w.failed != c.fails {
			t.Errorf("%v against %v: failed is %v", c.got, c.want, w.failed)
		}
	}
}

func TestCheckGradientsFindsAWrongSecondDerivative(t *testing.T) {
	// This has the value and slope of exp, but no curvature.
	tangent := func(in []*kiln.Tensor) []*kiln.Tensor {
		at := in[0].StopGradient()
		return []*kiln.Tensor{at.Exp().Mul(in[0].Sub(at).Add(1))}
	}
	for order, fails := range map[int]bool{1: false, 2: true} {
		w := &witness{TB: t}
		if tensortest.CheckGradients(w, order, tangent, kiln.FromSlice([]float64{0.5, -1})); w.failed != fails {
			t.Errorf("order %d: failed is %v", order, w.failed)
		}
	}
}
