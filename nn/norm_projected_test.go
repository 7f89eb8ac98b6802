package nn_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

// withZeros clears every nth column, so that nothing can be divided by it.
func withZeros(t *kiln.Tensor, n int) *kiln.Tensor {
	return kiln.Where(kiln.Arange(kiln.I32, t.Dim(-1)).Mod(n).Equal(0), 0, t)
}

func TestProjectedIsTheNormAndThenTheLayer(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		s := kiln.NewScope(1)
		norm, layer := nn.NewRMSNorm(38), nn.NewLinearNoBias(s, 38, 5)
		norm.Groups, norm.Weight = 2, kiln.NewVar(withZeros(s.Normal(kiln.F32, 38), 5))
		x, gate := kiln.NewVar(s.Normal(kiln.BF16, 3, 7, 38).Cast(kiln.F32)), kiln.NewVar(withZeros(s.Normal(kiln.BF16, 3, 7, 38).Cast(kiln.F32), 3))
		gradients := func(s *kiln.Scope, f func(s *kiln.Scope, x, gate *kiln.Tensor, l *nn.Linear) *kiln.Tensor) []*kiln.Tensor {
			loss, grads := s.Grad([]*kiln.Var{x, gate, norm.Weight, layer.Weight}, func(s *kiln.Scope) *kiln.Tensor {
				return f(s, s.InPrecision(s.Get(x)), s.InPrecision(s.Get(gate)), layer).Cast(kiln.F32).Square().Sum()
			})
			return append(grads, loss)
		}
		want := gradients(s, func(s *kiln.Scope, x, gate *kiln.Tensor, l *nn.Linear) *kiln.Tensor {
			return l.Forward(s, norm.Gated(s, x, gate))
		})
		for i, got := range gradients(s.On(d), norm.Projected) {
			tensortest.Close(t, fmt.Sprint("result ", i), got, want[i], 1e-5)
		}
		for i, got := range gradients(s.On(d).WithPrecision(kiln.BF16).WithTraining(true), norm.Projected) {
			tensortest.Close(t, fmt.Sprint("in bf16, result ", i), got, want[i], 1e-2)
		}
	})
}
