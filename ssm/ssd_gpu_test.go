package ssm

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/cpu/interp"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/kernel"
)

// buildSSD builds the forward and the backward pass as one program.
func buildSSD(target ir.Target, dtype kiln.DType, p scanProblem) *ir.Program {
	operands := make([]ir.Arg, scanOperands)
	for operand := range operands {
		operands[operand] = ir.Arg{DType: kiln.F32, Shape: p.shape(operand)}
	}
	operands[scanX].DType, operands[scanB].DType, operands[scanC].DType = dtype, dtype, dtype
	results := []ir.Arg{operands[scanX], operands[scanState]}
	args := slices.Concat(operands, results, operands, results)
	const inputs = scanOperands + 2
	for i := range inputs {
		args[i].ReadOnly = true
	}
	return kernel.Build("ssd", target, args, func(k *kernel.Builder, args []*kernel.Buffer) {
		in, out := args[:inputs], args[inputs:]
		ssdOp{}.Kernel(k, in[:scanOperands], out[scanOperands:])
		ssdOp{}.BackwardKernel(k, kernel.Backward{In: in[:scanOperands], OutGrad: in[scanOperands:], InGrad: out[:scanOperands]})
	})
}

func TestSSDKernelsServeEveryBatchAndLength(t *testing.T) {
	for _, lengths := range [][2][2]int{{{9, 4032}, {11, 1001}}, {{3, 5}, {4, 29}}} {
		var keys [2][]string
		for i, sizes := range lengths {
			program := buildSSD(interp.GPU, kiln.BF16, scanProblem{batch: sizes[0], length: sizes[1], heads: 64, width: 64, groups: 1, size: 128})
			if len(program.Faults) > 0 {
				t.Errorf("an index is checked at run time: %v", program.Faults)
			}
			for _, phase := range program.Phases {
				if err := phase.Kernel.VerifyFor(interp.GPU); err != nil {
					t.Error(err)
				} else if phase.Kernel.Subgroups > 0 {
					keys[i] = append(keys[i], phase.Kernel.Key())
				}
			}
		}
		for i, key := range keys[0] {
			if key != keys[1][i] {
				t.Errorf("the batches and lengths %v need two forms of kernel %d", lengths, i)
			}
		}
	}
}

func TestSSDInHalfPrecisionOnGPUs(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		if !tensortest.IsGPU(d) {
			t.Skip("only a GPU has these schedules")
		}
		r := scanRunner{t, d, kiln.BF16}
		p := randomScan(2, 150, 2, 64, 1, 128) // rows that are copied in whole pieces
		for _, i := range []int{0, 77, 126, 129, 599} {
			p.in[scanLogDecay][i] = math.Inf(-1)
		}
		r.check(p)
		r.check(randomScan(33, 3, 10, 8, 2, 8))    // more heads to a task than it has stages
		r.check(randomScan(1, 70, 2, 136, 1, 136)) // room for one stage
		r.check(randomScan(1, 70, 1, 264, 1, 264)) // and for none
	})
}
