package kernel_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// Each element of a view is multiplied by 1 if it is the first of its pair, and
// by 256 if it is the second.
func TestPairsOfViews(t *testing.T) {
	const side = 14
	numbers := make([]uint16, side*side)
	for i := range numbers {
		numbers[i] = uint16(math.Float32bits(float32(i)) >> 16)
	}
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		for _, v := range []struct{ offset, rowStride, stride, columns int }{
			{0, side, 1, side}, {4 * side, -side, 1, 6}, // in place
			{1, side, 1, 6}, {0, 7, 1, 6}, {0, side, 1, 5}, // misaligned or ragged
			{0, 1, side, side}, {3, 2, 3, 7}, {0, side, 1, 1},
		} {
			const rows = 5
			pairs := (v.columns + 1) / 2
			got, want := make([]float32, rows*pairs), make([]float32, rows*pairs)
			for i := range rows {
				for j := range v.columns {
					want[i*pairs+j/2] += float32((v.offset + i*v.rowStride + j*v.stride) << (j % 2 * 8))
				}
			}
			err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
				paired := k.Source("view", kernel.BF16, []int{rows, v.columns}, func(at kernel.Index) kernel.Value {
					return x[0].Load(at[0].Mul(v.rowStride).Add(at[1].Mul(v.stride)).Add(v.offset))
				}).Pairs(-1)
				k.Each(paired.Shape(), func(at kernel.Index) {
					weights := k.Pair(k.Const(kernel.F32, 1), k.Const(kernel.F32, 256.25))
					x[1].Store(paired.Load(at...).MulAddPairs(weights, k.Const(kernel.F32, 0)), at...)
				})
			}, kerneltest.In(kernel.BF16, numbers, len(numbers)), kerneltest.Out(kernel.F32, got, rows, pairs))
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("%+v: got %v and the error %v, want %v", v, got, err, want)
			}
		}
	})
}
