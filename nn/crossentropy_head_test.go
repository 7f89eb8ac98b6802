package nn_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func TestLinearCrossEntropyIsTheLossOfTheLogits(t *testing.T) {
	type headCase struct {
		dtype               kiln.DType
		rows, width, labels int
		tolerance           float64
	}
	cases := []headCase{{kiln.F32, 7, 5, 11, 1e-5}, {kiln.BF16, 3, 8, 4099, 2e-2}, {kiln.F16, 70, 2, 3, 4e-3}}
	tensortest.EachCase(t, cases, func(t *testing.T, d *kiln.Device, c headCase) {
		r := rand.New(rand.NewPCG(1, 2))
		normal := func(shape ...int) *kiln.Tensor { return tensortest.Normal(r, shape...).Cast(c.dtype).Cast(kiln.F32) }
		x := kiln.NewVar(normal(c.rows, c.width))
		head, labels := &nn.Linear{Weight: kiln.NewVar(normal(c.labels, c.width))}, make([]int32, c.rows)
		for i := range labels {
			labels[i] = r.Int32N(int32(c.labels))
		}
		labels[0], labels[1] = int32(c.labels-1), nn.IgnoredTarget
		results := func(s *kiln.Scope, loss func(s *kiln.Scope, x, targets *kiln.Tensor) *kiln.Tensor) []*kiln.Tensor {
			value, grads := s.Grad([]*kiln.Var{x, head.Weight}, func(s *kiln.Scope) *kiln.Tensor {
				return loss(s, s.Get(x), kiln.FromSlice(labels)).Mul(3)
			})
			return append(grads, value)
		}
		want := results(kiln.NewScope(0), func(s *kiln.Scope, x, targets *kiln.Tensor) *kiln.Tensor {
			return nn.CrossEntropyLoss{}.Forward(head.Forward(s, x), targets)
		})
		got := results(kiln.NewScope(0).WithPrecision(c.dtype), func(s *kiln.Scope, x, targets *kiln.Tensor) *kiln.Tensor {
			return head.CrossEntropy(s, x.To(d), targets)
		})
		for i, name := range []string{"the input's gradient", "the weight's gradient", "the loss"} {
			tensortest.Close(t, name, got[i], want[i], c.tolerance)
		}
	})
}

func TestLinearCrossEntropyRefusesThePadding(t *testing.T) {
	s := kiln.NewScope(0).WithPrecision(kiln.BF16)
	loss := nn.NewLinearNoBias(s, 2, 5).CrossEntropy(s, kiln.Ones(kiln.F32, 1, 2), kiln.FromSlice([]int32{5}))
	if err := kiln.Eval(loss); err == nil || !strings.Contains(err.Error(), "from 0 to 4") {
		t.Errorf("a target beyond the classes gave %v", err)
	}
}
