package webgpu_test

import (
	"bytes"
	"errors"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/device/webgpu"
	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/kernel"
)

func TestBackendIsVulkanOrMetal(t *testing.T) {
	d, want := gpu(t), "through Vulkan"
	if runtime.GOOS == "darwin" {
		want = "through Metal"
	}
	if !strings.HasSuffix(d.Description(), want) || d.Software() != strings.Contains(d.Description(), "llvmpipe") {
		t.Errorf("the adapter is %q, and Software is %v", d.Description(), d.Software())
	}
	if auto, err := kiln.OpenDevice("auto"); err != nil || d.Software() && auto.Name() == "webgpu" {
		t.Errorf("auto opens %v: %v", auto, err)
	}
	_, err := kiln.OpenDevice("webgpu:99")
	requireError(t, err, "no adapter 99")
}

// The library and the drivers are looked for once, so this runs itself anew.
func TestMissingDriverSaysWhatToInstall(t *testing.T) {
	if gpu(t); runtime.GOOS != "linux" {
		t.Skip("only Vulkan's drivers can be hidden")
	}
	absent := t.TempDir() + "/absent.json"
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestBackendIsVulkanOrMetal$")
	again.Env = append(os.Environ(), "CI=true", "VK_DRIVER_FILES="+absent, "VK_ICD_FILENAMES="+absent)
	if out, _ := again.CombinedOutput(); !bytes.Contains(out, []byte("install the Vulkan loader")) {
		t.Errorf("with no driver, opening the device prints:\n%s", out)
	}
}

func TestTransfersOfAnySize(t *testing.T) {
	d := gpu(t)
	for _, size := range []int{0, 1, 6, 4096, 40<<20 + 3} {
		sent, received := make([]byte, size), make([]byte, size)
		for i := range sent {
			sent[i] = byte(i % 251)
		}
		m, err := d.Alloc(size)
		must(t, err)
		must(t, errors.Join(d.Remote().Write(m, sent), d.Remote().Read(m, received)))
		if d.Free(m); !bytes.Equal(sent, received) {
			t.Errorf("%d bytes came back changed", size)
		}
	}
}

func TestFaultStopsLaterKernels(t *testing.T) {
	for _, limit := range []int{900, 1000} {
		out := make([]int32, 1000)
		err := kerneltest.Run(t, gpu(t), func(k *kernel.Builder, x []*kernel.Buffer) {
			k.Each(x[0].Shape(), func(at kernel.Index) { k.Check(at[0].Less(k.Param(limit)), "past the limit") })
			k.Each(x[0].Shape(), func(at kernel.Index) { x[0].Store(k.Int(1), at...) })
		}, kerneltest.Out(kernel.I32, out, len(out)))
		if fails := limit < len(out); fails != (err != nil) || fails == slices.Contains(out, 1) {
			t.Errorf("with the limit %d, the error is %v and the next kernel stored %d", limit, err, slices.Max(out))
		}
	}
}

func TestHostCallsRunInOrder(t *testing.T) {
	for _, failure := range []error{nil, errors.New("the library refused")} {
		out := make([]uint8, 3)
		err := kerneltest.Run(t, gpu(t), func(k *kernel.Builder, x []*kernel.Buffer) {
			before, after := k.Temp(kernel.U8, 3), k.Temp(kernel.U8, 3)
			k.Each(x[0].Shape(), func(at kernel.Index) { before.Store(at[0].Add(1), at...) })
			k.Host([]*kernel.Buffer{before}, []*kernel.Buffer{after}, func(memory [][]byte) error {
				copy(memory[1], memory[0])
				slices.Reverse(memory[1])
				return failure
			})
			k.Each(x[0].Shape(), func(at kernel.Index) { x[0].Store(after.Load(at...).Mul(10), at...) })
		}, kerneltest.Out(kernel.U8, out, 3))
		if want := map[bool][]uint8{true: {30, 20, 10}, false: {0, 0, 0}}[failure == nil]; !errors.Is(err, failure) || !slices.Equal(out, want) {
			t.Errorf("got %v and the error %v, want %v and %v", out, err, want, failure)
		}
	}
}

func TestLongLoopsAreRightOrAnError(t *testing.T) {
	d := gpu(t)
	for _, rounds := range []int{60_000, 65_532, 65_533, 65_534, 65_535, 65_536, 200_000} {
		got, want := make([]int32, 1), int32(0)
		for i := range int32(rounds) {
			want = want*3 + i
		}
		err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
			k.Each([]int{1}, func(at kernel.Index) {
				sum := k.Var(k.Const(kernel.I32, 0))
				k.For(0, k.Param(rounds), func(i kernel.Value) { sum.Set(sum.Get().Mul(3).Add(i.Cast(kernel.I32))) })
				x[0].Store(sum.Get(), at...)
			})
		}, kerneltest.Out(kernel.I32, got, 1))
		if d.Software() && rounds > 60_000 && err != nil {
			requireError(t, err, "65,535")
		} else if err != nil || got[0] != want {
			t.Errorf("%d rounds give %d and the error %v, want %d", rounds, got[0], err, want)
		}
	}
}

