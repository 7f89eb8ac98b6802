package nn_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

// runningSum is a mixer that has no parameters, and so no precision of its own.
type runningSum struct{}

func (runningSum) ZeroState(int) nn.State { return nn.State{} }

func (runningSum) Forward(_ *kiln.Scope, u *kiln.Tensor, _ nn.State, _ nn.Layout) (*kiln.Tensor, nn.State) {
	return u.CumSum(1).Cast(u.DType()), nn.State{}
}

func TestAStreamTrainsInBF16AsItDoesInF32EvenWithZeroWeights(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		const width = 38
		s := kiln.NewScope(1)
		norm := func(groups int) *nn.RMSNorm {
			return &nn.RMSNorm{Weight: kiln.NewVar(withZeros(s.Normal(kiln.F32, width), 5)), Groups: groups, Epsilon: 1e-5}
		}
		stack := nn.Stack{
			&nn.Residual{Norm: norm(2), Mixer: runningSum{}, MLPNorm: norm(2), MLP: nn.NewLinearNoBias(s, width, width)},
			&nn.Residual{Norm: norm(2), Mixer: runningSum{}},
		}
		x, seed := kiln.NewVar(s.Normal(kiln.F32, 3, 7, width).Mul(4)), s.Normal(kiln.F32, 3, 7, width)
		results := func(s *kiln.Scope) []*kiln.Tensor {
			var y *kiln.Tensor
			_, grads := s.WithTraining(true).Grad(append(nn.Params(stack).Vars(), x), func(s *kiln.Scope) *kiln.Tensor {
				y, _ = stack.Forward(s, s.Get(x), nil, nn.Layout{})
				return y.Mul(seed).Sum()
			})
			return append(grads, y)
		}
		want := results(s)
		for i, got := range results(s.On(d).WithPrecision(kiln.BF16)) {
			tensortest.Close(t, fmt.Sprint("result ", i), got, want[i], 1e-2)
		}
	})
}

func TestAStreamThatTrainsInBF16IsNotKept(t *testing.T) {
	const layers, rows, width = 16, 512, 64
	var stack nn.Stack
	for range layers {
		stack = append(stack, &nn.Residual{Norm: nn.NewRMSNorm(width), Mixer: runningSum{}})
	}
	report, err := kiln.NewScope(0).WithTraining(true).WithPrecision(kiln.BF16).Explain(func(s *kiln.Scope, x ...*kiln.Tensor) []*kiln.Tensor {
		_, grads := s.Grad(nn.Params(stack).Vars(), func(s *kiln.Scope) *kiln.Tensor {
			y, _ := stack.Forward(s, x[0], nil, nn.Layout{})
			return y.Square().Sum()
		})
		return grads
	}, kiln.Ones(kiln.F32, 1, rows, width))
	if streams := layers * rows * width * kiln.F32.Size(); err != nil || report.ArenaBytes >= streams {
		t.Errorf("the gradient took as much as the %d bytes of the streams: %v\n%v", streams, err, report)
	}
}
