package bench

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestTrainModeReturnsEveryGradient(t *testing.T) {
	device, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	for _, c := range []struct {
		name     string
		shape    []int
		elements []int // of each result
	}{
		{"matmul", []int{2, 3, 5}, []int{10, 6, 15}},
		{"rmsnorm", []int{3, 5}, []int{15, 15, 5}},
		{"ssd", []int{1, 5, 2, 3, 4}, []int{30, 30, 10, 10, 20, 20, 2}},
		{"ssd", []int{1, 5, 2, 3, 4, 2, 9}, []int{30, 30, 10, 10, 40, 40, 2}},
		{"mamba2", []int{1, 5, 32, 4, 32, 2, 9}, []int{146 * 32, 80 * 4, 80, 2, 2, 2, 64, 32 * 64, 5 * 32, 1}},
		{"mamba2", []int{1, 5, 32, 4}, []int{137 * 32, 72 * 4, 72, 1, 1, 1, 64, 32 * 64, 5 * 32, 1}},
	} {
		b, err := New(device, Options{Case: c.name, Shape: c.shape, Mode: "train", DType: kiln.F32})
		golden.Must(t, err)
		var elements []int
		for i, result := range b.run(b.scope, b.in...) {
			elements = append(elements, result.Size())
			if !(result.Abs().Max().Item() > 0) {
				t.Errorf("%s: result %d is %v", c.name, i, result)
			}
		}
		if !slices.Equal(elements, c.elements) {
			t.Errorf("%s: the results have %v elements, want %v", c.name, elements, c.elements)
		}
	}
}

func TestCeilingDoesTheWorkItCounts(t *testing.T) {
	for dtype, tolerance := range map[kiln.DType]float64{kiln.BF16: 0.01, kiln.F32: 1e-6, kiln.F64: 1e-6} {
		s, op := kiln.NewScope(0), accumulate{Rounds: 9}
		in := []*kiln.Tensor{s.Normal(dtype, 3, ceilingSums, ceilingWidth), s.Normal(dtype, ceilingWidth)}
		tensortest.Close(t, dtype.String(), kiln.Apply(op, in...)[0], op.Define(in)[0], tolerance)
	}
}
