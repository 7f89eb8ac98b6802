package wgsl

import (
	"fmt"
	"math"
	"strings"

	"github.com/kiln/kiln/internal/ir"
)

var typeNames = [...]string{ir.Int: "i64", ir.Mask: "bool", ir.I32: "i32", ir.I64: "i64", ir.F32: "f32", ir.F64: "f64"}

var operators = map[ir.Op]string{
	ir.Add: "+", ir.Sub: "-", ir.Mul: "*", ir.Div: "/", ir.And: "&", ir.Or: "|", ir.Xor: "^",
	ir.Equal: "==", ir.NotEqual: "!=", ir.Less: "<", ir.LessEqual: "<=",
}

func width(t ir.Type) int {
	if t == ir.Int || t.IsWide() {
		return 64
	}
	return 32
}

func bitsOf(t ir.Type) string { return fmt.Sprint("u", width(t)) }

func unsigned(in *ir.Instr) string { return fmt.Sprintf("bitcast<%s>(%s)", bitsOf(in.Type), name(in)) }

// literal writes bits as an unsigned number as wide as t.
func literal(t ir.Type, bits uint64) string {
	if width(t) == 64 {
		return fmt.Sprintf("%#xlu", bits)
	}
	return fmt.Sprintf("%#xu", uint32(bits))
}

func constant(t ir.Type, bits int64) string {
	switch {
	case t == ir.Mask:
		return fmt.Sprint(bits != 0)
	case t.IsFloat():
		return fmt.Sprintf("constant_%s(%s)", typeNames[t], literal(t, uint64(bits)))
	}
	return fmt.Sprintf("bitcast<%s>(%s)", typeNames[t], literal(t, uint64(bits)))
}

// value returns the expression of an instruction that yields one.
func (e *emitter) value(in *ir.Instr) string {
	typ, args := typeNames[in.Type], make([]string, len(in.Args))
	for i, arg := range in.Args {
		args[i] = name(arg)
	}
	switch in.Op {
	case ir.Const:
		return constant(in.Type, in.Imm)
	case ir.Param:
		return fmt.Sprint("constants.param", place(&e.params, in.Imm))
	case ir.Lane:
		return typ + "(lane)"
	case ir.Subgroup:
		return "i64(subgroup)"
	case ir.Get:
		return args[0]
	case ir.Splat, ir.Convert:
		return convert(in.Args[0], in.Type)
	case ir.Bitcast:
		return fmt.Sprintf("bitcast<%s>(%s)", typ, args[0])
	case ir.HalfToFloat:
		return "from_half(" + args[0] + ")"
	case ir.FloatToHalf:
		return "to_half(" + args[0] + ")"
	case ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Sqrt, ir.And, ir.Or, ir.Xor:
		return arithmetic(in, args)
	case ir.FMA:
		sum := fmt.Sprintf("fma_%s(%s)", typ, strings.Join(args, ", "))
		if e.exposed[in.ID] {
			return seal(in.Type, sum)
		}
		return sum // a matrix product's chain runs at full speed
	case ir.Floor:
		return seal(in.Type, "floor("+args[0]+")")
	case ir.RoundEven:
		return seal(in.Type, "round("+args[0]+")")
	case ir.Min:
		return fmt.Sprintf("select(%s, %s, %s)", args[1], args[0], compare(ir.Less, in.Args[0], in.Args[1]))
	case ir.Max:
		return fmt.Sprintf("select(%s, %s, %s)", args[1], args[0], compare(ir.Less, in.Args[1], in.Args[0]))
	case ir.ShiftLeft:
		// NVIDIA's driver shifts a widened integer by 31 as if by multiplying by -2^31.
		return fmt.Sprintf("%s << %du", hidden(in.Args[0]), in.Imm)
	case ir.ShiftRightSigned:
		return fmt.Sprintf("%s >> %du", args[0], in.Imm)
	case ir.ShiftRight:
		return fmt.Sprintf("bitcast<%s>(%s >> %du)", typ, unsigned(in.Args[0]), in.Imm)
	case ir.Equal, ir.NotEqual, ir.Less, ir.LessEqual:
		return fmt.Sprintf("%s(%s)", typ, compare(in.Op, in.Args[0], in.Args[1]))
	case ir.Select:
		return fmt.Sprintf("select(%s, %s, %s)", args[2], args[1], convert(in.Args[0], ir.Mask))
	case ir.Any:
		return fmt.Sprintf("i64(vote(%s, invocation - lane))", args[0])
	case ir.First:
		return "i64(" + shuffle(in.Args[0], "0u") + ")"
	case ir.Butterfly:
		return shuffle(in.Args[0], fmt.Sprintf("lane ^ %du", in.Imm))
	case ir.ZipLow:
		return zip(in, "lane / 2u")
	case ir.ZipHigh:
		return zip(in, "16u + lane / 2u")
	case ir.LoadOne, ir.Load, ir.Gather:
		return e.load(in)
	}
	e.unknown(in)
	return ""
}

