// Package x86 compiles kernels to x86-64 machine code for AVX2 or AVX-512.
//
// The code is a leaf function that leaves the stack alone: whatever does not
// fit in registers lies in the worker's scratch memory.
package x86

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/kiln/kiln/internal/cpu/execmem"
	"github.com/kiln/kiln/internal/ir"
)

// ISA is a set of vector instructions.
type ISA uint8

// The instruction sets.
const (
	AVX2   ISA = iota // with FMA and F16C
	AVX512            // F, DQ, BW and VL, and BF16 where it is present
)

func (isa ISA) String() string { return [...]string{"avx2", "avx512"}[isa] }

// Supported reports whether this processor and operating system can run isa.
func (isa ISA) Supported() bool {
	x := &cpu.X86
	avx2 := x.HasAVX2 && x.HasFMA && x.HasF16C
	if isa == AVX512 {
		return avx2 && x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512BW && x.HasAVX512VL
	}
	return avx2
}

// Target describes isa to a kernel. No vector register is reserved, but one is
// left uncounted for the instructions that need a temporary.
func (isa ISA) Target() ir.Target {
	if isa == AVX512 {
		return ir.Target{VectorBytes: 64, Registers: 31, DotPairs: cpu.X86.HasAVX512BF16}
	}
	return ir.Target{VectorBytes: 32, Registers: 15}
}

// Code is a compiled kernel. Workers may run it at the same time, each with
// its own scratch memory.
type Code struct {
	block        *execmem.Block
	textBytes    int // the instructions, which constants follow
	scratchBytes int
	faultOffset  int
	args, params int // how many the code reads
}

// Compile translates a numbered kernel. The result can run only if isa is supported.
func Compile(k *ir.Kernel, isa ISA) (*Code, error) {
	if full := isa.Target().VectorBytes / 4; k.Lanes != full && k.Lanes != full/2 {
		return nil, fmt.Errorf("x86: %v needs a kernel of %d or %d lanes, not %d", isa, full, full/2, k.Lanes)
	}
	if k.LocalBytes > maxLocalBytes {
		return nil, fmt.Errorf("x86: local buffers take %d bytes, and the limit is %d", k.LocalBytes, maxLocalBytes)
	}
	code, image := translate(k, isa)
	var err error
	if code.block, err = execmem.New(image); err != nil {
		return nil, fmt.Errorf("x86: %w", err)
	}
	if os.Getenv("KILN_PERFMAP") == "1" {
		if err := code.announce(fmt.Sprintf("kiln_%v_%d_instructions", isa, k.Count)); err != nil {
			return nil, fmt.Errorf("x86: KILN_PERFMAP is set: %w", err)
		}
	}
	return code, nil
}

// announce names the code in the file where Linux's perf looks for symbols.
func (c *Code) announce(name string) error {
	file, err := os.OpenFile(fmt.Sprintf("/tmp/perf-%d.map", os.Getpid()), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%x %x %s\n", c.block.Entry(), c.textBytes, name)
	return errors.Join(err, file.Close())
}

// ScratchBytes returns how much scratch memory Run needs.
func (c *Code) ScratchBytes() int { return c.scratchBytes }

// Bytes returns the instructions, without the constants that they refer to.
func (c *Code) Bytes() []byte { return c.block.Bytes()[:c.textBytes] }

// Run runs the kernel on the tasks from lo to below hi, with scratch memory
// aligned to 64 bytes. It returns the largest fault code reached, or 0.
func (c *Code) Run(args []unsafe.Pointer, params []int64, scratch unsafe.Pointer, lo, hi int) (fault int) {
	if len(args) < c.args || len(params) < c.params {
		panic(fmt.Sprintf("x86: the kernel needs %d arguments and %d parameters, but got %d and %d",
			c.args, c.params, len(args), len(params)))
	}
	reported := (*int64)(unsafe.Add(scratch, c.faultOffset))
	*reported = 0
	jump(c.block.Entry(), unsafe.SliceData(args), unsafe.SliceData(params), scratch, lo, hi)
	runtime.KeepAlive(c)
	return int(*reported)
}
