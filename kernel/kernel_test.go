package kernel_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// expect runs a kernel function from one vector to another on every device.
func expect(t *testing.T, in, want []float32, body func(k *kernel.Builder, in, out *kernel.Buffer)) {
	t.Helper()
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		got := make([]float32, len(want))
		err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) { body(k, x[0], x[1]) },
			kerneltest.In(kernel.F32, in, len(in)), kerneltest.Out(kernel.F32, got, len(got)))
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	})
}

// The gradient of adaptive pooling is a scatter in Go, and a gather with a loop
// of its own length for each lane in the kernel.
func TestLoopsThatVaryAcrossLanes(t *testing.T) {
	for _, size := range [][2]int{{56, 10}, {7, 20}, {37, 37}, {5, 1}} {
		n, pools := size[0], size[1]
		grad, want := smallIntegers(pools, 1), make([]float32, n)
		for o, g := range grad {
			from, to := o*n/pools, ((o+1)*n+pools-1)/pools
			for i := from; i < to; i++ {
				want[i] += g / float32(to-from)
			}
		}
		expect(t, grad, want, func(k *kernel.Builder, grad, out *kernel.Buffer) {
			window := func(i kernel.Value, n, m int) (from, to kernel.Value) {
				return i.Mul(m).Div(n), i.Add(1).Mul(m).Add(n - 1).Div(n)
			}
			k.Each(out.Shape(), func(at kernel.Index) {
				sum := k.Var(k.Const(kernel.F32, 0))
				first, end := window(at[0], n, pools)
				k.For(first, end, func(o kernel.Value) {
					from, to := window(o, pools, n)
					sum.Set(sum.Get().Add(grad.Load(o).Div(to.Sub(from).Cast(kernel.F32))))
				})
				out.Store(sum.Get(), at...)
			})
		})
	}
}

func TestConditionsThatVaryAcrossLanes(t *testing.T) {
	in := smallIntegers(45, 2)
	want := make([]float32, len(in))
	for i, x := range in {
		if x > 0 {
			if want[i] = x; i%3 == 0 {
				want[i] = -x
			}
		}
	}
	expect(t, in, want, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Each(out.Shape(), func(at kernel.Index) {
			x := in.Load(at...)
			k.If(x.Greater(0), func() {
				y := k.Var(x)
				k.If(at[0].Mod(3).Equal(0), func() { y.Set(x.Neg()) })
				out.Store(y.Get(), at...)
			})
		})
	})
}

func TestFoldHasOneOrderOnEveryDevice(t *testing.T) {
	for _, n := range []int{0, 1, 31, 32, 1003} {
		in := make([]float32, n)
		var partial [32]float32
		for i := range in {
			in[i] = float32(math.Sin(float64(i)))
			partial[i%32] += in[i]
		}
		for half := 16; half > 0; half /= 2 {
			for i := range half {
				partial[i] += partial[i+half]
			}
		}
		expect(t, in, partial[:1], func(k *kernel.Builder, in, out *kernel.Buffer) {
			k.Parallel(nil, func(kernel.Index) {
				add := func(a, b kernel.Value) kernel.Value { return a.Add(b) }
				out.Store(k.Fold(n, k.Const(kernel.F32, 0), add, func(i kernel.Value) kernel.Value { return in.Load(i) }), k.Int(0))
			})
		})
	}
}

func TestParamLetsExtentsShareAKernel(t *testing.T) {
	copyAll := func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Parallel(nil, func(kernel.Index) {
			k.Across(k.Param(in.Dim(0)), func(i kernel.Value) { out.Store(in.Load(i), i) })
		})
	}
	keys := map[string]bool{}
	for _, n := range []int{37, 64, 1000} {
		expect(t, smallIntegers(n, 1), smallIntegers(n, 1), copyAll)
		keys[buildFor(n, copyAll).Phases[0].Kernel.Key()] = true
	}
	if len(keys) != 1 {
		t.Errorf("three extents made %d kernels", len(keys))
	}
}

