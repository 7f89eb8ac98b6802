package optim_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/optim"
)

func TestSchedulesFollowPyTorch(t *testing.T) {
	want := golden.Read(t, "testdata/optimizers.safetensors").Under("schedule/")
	for name, schedule := range map[string]optim.Schedule{
		"step": optim.StepDecay(5, 0.1), "milestones": optim.Milestones(0.5, 2, 7), "exponential": optim.Exponential(0.9),
		"linear": optim.Linear(7, 0.25, 0.75), "cosine": optim.Cosine(steps, 0.1), "one-cycle": optim.OneCycle(steps),
	} {
		tensortest.Close(t, name, schedule(kiln.Arange(kiln.F64, steps)), want[name], 1e-14)
	}
}

func TestSchedulesJoinAndEnd(t *testing.T) {
	for name, c := range map[string]struct {
		schedule optim.Schedule
		want     []float64
	}{
		"warm-up and cosine":     {optim.WarmupCosine(2, 6, 0.2), []float64{0.5, 1, 1, 0.6, 0.2, 0.2}},
		"only a warm-up":         {optim.WarmupCosine(2, 2, 0.2), []float64{0.5, 1, 0.2, 0.2, 0.2, 0.2}},
		"no warm-up":             {optim.WarmupCosine(0, 2, 0), []float64{1, 0.5, 0, 0, 0, 0}},
		"warm-up, stable, decay": {optim.Warmup(2, optim.Constant().Then(2, optim.Linear(4, 1, 0))), []float64{0.5, 1, 1, 1, 0.5, 0}},
		"inverse square root":    {optim.InverseSqrt(2), []float64{0.5, 1, math.Sqrt(2.0 / 3), math.Sqrt(0.4), math.Sqrt(2.0 / 7), 0.1}},
	} {
		tensortest.Close(t, name, c.schedule(kiln.FromSlice([]float64{0, 1, 2, 4, 6, 199})), kiln.FromSlice(c.want), 1e-15)
	}
}
