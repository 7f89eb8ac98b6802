package cuda_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/cudatest"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/internal/testdevices"
)

// card returns the first GPU, or skips the test.
func card(t testing.TB) *kiln.Device {
	t.Helper()
	d, err := kiln.OpenDevice("cuda")
	if err != nil {
		t.Skip(err)
	}
	return d
}

func standIn(t testing.TB, name string) *kiln.Device {
	t.Helper()
	cudatest.Compiler(t)
	d, err := kiln.OpenDevice(name)
	must(t, err)
	return d
}

func underlying(t testing.TB, d *kiln.Device) device.Device {
	dev, err := testdevices.Open(d.Name())
	must(t, err)
	return dev
}

func must(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// smallIntegers returns a tensor on the host whose sums of products are exact.
func smallIntegers(seed uint64, dtype kiln.DType, shape ...int) *kiln.Tensor {
	r := rand.New(rand.NewPCG(seed, 0))
	data := make([]float32, kiln.Zeros(dtype, shape...).Size())
	for i := range data {
		data[i] = float32(r.IntN(7) - 3)
	}
	return tensortest.OnHost(kiln.FromSlice(data, shape...).Cast(dtype))
}

func requireEqual(t testing.TB, got, want *kiln.Tensor) {
	t.Helper()
	x, y := tensortest.Values(got), tensortest.Values(want)
	if !slices.Equal(got.Shape(), want.Shape()) {
		t.Fatalf("the shape is %v, want %v", got.Shape(), want.Shape())
	}
	for i := range x {
		if x[i] != y[i] {
			t.Fatalf("element %d of %v is %v, want %v", i, got.Shape(), x[i], y[i])
		}
	}
}
