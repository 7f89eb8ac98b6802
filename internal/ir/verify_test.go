package ir

import (
	"strings"
	"testing"
)

// sample is a valid kernel, with names for the parts that tests break.
type sample struct {
	Kernel
	zero, tasks, load, variable, get, sum, set, bits, shift, less, store *Instr
}

func newSample() *sample {
	s := &sample{zero: &Instr{Op: Const, Type: Int}, tasks: &Instr{Op: Tasks, Type: Int}}
	add := func(op Op, t Type, args ...*Instr) *Instr {
		in := &Instr{Op: op, Type: t, Args: args}
		s.tasks.Body = append(s.tasks.Body, in)
		return in
	}
	s.load = add(Load, F64, s.tasks)
	s.variable = add(Var, F64, s.load)
	s.get = add(Get, F64, s.variable)
	s.sum = add(Add, F64, s.get, s.load)
	s.bits = add(Bitcast, I64, s.sum)
	s.set = add(Set, Void, s.variable, s.sum)
	s.shift = add(ShiftLeft, I64, s.bits)
	s.less = add(Less, Mask, s.sum, s.load)
	s.store = add(Store, Void, s.zero, s.shift, s.less)
	s.Kernel = Kernel{Lanes: 8, Buffers: []Buffer{{ElemSize: 8}}, Body: []*Instr{s.zero, s.tasks}}
	s.Number()
	return s
}

func TestVerifyFor(t *testing.T) {
	for vectorBytes, want := range map[int]string{64: "", 32: "64-bit lanes", 16: "do not suit"} {
		err := newSample().VerifyFor(Target{VectorBytes: vectorBytes})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("vectors of %d bytes: got %v, want %q", vectorBytes, err, want)
		}
	}
}

func TestVerifyNamesTheFlaw(t *testing.T) {
	after := func(s *sample, in *Instr) {
		s.Body = append(s.Body, in)
		s.Number()
	}
	for _, c := range []struct {
		want  string
		spoil func(s *sample)
	}{
		{"power of two", func(s *sample) { s.Lanes = 6 }},
		{"buffer 0 is malformed", func(s *sample) { s.Buffers[0].ElemSize = 3 }},
		{"unknown op", func(s *sample) { s.sum.Op = opCount }},
		{"is instruction number", func(s *sample) { s.sum.ID++ }},
		{"cannot have a body", func(s *sample) { s.sum.Body = []*Instr{s.zero} }},
		{"not outermost", func(s *sample) { s.load.Op = Tasks }},
		{"2 loops over tasks", func(s *sample) { after(s, &Instr{Op: Tasks, Type: Int}) }},
		{"not visible", func(s *sample) { s.sum.Args[0] = s.sum }},
		{"not visible", func(s *sample) { after(s, &Instr{Op: If, Args: []*Instr{s.tasks}}) }},
		{"not visible", func(s *sample) { after(s, &Instr{Op: Any, Type: Int, Args: []*Instr{s.less}}) }},
		{"a variable is", func(s *sample) { s.sum.Args[0] = s.variable }},
		{"a variable is", func(s *sample) { s.get.Args[0] = s.load }},
		{"cannot yield", func(s *sample) { s.sum.Op = Xor }},
		{"has 1 arguments, not 2", func(s *sample) { s.sum.Args = s.sum.Args[:1] }},
		{"argument 1 cannot be int", func(s *sample) { s.sum.Args[1] = s.zero }},
		{"argument 2 cannot be f64", func(s *sample) { s.store.Args[2] = s.sum }},
		{"do not go together", func(s *sample) { s.bits.Type = I32 }},
		{"do not go together", func(s *sample) { s.set.Args[1] = s.bits }},
		{"do not go together", func(s *sample) { s.less.Type = Int }},
		{"immediate 64", func(s *sample) { s.shift.Imm = 64 }},
		{"immediate 8", func(s *sample) { s.shift.Op, s.shift.Imm = Butterfly, 8 }},
		{"buffer 1 of 1", func(s *sample) { s.store.Buffer = 1 }},
		{"elements have 4 bytes", func(s *sample) { s.Buffers[0].ElemSize = 4 }},
	} {
		s := newSample()
		c.spoil(s)
		if err := s.Verify(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestEveryOpHasASignature(t *testing.T) {
	for op := range opCount {
		if signatures[op].result == 0 {
			t.Errorf("%v has none", op)
		}
	}
}
