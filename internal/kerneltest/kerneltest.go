// Package kerneltest runs kernel functions over Go slices, for tests and
// benchmarks that have no need of tensors.
package kerneltest

import (
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/cpu/cputest"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/kernel"
)

// Op is the name that errors are blamed on.
const Op = "test"

// Body is a kernel function. It is given a buffer for each Arg.
type Body = func(k *kernel.Builder, args []*kernel.Buffer)

// Arg is an argument of a kernel, backed by a Go slice.
type Arg struct {
	ir.Arg
	data []byte
}

// In returns an input whose elements of type t are the bytes of data.
func In[T any](t kernel.DType, data []T, shape ...int) Arg {
	arg := Out(t, data, shape...)
	arg.ReadOnly = true
	return arg
}

// Out returns an output, which Run copies into data.
func Out[T any](t kernel.DType, data []T, shape ...int) Arg {
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(data[0])))
	return Arg{ir.Arg{DType: t, Shape: shape}, bytes}
}

// EachDevice runs a subtest or sub-benchmark on every instruction set that
// this machine has.
func EachDevice[T interface{ Run(string, func(T)) bool }](t T, test func(t T, d device.Device)) {
	for _, isa := range cpu.ISAs() {
		if d, err := cpu.Open(isa); err == nil {
			t.Run(isa, func(t T) { test(t, d) })
		}
	}
}

// Run builds and runs a kernel function in guarded memory, and returns the
// fault that it reports or the error of a host call.
func Run(t testing.TB, d device.Device, body Body, args ...Arg) error {
	t.Helper()
	p := Compile(t, cputest.Guard(d), body, args...)
	err := p.Run()
	for i, arg := range args {
		if !arg.ReadOnly {
			copy(arg.data, p.memory[i].Bytes())
		}
	}
	return err
}

// Program is a compiled kernel function with its own copy of its arguments.
type Program struct {
	*ir.Program
	code     []device.Program // parallel to Phases
	memory   []*device.Memory
	pointers []unsafe.Pointer
}

// Compile builds, verifies and compiles a kernel function.
func Compile(t testing.TB, d device.Device, body Body, args ...Arg) *Program {
	t.Helper()
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	p := &Program{}
	alloc := func(bytes int) []byte {
		m, err := d.Alloc(bytes)
		check(err)
		p.memory, p.pointers = append(p.memory, m), append(p.pointers, m.Ptr)
		return m.Bytes()
	}
	described := make([]ir.Arg, len(args))
	for i, arg := range args {
		described[i] = arg.Arg
		copy(alloc(len(arg.data)), arg.data)
	}
	p.Program = kernel.Build(Op, d.Target(), described, body)
	for _, bytes := range p.Temps {
		alloc(bytes)
	}
	p.code = make([]device.Program, len(p.Phases))
	for i, phase := range p.Phases {
		if phase.Kernel != nil {
			check(phase.Kernel.VerifyFor(d.Target()))
			code, err := d.Compile(phase.Kernel)
			check(err)
			p.code[i] = code
		}
	}
	return p
}

// Run runs the phases in order, up to the first that fails.
func (p *Program) Run() error {
	for i, phase := range p.Phases {
		if phase.Kernel == nil {
			var memory [][]byte
			for _, arg := range phase.HostArgs {
				memory = append(memory, p.memory[arg].Bytes())
			}
			if err := phase.Host(memory); err != nil {
				return err
			}
		} else if code := p.code[i].Launch(device.Launch{Args: p.pointers, Params: phase.Params, Tasks: phase.Tasks, Cost: phase.Cost}); code > 0 {
			return errs.New(p.Faults[code-1].Op, "%s", p.Faults[code-1].Message)
		}
	}
	return nil
}
