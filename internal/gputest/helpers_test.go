package gputest

import (
	"os"
	"testing"

	"github.com/kiln/kiln/internal/cudatest"
	"github.com/kiln/kiln/internal/device"
)

// eachGPU runs a subtest on the first device of each kind, with an interpreter
// for the same target. WebGPU's may be software, and so CI must have it.
func eachGPU(t *testing.T, test func(t *testing.T, gpu device.Accelerator, interpreter device.Device)) {
	for _, kind := range []string{"cuda", "webgpu"} {
		t.Run(kind, func(t *testing.T) {
			gpu, err := device.Lookup(kind)(0)
			if err != nil && (kind == "cuda" || os.Getenv("CI") != "true") {
				t.Skip(err)
			}
			must(t, err)
			test(t, gpu, cudatest.Interpreter(gpu.Target()))
		})
	}
}

func must(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}
