package optim

import (
	"cmp"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
	"github.com/kiln/kiln/nn"
)

// NewAdamW returns Adam with decoupled weight decay, which takes the same steps as
// torch.optim.AdamW. Like the other constructors, it panics if the options make no sense.
func NewAdamW(params nn.ParamList, options Options) *Optimizer {
	const op = "optim.NewAdamW"
	options.check(op, "Betas", "Epsilon", "AMSGrad")
	return newOptimizer(op, "adamw", params, options, whole(newAdam(options, true)))
}

// NewAdam returns Adam, whose weight decay is part of the gradient, as in torch.optim.Adam.
func NewAdam(params nn.ParamList, options Options) *Optimizer {
	const op = "optim.NewAdam"
	options.check(op, "Betas", "Epsilon", "AMSGrad")
	return newOptimizer(op, "adam", params, options, whole(newAdam(options, false)))
}

type adam struct {
	elementwise
	betas              [2]float64
	epsilon, decay     float64
	amsGrad, decoupled bool
}

func newAdam(o Options, decoupled bool) adam {
	return adam{betas: cmp.Or(o.Betas, [2]float64{0.9, 0.999}), epsilon: cmp.Or(o.Epsilon, 1e-8), amsGrad: o.AMSGrad, decoupled: decoupled}
}

func (r adam) moments() []string {
	if r.amsGrad {
		return []string{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}
	}
	return []string{"exp_avg", "exp_avg_sq"}
}

func (r adam) at(s step) update {
	r.decay = s.decay
	return s.applying(r, s.rate.Div(oneMinusPower(r.betas[0], s.number)).Neg(), oneMinusPower(r.betas[1], s.number).Rsqrt(), s.rate.Mul(-s.decay))
}

func (r adam) Define(in []*kiln.Tensor) []*kiln.Tensor {
	return define(r, in, adamStep[*kiln.Tensor](r))
}

func (r adam) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	launch(k, in, out, adamStep[kernel.Value](r))
}

func adamStep[T number[T]](r adam) func(element[T]) T {
	return func(e element[T]) T {
		stepSize, squareScale, shrinkage, m := e.factors[0], e.factors[1], e.factors[2], e.moments
		if !r.decoupled {
			e.grad = e.penalised(r.decay)
		} else if r.decay != 0 {
			e.value = e.value.MulAdd(shrinkage, e.value)
		}
		m[0], m[1] = averaged(m[0], e.grad, r.betas[0]), averaged(m[1], e.grad.Mul(e.grad), r.betas[1])
		square := m[1]
		if r.amsGrad {
			square = e.greater(square, m[2])
			m[2] = square
		}
		return m[0].Div(square.Sqrt().MulAdd(squareScale, r.epsilon)).MulAdd(stepSize, e.value)
	}
}

// oneMinusPower returns 1 − βᵗ. Subtracting would lose half of f32's digits when β is near 1.
func oneMinusPower(beta float64, t *kiln.Tensor) *kiln.Tensor {
	return t.Mul(math.Log(beta)).Expm1().Neg()
}
