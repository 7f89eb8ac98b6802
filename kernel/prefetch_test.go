package kernel_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

func TestProductRunsEachStepOnce(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		const m, n, depth = 23, 71, 2
		for _, steps := range []int{1, 7, 100} {
			runs := make([]float32, steps)
			run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
				p := accumulate(x[0], x[1], x[2])
				p.Steps, p.Meanwhile = steps, func(step kernel.Value) { x[3].Store(x[3].Load(step).Add(1), step) }
				k.Product(p)
			}, kerneltest.In(kernel.F32, smallIntegers(m*depth, 1), m, depth), kerneltest.In(kernel.F32, smallIntegers(depth*n, 2), depth, n),
				kerneltest.Out(kernel.F32, smallIntegers(m*n, 3), m, n), kerneltest.Out(kernel.F32, runs, steps))
			if !slices.Equal(runs, slices.Repeat([]float32{1}, steps)) {
				t.Errorf("the steps ran %v times", runs)
			}
		}
	})
}

func TestPrefetchingASinkNeitherStoresNorFails(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		data := []float32{1, 2, 3}
		run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
			sink := k.Sink(kerneltest.Op, kernel.F32, []int{3}, func(v kernel.Value, at kernel.Index) {
				k.Check(v.Greater(0), "not positive")
				x[0].Store(v, at...)
			})
			k.For(-2, 6, func(i kernel.Value) { sink.Prefetch(i) })
			sink.Store(k.Const(kernel.F32, 9), k.Int(1))
		}, kerneltest.Out(kernel.F32, data, 3))
		if want := []float32{1, 9, 3}; !slices.Equal(data, want) {
			t.Errorf("got %v, want %v", data, want)
		}
	})
}
