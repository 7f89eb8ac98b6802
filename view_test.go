package kiln_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestChainsOfViews(t *testing.T) {
	const rows, columns = 37, 50
	x := tabulate(func(i int) int32 { return int32(i) }, rows, columns)
	want := tabulate(func(i int) int32 {
		if i < 3 {
			return 0
		}
		i = rows*(columns-4) - 1 - (i - 3)
		return int32(i%rows*columns + i/rows + 3)
	}, rows*(columns-4)+3)
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		got := x.To(d).Slice(1, 3, -1).T().Reshape(-1).Flip(0).Pad(0, 3, 0)
		tensortest.Identical(t, "the view", got, want)
	})
}

func TestGradientsOfSlicesAddUp(t *testing.T) {
	tensortest.CheckGradients(t, 2, func(in []*kiln.Tensor) []*kiln.Tensor {
		x := in[0].Sin()
		return []*kiln.Tensor{x.Slice(1, 4, 6), x.Slice(1, 0, 2), x.Slice(1, 1, 5), x.Slice(1, 0, 2), x.Slice(1, 4, 4), x.Index(0, 1), x}
	}, tensortest.Normal(rand.New(rand.NewPCG(1, 1)), 3, 7))
}

// reshapeOp is a user's op that has the name of one of Kiln's.
type reshapeOp struct{}

func (reshapeOp) Define(in []*kiln.Tensor) []*kiln.Tensor { return in }

func (reshapeOp) Backward(b *kiln.Backward) []*kiln.Tensor { return []*kiln.Tensor{b.Grads[0].Neg()} }

func TestReshapeKeepsTheRuleOfACustomOpOfThatName(t *testing.T) {
	_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor {
		return kiln.Apply(reshapeOp{}, in[0])[0].Reshape()
	}, vectorOf(1.0))
	tensortest.Identical(t, "dx", grads[0], vectorOf(-1.0))
}

func TestTensorsShareNothingWithTheirCallers(t *testing.T) {
	data, shape := []float32{1, 2, 3, 4}, []int{2, 2}
	x := kiln.FromSlice(data, shape...)
	made := []*kiln.Tensor{x, x.Reshape(4).Reshape(shape...), kiln.Ones(kiln.F32, shape...), kiln.NewScope(1).Uniform(kiln.F32, shape...)}
	data[0], shape[0], x.Shape()[1], x.Bytes()[3], kiln.Values[float32](x)[0] = 9, 9, 9, 9, 9
	for i, y := range made {
		if !slices.Equal(y.Shape(), []int{2, 2}) {
			t.Errorf("tensor %d has the shape %v", i, y.Shape())
		}
	}
	tensortest.Identical(t, "x", x, kiln.Arange(kiln.F32, 4).Add(1).Reshape(2, 2))
}

func TestFromBytesMakesEveryTruthOne(t *testing.T) {
	tensortest.Identical(t, "bools", kiln.FromBytes(kiln.Bool, []byte{0, 1, 2, 255}, 4), vectorOf(false, true, true, true))
}

func TestARangeIsNotStoredForASecondUse(t *testing.T) {
	eachFusingDevice(t, func(t *testing.T, d *kiln.Device) {
		positions := kiln.Arange(kiln.I64, 1<<47).To(d)
		for _, i := range []int{5, 1 << 46} {
			tensortest.Identical(t, "a position", positions.Index(0, i), kiln.Scalar(kiln.I64, float64(i)))
		}
	})
}