func TestGridsPastOneDimension(t *testing.T) {
	d := forTensors(t, gpu(t))
	const n = 65_535*256 + 1000
	got := kiln.Values[uint8](kiln.Arange(kiln.I32, n).To(d).Cast(kiln.U8))
	for i, x := range got {
		if x != uint8(i) {
			t.Fatalf("element %d is %d", i, x)
		}
	}
}

// A virtual array has no limit on its size.
func TestIndicesPast32Bits(t *testing.T) {
	const n = 1 << 33
	got := kiln.Values[int64](kiln.Arange(kiln.I64, n).To(forTensors(t, gpu(t))).Slice(0, n-2, n))
	if !slices.Equal(got, []int64{n - 2, n - 1}) {
		t.Errorf("the last positions are %v", got)
	}
}

func TestFusionRespectsTheLimitOnBindings(t *testing.T) {
	d := forTensors(t, lesser(t, func(a *webgpu.Adapter) { a.Limits.StorageBuffers = 8 }))
	compute := func(d *kiln.Device) (results []*kiln.Tensor) {
		sum := kiln.Zeros(kiln.F32, 5, 5).To(d)
		for i := range 20 {
			sum = sum.Add(tensortest.OnHost(kiln.Arange(kiln.F32, 25).Add(i).Reshape(5, 5)).Mul(i + 2))
		}
		product := sum.MatMul(sum.T())
		for i := range 8 {
			results = append(results, product.Add(tensortest.OnHost(kiln.Arange(kiln.F32, 25).Mul(i).Reshape(5, 5))))
		}
		must(t, kiln.Eval(results...))
		return results
	}
	cpu, err := kiln.OpenDevice("cpu")
	must(t, err)
	want := compute(cpu)
	for i, got := range compute(d) {
		tensortest.Identical(t, "a result", got, want[i])
	}
}

func TestArenaMayExceedTheLimitsOnBuffers(t *testing.T) {
	d := forTensors(t, lesser(t, func(a *webgpu.Adapter) { a.Limits.BindingBytes, a.Limits.BufferBytes = 16<<20, 32<<20 })).Unfused()
	const n = 3 << 20
	x := kiln.Arange(kiln.I32, n).To(d)
	a, b, c, e := x.Add(1), x.Add(2), x.Add(3), x.Add(4)
	for i, got := range kiln.Values[int32](a.Add(b).Add(c).Add(e).Add(x)) {
		if want := int32(5*i + 10); got != want {
			t.Fatalf("element %d is %d, want %d", i, got, want)
		}
	}
	requireError(t, kiln.Eval(kiln.Arange(kiln.I32, 5<<20).To(d).Add(1)), "20971520 bytes", "limit of 16777216")
	requireError(t, kiln.Eval(kiln.Arange(kiln.I64, 1<<40).To(d).Add(1)), "limit of 16777216")
}

func TestMissingDTypeIsAnError(t *testing.T) {
	d := forTensors(t, lesser(t, func(a *webgpu.Adapter) { a.F64 = false }))
	requireError(t, kiln.Eval(kiln.Arange(kiln.F64, 3).To(d).Add(1)), "no f64")
	x := kiln.Arange(kiln.F32, 999).Mul(0.1).Sub(50)
	tensortest.CloseEach(t, "exp without f64", x.To(d).Exp(), x.Exp(), 0x1p-23, 0)
}

func TestRunningOutOfMemoryIsSurvived(t *testing.T) {
	budget := math.MaxInt // a discrete GPU is really filled
	if gpu(t).Software() {
		budget = 512 << 20
	}
	d, err := webgpu.OpenLesser(budget, func(*webgpu.Adapter) {})
	must(t, err)
	var held []*device.Memory
	for err == nil {
		var m *device.Memory
		if m, err = d.Alloc(128 << 20); err == nil {
			held = append(held, m)
		}
	}
	if !errors.Is(err, alloc.ErrOutOfMemory) || len(held) == 0 {
		t.Fatalf("after %d allocations: %v", len(held), err)
	}
	for _, m := range held {
		d.Free(m)
	}
	defer d.(interface{ Trim() }).Trim()
	if got := kiln.Values[float32](kiln.Arange(kiln.F32, 3).To(forTensors(t, d)).Add(1)); !slices.Equal(got, []float32{1, 2, 3}) {
		t.Errorf("afterwards the device computes %v", got)
	}
}

func TestPlainStepsHoldFlatMemory(t *testing.T) {
	const goroutines, steps, size = 16, 625, 1 << 13
	d := forTensors(t, gpu(t))
	kiln.ResetPeak()
	before := kiln.ReadStats()
	var all sync.WaitGroup
	for g := range goroutines {
		all.Go(func() {
			x := kiln.Zeros(kiln.F32, size).To(d)
			for range steps {
				if x = x.Add(g); kiln.Eval(x) != nil {
					break
				}
			}
			if got := kiln.Values[float32](x); slices.Min(got) != float32(g*steps) || slices.Max(got) != float32(g*steps) {
				t.Errorf("goroutine %d reached %v", g, got[0])
			}
		})
	}
	all.Wait()
	after := kiln.ReadStats()
	if grown, made := after.PeakBytes-before.LiveBytes, int64(goroutines*steps*size*4); grown > made/4 || after.Kernels-before.Kernels > 4 {
		t.Errorf("memory grew by %d bytes of the %d that were made, and %d kernels were compiled", grown, made, after.Kernels-before.Kernels)
	}
}