// buildFor builds a kernel function from one vector of n floats to another.
func buildFor(n int, body func(k *kernel.Builder, in, out *kernel.Buffer)) *ir.Program {
	args := []ir.Arg{{DType: kernel.F32, Shape: []int{n}, ReadOnly: true}, {DType: kernel.F32, Shape: []int{n}}}
	return kernel.Build(kerneltest.Op, ir.Target{VectorBytes: 64, Registers: 31}, args, func(k *kernel.Builder, x []*kernel.Buffer) {
		body(k, x[0], x[1])
	})
}

func TestHostSeesThroughHooks(t *testing.T) {
	expect(t, []float32{1, 2, 3}, []float32{7, 5, 3}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		doubled := k.Source("double", kernel.U8, in.Shape(), func(at kernel.Index) kernel.Value { return in.Load(at...).Mul(2) })
		plusOne := k.Sink("add", kernel.U8, out.Shape(), func(v kernel.Value, at kernel.Index) { out.Store(v.Add(1), at...) })
		k.Host([]*kernel.Buffer{doubled}, []*kernel.Buffer{plusOne}, func(memory [][]byte) error {
			copy(memory[1], memory[0])
			slices.Reverse(memory[1])
			return nil
		})
	})
}

func TestHostErrorFailsTheOp(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		err := kerneltest.Run(t, d, func(k *kernel.Builder, _ []*kernel.Buffer) {
			k.Host(nil, nil, func([][]byte) error { return errors.ErrUnsupported })
		})
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want the host's error", err)
		}
	})
}

func TestSinkRoundsToItsType(t *testing.T) {
	// A bf16 has eight significant bits, and ties go to even.
	expect(t, []float32{257, 259, 1.5}, []float32{256, 260, 1.5}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		sink := k.Sink("round", kernel.BF16, out.Shape(), func(v kernel.Value, at kernel.Index) { out.Store(v, at...) })
		k.Each(out.Shape(), func(at kernel.Index) { sink.Store(in.Load(at...), at...) })
	})
}

func TestBuffersDescribeTheirLoads(t *testing.T) {
	buildFor(32*48, func(k *kernel.Builder, in, _ *kernel.Buffer) {
		dense := in.Reshape(32, 48)
		swapped := k.Source("swap", kernel.F32, []int{48, 32}, func(at kernel.Index) kernel.Value { return dense.Load(at[1], at[0]) })
		negated := k.Source("neg", kernel.F32, dense.Shape(), func(at kernel.Index) kernel.Value { return dense.Load(at...).Neg() })
		for name, c := range map[string]struct {
			*kernel.Buffer
			want [3]bool
		}{
			"dense":   {dense, [3]bool{false, true, true}},
			"swapped": {swapped, [3]bool{true, false, true}},
			"negated": {negated, [3]bool{false, true, false}},
		} {
			if got := [3]bool{c.Contiguous(0), c.Contiguous(1), c.Plain()}; got != c.want {
				t.Errorf("%s: contiguous along each axis, and plain: got %v, want %v", name, got, c.want)
			}
		}
	})
}

// Each round shifts all elements along, which takes two launches, and adds its number.
func TestRepeatRunsItsLaunchesInTurn(t *testing.T) {
	expect(t, []float32{10, 20, 30}, []float32{26, 36, 16}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		state, shifted := k.Temp(kernel.F32, 3), k.Temp(kernel.F32, 3)
		each := func(body func(i kernel.Value)) { k.Each([]int{3}, func(at kernel.Index) { body(at[0]) }) }
		each(func(i kernel.Value) { state.Store(in.Load(i), i) })
		for _, rounds := range []int{0, 1, 3} {
			k.Repeat(rounds, func() {
				each(func(i kernel.Value) { shifted.Store(state.Load(i.Add(1).Mod(3)), i) })
				each(func(i kernel.Value) { state.Store(k.Round().Cast(kernel.F32).MulAdd(2, shifted.Load(i)), i) })
			})
		}
		each(func(i kernel.Value) { out.Store(state.Load(i), i) })
	})
}
