package tensortest

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/plan"
	"github.com/kiln/kiln/internal/testdevices"
)

// EachDevice runs a subtest on each device that package testdevices selects.
// It makes t parallel, because a GPU's tests mostly wait for its compiler.
func EachDevice(t *testing.T, test func(t *testing.T, d *kiln.Device)) {
	t.Parallel()
	EachDeviceAlone(t, test)
}

// EachDeviceAlone is EachDevice for a test that reads or changes the state of
// the process, such as its counts, or that needs much of a device's memory.
func EachDeviceAlone(t *testing.T, test func(t *testing.T, d *kiln.Device)) {
	selected, err := testdevices.Selected()
	if err != nil {
		t.Fatal(err)
	}
	for _, dev := range selected {
		t.Run(testdevices.TestName(dev), func(t *testing.T) {
			d, err := kiln.OpenDevice(dev.Name())
			if err != nil {
				t.Fatal(err)
			}
			Run(t, d, func() { test(t, d) })
		})
	}
}

// EachCase runs a parallel subtest on each device for each of the cases.
func EachCase[C any](t *testing.T, cases []C, test func(t *testing.T, d *kiln.Device, c C)) {
	EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, c := range cases {
			t.Run(fmt.Sprint(c), func(t *testing.T) {
				t.Parallel()
				Run(t, d, func() { test(t, d, c) })
			})
		}
	})
}

// Run calls test, and lets an error of Kiln's end only t rather than the whole
// suite. If it is that d lacks a dtype, t is skipped.
func Run(t *testing.T, d *kiln.Device, test func()) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *kiln.Error:
			for _, dtype := range []kiln.DType{kiln.F64, kiln.I64} {
				if strings.Contains(r.Error(), dtype.String()) && Lacks(d, dtype) != nil {
					t.Skip(r)
				}
			}
			t.Fatalf("%v\n%s", r, debug.Stack())
		default:
			panic(r)
		}
	}()
	test()
}

// Lacks returns the error with which a device refuses to compute in a dtype.
func Lacks(d *kiln.Device, dtype kiln.DType) error {
	return kiln.Eval(kiln.Arange(kiln.U8, 2).To(d).Cast(dtype).Flip(0))
}

// Eval computes tensors in one plan, so that a GPU compiles their kernels at
// once. It fails as reading one of them would.
func Eval(tensors ...*kiln.Tensor) { Must(kiln.Eval(tensors...)) }

// Must hands an error to the enclosing Run.
func Must(err error) {
	if failure, ok := errors.AsType[*kiln.Error](err); ok {
		panic(failure)
	} else if err != nil {
		panic(err)
	}
}

// IsGPU reports whether d runs the kernels of a GPU, whose sums need not be in
// the order of a CPU's.
func IsGPU(d *kiln.Device) bool { return underlying(d).Target().GPU }

// Scaled returns full, or reduced for a slow device: the interpreter, a CPU
// that emulates a GPU, or with -short any, as suits an emulated processor.
func Scaled[T any](d *kiln.Device, full, reduced T) T {
	if testing.Short() || d.Name() == "cpu:interp" || testdevices.Emulated(underlying(d)) {
		return reduced
	}
	return full
}

// SkipIfCompilerIsSlow skips a test on an emulated GPU with a real compiler,
// which may take seconds for each kernel.
func SkipIfCompilerIsSlow(t *testing.T, d *kiln.Device) {
	if testdevices.Emulated(underlying(d)) && !strings.HasPrefix(d.Name(), "cpu") {
		t.Skip("too slow to compile here")
	}
}

func underlying(d *kiln.Device) device.Device {
	dev, err := testdevices.Open(d.Name())
	if err != nil {
		panic(err)
	}
	return dev
}

// OnHost returns a copy of x that is on no device, so that what a test then
// does with it does not rely on the device under test.
func OnHost(x *kiln.Tensor) *kiln.Tensor { return kiln.FromBytes(x.DType(), x.Bytes(), x.Shape()...) }

// Values returns the elements of x, which are widened on the host. A complex
// one gives its two parts in turn.
func Values(x *kiln.Tensor) []float64 {
	if x.DType().IsComplex() {
		x = kiln.FromBytes(x.DType().Part(), x.Bytes(), 2*x.Size())
	}
	return kiln.Values[float64](OnHost(x))
}

var threadCount sync.Mutex

// AtThreadCounts calls test with each number of threads. A device that does
// not use the host's threads just runs it as many times.
func AtThreadCounts(d *kiln.Device, counts []int, test func(threads int)) {
	onHost := underlying(d).Remote() == nil
	if onHost {
		threadCount.Lock()
		defer threadCount.Unlock()
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	}
	for _, threads := range counts {
		if onHost {
			runtime.GOMAXPROCS(threads)
			plan.Forget()
		}
		test(threads)
	}
}
