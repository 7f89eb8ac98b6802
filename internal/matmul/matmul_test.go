package matmul_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/internal/matmul"
	"github.com/kiln/kiln/kernel"
)

// problem is a batch of products. Its layout has a letter for each operand:
// N if it lies by rows, and T if it is the transpose of what is in memory.
type problem struct {
	layout         string
	batch, m, k, n int
}

var layouts = []string{"NN", "NT", "TN", "TT"}

func (p problem) String() string {
	return fmt.Sprintf("%s_%dx%dx%dx%d", p.layout, p.batch, p.m, p.k, p.n)
}

// view presents a flat buffer as a batch of matrices.
func (p problem) view(k *kernel.Builder, x *kernel.Buffer, layout byte, rows, columns int) *kernel.Buffer {
	if layout == 'N' {
		return x.Reshape(p.batch, rows, columns)
	}
	x = x.Reshape(p.batch, columns, rows)
	return k.Source("transpose", x.DType(), []int{p.batch, rows, columns}, func(at kernel.Index) kernel.Value {
		return x.Load(at[0], at[2], at[1])
	})
}

func (p problem) multiply(k *kernel.Builder, a, b, c *kernel.Buffer) {
	matmul.Kernel(k, p.view(k, a, p.layout[0], p.m, p.k), p.view(k, b, p.layout[1], p.k, p.n), c.Reshape(p.batch, p.m, p.n))
}

func (p problem) kernel(k *kernel.Builder, x []*kernel.Buffer) { p.multiply(k, x[0], x[1], x[2]) }

func arguments[T any](t kernel.DType, a, b, c []T) []kerneltest.Arg {
	return []kerneltest.Arg{kerneltest.In(t, a, len(a)), kerneltest.In(t, b, len(b)), kerneltest.Out(t, c, len(c))}
}

// element says how Go stores, draws and computes with one dtype.
type element[Stored, Sum comparable] struct {
	dtype  kernel.DType
	random func(*rand.Rand) Stored
	mulAdd func(a, b Stored, sum Sum) Sum
	round  func(Sum) Stored
}

func (e element[Stored, Sum]) draw(r *rand.Rand, n int) []Stored {
	values := make([]Stored, n)
	for i := range values {
		values[i] = e.random(r)
	}
	return values
}

// check compares the kernel with a plain loop, bit for bit. The kernel adds to
// its output, so an element that it stores twice or never is wrong.
func (e element[Stored, Sum]) check(t *testing.T, d device.Device, p problem) {
	t.Helper()
	r := rand.New(rand.NewPCG(1, 2))
	a, b, c := e.draw(r, p.batch*p.m*p.k), e.draw(r, p.batch*p.k*p.n), make([]Stored, p.batch*p.m*p.n)
	err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
		p.multiply(k, x[0], x[1], k.Sink("add", e.dtype, x[2].Shape(), func(v kernel.Value, at kernel.Index) {
			x[2].Store(x[2].Load(at...).Add(v), at...)
		}))
	}, arguments(e.dtype, a, b, c)...)
	if err != nil {
		t.Fatalf("%v %v: %v", e.dtype, p, err)
	}
	for flat, got := range c {
		batch, i, j := flat/p.n/p.m, flat/p.n%p.m, flat%p.n
		var sum Sum
		for at := range p.k {
			if e.dtype == kernel.BF16 && d.Target().DotPairs && at^1 < p.k {
				at ^= 1 // the second of each pair comes first
			}
			sum = e.mulAdd(a[offset(p.layout[0], p.m, p.k, batch, i, at)], b[offset(p.layout[1], p.k, p.n, batch, at, j)], sum)
		}
		if want := e.round(sum); got != want {
			t.Fatalf("%v %v: element (%d, %d, %d) is %v, want %v", e.dtype, p, batch, i, j, got, want)
		}
	}
}

func offset(layout byte, rows, columns, batch, i, j int) int {
	if layout == 'T' {
		return (batch*columns+j)*rows + i
	}
	return (batch*rows+i)*columns + j
}

func same[T any](x T) T { return x }

// Inputs are multiples of 2^-15 below 1, so float64 holds a product plus a sum
// exactly, and the one rounding to float32 is that of a fused multiply-add.
var f32 = element[float32, float32]{
	dtype:  kernel.F32,
	random: func(r *rand.Rand) float32 { return float32(r.IntN(1<<16)-1<<15) / (1 << 15) },
	mulAdd: func(a, b, sum float32) float32 { return float32(float64(a)*float64(b) + float64(sum)) },
	round:  same[float32],
}

var f64 = element[float64, float64]{kernel.F64, (*rand.Rand).NormFloat64, math.FMA, same[float64]}

var bf16 = element[uint16, float32]{
	dtype:  kernel.BF16,
	random: func(r *rand.Rand) uint16 { return uint16(math.Float32bits(f32.random(r)) >> 16) },
	mulAdd: func(a, b uint16, sum float32) float32 {
		return f32.mulAdd(math.Float32frombits(uint32(a)<<16), math.Float32frombits(uint32(b)<<16), sum)
	},
	round: func(sum float32) uint16 { return uint16(math.RoundToEven(float64(math.Float32bits(sum)) / (1 << 16))) },
}

func integers[T uint8 | int32 | int64](t kernel.DType) element[T, T] {
	return element[T, T]{t, func(r *rand.Rand) T { return T(r.Uint64()) }, func(a, b, sum T) T { return a*b + sum }, same[T]}
}

