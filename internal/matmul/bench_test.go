package matmul_test

import (
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// layer returns the products of a linear layer: its forward pass, and the
// gradients of its input and its weights.
func layer(tokens, in, out int) []problem {
	return []problem{{"NT", 1, tokens, in, out}, {"NN", 1, tokens, out, in}, {"TN", 1, out, tokens, in}}
}

func benchmarked() []problem {
	problems := []problem{
		{"TT", 1, 1024, 1024, 1024},
		{"NT", 1, 1, 768, 50280}, {"NT", 1, 8, 768, 50280}, {"NN", 1, 1, 768, 50280},
		{"NN", 512, 64, 64, 64}, {"NT", 4096, 16, 16, 16},
	}
	for _, size := range [][3]int{
		{1024, 1024, 1024}, {1023, 1001, 999}, {101, 103, 97},
		{512, 256, 1160}, {512, 512, 256},
		{2048, 768, 3352}, {2048, 1536, 768}, {2048, 128, 648}, {2048, 256, 128},
	} {
		problems = append(problems, layer(size[0], size[1], size[2])...)
	}
	return problems
}

func (e element[Stored, Sum]) randomArguments(p problem) []kerneltest.Arg {
	r := rand.New(rand.NewPCG(1, 2))
	return arguments(e.dtype, e.draw(r, p.batch*p.m*p.k), e.draw(r, p.batch*p.k*p.n), make([]Stored, p.batch*p.m*p.n))
}

func measure(b *testing.B, program *kerneltest.Program, multiplyAdds int) {
	for b.Loop() {
		if err := program.Run(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(2*float64(multiplyAdds)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
}

func BenchmarkProduct(b *testing.B) { f32.benchmark(b) }

func BenchmarkBF16(b *testing.B) { bf16.benchmark(b) }

func (e element[Stored, Sum]) benchmark(b *testing.B) {
	kerneltest.EachDevice(b, func(b *testing.B, d device.Device) {
		if d.Name() == "cpu:interp" {
			b.Skip("too slow for these sizes")
		}
		for _, p := range benchmarked() {
			b.Run(p.String(), func(b *testing.B) {
				measure(b, kerneltest.Compile(b, d, p.kernel, e.randomArguments(p)...), p.batch*p.m*p.k*p.n)
			})
		}
	})
}

// BenchmarkCeiling measures multiply-adds that touch no memory.
func BenchmarkCeiling(b *testing.B) {
	const tasks, chains, steps = 64, 12, 5000
	kerneltest.EachDevice(b, func(b *testing.B, d device.Device) {
		lanes := d.Target().VectorBytes / 4
		program := kerneltest.Compile(b, d, func(k *kernel.Builder, x []*kernel.Buffer) {
			k.Parallel([]int{tasks}, func(task kernel.Index) {
				factor := x[0].Load(task[0], k.Lane())
				sums := make([]*kernel.Var, chains)
				for i := range sums {
					sums[i] = k.Var(factor)
				}
				k.For(0, steps, func(kernel.Value) {
					for _, sum := range sums {
						sum.Set(factor.MulAdd(factor, sum.Get()))
					}
				})
				for _, sum := range sums {
					x[0].Store(sum.Get(), task[0], k.Lane())
				}
			})
		}, kerneltest.Out(kernel.F32, make([]float32, tasks*lanes), tasks, lanes))
		measure(b, program, tasks*chains*steps*lanes)
	})
}

// BenchmarkBuild measures the making of the IR.
func BenchmarkBuild(b *testing.B) {
	for _, p := range append(layer(1023, 1001, 999), problem{"NT", 1, 8, 768, 3352}) {
		b.Run(p.String(), func(b *testing.B) {
			for b.Loop() {
				p.build(wideTarget)
			}
		})
	}
}
