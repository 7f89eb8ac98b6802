package kiln_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/kernel"
)

// growth has the outputs a*exp(x) and exp(x)+b, and saves exp(x). Its b may be nil.
type growth struct{}

func (growth) Saved() int { return 1 }

func (growth) Define(in []*kiln.Tensor) []*kiln.Tensor {
	e := in[0].Exp()
	if in[2] == nil {
		return []*kiln.Tensor{in[1].Mul(e), e, e}
	}
	return []*kiln.Tensor{in[1].Mul(e), e.Add(in[2]), e}
}

func (growth) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(in[0].Shape(), func(at kernel.Index) {
		e := in[0].Load(at...).Exp()
		out[0].Store(in[1].Load(at...).Mul(e), at...)
		out[2].Store(e, at...)
		if in[2] != nil {
			e = e.Add(in[2].Load(at...))
		}
		out[1].Store(e, at...)
	})
}

// growthByRule writes its gradient with tensor ops.
type growthByRule struct{ growth }

// lastBackward holds what the latest backward rule or kernel was asked for:
// each input's gradient, and then whether each output has one.
var lastBackward []bool

func (growthByRule) Backward(b *kiln.Backward) []*kiln.Tensor {
	lastBackward = append(slices.Clone(b.Wanted), b.Grads[0] != nil, b.Grads[1] != nil)
	e, g := b.Saved[0], slices.Clone(b.Grads)
	for i := range g {
		if g[i] == nil {
			g[i] = kiln.Zeros(e.DType(), e.Shape()...)
		}
	}
	return []*kiln.Tensor{g[0].MulAdd(b.Inputs[1], g[1]).Mul(e), g[0].Mul(e), g[1]}
}

// growthByKernel writes its gradient as a kernel.
type growthByKernel struct{ growth }

func (growthByKernel) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	lastBackward = nil
	for _, buffer := range slices.Concat(b.InGrad, b.OutGrad) {
		lastBackward = append(lastBackward, buffer != nil)
	}
	k.Each(b.In[0].Shape(), func(at kernel.Index) {
		e := b.Saved[0].Load(at...)
		g := []kernel.Value{k.Const(e.DType(), 0), k.Const(e.DType(), 0)}
		for i, buffer := range b.OutGrad {
			if buffer != nil {
				g[i] = buffer.Load(at...)
			}
		}
		for i, grad := range []kernel.Value{g[0].MulAdd(b.In[1].Load(at...), g[1]).Mul(e), g[0].Mul(e), g[1]} {
			if b.InGrad[i] != nil {
				b.InGrad[i].Store(grad, at...)
			}
		}
	})
}

func TestCustomOpGradients(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		// At x = 0, exp(x) is 1, so every derivative is a small whole number.
		x, a, b := vectorOn(d, 0, 0), vectorOn(d, 2, 3), vectorOn(d, 5, 7)
		for _, op := range []kiln.Op{growth{}, growthByRule{}, growthByKernel{}} {
			out, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor { return kiln.Apply(op, in...) },
				[]*kiln.Tensor{x, a, b}, []*kiln.Tensor{vectorOn(d, 1, 10), vectorOn(d, 100, 100)})
			requireValues(t, "the outputs", kiln.Concat(0, out...), 2, 3, 6, 8)
			requireValues(t, "the gradients", kiln.Concat(0, grads...), 102, 130, 1, 10, 100, 100)

			lastBackward = nil
			_, grads = kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Apply(op, x, in[0], nil)[0].Sum() }, a)
			requireValues(t, "the gradient of a alone", grads[0], 1, 1)
			if want := []bool{false, true, false, true, false}; op != (growth{}) && !slices.Equal(lastBackward, want) {
				t.Errorf("%T was asked for %v, want %v", op, lastBackward, want)
			}

			// The saved exp(x) must not pass for a constant.
			_, grads = kiln.Grad(func(outer []*kiln.Tensor) *kiln.Tensor {
				_, first := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Apply(op, in[0], outer[1], b)[0].Sum() }, outer[0])
				return first[0].Sum()
			}, x, a)
			requireValues(t, "the second derivatives", kiln.Concat(0, grads...), 2, 3, 1, 1)
		}
	})
}

func TestOutputsOfOneOpAreEvaluatedTogether(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		out := kiln.Apply(growth{}, vectorOn(d, 0), vectorOn(d, 2), vectorOn(d, 5))
		requireValues(t, "the first output", out[0].Add(1), 3)
		before := kiln.ReadStats().Launches
		requireValues(t, "the second output", out[1], 6)
		if launches := kiln.ReadStats().Launches - before; launches != 0 {
			t.Errorf("the second output took %d launches", launches)
		}
	})
}

