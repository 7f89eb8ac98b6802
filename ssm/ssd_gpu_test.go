package ssm

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/cpu/interp"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/internal/testdevices"
	"github.com/kiln/kiln/kernel"
)

// buildSSD builds the forward and the backward pass as one program.
// With a rank above zero, it has all that Mamba-3 adds.
func buildSSD(target ir.Target, dtype kiln.DType, p scanProblem, rank int) *ir.Program {
	op, tokens := ssdOp{rank: max(rank, 1)}, p.length
	p.length *= op.rank
	operands := make([]ir.Arg, scanOperands)
	for operand := range operands {
		operands[operand] = ir.Arg{DType: stateDType(dtype), Shape: p.shape(operand)}
	}
	operands[scanX].DType, operands[scanB].DType, operands[scanC].DType = dtype, dtype, dtype
	results := []ir.Arg{operands[scanX], operands[scanState]}
	if rank > 0 {
		bias := ir.Arg{DType: dtype, Shape: []int{p.heads, rank, p.size}}
		angle := ir.Arg{DType: stateDType(dtype), Shape: []int{p.batch, tokens, p.heads, p.size / 4}}
		operands = append(operands, operands[scanDt], bias, bias, angle)
	}
	args, count, inputs := slices.Concat(operands, results, operands, results), len(operands), len(operands)+2
	for i := range inputs {
		args[i].ReadOnly = true
	}
	return kernel.Build("ssd", target, args, func(k *kernel.Builder, args []*kernel.Buffer) {
		in, out := args[:inputs], args[inputs:]
		operands := func(list []*kernel.Buffer) []*kernel.Buffer {
			return append(list[:count:count], nil, nil, nil, nil)
		}
		op.Kernel(k, operands(in), out[count:])
		op.BackwardKernel(k, kernel.Backward{In: operands(in), OutGrad: in[count:], InGrad: operands(out)})
	})
}

func TestSSDKernelsServeEveryBatchAndLength(t *testing.T) {
	kernels := func(batch, length int) (keys []string) {
		p := scanProblem{batch: batch, length: length, heads: 64, width: 64, groups: 1, size: 128}
		for _, phase := range append(buildSSD(interp.GPU, kiln.BF16, p, 0).Phases, buildSSD(interp.GPU, kiln.BF16, p, 1).Phases...) {
			if phase.Kernel.Subgroups > 0 {
				keys = append(keys, phase.Kernel.Key())
			}
		}
		return keys
	}
	// Sequences of a single chunk have simpler kernels, and those that are cut into segments have more.
	for _, sizes := range [][][2]int{{{9, 4032}, {11, 1001}, {2, 300}, {3, 1100}}, {{3, 7}, {70, 29}}, {{1, 600}, {1, 5001}}} {
		first := kernels(sizes[0][0], sizes[0][1])
		for _, size := range sizes[1:] {
			if !slices.Equal(kernels(size[0], size[1]), first) {
				t.Errorf("the batches and lengths %v and %v need different kernels", sizes[0], size)
			}
		}
	}
}

// An index that is checked at run time would make every call wait for the GPU.
func TestSSDKernelsForGPUsProveTheirIndices(t *testing.T) {
	small := interp.GPU
	small.TensorCores, small.SharedBytes = false, 16<<10
	for _, target := range []ir.Target{interp.GPU, small} {
		for i, p := range []scanProblem{
			{batch: 2, length: 256, heads: 8, width: 64, groups: 1, size: 64},
			{batch: 1, length: 70, heads: 6, width: 37, groups: 2, size: 40},
			{batch: 3, length: 9, heads: 1, width: 136, groups: 1, size: 7},
			{batch: 3, length: 50, heads: 2, width: 16, groups: 1, size: 50},
			{batch: 2, length: 256, heads: 8, width: 64, groups: 1, size: 128},
		} {
			program := buildSSD(target, kiln.BF16, p, []int{0, 0, 0, 4, 1}[i])
			if len(program.Faults) > 0 {
				t.Errorf("X%v B%v: %v", p.shape(scanX), p.shape(scanB), program.Faults)
			}
			for _, phase := range program.Phases {
				if err := phase.Kernel.VerifyFor(target); err != nil {
					t.Error(err)
				}
			}
		}
	}
}

func requireTensorCores(t *testing.T, d *kiln.Device) {
	if dev, err := testdevices.Open(d.Name()); err != nil || !dev.Target().TensorCores {
		t.Skip("the device has no tensor cores")
	}
}

func TestSSDOnTensorCores(t *testing.T) {
	cases := [][6]int{ // B, T, H, P, G, N
		{1, 150, 2, 64, 1, 128}, // rows that are copied in whole pieces
		{22, 3, 14, 8, 2, 8},    // two tasks to a group, with more heads than stages
		{1, 70, 2, 136, 1, 136}, // strips and slices
		{2, 580, 2, 32, 1, 64},  // two heads to a task, and segments
		{1, 70, 2, 64, 1, 256},  // two teams to a task
	}
	tensortest.EachCase(t, cases, func(t *testing.T, d *kiln.Device, s [6]int) {
		requireTensorCores(t, d)
		if s != cases[0] {
			tensortest.SkipIfCompilerIsSlow(t, d)
		}
		p := randomScan(s[0], s[1], s[2], s[3], s[4], s[5])
		for i := 29; i < len(p.in[scanLogDecay]); i += 97 {
			p.in[scanLogDecay][i] = math.Inf(-1)
		}
		scanRunner{t, d, kiln.BF16}.check(p)
		if s == cases[0] {
			scanRunner{t, d, kiln.F16}.check(p)
		}
		if s[3]%32 == 0 { // teams take these in f32 too
			scanRunner{t, d, kiln.F32}.check(p)
		}
	})
}

// One rounding to bf16 of the terms of these sums would give errors of about 2^-9.3.
func TestSSDOnTensorCoresKeepsTheGradientsOfItsStepsWide(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		requireTensorCores(t, d)
		tensortest.SkipIfCompilerIsSlow(t, d)
		p, narrow := randomScan(1, 150, 2, 64, 1, 128), scanRunner{t, d, kiln.BF16}
		for i := range p.in[scanLogDecay] {
			p.in[scanLogDecay][i] *= 8 // so that little passes through the states, which are rounded
		}
		p.dState = nil
		in := narrow.operands(p)
		_, grads := kiln.VJP(func(steps []*kiln.Tensor) []*kiln.Tensor {
			in[scanDt], in[scanLogDecay] = steps[0], steps[1]
			y, _ := callSSD(in)
			return []*kiln.Tensor{y}
		}, []*kiln.Tensor{in[scanDt].Cast(kiln.F32), in[scanLogDecay].Cast(kiln.F32)}, []*kiln.Tensor{narrow.tensor(p.dy, p.shape(scanX))})
		_, _, want := p.solve()
		for n, operand := range []int{scanDt, scanLogDecay} {
			var difference, whole float64
			for i, got := range tensortest.Values(grads[n]) {
				difference, whole = math.Hypot(difference, got-want[operand][i]), math.Hypot(whole, want[operand][i])
			}
			if !(difference <= 0x1p-10*whole) {
				t.Errorf("d%s has a relative error of %.2g", scanOperandNames[operand], difference/whole)
			}
		}
	})
}
