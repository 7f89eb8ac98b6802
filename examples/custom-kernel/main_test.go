package main

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

func Example() {
	main()
	// Output:
	// pooled:   [1.500 3.000 4.500]
	// gradient: [0.500 0.833 0.333 0.833 0.500]
}

func TestKernelsMatchTheDefinition(t *testing.T) {
	cpu, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	type sizes struct{ height, width, rows, columns int }
	cases := []sizes{{56, 56, 10, 10}, {7, 37, 3, 19}, {2, 5, 3, 17}, {6, 9, 1, 1}}
	tensortest.EachCase(t, cases, func(t *testing.T, d *kiln.Device, c sizes) {
		s, op := kiln.NewScope(0), adaptivePool{c.rows, c.columns}
		x, dy := s.Normal(kiln.F32, 2, 3, c.height, c.width), s.Normal(kiln.F32, 2, 3, c.rows, c.columns)
		tensortest.Eval(x, dy)
		y, dx := poolWithGradient(op, x.To(d), dy.To(d))
		wantY, wantDx := poolWithGradient(op, x.To(cpu.Unkerneled()), dy)
		tensortest.Close(t, "result", y, wantY, 1e-5)
		tensortest.Close(t, "gradient", dx, wantDx, 1e-5)
	})
}

func TestPoolingToALargerGrid(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		y := kiln.Apply(adaptivePool{Rows: 1, Columns: 3}, kiln.FromSlice([]float32{1, 2}, 1, 1, 1, 2).To(d))[0]
		tensortest.Close(t, "result", y, kiln.FromSlice([]float32{1, 1.5, 2}, 1, 1, 1, 3), 1e-6)
	})
}
