package webgpu_test

import (
	"math"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/device/webgpu"
	"github.com/kiln/kiln/internal/device"
)

// gpu returns the first adapter, which may be software.
func gpu(t testing.TB) device.Accelerator {
	t.Helper()
	d, err := device.Lookup("webgpu")(0)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	must(t, err)
	return d
}

func lesser(t *testing.T, lessen func(*webgpu.Adapter)) device.Accelerator {
	t.Helper()
	gpu(t)
	d, err := webgpu.OpenLesser(math.MaxInt, lessen)
	must(t, err)
	return d
}

// forTensors returns d as the package kiln knows it.
func forTensors(t testing.TB, d device.Accelerator) *kiln.Device {
	t.Helper()
	defer device.Register("webgpu", device.Lookup("webgpu"))
	device.Register("webgpu", func(int) (device.Accelerator, error) { return d, nil })
	opened, err := kiln.OpenDevice("webgpu")
	must(t, err)
	return opened
}

func must(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func requireError(t *testing.T, err error, mentions ...string) {
	t.Helper()
	for _, text := range mentions {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got the error %v, want one that mentions %q", err, text)
		}
	}
}
