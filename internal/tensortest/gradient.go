package tensortest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
)

// Function is what a gradient is checked of.
type Function = func(in []*kiln.Tensor) []*kiln.Tensor

// Normal returns F64 values from the standard normal distribution, drawn
// without Kiln's own generator.
func Normal(r *rand.Rand, shape ...int) *kiln.Tensor {
	values := make([]float64, kiln.Zeros(kiln.F64, shape...).Size())
	for i := range values {
		values[i] = r.NormFloat64()
	}
	return kiln.FromSlice(values).Reshape(shape...)
}

// CheckGradients compares the derivatives of f, up to the given order, with
// central differences. The inputs must be F64, and f must be smooth near them.
// Each input is moved along a random direction, and the outputs are given
// random gradients, so one comparison covers the input's whole Jacobian.
func CheckGradients(t testing.TB, order int, f Function, inputs ...*kiln.Tensor) {
	t.Helper()
	const step, tolerance = 1e-6, 1e-6
	r := rand.New(rand.NewPCG(1, 2))
	for level := 1; level <= order; level++ {
		var seeds []*kiln.Tensor
		for _, y := range f(inputs) {
			seeds = append(seeds, Normal(r, y.Shape()...))
		}
		_, grads := kiln.VJP(f, inputs, seeds)
		for i, x := range inputs {
			direction := Normal(r, x.Shape()...)
			moved := func(by float64) (sum, size float64) {
				in := slices.Clone(inputs)
				in[i] = direction.MulAdd(by, x)
				return dot(f(in), seeds)
			}
			ahead, size := moved(step)
			behind, _ := moved(-step)
			want := (ahead - behind) / (2 * step)
			got, slope := dot(grads[i:i+1], []*kiln.Tensor{direction})
			// The differences lose about 1e-16 * size / step to rounding.
			if !(math.Abs(got-want) <= tolerance*slope+1e-14*size/step) {
				t.Errorf("derivative %d in %s is %v, but differences give %v", level, inputName(i, level), got, want)
			}
		}
		f, inputs = gradientOf(f, len(inputs)), slices.Concat(inputs, seeds)
	}
}

func inputName(i, level int) string {
	if level == 1 {
		return fmt.Sprintf("input %d", i)
	}
	return fmt.Sprintf("input %d (counting on into the outputs' gradients)", i)
}

// gradientOf returns the function from f's n inputs, followed by the gradients
// of its outputs, to the gradients of those inputs.
func gradientOf(f Function, n int) Function {
	return func(in []*kiln.Tensor) []*kiln.Tensor {
		_, grads := kiln.VJP(f, in[:n], in[n:])
		return grads
	}
}

// dot returns the sum of the products of all elements, and that of their magnitudes.
func dot(xs, ys []*kiln.Tensor) (sum, size float64) {
	Eval(xs...)
	for i, x := range xs {
		y := Values(ys[i])
		for j, value := range Values(x) {
			sum, size = sum+value*y[j], size+math.Abs(value*y[j])
		}
	}
	return sum, size
}