func TestRandomShapes(t *testing.T) {
	checks := []func(*testing.T, device.Device, problem){
		f32.check, f32.check, f32.check, f64.check, bf16.check,
		integers[uint8](kernel.U8).check, integers[int32](kernel.I32).check, integers[int64](kernel.I64).check,
	}
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		r := rand.New(rand.NewPCG(3, 4))
		extent := func() int { return 1 + r.IntN(2<<r.IntN(7)) }
		for _, check := range slices.Repeat(checks, 30) {
			check(t, d, problem{layouts[r.IntN(4)], 1 + r.IntN(3), extent(), extent(), extent()})
		}
	})
}

func TestShapesOfManyBlocks(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		for _, layout := range layouts {
			for _, size := range [][3]int{{31, 2501, 83}, {1100, 19, 37}, {23, 35, 1203}, {131, 530, 150}, {1, 1100, 700}, {900, 300, 3}} {
				f32.check(t, d, problem{layout, 1, size[0], size[1], size[2]})
			}
			for _, size := range [][3]int{{97, 1061, 19}, {34, 2200, 20}, {2, 300, 70}} {
				bf16.check(t, d, problem{layout, 2, size[0], size[1], size[2]})
			}
			f64.check(t, d, problem{layout, 1, 101, 523, 43})
		}
	})
}

func TestEmptyShapes(t *testing.T) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		for _, p := range []problem{{"NN", 0, 3, 4, 5}, {"NT", 2, 0, 4, 5}, {"TN", 2, 3, 4, 0}, {"TT", 2, 3, 0, 5}} {
			c := slices.Repeat([]float32{1}, p.batch*p.m*p.n)
			args := arguments(kernel.F32, make([]float32, p.batch*p.m*p.k), make([]float32, p.batch*p.k*p.n), c)
			if err := kerneltest.Run(t, d, p.kernel, args...); err != nil || slices.Contains(c, 1) {
				t.Errorf("%v: got %v and the error %v, want zeros", p, c, err)
			}
		}
	})
}

var wideTarget = ir.Target{VectorBytes: 64, Registers: 31}

func (p problem) build(target ir.Target) *ir.Program {
	return kernel.Build("matmul", target, []ir.Arg{
		{DType: kernel.F32, Shape: []int{p.batch * p.m * p.k}, ReadOnly: true},
		{DType: kernel.F32, Shape: []int{p.batch * p.k * p.n}, ReadOnly: true},
		{DType: kernel.F32, Shape: []int{p.batch * p.m * p.n}},
	}, p.kernel)
}

func TestKernelsAreLean(t *testing.T) {
	for _, p := range append(benchmarked(), layer(100_000, 30_001, 50_000)...) {
		program := p.build(wideTarget)
		code := program.Phases[0].Kernel
		if len(program.Phases) != 1 || len(program.Temps) > 0 || code.LocalBytes > 1<<20 || code.Count > 2500 {
			t.Errorf("%v: %d launches, %d temporaries, %d local bytes and %d instructions",
				p, len(program.Phases), len(program.Temps), code.LocalBytes, code.Count)
		}
		ir.Walk(code.Body, func(in *ir.Instr) {
			if in.Op == ir.Fault || in.Op == ir.Gather || in.Op == ir.Scatter {
				t.Errorf("%v: the kernel has a %v", p, in.Op)
			}
		})
	}
}

// withWorkers is a CPU that claims some number of threads.
type withWorkers struct {
	device.Device
	workers int
}

func (d withWorkers) Target() ir.Target {
	t := d.Device.Target()
	t.Workers = d.workers
	return t
}

func eachWorkerCount(t *testing.T, test func(t *testing.T, d device.Device)) {
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		if d.Target().GPU {
			t.Skip("a GPU has no workers")
		}
		for _, workers := range []int{1, 16} {
			test(t, withWorkers{d, workers})
		}
	})
}

func TestBitsDoNotDependOnWorkers(t *testing.T) {
	eachWorkerCount(t, func(t *testing.T, d device.Device) {
		f32.check(t, d, problem{"NT", 1, 1001, 70, 37})
		f32.check(t, d, problem{"NN", 1, 203, 33, 150})
	})
}

func TestSegmentsAreAddedInOrder(t *testing.T) {
	const segments, length = 7, 67
	eachWorkerCount(t, func(t *testing.T, d device.Device) {
		for _, layout := range []string{"TN", "NT"} {
			p, r := problem{layout, 1, 45, segments * length, 33}, rand.New(rand.NewPCG(1, 2))
			a, b, c := f32.draw(r, p.m*p.k), f32.draw(r, p.k*p.n), make([]float32, p.m*p.n)
			err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
				matmul.OverBatch(k, p.view(k, x[0], layout[0], p.m, p.k), p.view(k, x[1], layout[1], p.k, p.n), x[2].Reshape(1, p.m, p.n))
			}, arguments(kernel.F32, a, b, c)...)
			if err != nil {
				t.Fatal(err)
			}
			for flat, got := range c {
				var want, chain float32
				for at := range p.k {
					x, y := a[offset(layout[0], p.m, p.k, 0, flat/p.n, at)], b[offset(layout[1], p.k, p.n, 0, at, flat%p.n)]
					if chain = f32.mulAdd(x, y, chain); (at+1)%length == 0 {
						want, chain = want+chain, 0
					}
				}
				if got != want {
					t.Fatalf("%v: element %d is %v, want %v", p, flat, got, want)
				}
			}
		}
	})
}
