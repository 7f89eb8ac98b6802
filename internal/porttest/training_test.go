package porttest

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// This goes through most of Kiln on the default device, whatever the platform makes that.
func TestFineTuneSaveAndLoad(t *testing.T) {
	model, err := models.Load(t.Context(), "../../models/testdata/grouped", models.LoadOptions{})
	golden.Must(t, err)
	s, params := kiln.NewScope(1), nn.Params(model)
	opt := optim.NewAdamW(params, optim.Options{Rate: 0.02})
	step := kiln.Compile(func(s *kiln.Scope, tokens *kiln.Tensor) *kiln.Tensor {
		loss, grads := s.Grad(params.Vars(), func(s *kiln.Scope) *kiln.Tensor { return model.Loss(s, tokens) })
		opt.Step(s, grads)
		return loss
	})
	tokens := kiln.FromSlice([]int32{3, 1, 4, 1, 5, 9, 2, 6}, 1, 8)
	first := step(s, tokens).Item()
	for range 14 {
		step(s, tokens)
	}
	trained := model.Loss(s, tokens).Item()
	if !(trained < first/5) || math.IsInf(first, 0) {
		t.Errorf("the loss went from %v to %v", first, trained)
	}

	dir := t.TempDir()
	golden.Must(t, model.Save(dir))
	loaded, err := models.Load(t.Context(), dir, models.LoadOptions{})
	golden.Must(t, err)
	if got := loaded.Loss(s, tokens).Item(); got != trained {
		t.Errorf("the loaded model's loss is %v, want %v", got, trained)
	}
}

func TestAnArrayLargerThanMemoryIsAnError(t *testing.T) {
	golden.Fails(t, kiln.Eval(kiln.Arange(kiln.I32, 1<<20).Reshape(-1, 1).Add(kiln.Arange(kiln.I32, 1<<20))), "MiB")
}
