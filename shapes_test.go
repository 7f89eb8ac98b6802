package kiln_test

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/kernel"
)

// madeBy returns how many plans and kernels work makes.
func madeBy(work func()) (plans, kernels int64) {
	before := kiln.ReadStats()
	work()
	after := kiln.ReadStats()
	return after.Plans - before.Plans, after.Kernels - before.Kernels
}

func TestNewOffsetsMakeNoPlan(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		const columns = 101
		x, ones := kiln.Arange(kiln.F32, 2*columns).Reshape(2, columns).To(d), kiln.Ones(kiln.F32, 3, 1).To(d)
		tensortest.Eval(x, ones)
		visit := func(start int) {
			sum := float32(3*start + 3)
			requireValues(t, "the sums", x.Slice(1, start, start+3).MatMul(ones), sum, sum+3*columns)
		}
		visit(1)
		if plans, kernels := madeBy(func() {
			for start := 2; start+3 <= columns; start++ {
				visit(start)
			}
		}); plans+kernels != 0 {
			t.Errorf("new offsets made %d plans and %d kernels", plans, kernels)
		}
	})
}

func TestShortRaggedRowsShareAGPUsKernels(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		r := rand.New(rand.NewPCG(1, 2))
		rows := func(n int) []*kiln.Tensor { return []*kiln.Tensor{tensortest.Normal(r, 3, n).Cast(kiln.F32)} }
		softmax := func(in []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{in[0].Softmax(1)} }
		tensortest.CompilesOnce(t, d, softmax, rows(131), rows(150), rows(203))
	})
}

func TestUnrolledLoopSharesItsKernels(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		const steps, mostKernels = 100, 24
		r := rand.New(rand.NewPCG(1, 2))
		x, dy := tensortest.Normal(r, 3, steps, 5).Cast(kiln.F32).To(d), tensortest.Normal(r, 3, steps, 5).Cast(kiln.F32).To(d)
		tensortest.Eval(x, dy)
		var y, dx []*kiln.Tensor
		if _, kernels := madeBy(func() {
			y, dx = kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
				sums := []*kiln.Tensor{in[0].Index(1, 0)}
				for i := 1; i < steps; i++ {
					sums = append(sums, sums[i-1].Add(in[0].Index(1, i)))
				}
				return []*kiln.Tensor{kiln.Stack(1, sums...)}
			}, []*kiln.Tensor{x}, []*kiln.Tensor{dy})
			tensortest.Eval(y[0], dx[0])
		}); kernels > mostKernels {
			t.Errorf("%d steps compiled %d kernels", steps, kernels)
		}
		tensortest.Close(t, "the sums", y[0], tensortest.OnHost(x).CumSum(1), 1e-5)
		tensortest.Close(t, "their gradient", dx[0], tensortest.OnHost(dy).Flip(1).CumSum(1).Flip(1), 1e-5)
	})
}

func heldBytes() int64 {
	kiln.FreeHostMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc) + kiln.ReadStats().LiveBytes
}

func TestNewShapesTakeFlatMemory(t *testing.T) {
	visit := func(from, to int) int64 {
		for n := from; n < to; n++ {
			tensortest.Eval(kiln.Ones(kiln.U8, 2+n%100, 2+n/100, 16))
		}
		return heldBytes()
	}
	const moreThanIsKept = 9000
	if full, later := visit(0, moreThanIsKept), visit(moreThanIsKept, moreThanIsKept+3000); later > full+1<<20 {
		t.Errorf("3000 more shapes took %d bytes more", later-full)
	}
}

func TestCompiledFunctionBoundsItsConstants(t *testing.T) {
	const each, most = 32 << 20, 256 << 20
	s, table := kiln.NewScope(0), make([]uint8, each)
	f := kiln.Compile(func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return kiln.FromSlice(table, each).Take(0, x) })
	before := heldBytes()
	for n := 1; n*each < most+4*each; n++ {
		f(s, kiln.Zeros(kiln.I32, n))
	}
	if held := heldBytes() - before; held > most {
		t.Errorf("its plans hold %d MiB", held>>20)
	}
	runtime.KeepAlive(f)
	runtime.KeepAlive(table)
}

func TestKnownShapeDoesNotWaitForANewOne(t *testing.T) {
	tracing, resume, done := make(chan bool), make(chan bool), make(chan bool)
	f := kiln.Compile(func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
		if x.Size() == 2 {
			tracing <- true
			<-resume
		}
		return x.Neg()
	})
	call := func(n int) *kiln.Tensor { return f(kiln.NewScope(0), kiln.Ones(kiln.F32, n)) }
	call(1)
	go func() { done <- call(2).Size() == 2 }()
	<-tracing
	requireValues(t, "the known shape's result", call(1), -1)
	close(resume)
	<-done
}

// storesToInput has a kernel that cannot be built.
type storesToInput struct{ Number int }

func (storesToInput) Define(in []*kiln.Tensor) []*kiln.Tensor { return in }

func (storesToInput) Kernel(k *kernel.Builder, in, _ []*kernel.Buffer) {
	k.Each(in[0].Shape(), func(at kernel.Index) { in[0].Store(in[0].Load(at...), at...) })
}

func TestErrorsOfKernelsBuiltTogetherReachTheCaller(t *testing.T) {
	x := kiln.Ones(kiln.F32, 4)
	for i := range 8 {
		x = kiln.Apply(storesToInput{i}, x)[0]
	}
	if err := kiln.Eval(x); err == nil || !strings.Contains(err.Error(), "an input cannot be stored to") {
		t.Errorf("got %v", err)
	}
}
