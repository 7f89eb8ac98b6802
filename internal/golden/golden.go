// Package golden reads the test vectors that scripts/model_vectors.py writes, and checks errors.
package golden

import (
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/tensorio"
)

// Vectors are tensors by name.
type Vectors map[string]*kiln.Tensor

// Read reads a safetensors file.
func Read(t testing.TB, path string) Vectors {
	t.Helper()
	file, err := tensorio.ReadSafetensors(path)
	if err != nil {
		t.Fatal(err)
	}
	return file.Tensors
}

// Under returns the tensors whose names begin with prefix, without it.
func (v Vectors) Under(prefix string) Vectors {
	under := Vectors{}
	for name, t := range v {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			under[rest] = t
		}
	}
	return under
}

// EachPrecision runs a subtest on each device in f32 and in f64, with the tolerance that rounding calls for.
func EachPrecision(t *testing.T, test func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64)) {
	tolerances := map[kiln.DType]float64{kiln.F32: 2e-5, kiln.F64: 1e-12}
	tensortest.EachCase(t, []kiln.DType{kiln.F32, kiln.F64}, func(t *testing.T, d *kiln.Device, dtype kiln.DType) {
		test(t, d, dtype, tolerances[dtype])
	})
}

// Fails requires an error whose message contains each of the phrases.
func Fails(t testing.TB, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("got no error, want one that mentions %q", phrases)
		return
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error %q does not mention %q", err, phrase)
		}
	}
}

// Must ends the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
