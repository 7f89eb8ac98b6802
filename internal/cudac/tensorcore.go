package cudac

import (
	_ "embed"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

//go:embed tensorcore.cuh
var tensorCorePrelude string

func join(in *ir.Instr, x []any) string {
	parts := slices.Clone(x)
	for i, arg := range in.Args {
		parts[i] = toBits(arg.Type, x[i].(string))
	}
	return fmt.Sprintf("Quad{{(u32)%s, (u32)%s, (u32)%s, (u32)%s}}", parts...)
}

func part(in *ir.Instr, x []any) string {
	return fromBits(in.Type, fmt.Sprintf("%s.part[%d]", x[0], in.Imm))
}

// moveWords translates the memory instructions of targets that have tensor cores.
func (e *emitter) moveWords(in *ir.Instr) {
	e.order(in)
	x, buffer := e.operands(in, 0), e.Buffers[in.Buffer]
	address := fmt.Sprintf("(b%d + %s + %s + %d)", in.Buffer, x[0], x[1], in.Imm)
	inShared := fmt.Sprintf("((u32)%s + (u32)%s) * %d + %d", x[0], x[1], buffer.ElemSize, int(in.Imm)*buffer.ElemSize+buffer.Offset)
	enabled := func(operands int) any { return append(x, "true")[operands] }
	switch in.Op {
	case ir.GatherQuad:
		e.defineAs(in, fmt.Sprintf("%s ? *(const Quad*)%s : Quad{}", enabled(2), address))
	case ir.ScatterWords:
		e.line("if (%s) *(%s*)%s = %s;", enabled(3), typeNames[in.Args[2].Type], address, x[2])
	case ir.ScatterPair:
		e.line("if (%s) *(Pair*)%s = Pair{{%s.part[0], %[3]s.part[1]}};", enabled(3), address, x[2])
	case ir.Fetch:
		e.line("if (%s) fetch(%s, %s, %s);", enabled(4), x[2], address, x[3])
	case ir.StoreBlocks, ir.StoreBlocksTransposed:
		e.line("store_blocks<%t>(%s, %s);", in.Op == ir.StoreBlocksTransposed, inShared, x[2])
	default:
		e.defineAs(in, fmt.Sprintf("load_blocks<%t>(%s)", in.Op == ir.LoadBlocksTransposed, inShared))
	}
}
