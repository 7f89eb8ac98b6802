package kernel_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// Only the first rows of a large array are written. Those of the other outputs begin at other
// places in their cache lines.
func TestStreamStoresRowsOfAnyAlignment(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		const rows, width, largeRows = 33, 403, 5_500
		large, shifted, narrow := make([]float32, largeRows*width), make([]float32, rows*width+1), make([]uint16, rows*width)
		run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
			k.For(0, rows, func(row kernel.Value) {
				x[0].Stream(kernel.Index{row, k.Int(0)}, width, func(i kernel.Value) {
					number := row.Mul(width).Add(i)
					x[0].Store(number, row, i)
					x[1].Store(number, number.Add(1))
					x[2].Store(number.Cast(kernel.I32).ShiftLeft(16).FromBits(), row, i)
				})
			})
		}, kerneltest.Out(kernel.F32, large, largeRows, width), kerneltest.Out(kernel.F32, shifted, len(shifted)), kerneltest.Out(kernel.BF16, narrow, rows, width))
		for i := range rows * width {
			if large[i] != float32(i) || shifted[i+1] != float32(i) || narrow[i] != uint16(i) {
				t.Fatalf("element %d is stored as %v, %v and %v", i, large[i], shifted[i+1], narrow[i])
			}
		}
		if slices.Max(large[rows*width:]) != 0 {
			t.Error("later rows were written")
		}
	})
}
