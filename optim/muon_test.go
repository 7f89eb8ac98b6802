package optim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

func TestMuonTakesOnlyHiddenMatrices(t *testing.T) {
	s := kiln.NewScope(0)
	table, last := nn.NewEmbedding(s, 5, 4), nn.NewLinear(s, 5, 2)
	model := nn.Sequential{&nn.Linear{Weight: table.Weight}, table, nn.NewGatedMLP(s, 4, 3), nn.NewConv(s, 4, 5, []int{3}, nn.ConvConfig{}), last}
	opt := optim.NewMuon(nn.Params(model), optim.Options{Groups: []optim.Group{{Params: nn.Params(last), NoMuon: true}}})
	var got []string
	for _, p := range opt.State() {
		if name, ok := strings.CutPrefix(p.Name, "muon.momentum_buffer."); ok {
			got = append(got, name)
		}
	}
	if want := []string{"2.fc1.weight.0", "2.fc1.weight.1", "2.fc2.weight.0", "3.weight.0"}; !slices.Equal(got, want) {
		t.Errorf("Muon updates %v, want %v", got, want)
	}
	gru := nn.Params(nn.NewGRU(s, 2, 5, nn.RecurrentConfig{NoBias: true}))
	if !slices.Equal(gru[0].Segments, nn.Hidden(5, 5, 5)) {
		t.Errorf("%s has the segments %v, want one for each gate", gru[0].Name, gru[0].Segments)
	}
}

// The first step moves by an orthogonalised gradient, whose singular values are all from 0.65 to 1.25.
func TestMuonInEachPrecision(t *testing.T) {
	for _, precision := range []kiln.DType{kiln.F32, kiln.BF16, kiln.F16} {
		layer := &nn.Conv{Weight: kiln.NewVar(kiln.Zeros(kiln.F32, 25, 1, 3))}
		grad := kiln.Eye(kiln.F32, 25, 3).Mul(kiln.FromSlice([]float32{1e-3, -1e-4, 1e-5})).ExpandDims(1)
		optim.NewMuon(nn.Params(layer), optim.Options{Rate: 1}).Step(kiln.NewScope(0).WithPrecision(precision), []*kiln.Tensor{grad})
		tensortest.Close(t, precision.String(), layer.Weight.Value(), grad.Sign().Mul(-0.95), 0.3/0.95)
	}
}
