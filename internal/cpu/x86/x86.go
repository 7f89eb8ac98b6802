// Package x86 compiles kernels to x86-64 machine code for AVX2 or AVX-512.
package x86

import (
	"golang.org/x/sys/cpu"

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
