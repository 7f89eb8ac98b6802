package kiln_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/kernel"
)

func TestUnreadAverageDoesNotKeepOldWeights(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			s, w := kiln.NewScope(1), kiln.NewVar(kiln.Zeros(kiln.F32, 1<<20).To(d))
			train := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				s.Set(w, s.Get(w).Add(x))
				return nil
			})
			total := vectorOn(d, 0)
			kiln.ResetPeak()
			start := kiln.ReadStats().LiveBytes
			for range 150 {
				train(s, vectorOn(d, 1))
				total = total.Add(w.Value().Slice(0, 0, 1))
			}
			if peak := kiln.ReadStats().PeakBytes - start; peak > 400<<20 {
				t.Errorf("summing from 600 MiB of weights took %d MiB", peak>>20)
			}
			requireValues(t, "the total", total, 150*151/2)
		})
	})
}

func TestUnreadTotalDoesNotKeepEveryPass(t *testing.T) {
	const passes, depth = 2000, 100
	total, before := vector(0), liveHeap()
	for range passes {
		h := vector(0)
		for range depth {
			h = h.Add(1)
		}
		total = total.Add(h)
	}
	if grown := liveHeap() - before; grown > 40<<20 {
		t.Errorf("live memory grew by %d MiB", grown>>20)
	}
	requireValues(t, "the total", total, passes*depth)
}

// countedOp adds one, and counts how often its kernel is built.
type countedOp struct{}

var countedBuilds int

func (countedOp) Define(in []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{in[0].Add(1)} }

func (countedOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	countedBuilds++
	k.Each(in[0].Shape(), func(at kernel.Index) { out[0].Store(in[0].Load(at...).Add(1), at...) })
}

func TestUnrolledLoopBuildsItsKernelOnce(t *testing.T) {
	h := vector(0, 1)
	countedBuilds = 0
	for range 100 {
		h = kiln.Apply(countedOp{}, h)[0]
	}
	requireValues(t, "the result", h, 100, 101)
	if countedBuilds > 1 {
		t.Errorf("the kernel was built %d times", countedBuilds)
	}
}
