package matmul_test

import (
	"testing"

	"github.com/kiln/kiln/internal/ir"
)

var gpuTarget = ir.Target{VectorBytes: 128, Registers: 64, GPU: true, ThreadLanes: 1, SharedBytes: 32 << 10}

func TestNewSizesReuseGPUKernels(t *testing.T) {
	for _, layout := range layouts {
		for _, sizes := range [][2]problem{
			{{layout, 2, 300, 500, 400}, {layout, 3, 310, 700, 290}},
			{{layout, 1, 1000, 300, 900}, {layout, 1, 1100, 777, 650}},
			{{layout, 1, 5000, 300, 4000}, {layout, 1, 4100, 999, 7000}},
			{{layout, 1, 1, 300, 4000}, {layout, 1, 1, 999, 7000}},
		} {
			var keys [2]string
			for i, p := range sizes {
				program := p.build(gpuTarget)
				code := program.Phases[0].Kernel
				if err := code.VerifyFor(gpuTarget); err != nil || len(program.Faults) > 0 || code.Subgroups == 0 {
					t.Errorf("%v: %d subgroups, the faults %v and the error %v", p, code.Subgroups, program.Faults, err)
				}
				keys[i] = code.Key()
			}
			if keys[0] != keys[1] {
				t.Errorf("%v and %v have different kernels", sizes[0], sizes[1])
			}
		}
	}
}
