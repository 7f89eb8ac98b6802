package kiln_test

import (
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

// counter adds a variable that it only reads to one that it writes.
func counter(t *testing.T) (start *kiln.Device, total, stride *kiln.Var, count step) {
	start, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	start = start.Unkerneled() // so that it differs from every device under test
	total, stride = kiln.NewVar(vectorOn(start, 0, 0)), kiln.NewVar(vectorOn(start, 1, 2))
	return start, total, stride, kiln.Compile(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
		s.Set(total, s.Get(stride).MulAdd(x, s.Get(total)))
		return s.Get(total)
	})
}

func TestCompiledStepFollowsItsVariables(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		start, total, stride, count := counter(t)
		s, one := kiln.NewScope(0), kiln.Ones(kiln.F32)
		first, snapshot := count(s, one), total.Value()
		for _, to := range []*kiln.Device{d, start, d} {
			golden.Must(t, kiln.Move(to, total, stride, total))
			if got := kiln.NewVar(count(s, one)).Device(); got != to || total.Device() != to {
				t.Errorf("after a move to %s, the step ran on %s", to.Name(), got.Name())
			}
		}
		requireValues(t, "the total", total.Value(), 4, 8)
		requireValues(t, "an earlier result", first, 1, 2)
		requireValues(t, "an earlier snapshot", snapshot, 1, 2)

		s.Set(stride, vectorOn(start, 10, 20))
		if stride.Device() != d {
			t.Errorf("a write moved the variable to %s", stride.Device().Name())
		}
		requireValues(t, "the total after a write", count(s, one), 14, 28)
		golden.Fails(t, kiln.Move(d, total, nil), "variable is nil")
	})
}

func TestMovingLosesNoConcurrentStep(t *testing.T) {
	const goroutines, steps = 4, 50
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		start, total, stride, count := counter(t)
		var running sync.WaitGroup
		for range goroutines {
			running.Go(func() {
				s := kiln.NewScope(0)
				for i := range steps {
					err := kiln.Try(func() { count(s, kiln.Ones(kiln.F32)) })
					if err == nil && i%5 == 0 {
						err = kiln.Move([]*kiln.Device{d, start}[i%2], total, stride)
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
		requireValues(t, "the total", total.Value(), goroutines*steps, 2*goroutines*steps)
	})
}

func TestPrecisionIsPartOfASignature(t *testing.T) {
	f := kiln.Compile(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return s.InPrecision(x) })
	s, x := kiln.NewScope(0), kiln.Scalar(kiln.F32, 2057)
	for range 3 {
		requireValues(t, "with none", f(s, x), 2057)
		requireValues(t, "in f16", f(s.WithPrecision(kiln.F16), x), 2056)
		requireValues(t, "in bf16", f(s.WithPrecision(kiln.BF16).On(nil), x), 2064)
	}
	golden.Fails(t, kiln.Try(func() { s.WithPrecision(kiln.I32) }), "float dtype, not i32")
}