// straightThrough rounds, with the gradient of doing nothing. It has no kernel.
type straightThrough struct{ Misshapen bool }

func (straightThrough) Define(in []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{in[0].Round()} }

func (op straightThrough) Backward(b *kiln.Backward) []*kiln.Tensor {
	if op.Misshapen {
		return []*kiln.Tensor{b.Grads[0].Sum()}
	}
	return b.Grads
}

func TestRuleWithoutKernel(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		grad := func(op kiln.Op) (*kiln.Tensor, []*kiln.Tensor) {
			return kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Apply(op, in[0])[0].Square().Sum() }, vectorOn(d, 1.2, 2.7))
		}
		value, grads := grad(straightThrough{})
		requireValues(t, "the value", value, 10)
		requireValues(t, "the gradient", grads[0], 2, 6)
		requireError(t, func() { grad(straightThrough{Misshapen: true}) }, "straightThrough", "f32[]", "f32[2]")
	})
}

// scaled is defined as its input, and its kernel computes something else.
type scaled struct{ Times, Plus int }

func (scaled) Define(in []*kiln.Tensor) []*kiln.Tensor { return in }

func (op scaled) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(in[0].Shape(), func(at kernel.Index) { out[0].Store(in[0].Load(at...).Mul(op.Times).Add(op.Plus), at...) })
}

type outerScaled = scaled

func TestKernelsOfOneNameAreKeptApart(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		type scaled struct{ outerScaled } // the same name and fields as its namesake
		for _, dt := range []kiln.DType{kiln.F32, kiln.I32, kiln.F64} {
			x := vectorOn(d, 1, 2).Cast(dt)
			tripled, shifted := kiln.Apply(outerScaled{3, 0}, x)[0], kiln.Apply(outerScaled{1, 7}, x)[0]
			requireValues(t, "both in one plan", kiln.Concat(0, tripled, shifted), 3, 6, 8, 9)
			requireValues(t, "x*3", kiln.Apply(outerScaled{3, 0}, x)[0], 3, 6)
			requireValues(t, "x+7", kiln.Apply(scaled{outerScaled{1, 7}}, x)[0], 8, 9)
		}
		requireValues(t, "the definition", kiln.Apply(outerScaled{3, 0}, vectorOf[float32](1, 2).To(d.Unkerneled()))[0], 1, 2)
	})
}

type mutable struct {
	scaled
	Factor *int
}

func TestOpsMustBePlainData(t *testing.T) {
	requireError(t, func() { kiln.Apply(&scaled{}, vector(1)) }, "apply", "*kiln_test.scaled")
	requireError(t, func() { kiln.Apply(mutable{}, vector(1)) }, "apply", "kiln_test.mutable")
}

// stray loads or stores at an offset from its position.
type stray struct{ Load, Store int }

func (stray) Define(in []*kiln.Tensor) []*kiln.Tensor { return in }

func (op stray) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(in[0].Shape(), func(at kernel.Index) { out[0].Store(in[0].Load(at[0].Add(op.Load)), at[0].Add(op.Store)) })
}

func TestUsersKernelsAreBoundsChecked(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x := kiln.FromSlice(make([]float32, 100)).To(d.Guarded())
		for _, op := range []stray{{1, 0}, {-1, 0}, {0, 1}, {0, -1}, {1 << 31, 0}, {0, 1 << 40}} {
			requireError(t, func() { kiln.Apply(op, x)[0].Bytes() }, "stray", "out of range", "[100]")
		}
	})
}

// sorted sorts bytes with a host call, which fails on a zero.
type sorted struct{}

func (sorted) Define(in []*kiln.Tensor) []*kiln.Tensor { return in }

func (sorted) ReadsOnce(int) bool { return true }

func (sorted) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Host(in, out, func(memory [][]byte) error {
		if slices.Contains(memory[0], 0) {
			return errors.New("found a zero")
		}
		copy(memory[1], memory[0])
		slices.Sort(memory[1])
		return nil
	})
}

func TestHostCallBetweenKernels(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x := kiln.FromSlice([]uint8{3, 1, 2}).To(d)
		requireValues(t, "the result", kiln.Apply(sorted{}, x.Mul(2))[0].Add(1), 3, 5, 7)
		requireError(t, func() { kiln.Apply(sorted{}, x.Sub(1))[0].Bytes() }, "sorted", "found a zero")
	})
}
