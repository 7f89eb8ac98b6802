package native_test

import (
	"strconv"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu/arm64"
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/x86"
	"github.com/kiln/kiln/internal/ir"
)

var isas = []native.ISA{x86.AVX2, x86.AVX512, arm64.NEON}

// sketch builds a kernel instruction by instruction.
type sketch struct {
	ir.Kernel
	body []*ir.Instr
}

func (s *sketch) emit(op ir.Op, t ir.Type, imm int64, args ...*ir.Instr) *ir.Instr {
	in := &ir.Instr{Op: op, Type: t, Imm: imm, Args: args}
	s.body = append(s.body, in)
	return in
}

func (s *sketch) op(op ir.Op, args ...*ir.Instr) *ir.Instr {
	return s.emit(op, args[len(args)-1].Type, 0, args...)
}

func (s *sketch) constant(t ir.Type, bits int64) *ir.Instr { return s.emit(ir.Const, t, bits) }

func (s *sketch) access(op ir.Op, t ir.Type, buffer int, imm int64, args ...*ir.Instr) *ir.Instr {
	in := s.emit(op, t, imm, args...)
	in.Buffer = buffer
	return in
}

func (s *sketch) set(variable, x *ir.Instr) { s.emit(ir.Set, ir.Void, 0, variable, x) }

// nest fills the body of a loop or an If.
func (s *sketch) nest(in *ir.Instr, fill func(*ir.Instr)) {
	outer := s.body
	s.body = nil
	fill(in)
	in.Body, s.body = s.body, outer
}

func (s *sketch) finish(t testing.TB, isa native.ISA) *ir.Kernel {
	s.Body = s.body
	s.Number()
	if err := s.VerifyFor(isa.Target()); err != nil {
		t.Fatal(err)
	}
	return &s.Kernel
}

func compile(t testing.TB, k *ir.Kernel, isa native.ISA) *native.Code {
	code, err := native.Compile(k, isa)
	if err != nil {
		t.Fatal(err)
	}
	return code
}

// onEachISA runs a test or a benchmark for each instruction set that this processor has.
func onEachISA[T interface{ Run(string, func(T)) bool }](t T, test func(t T, isa native.ISA)) {
	for _, isa := range isas {
		if isa.Supported() {
			t.Run(isa.String(), func(t T) { test(t, isa) })
		}
	}
}

// onEachTarget is onEachISA for both lane counts.
func onEachTarget(t *testing.T, test func(t *testing.T, isa native.ISA, lanes int)) {
	onEachISA(t, func(t *testing.T, isa native.ISA) {
		for _, lanes := range []int{isa.Target().VectorBytes / 4, isa.Target().VectorBytes / 8} {
			t.Run(strconv.Itoa(lanes), func(t *testing.T) { test(t, isa, lanes) })
		}
	})
}

func aligned(size int) []byte {
	memory := make([]byte, size+64)
	return memory[-uintptr(unsafe.Pointer(&memory[0]))&63:][:size]
}

// bySize chooses according to the size of a vector's lanes.
func bySize[T any](t ir.Type, narrow, wide T) T {
	if t.IsWide() {
		return wide
	}
	return narrow
}
