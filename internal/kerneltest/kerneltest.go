// Package kerneltest runs kernel functions over Go slices, for tests and
// benchmarks that have no need of tensors.
package kerneltest

import (
	"errors"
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
	if launcher, ok := d.(device.Launcher); ok {
		d = cputest.Guard(launcher)
	}
	p := Compile(t, d, body, args...)
	err := p.Run()
	for i, arg := range args {
		if !arg.ReadOnly {
			check(t, device.Copy(arg.memory(), p.memory[i]))
		}
	}
	return err
}

func (a Arg) memory() *device.Memory {
	return &device.Memory{Ptr: unsafe.Pointer(unsafe.SliceData(a.data)), Size: len(a.data)}
}

func check(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// Program is a compiled kernel function with its own copy of its arguments.
type Program struct {
	*ir.Program
	routine device.Routine
	memory  []*device.Memory
}

// Compile builds, verifies and compiles a kernel function.
func Compile(t testing.TB, d device.Device, body Body, args ...Arg) *Program {
	t.Helper()
	p, step := &Program{}, device.Step{Name: Op}
	alloc := func(bytes int) *device.Memory {
		m, err := d.Alloc(bytes)
		check(t, err)
		step.Args, p.memory = append(step.Args, device.Ref{Slot: len(p.memory), Size: bytes}), append(p.memory, m)
		return m
	}
	described := make([]ir.Arg, len(args))
	for i, arg := range args {
		described[i] = arg.Arg
		check(t, device.Copy(alloc(len(arg.data)), arg.memory()))
	}
	p.Program = kernel.Build(Op, d.Target(), described, body)
	for _, bytes := range p.Temps {
		alloc(bytes)
	}
	for _, phase := range p.Phases {
		if phase.Kernel != nil {
			check(t, phase.Kernel.VerifyFor(d.Target()))
		}
	}
	step.Phases, step.Faults = p.Phases, len(p.Faults) > 0
	var err error
	p.routine, err = d.Link([]device.Step{step})
	check(t, err)
	return p
}

// Run runs the phases in order, up to the first that fails.
func (p *Program) Run() error {
	err := p.routine.Run(p.memory, nil, nil)
	failure, ok := errors.AsType[*device.Failure](err)
	switch {
	case !ok:
		return err
	case failure.Err != nil:
		return failure.Err
	}
	return errs.New(p.Faults[failure.Code-1].Op, "%s", p.Faults[failure.Code-1].Message)
}
