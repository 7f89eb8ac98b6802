package optim

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
	"github.com/kiln/kiln/nn"
)

// NewSGD returns stochastic gradient descent, which takes the same steps as torch.optim.SGD.
func NewSGD(params nn.ParamList, options Options) *Optimizer {
	const op = "optim.NewSGD"
	options.check(op, "Momentum", "Dampening", "Nesterov")
	if options.Nesterov && (options.Momentum == 0 || options.Dampening != 0) {
		panic(kiln.Errorf(op, "Nesterov needs Momentum, and no Dampening"))
	}
	return newOptimizer(op, "sgd", params, options, whole(sgd{momentum: options.Momentum, dampening: options.Dampening, nesterov: options.Nesterov}))
}

const momentumBuffer = "momentum_buffer"

type sgd struct {
	elementwise
	momentum, dampening, decay float64
	nesterov                   bool
}

func (r sgd) moments() []string {
	if r.momentum == 0 {
		return nil
	}
	return []string{momentumBuffer}
}

func (r sgd) at(s step) update {
	r.decay = s.decay
	return s.applying(r, s.rate, kiln.Where(s.number.Equal(1), s.number, 1-r.dampening)) // the first gradient counts in full
}

func (r sgd) Define(in []*kiln.Tensor) []*kiln.Tensor { return define(r, in, sgdStep[*kiln.Tensor](r)) }

func (r sgd) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	launch(k, in, out, sgdStep[kernel.Value](r))
}

func sgdStep[T number[T]](r sgd) func(element[T]) T {
	return func(e element[T]) T {
		rate, share, grad := e.factors[0], e.factors[1], e.penalised(r.decay)
		direction := grad
		if r.momentum != 0 {
			direction = e.moments[0].MulAdd(r.momentum, grad.Mul(share))
			e.moments[0] = direction
		}
		if r.nesterov {
			direction = direction.MulAdd(r.momentum, grad)
		}
		return direction.Neg().MulAdd(rate, e.value)
	}
}
