package kiln_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestWritesThatReadEachOther(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			s := kiln.NewScope(1)
			a, b, flipped := kiln.NewVar(vectorOn(d, 1, 2)), kiln.NewVar(vectorOn(d, 3, 4)), kiln.NewVar(kiln.Arange(kiln.F32, 40).To(d))
			twin, first, total := kiln.NewVar(vectorOn(d, 0, 0)), kiln.NewVar(vectorOn(d, 0)), kiln.NewVar(vectorOn(d, 1, 1))
			f := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				oldA, oldB := s.Get(a), s.Get(b)
				s.Set(a, oldB)
				s.Set(b, oldA.Add(x))
				s.Set(twin, s.Get(b))
				s.Set(first, oldA.Slice(0, 0, 1))
				s.Set(flipped, s.Get(flipped).Flip(0))
				s.Set(total, s.Get(total).CumSum(0))
				return s.Get(b)
			})
			var last *kiln.Tensor
			for range 5 {
				last = f(s, vectorOn(d, 10))
			}
			requireValues(t, "a", a.Value(), 23, 24)
			requireValues(t, "b", b.Value(), 31, 32)
			requireValues(t, "b's twin", twin.Value(), 31, 32)
			requireValues(t, "the result", last, 31, 32)
			requireValues(t, "a's old first element", first.Value(), 21)
			requireValues(t, "the flipped vector", flipped.Value().Slice(0, 0, 2), 39, 38)
			requireValues(t, "the running sums", total.Value(), 1, 6)
		})
	})
}

func TestFailedInnerUpdateIsUndone(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		s, v := kiln.NewScope(1), kiln.NewVar(vectorOn(d, 1))
		s.Update(func(s *kiln.Scope) {
			s.Set(v, vectorOn(d, 2))
			requireError(t, func() {
				s.Update(func(s *kiln.Scope) {
					s.Set(v, vectorOn(d, 3))
					s.Set(v, vectorOn(d, 1, 2))
				})
			}, "f32[1]", "f32[2]")
			requireValues(t, "what others see", v.Value(), 1)
		})
		requireValues(t, "the variable", v.Value(), 2)
	})
}

func TestGradientFlowsThroughCompiledFunction(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		s, w := kiln.NewScope(1), kiln.NewVar(vectorOn(d, 3))
		scale := kiln.Compile(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Mul(s.Get(w)) })
		_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return scale(s, in[0]) }, vectorOn(d, 2))
		requireValues(t, "the argument's gradient", grads[0], 3)
		_, grads = s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor { return scale(s, vectorOn(d, 2)) })
		requireValues(t, "the variable's gradient", grads[0], 2)

		requireError(t, func() {
			kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor {
				return kiln.Compile(func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Mul(in[0]) })(s, vectorOn(d, 1))
			}, vectorOn(d, 2))
		}, "captures", "argument")
	})
}

// sgdStep returns a compiled training step with momentum, and its inputs.
func sgdStep(d *kiln.Device, size int) (s *kiln.Scope, train func(s *kiln.Scope, x, y *kiln.Tensor) *kiln.Tensor, x, y *kiln.Tensor) {
	s = kiln.NewScope(1).On(d)
	w, momentum := kiln.NewVar(s.Normal(kiln.F32, size, size)), kiln.NewVar(kiln.Zeros(kiln.F32, size, size).To(d))
	return s, kiln.Compile(func(s *kiln.Scope, x, y *kiln.Tensor) *kiln.Tensor {
		loss, grads := s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor { return x.MatMul(s.Get(w).T()).Sub(y).Square().Mean() })
		s.Set(momentum, s.Get(momentum).MulAdd(0.9, grads[0]))
		s.Set(w, s.Get(momentum).MulAdd(-0.01, s.Get(w)))
		return loss
	}), s.Normal(kiln.F32, 8, size), s.Normal(kiln.F32, 8, size)
}

func TestWarmStepAllocatesOnlyWhatItReturns(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		s, train, x, y := sgdStep(d, tensortest.Scaled(d, 256, 16))
		for range 64 { // the next check of the trace is at call 128
			train(s, x, y)
		}
		kiln.ResetPeak()
		train(s, x, y)
		before := kiln.ReadStats()
		// A GPU's driver allocates on the host as it likes.
		if allocations := testing.AllocsPerRun(50, func() { train(s, x, y) }); allocations > 2 && !tensortest.IsGPU(d) {
			t.Errorf("a step made %v allocations, want a tensor and its memory", allocations)
		}
		var returned int64
		if tensortest.IsGPU(d) {
			returned = 51 * 256 // there, even a loss takes a counted block
		}
		if after := kiln.ReadStats(); after.PeakBytes > before.PeakBytes+returned || after.Kernels != before.Kernels {
			t.Errorf("a warm step took memory or compiled: %+v, then %+v", before, after)
		}
	})
}

func TestUpdatesAreInPlace(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		size := tensortest.Scaled(d, 1024, 256)
		weightBytes := int64(4 * size * size)
		kiln.ResetPeak()
		before := kiln.ReadStats().LiveBytes
		s, train, x, y := sgdStep(d, size)
		for range 3 {
			train(s, x, y)
		}
		kiln.ResetPeak()
		if held := kiln.ReadStats().LiveBytes - before; held > 5*weightBytes/2 {
			t.Errorf("a weight and its momentum hold %d bytes", held)
		}
		train(s, x, y)
	})
}

func TestCompileAcceptsViewsOfPendingConstants(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		positions, swap := kiln.Arange(kiln.F32, 2), kiln.FromSlice([]float32{0, 1, 1, 0}, 2, 2).T()
		f := kiln.Compile(func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
			return x.Add(positions.ExpandDims(0)).MatMul(swap.T())
		})
		for range 4 {
			requireValues(t, "the result", f(kiln.NewScope(1), vectorOn(d, 1, 2)), 3, 1)
		}
	})
}

func TestRequireGuardsAStepThatReturnsNoLoss(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			w := kiln.NewVar(vectorOn(d, 1))
			train := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				_, grads := s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor {
					loss := s.Get(w).Mul(x).Sum()
					return loss.Require(loss.IsFinite(), "the loss is not finite")
				})
				s.Set(w, s.Get(w).Sub(grads[0]))
				return nil
			})
			train(kiln.NewScope(1), vectorOn(d, 3))
			requireError(t, func() { train(kiln.NewScope(1), vectorOn(d, 1).Div(0)) }, "not finite")
			requireValues(t, "the weight", w.Value(), -2)
		})
	})
}

func TestALargeVariableIsOverwrittenOnceNoTensorHasItsValue(t *testing.T) {
	const size = 16 << 20
	v, s := kiln.NewVar(kiln.Zeros(kiln.F32, size)), kiln.NewScope(0)
	count := kiln.Compile(func(s *kiln.Scope, _ ...*kiln.Tensor) []*kiln.Tensor {
		s.Set(v, s.Get(v).Add(1))
		return nil
	})
	kiln.ResetPeak()
	before := kiln.ReadStats().LiveBytes
	count(s)
	if grown := kiln.ReadStats().PeakBytes - before; grown > size {
		t.Errorf("the first step took %d bytes more", grown)
	}
	kept := v.Value()
	count(s)
	if then, now := kept.Max().Item(), v.Value().Min().Item(); then != 1 || now != 2 {
		t.Errorf("a value that was kept is %v and the variable is %v, want 1 and 2", then, now)
	}
}
