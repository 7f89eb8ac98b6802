package optim

import (
	"math"

	"github.com/kiln/kiln"
)

// A Schedule maps the number of steps already taken, a floating-point scalar, to a factor on the
// learning rate. It computes with tensors so that it keeps advancing inside a compiled step.
type Schedule func(step *kiln.Tensor) *kiln.Tensor

// WarmupCosine rises linearly to 1 over the first warmup steps, falls along half a cosine to reach
// floor after total steps, and stays there.
func WarmupCosine(warmup, total int, floor float64) Schedule {
	if warmup < 0 || total < warmup {
		panic(kiln.Errorf("optim.WarmupCosine", "a warm-up of %d steps does not fit in a total of %d", warmup, total))
	}
	return func(step *kiln.Tensor) *kiln.Tensor {
		rising := step.Add(1).Div(max(warmup, 1))
		progress := step.Sub(warmup).Div(max(total-warmup, 1)).Minimum(1)
		falling := progress.Mul(math.Pi).Cos().Add(1).Mul((1 - floor) / 2).Add(floor)
		return kiln.Where(step.Less(warmup), rising, falling)
	}
}
