package nn_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func ExampleParams() {
	type Net struct {
		InProj *nn.Linear
		Norms  []*nn.RMSNorm
		Out    *nn.Linear `kiln:"head"`
	}
	s := kiln.NewScope(1)
	model := &Net{nn.NewLinear(s, 3, 8), []*nn.RMSNorm{nn.NewRMSNorm(8)}, nn.NewLinearNoBias(s, 8, 2)}
	for _, p := range nn.Params(model) {
		fmt.Println(p.Name, p.Var.Shape())
	}
	// Output:
	// in_proj.weight [8 3]
	// in_proj.bias [8]
	// norms.0.weight [8]
	// head.weight [2 8]
}

func variable(values ...float32) *kiln.Var { return kiln.NewVar(kiln.FromSlice(values)) }

func TestParamsFollowsEveryKindOfField(t *testing.T) {
	type base struct{ Scale *kiln.Var }
	type module struct {
		base
		LMHead   any
		Conv1D   [1]nn.Linear
		Experts  map[string]*nn.Linear
		Absent   *nn.Linear
		Frozen   *kiln.Var `kiln:"-"`
		Parent   *module
		Tied     *kiln.Var
		Constant *kiln.Tensor
		scope    *kiln.Scope
	}
	m := &module{
		base:     base{variable(1)},
		LMHead:   &nn.Linear{Weight: variable(2)},
		Conv1D:   [1]nn.Linear{{Bias: variable(3)}},
		Experts:  map[string]*nn.Linear{"b": {Weight: variable(5, 6)}, "a": {Weight: variable(4)}},
		Frozen:   variable(7),
		Constant: kiln.Ones(kiln.F32),
		scope:    kiln.NewScope(0),
	}
	m.Parent, m.Tied = m, m.Scale

	params := nn.Params(m)
	var got []string
	for _, p := range params {
		got = append(got, fmt.Sprint(p.Name, p.Aliases, kiln.Values[float32](p.Var.Value())))
	}
	want := []string{"scale[tied] [1]", "lm_head.weight[] [2]", "conv1_d.0.bias[] [3]", "experts.a.weight[] [4]", "experts.b.weight[] [5 6]"}
	if !slices.Equal(got, want) || params.Size() != 6 {
		t.Errorf("got %q of size %d, want %q of size 6", got, params.Size(), want)
	}
}

func TestParamsRefusesWhatItWouldLose(t *testing.T) {
	unexported := struct{ layers []*nn.Linear }{layers: nil}
	golden.Fails(t, kiln.Try(func() { nn.Params(unexported) }), "layers", "unexported")
	clashing := struct {
		A *kiln.Var
		B *kiln.Var `kiln:"a"`
	}{variable(1), variable(2)}
	golden.Fails(t, kiln.Try(func() { nn.Params(clashing) }), `both named "a"`)
}

type tied struct {
	Table, Head, Bias *kiln.Var
}

func newTied(first float32) *tied {
	table := variable(first, first+1)
	return &tied{table, table, variable(first + 2)}
}

func TestCastKeepsValuesAndTies(t *testing.T) {
	m := newTied(1)
	nn.Cast([]*tied{m, m}, kiln.F64)
	if m.Table != m.Head || m.Table.DType() != kiln.F64 || m.Bias.DType() != kiln.F64 {
		t.Errorf("got %v and %v; tied: %v", m.Table.DType(), m.Bias.DType(), m.Table == m.Head)
	}
	tensortest.Close(t, "table", m.Table.Value(), kiln.FromSlice([]float64{1, 2}), 0)
	golden.Fails(t, kiln.Try(func() { nn.Cast(*m, kiln.F32) }), "pointer")
}

func TestSaveAndLoad(t *testing.T) {
	path, saved, loaded := filepath.Join(t.TempDir(), "m.safetensors"), newTied(1), newTied(10)
	nn.Cast(saved, kiln.BF16)
	golden.Must(t, nn.Save(path, saved))
	if file := golden.Read(t, path); len(file) != 2 || file["head"] != nil {
		t.Errorf("the file holds %v, want the tied variable once", file)
	}
	golden.Must(t, nn.Load(path, loaded))
	tensortest.Close(t, "head", loaded.Head.Value(), kiln.FromSlice([]float32{1, 2}), 0)
	tensortest.Close(t, "bias", loaded.Bias.Value(), kiln.FromSlice([]float32{3}), 0)
}

func TestAssignAcceptsAnyNameOfATiedVariable(t *testing.T) {
	one, two := kiln.Ones(kiln.F32, 1), kiln.Ones(kiln.F32, 2)
	for _, tensors := range []golden.Vectors{{"head": two, "bias": one}, {"table": two, "head": two, "bias": one}} {
		m := newTied(5)
		golden.Must(t, nn.Params(m).Assign(tensors))
		tensortest.Close(t, "table", m.Table.Value(), two, 0)
	}
	golden.Fails(t, nn.Params(newTied(5)).Assign(golden.Vectors{"table": two, "head": two.Neg(), "bias": one}), "head differs from table")
}

func TestAssignNamesEveryProblemAndChangesNothing(t *testing.T) {
	m := []*kiln.Var{variable(1), variable(2), variable(3), variable(4)}
	err := nn.Params(m).Assign(golden.Vectors{
		"0": kiln.Zeros(kiln.F32, 1), "1": kiln.Zeros(kiln.F32, 2), "2": kiln.Zeros(kiln.I32, 1), "extra": kiln.Zeros(kiln.F32),
	})
	golden.Fails(t, err, "1 has shape [2], want [1]", "2 has dtype i32, want f32", "missing 3", `unexpected ["extra"]`)
	tensortest.Close(t, "the variable that fitted", m[0].Value(), kiln.Ones(kiln.F32, 1), 0)
}
