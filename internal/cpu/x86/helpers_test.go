package x86

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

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

func (s *sketch) finish(t testing.TB, isa ISA) *ir.Kernel {
	s.Body = s.body
	s.Number()
	if err := s.VerifyFor(isa.Target()); err != nil {
		t.Fatal(err)
	}
	return &s.Kernel
}

func compile(t testing.TB, k *ir.Kernel, isa ISA) *Code {
	code, err := Compile(k, isa)
	if err != nil {
		t.Fatal(err)
	}
	return code
}

// onEachTarget runs a test for both lane counts of each instruction set that this processor has.
func onEachTarget(t *testing.T, test func(t *testing.T, isa ISA, lanes int)) {
	for _, isa := range []ISA{AVX2, AVX512} {
		for _, lanes := range []int{isa.Target().VectorBytes / 4, isa.Target().VectorBytes / 8} {
			t.Run(isa.String()+"/"+strconv.Itoa(lanes), func(t *testing.T) {
				if !isa.Supported() {
					t.Skip("this processor lacks", isa)
				}
				test(t, isa, lanes)
			})
		}
	}
}

func aligned(size int) []byte {
	memory := make([]byte, size+64)
	return memory[-uintptr(unsafe.Pointer(&memory[0]))&63:][:size]
}

type instruction struct {
	address int64
	text    string // in Intel's syntax, with single spaces
}

func disassemble(t *testing.T, code []byte) (listing []instruction) {
	path := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("objdump", "-D", "-b", "binary", "-m", "i386:x86-64", "-M", "intel", "--no-show-raw-insn", path).Output()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal("GNU objdump for x86-64:", err)
	} else if err != nil {
		t.Skip("needs GNU objdump for x86-64:", err)
	}
	for line := range strings.Lines(string(out)) {
		label, text, _ := strings.Cut(line, ":\t")
		if address, err := strconv.ParseInt(strings.TrimSpace(label), 16, 64); err == nil {
			listing = append(listing, instruction{address, strings.Join(strings.Fields(text), " ")})
		}
	}
	return listing
}
