package kernel_test

import (
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

func TestStripCarriesARowPastItsSums(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		for _, width := range []int{1, 100, 2048, 3001, 9000} {
			in, out := smallIntegers(width, 1), make([]float32, width)
			err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
				k.RowsInRounds([]int{1}, width, 4, func(kernel.Index) {
					strip := k.Strip(kernel.F32, width)
					sums := k.Sums(width, kernel.F32, 2, func(i kernel.Value) []kernel.Value {
						strip.Store(x[0].Load(i), i)
						return []kernel.Value{x[0].Load(i), k.Const(kernel.F32, 1)}
					})
					k.Across(width, func(i kernel.Value) { x[1].Store(strip.Load(i).MulAdd(sums[1], sums[0]), i) })
				})
			}, kerneltest.In(kernel.F32, in, width), kerneltest.Out(kernel.F32, out, width))
			if err != nil {
				t.Fatal(err)
			}
			var sum float32
			for _, x := range in {
				sum += x
			}
			for i, x := range in {
				if want := x*float32(width) + sum; out[i] != want {
					t.Fatalf("element %d of %d is %v, want %v", i, width, out[i], want)
				}
			}
		}
	})
}
