package optim

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// A Schedule maps the number of steps already taken, a floating-point scalar, to a factor on the
// learning rate. It computes with tensors so that it keeps advancing inside a compiled step.
type Schedule func(step *kiln.Tensor) *kiln.Tensor

// Constant stays at 1.
func Constant() Schedule { return Linear(0, 1, 1) }

// Linear goes from one factor to another in some steps, and stays there.
func Linear(steps int, from, to float64) Schedule {
	requireSteps("optim.Linear", steps, 0)
	return func(step *kiln.Tensor) *kiln.Tensor { return progress(step, float64(steps)).MulAdd(to-from, from) }
}

// Cosine falls along half a cosine from 1 to floor in some steps, and stays there.
func Cosine(steps int, floor float64) Schedule {
	requireSteps("optim.Cosine", steps, 0)
	return func(step *kiln.Tensor) *kiln.Tensor { return eased(1, floor, progress(step, float64(steps))) }
}

// Exponential starts at 1, and is multiplied by a factor after each step.
func Exponential(factor float64) Schedule { return StepDecay(1, factor) }

// StepDecay starts at 1, and is multiplied by a factor after every so many steps.
func StepDecay(every int, factor float64) Schedule {
	requireSteps("optim.StepDecay", every, 1)
	return decay("optim.StepDecay", factor, func(step *kiln.Tensor) *kiln.Tensor { return step.Div(every).Floor() })
}

// Milestones starts at 1, and is multiplied by a factor after each of the given numbers of steps.
func Milestones(factor float64, steps ...int) Schedule {
	steps = slices.Clone(steps)
	return decay("optim.Milestones", factor, func(step *kiln.Tensor) *kiln.Tensor {
		passed := step.Mul(0)
		for _, milestone := range steps {
			passed = passed.Add(step.GreaterEqual(milestone))
		}
		return passed
	})
}

// decay goes by way of the factor's logarithm, which f32 holds well even for 0.999999.
func decay(op string, factor float64, times Schedule) Schedule {
	if !(factor > 0) || math.IsInf(factor, 1) {
		panic(kiln.Errorf(op, "the factor is %v, but must be positive and finite", factor))
	}
	return func(step *kiln.Tensor) *kiln.Tensor { return times(step).Mul(math.Log(factor)).Exp() }
}

// Then follows a schedule for some steps, and then another from its beginning.
func (first Schedule) Then(after int, next Schedule) Schedule {
	if requireSteps("Schedule.Then", after, 0); first == nil || next == nil {
		panic(kiln.Errorf("Schedule.Then", "a schedule is nil; use Constant"))
	}
	return func(step *kiln.Tensor) *kiln.Tensor {
		return kiln.Where(step.Less(after), first(step), next(step.Sub(after)))
	}
}

// Warmup rises in equal parts to reach 1 at the last of some steps, and then follows another schedule.
func Warmup(steps int, then Schedule) Schedule {
	requireSteps("optim.Warmup", steps, 0)
	return Schedule(func(step *kiln.Tensor) *kiln.Tensor { return step.Add(1).Div(steps) }).Then(steps, then)
}

// WarmupCosine is a [Warmup] and a [Cosine] that take total steps together.
func WarmupCosine(warmup, total int, floor float64) Schedule {
	if warmup < 0 || total < warmup {
		panic(kiln.Errorf("optim.WarmupCosine", "a warm-up of %d steps does not fit in a total of %d", warmup, total))
	}
	return Warmup(warmup, Cosine(total-warmup, floor))
}

// InverseSqrt is the schedule of the original transformer: a [Warmup], after which step t, counted
// from 1, has the factor √(warmup/t).
func InverseSqrt(warmup int) Schedule {
	requireSteps("optim.InverseSqrt", warmup, 1)
	return Warmup(warmup, func(step *kiln.Tensor) *kiln.Tensor { return step.Add(warmup + 1).Div(warmup).Rsqrt() })
}

// OneCycle has the rates of PyTorch's OneCycleLR: along cosines, it rises from 1/25 to 1 in the first
// 30% of the steps, and falls to 1/250,000 at the last. It leaves the momentum alone.
func OneCycle(steps int) Schedule {
	requireSteps("optim.OneCycle", steps, 4)
	peak := 0.3*float64(steps) - 1
	return func(step *kiln.Tensor) *kiln.Tensor {
		rising := eased(1.0/25, 1, step.Div(peak))
		return kiln.Where(step.Less(peak), rising, eased(1, 1.0/250_000, progress(step.Sub(peak), float64(steps-1)-peak)))
	}
}

func progress(step *kiln.Tensor, steps float64) *kiln.Tensor {
	return kiln.Where(step.GreaterEqual(steps), 1, step.Div(max(steps, 1)))
}

// eased goes along half a cosine as progress goes from 0 to 1.
func eased(from, to float64, progress *kiln.Tensor) *kiln.Tensor {
	return progress.Mul(math.Pi).Cos().Add(1).MulAdd((from-to)/2, to)
}

func requireSteps(op string, steps, least int) {
	if steps < least {
		panic(kiln.Errorf(op, "needs at least %d steps, not %d", least, steps))
	}
}
