package kernel_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// run runs a kernel function as one task.
func run(t *testing.T, d device.Device, task kerneltest.Body, args ...kerneltest.Arg) {
	t.Helper()
	err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
		k.Parallel(nil, func(kernel.Index) { task(k, args) })
	}, args...)
	if err != nil {
		t.Fatal(err)
	}
}

// accumulate describes c += a×b.
func accumulate(a, b, c *kernel.Buffer) kernel.Product {
	return kernel.Product{
		M: a.Dim(0), N: b.Dim(1), K: a.Dim(1),
		A:    func(i, p kernel.Value) kernel.Value { return a.Load(i, p) },
		B:    func(p, j kernel.Value) kernel.Value { return b.Load(p, j) },
		Init: func(i, j kernel.Value) kernel.Value { return c.Load(i, j) },
		Done: func(sum, i, j kernel.Value) { c.Store(sum, i, j) },
	}
}

func accumulated(a, b, c []float32, m, n, depth int) []float32 {
	c = slices.Clone(c)
	for i := range m * n {
		for p := range depth {
			c[i] += a[i/n*depth+p] * b[p*n+i%n]
		}
	}
	return c
}

func TestProduct(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		for _, size := range [][3]int{{1, 1, 1}, {64, 64, 9}, {13, 71, 5}, {2, 200, 3}, {40, 3, 7}, {5, 5, 0}} {
			m, n, depth := size[0], size[1], size[2]
			a, b, c := smallIntegers(m*depth, 1), smallIntegers(depth*n, 2), smallIntegers(m*n, 3)
			want := accumulated(a, b, c, m, n, depth)
			run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) { k.Product(accumulate(x[0], x[1], x[2])) },
				kerneltest.In(kernel.F32, a, m, depth), kerneltest.In(kernel.F32, b, depth, n), kerneltest.Out(kernel.F32, c, m, n))
			if !slices.Equal(c, want) {
				t.Errorf("M, N, K = %v: got %v, want %v", size, c, want)
			}
		}
	})
}

func TestProductOfTriangles(t *testing.T) {
	const n = 70
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		a, b, c := smallIntegers(n*n, 1), smallIntegers(n*n, 2), make([]float32, n*n)
		for i := range n {
			clear(a[i*n+i+1 : (i+1)*n])
		}
		want := accumulated(a, b, c, n, n, n)
		run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
			p := accumulate(x[0], x[1], x[2])
			p.Range = func(i kernel.Value, rows int) (from, to kernel.Value) { return k.Int(0), i.Add(rows) }
			p.Skip = func(i, j kernel.Value, rows, _ int) kernel.Value { return i.Add(rows).LessEqual(j) }
			k.Product(p)
		}, kerneltest.In(kernel.F32, a, n, n), kerneltest.In(kernel.F32, b, n, n), kerneltest.Out(kernel.F32, c, n, n))
		for i := range n {
			if got, want := c[i*n:][:i+1], want[i*n:][:i+1]; !slices.Equal(got, want) {
				t.Fatalf("row %d: got %v, want %v", i, got, want)
			}
		}
		if corner := c[n-4 : n]; !slices.Equal(corner, make([]float32, 4)) {
			t.Errorf("the skipped corner was computed: %v", corner)
		}
	})
}

func TestTransposed(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		for _, size := range [][2]int{{1, 1}, {32, 48}, {37, 3}, {5, 50}} {
			rows, columns := size[0], size[1]
			from, to := smallIntegers(rows*columns, 1), make([]float32, rows*columns)
			run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
				k.Transposed(rows, columns,
					func(i, j kernel.Value) kernel.Value { return x[0].Load(i, j) },
					func(v, i, j kernel.Value) { x[1].Store(v, j, i) })
			}, kerneltest.In(kernel.F32, from, rows, columns), kerneltest.Out(kernel.F32, to, columns, rows))
			for i, want := range from {
				if got := to[i%columns*rows+i/columns]; got != want {
					t.Fatalf("%v: element %d is %v, want %v", size, i, got, want)
				}
			}
		}
	})
}