func seal(t ir.Type, x string) string { return fmt.Sprintf("seal_%s(%s)", typeNames[t], x) }

func arithmetic(in *ir.Instr, args []string) string {
	op := in.Op
	if in.Type.IsFloat() {
		return fmt.Sprintf("%v_%s(%s)", op, typeNames[in.Type], strings.Join(args, ", "))
	}
	if in.Type == ir.Mask && op == ir.Xor {
		op = ir.NotEqual
	}
	return args[0] + " " + operators[op] + " " + args[1]
}

// compare tests floats for NaN by their bits.
func compare(op ir.Op, a, b *ir.Instr) string {
	if a.Type.IsFloat() && op == ir.NotEqual {
		return "!(" + compare(ir.Equal, a, b) + ")"
	}
	right := name(b)
	if op == ir.Less || op == ir.LessEqual {
		right = bound(a, b)
	}
	test := fmt.Sprintf("(%s %s %s)", name(a), operators[op], right)
	if !a.Type.IsFloat() {
		return test
	}
	return fmt.Sprintf("%s & number_%s(%s) & number_%[2]s(%[4]s)", test, typeNames[a.Type], name(a), name(b))
}

// bound returns b for ordering a against it. Mesa 22 gets that wrong for a
// constant and an integer widened to 64 bits, unless it cannot tell what b is.
func bound(a, b *ir.Instr) string {
	if a.Op == ir.Const && b.Op == ir.Const {
		return name(b)
	}
	return hidden(b)
}

// hidden returns x, and if it is a 64-bit integer keeps its origin from the compiler.
func hidden(x *ir.Instr) string {
	if typeNames[x.Type] != "i64" {
		return name(x)
	}
	return "(" + name(x) + " + constants.zero)"
}

func convert(x *ir.Instr, to ir.Type) string {
	converted := fmt.Sprintf("%s(%s)", typeNames[to], name(x))
	switch {
	case x.Type == to:
		return name(x)
	case to == ir.Mask:
		return name(x) + " != 0li"
	case to.IsFloat():
		return seal(to, converted)
	case !x.Type.IsFloat():
		return converted
	}
	limit := math.Ldexp(1, width(to)-1)
	bits := math.Float64bits(limit)
	if x.Type == ir.F32 {
		bits = uint64(math.Float32bits(float32(limit)))
	}
	return fmt.Sprintf("select(%s, %s, size_%s(%s) < %s)", constant(to, int64(-limit)), converted, typeNames[x.Type], name(x), literal(x.Type, bits))
}

// shuffle returns what x holds in another lane.
func shuffle(x *ir.Instr, lane string) string {
	return fmt.Sprintf("bitcast<%s>(shuffle%d(%s, %s))", typeNames[x.Type], width(x.Type), unsigned(x), lane)
}

func zip(in *ir.Instr, lane string) string {
	return fmt.Sprintf("select(%s, %s, lane %% 2u == 1u)", shuffle(in.Args[0], lane), shuffle(in.Args[1], lane))
}
