package tensortest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
)

// Loops computes an op's outputs and the gradients of its inputs in plain Go,
// from row-major values. Absent inputs are nil.
type Loops func(in, outGrads [][]float64) (out, grads [][]float64)

// roundingError allows for one rounding to 16 bits, or a sum of many wider numbers.
var roundingError = map[kiln.DType]float64{kiln.BF16: 1.0 / 250, kiln.F16: 1.0 / 2000, kiln.F32: 3e-6, kiln.F64: 1e-13}

// MatchesLoops compares the outputs and gradients of a custom op with those of
// loops, both for its kernels and for its definition. Inputs may be nil.
func MatchesLoops(t testing.TB, d *kiln.Device, f Function, loops Loops, inputs ...*kiln.Tensor) {
	t.Helper()
	seeds, floats := seedsOf(f, inputs), floatsAmong(inputs)
	out, grads := loops(valuesOf(inputs), valuesOf(seeds))
	for _, i := range floats {
		out = append(out, grads[i])
	}
	for path, device := range map[string]*kiln.Device{"kernel": d, "definition": d.Unkerneled()} {
		for i, got := range results(device, f, inputs, seeds, floats) {
			want := kiln.FromSlice(out[i]).Reshape(got.Shape()...)
			Close(t, fmt.Sprintf("the %s's %s", path, resultName(i, len(seeds), floats)), got, want, roundingError[got.DType()])
		}
	}
}

// KeepsItsBits requires a custom op to give the same bits on any number of
// threads, whichever gradients are wanted, and with other ops fused into its
// loads and stores. Inputs may be nil.
func KeepsItsBits(t testing.TB, d *kiln.Device, f Function, inputs ...*kiln.Tensor) {
	t.Helper()
	seeds, floats := seedsOf(f, inputs), floatsAmong(inputs)
	want := results(d, f, inputs, seeds, floats)
	same := func(how string, f Function) {
		t.Helper()
		for i, got := range results(d, f, inputs, seeds, floats) {
			Identical(t, resultName(i, len(seeds), floats)+" "+how, got, want[i])
		}
	}
	same("among other ops", func(in []*kiln.Tensor) []*kiln.Tensor { return disguised(f(disguised(in))) })

	AtThreadCounts(d, []int{1, 13}, func(threads int) { same(fmt.Sprintf("on %d threads", threads), f) })

	for n, i := range floats {
		alone := results(d, f, inputs, seeds, []int{i})[len(seeds)]
		Identical(t, fmt.Sprintf("the gradient of input %d alone", i), alone, want[len(seeds)+n])
	}
}

// BenchmarkOp times a compiled call of f, alone and with all its gradients.
func BenchmarkOp(b *testing.B, f Function, inputs ...*kiln.Tensor) {
	d, err := kiln.OpenDevice("cpu")
	if err != nil {
		b.Fatal(err)
	}
	inputs, seeds := placed(d, inputs), placed(d, seedsOf(f, inputs))
	run := func(name string, f Function) {
		step, s := kiln.Compile(func(*kiln.Scope, ...*kiln.Tensor) []*kiln.Tensor { return f(inputs) }), kiln.NewScope(0)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				step(s)
			}
		})
	}
	run("forward", f)
	run("train", func(in []*kiln.Tensor) []*kiln.Tensor { return withGradients(f, in, seeds, floatsAmong(in)) })
}

// disguised returns the same floats, but computed from columns of wider arrays.
func disguised(tensors []*kiln.Tensor) []*kiln.Tensor {
	tensors = slices.Clone(tensors)
	for _, i := range floatsAmong(tensors) {
		x := tensors[i]
		wide := kiln.Concat(-1, x.StopGradient(), x.Neg())
		tensors[i] = wide.Slice(-1, x.Dim(-1), 2*x.Dim(-1)).Neg()
	}
	return tensors
}

// results returns the outputs of f on a device, followed by the wanted gradients.
func results(d *kiln.Device, f Function, inputs, seeds []*kiln.Tensor, wanted []int) []*kiln.Tensor {
	all := withGradients(f, placed(d, inputs), placed(d, seeds), wanted)
	Eval(all...)
	return all
}

func withGradients(f Function, inputs, seeds []*kiln.Tensor, wanted []int) []*kiln.Tensor {
	inputs = slices.Clone(inputs)
	var tracked []*kiln.Tensor
	for _, i := range wanted {
		tracked = append(tracked, inputs[i])
	}
	out, grads := kiln.VJP(func(tracked []*kiln.Tensor) []*kiln.Tensor {
		for n, i := range wanted {
			inputs[i] = tracked[n]
		}
		return f(inputs)
	}, tracked, seeds)
	return append(out, grads...)
}

func resultName(i, outputs int, wanted []int) string {
	if i < outputs {
		return fmt.Sprintf("output %d", i)
	}
	return fmt.Sprintf("gradient of input %d", wanted[i-outputs])
}

// seedsOf returns a random gradient for each output.
func seedsOf(f Function, inputs []*kiln.Tensor) (seeds []*kiln.Tensor) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, y := range f(inputs) {
		seeds = append(seeds, Normal(r, y.Shape()...).Cast(y.DType()))
	}
	return seeds
}

func floatsAmong(tensors []*kiln.Tensor) (positions []int) {
	for i, x := range tensors {
		if x != nil && x.DType().IsFloat() {
			positions = append(positions, i)
		}
	}
	return positions
}

// placed returns copies that lie in the device's memory, with nothing pending.
func placed(d *kiln.Device, tensors []*kiln.Tensor) []*kiln.Tensor {
	copies := make([]*kiln.Tensor, len(tensors))
	for i, x := range tensors {
		if x != nil {
			copies[i] = OnHost(x).To(d)
		}
	}
	return copies
}

func valuesOf(tensors []*kiln.Tensor) [][]float64 {
	values := make([][]float64, len(tensors))
	for i, x := range tensors {
		if x != nil {
			values[i] = Values(x)
		}
	}
	return values
}

// CompilesOnce requires that a GPU compile nothing for f and its gradients after
// the first of the sets of inputs. It is for a test that runs alone.
func CompilesOnce(t *testing.T, d *kiln.Device, f Function, inputs ...[]*kiln.Tensor) {
	t.Helper()
	if !IsGPU(d) {
		t.Skip("a CPU's kernels specialise on shapes")
	}
	for i, in := range inputs {
		in, seeds := placed(d, in), placed(d, seedsOf(f, in))
		before := kiln.ReadStats().Kernels
		Eval(withGradients(f, in, seeds, floatsAmong(in))...)
		if compiled := kiln.ReadStats().Kernels - before; i > 0 && compiled > 0 {
			t.Errorf("%d kernels were compiled for %v, after %v", compiled, in[0].Shape(), inputs[0][0].Shape())
		}
	}
}
