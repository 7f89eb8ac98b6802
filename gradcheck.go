package kiln

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kiln/kiln/internal/errs"
)

// ErrWrongGradient is what CheckGradients wraps when a derivative is wrong.
var ErrWrongGradient = errors.New("wrong gradient")

// CheckGradients compares the derivatives of f, up to the given order, with
// central differences. Float inputs must be F64, and complex ones C128. The
// function must be smooth near them and give the same results at every call.
// Other inputs, or nil, are passed on.
//
// Each input is moved along a random direction, and the outputs are given
// random gradients, so one comparison covers the input's whole Jacobian.
func CheckGradients(order int, f func(in []*Tensor) []*Tensor, inputs ...*Tensor) error {
	c := checker{random: rand.New(rand.NewPCG(1, 2))}
	misuse := Try(func() {
		requireFunction("checkgradients", f == nil)
		if order < 1 || !slices.Contains(floatsAmong(inputs), true) {
			panic(errs.New("checkgradients", "needs an order of at least 1, and a float input"))
		}
		for i, x := range inputs {
			if x != nil && x.DType().Part().IsFloat() && x.DType().Part() != F64 {
				panic(errs.New("checkgradients", "input %d is %s, but differences need the precision of f64", i, x.describe()))
			}
		}
		for level := 1; level <= order; level++ {
			f, inputs = c.check(level, f, inputs)
		}
	})
	if misuse != nil {
		return misuse
	}
	return errors.Join(c.wrong...)
}

type checker struct {
	random *rand.Rand
	wrong  []error
}

// check compares f's first derivatives. It returns the function that gives them
// from f's inputs and its outputs' gradients, and those.
func (c *checker) check(level int, f func([]*Tensor) []*Tensor, inputs []*Tensor) (func([]*Tensor) []*Tensor, []*Tensor) {
	const step, tolerance = 1e-6, 1e-6
	n, wanted := len(inputs), floatsAmong(inputs)
	gradient := func(in []*Tensor) []*Tensor {
		_, grads := differentiate(f, in[:n], wanted, in[n:])
		return grads
	}
	seeds := c.directions(f(slices.Clone(inputs)))
	all := slices.Concat(inputs, seeds)
	grads := gradient(all)
	for i, direction := range c.directions(inputs) {
		if direction == nil {
			continue
		}
		moved := func(by float64) (sum, size float64) {
			in := slices.Clone(inputs)
			in[i] = direction.MulAdd(by, in[i])
			return dotOnHost(f(in), seeds)
		}
		ahead, size := moved(step)
		behind, _ := moved(-step)
		want := (ahead - behind) / (2 * step)
		got, slope := dotOnHost(grads[i:i+1], []*Tensor{direction})
		// The differences lose about 1e-16 * size / step to rounding.
		if !(math.Abs(got-want) <= tolerance*slope+1e-14*size/step) {
			name := fmt.Sprint("input ", i)
			if level > 1 {
				name += " (counting on into the outputs' gradients)"
			}
			c.wrong = append(c.wrong, fmt.Errorf("%w: derivative %d in %s is %v, but differences give %v", ErrWrongGradient, level, name, got, want))
		}
	}
	return gradient, all
}

// directions returns normal values in the shape of each float tensor.
func (c *checker) directions(like []*Tensor) []*Tensor {
	directions := make([]*Tensor, len(like))
	for i, isFloat := range floatsAmong(like) {
		if isFloat {
			if directions[i] = c.normal(like[i]); like[i].DType().IsComplex() {
				directions[i] = Complex(directions[i], c.normal(like[i]))
			}
		}
	}
	return directions
}

func (c *checker) normal(like *Tensor) *Tensor {
	values := make([]float64, like.Size())
	for i := range values {
		values[i] = c.random.NormFloat64()
	}
	return FromSlice(values).Reshape(like.shape()...)
}

// floatsAmong reports which tensors hold floats, real or complex.
func floatsAmong(tensors []*Tensor) []bool {
	floats := make([]bool, len(tensors))
	for i, t := range tensors {
		floats[i] = t != nil && t.DType().Part().IsFloat()
	}
	return floats
}

// dotOnHost returns the sum of the products of all elements, and that of their
// magnitudes. A complex number counts as two. It skips the ys that are nil.
func dotOnHost(xs, ys []*Tensor) (sum, size float64) {
	must(Eval(xs...))
	for i, y := range ys {
		if y == nil {
			continue
		}
		x := xs[i]
		if y.DType().IsComplex() {
			x, y = x.planes(), y.planes()
		}
		weights := Values[float64](y)
		for j, value := range Values[float64](x) {
			sum, size = sum+value*weights[j], size+math.Abs(value*weights[j])
		}
	}
	return sum, size
}
