package nn

import (
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestHeadLossInPiecesHasSecondDerivatives(t *testing.T) {
	r, targets := rand.New(rand.NewPCG(1, 2)), kiln.FromSlice([]int32{3, IgnoredTarget, 0})
	x, weight := tensortest.Normal(r, 3, 2), tensortest.Normal(r, 5, 2)
	loss := func(in []*kiln.Tensor) []*kiln.Tensor {
		return kiln.Apply(headLossOp{classes: 4, rows: 1, gradientRows: 2}, in[0], in[1], targets)
	}
	tensortest.Close(t, "the loss", loss([]*kiln.Tensor{x, weight})[0], CrossEntropy(x.MatMul(weight.Slice(0, 0, 4).T()), targets).Sum(), 1e-13)
	tensortest.CheckGradients(t, 2, loss, x, weight)
}

func TestProjectedNormHasSecondDerivatives(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	tensortest.CheckGradients(t, 2, func(in []*kiln.Tensor) []*kiln.Tensor { return kiln.Apply(projectedNormOp{1e-5}, in...) },
		tensortest.Normal(r, 2, 1, 3), tensortest.Normal(r, 2, 1, 3), tensortest.Normal(r, 1, 3), tensortest.Normal(r, 2, 3))
}

func TestInvertedNormHasSecondDerivatives(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	tensortest.CheckGradients(t, 2, func(in []*kiln.Tensor) []*kiln.Tensor { return kiln.Apply(invertedNormOp{1e-5, kiln.F64}, in...) },
		tensortest.Normal(r, 2, 1, 3), tensortest.Normal(r, 2, 1, 3), tensortest.Normal(r, 1, 3))
}
