package optim

import (
	"cmp"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
	"github.com/kiln/kiln/nn"
)

// NewRMSprop returns RMSprop, which takes the same steps as torch.optim.RMSprop.
func NewRMSprop(params nn.ParamList, options Options) *Optimizer {
	const op = "optim.NewRMSprop"
	options.check(op, "Alpha", "Epsilon", "Momentum", "Centered")
	options.Rate = cmp.Or(options.Rate, 1e-2)
	r := rmsProp{alpha: cmp.Or(options.Alpha, 0.99), epsilon: cmp.Or(options.Epsilon, 1e-8), momentum: options.Momentum, centered: options.Centered}
	return newOptimizer(op, "rmsprop", params, options, whole(r))
}

type rmsProp struct {
	elementwise
	alpha, epsilon, momentum, decay float64
	centered                        bool
}

func (r rmsProp) moments() []string {
	names := []string{"square_avg"}
	if r.centered {
		names = append(names, "grad_avg")
	}
	if r.momentum != 0 {
		names = append(names, momentumBuffer)
	}
	return names
}

func (r rmsProp) at(s step) update {
	r.decay = s.decay
	return s.applying(r, s.rate)
}

func (r rmsProp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	return define(r, in, rmsPropStep[*kiln.Tensor](r))
}

func (r rmsProp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	launch(k, in, out, rmsPropStep[kernel.Value](r))
}

func rmsPropStep[T number[T]](r rmsProp) func(element[T]) T {
	return func(e element[T]) T {
		rate, grad, m := e.factors[0], e.penalised(r.decay), e.moments
		m[0] = averaged(m[0], grad.Mul(grad), r.alpha)
		square := m[0]
		if r.centered {
			m[1] = averaged(m[1], grad, r.alpha)
			square = e.greater(square.Sub(m[1].Mul(m[1])), 0) // rounding can take a steady gradient's below zero
		}
		direction := grad.Div(square.Sqrt().Add(r.epsilon))
		if r.momentum != 0 {
			direction = m[len(m)-1].MulAdd(r.momentum, direction)
			m[len(m)-1] = direction
		}
		return direction.Neg().MulAdd(rate, e.value)
	}
}
