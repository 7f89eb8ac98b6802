package kernel_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// Each lane reverses most of a row. The run is ragged at one end as it is loaded, and at the other as it is stored.
func TestMatrixRuns(t *testing.T) {
	const rows, columns = 32, 12
	data := smallIntegers(rows*columns, 1)
	want := slices.Clone(data)
	for row := range slices.Chunk(want, columns) {
		copy(row[1:], row)
		slices.Reverse(row[1:])
	}
	eachGPU(t, func(t *testing.T, d device.Device) {
		got := make([]float32, len(data))
		err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
			k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 1}, func(kernel.Index, kernel.Value) {
				run := args[0].Plane().LoadRun(k.Lane(), k.Int(0), columns-1)
				args[1].Store(run[0], k.Lane(), k.Int(0))
				slices.Reverse(run)
				args[1].Plane().StoreRun(run, k.Lane(), k.Int(1))
			})
		}, kerneltest.In(kernel.F32, data, rows, columns), kerneltest.Out(kernel.F32, got, rows, columns))
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	})
}
