package kernel

import "github.com/kiln/kiln/internal/ir"

// An expression is an instruction that is not yet emitted.
type expression struct {
	op     ir.Op
	typ    ir.Type
	buffer int
	imm    int64
	args   operands
}

// operands are followed by nils.
type operands [5]*ir.Instr

func expressionOf(in *ir.Instr) expression {
	e := expression{op: in.Op, typ: in.Type, buffer: in.Buffer, imm: in.Imm}
	copy(e.args[:], in.Args)
	return e
}

func (e *expression) hash() uint64 {
	const spread = 0x9e3779b97f4a7c15
	h := (uint64(e.imm)*spread>>32 ^ uint64(e.imm) + uint64(e.buffer)<<16 + uint64(e.op)<<8 + uint64(e.typ)) * spread
	for _, arg := range e.args {
		if arg != nil {
			h = (h + uint64(arg.ID)) * spread
		}
	}
	return h >> 32
}

// instructions makes those of a launch, and finds them by their expressions. A CPU builds kernels
// for every new shape, and with a map and an allocation for each, this was much of the time.
type instructions struct {
	unused []instruction
	table  []*ir.Instr // by hash, in the next free place
	listed int
}

type instruction struct {
	ir.Instr
	args [3]*ir.Instr // room for those of most
}

func (all *instructions) make(e expression) *ir.Instr {
	const batch = 32
	if len(all.unused) == 0 {
		all.unused = make([]instruction, batch)
	}
	in := &all.unused[0]
	all.unused = all.unused[1:]
	in.Op, in.Type, in.Buffer, in.Imm, in.Args = e.op, e.typ, e.buffer, e.imm, in.args[:0]
	for _, arg := range e.args {
		if arg != nil {
			in.Args = append(in.Args, arg)
		}
	}
	return &in.Instr
}

// place returns where the instruction of an expression is listed, or else where it is to be.
func (all *instructions) place(e expression) **ir.Instr {
	if 2*all.listed >= len(all.table) {
		old := all.table
		all.table, all.listed = make([]*ir.Instr, max(64, 4*len(old))), 0
		for _, in := range old {
			if in != nil {
				*all.place(expressionOf(in)) = in
			}
		}
	}
	for i := e.hash(); ; i++ {
		place := &all.table[i&uint64(len(all.table)-1)]
		if *place == nil {
			all.listed++
			return place
		} else if in := *place; in.Op == e.op && in.Imm == e.imm && expressionOf(in) == e {
			return place
		}
	}
}
