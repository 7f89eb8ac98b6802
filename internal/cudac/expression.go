package cudac

import (
	"fmt"

	"github.com/kiln/kiln/internal/ir"
)

var typeNames = [...]string{ir.Int: "i64", ir.Mask: "bool", ir.I32: "i32", ir.I64: "i64", ir.F32: "f32", ir.F64: "f64", ir.Quad: "Quad"}

func unsigned(bytes int) string { return fmt.Sprint("u", 8*bytes) }

func unsignedLike(t ir.Type) string {
	if t == ir.I32 || t == ir.F32 {
		return "u32"
	}
	return "u64"
}

// An expression computes one lane from that lane of the operands. Its value is
// converted to the result's type as C does on assignment.
type expression func(in *ir.Instr, operands []any) string

var expressions = map[ir.Op]expression{
	ir.Const:    constant,
	ir.Subgroup: format("warp"),
	ir.Splat:    format("%s"),
	ir.Var:      format("%s"),
	ir.Get:      format("%s"),

	ir.Add:       wrapping("+"),
	ir.Sub:       wrapping("-"),
	ir.Mul:       wrapping("*"),
	ir.Div:       format("%s / %s"),
	ir.Min:       format("%[1]s < %[2]s ? %[1]s : %[2]s"),
	ir.Max:       format("%[1]s > %[2]s ? %[1]s : %[2]s"),
	ir.FMA:       byWidth("fmaf(%s, %s, %s)", "fma(%s, %s, %s)"),
	ir.Sqrt:      byWidth("sqrtf(%s)", "sqrt(%s)"),
	ir.Floor:     byWidth("floorf(%s)", "floor(%s)"),
	ir.RoundEven: byWidth("rintf(%s)", "rint(%s)"),

	ir.And:              format("%s & %s"),
	ir.Or:               format("%s | %s"),
	ir.Xor:              format("%s ^ %s"),
	ir.ShiftLeft:        unsignedShift("<<"),
	ir.ShiftRight:       unsignedShift(">>"),
	ir.ShiftRightSigned: func(in *ir.Instr, x []any) string { return fmt.Sprint(x[0], " >> ", in.Imm) },

	ir.Equal:     format("%s == %s"),
	ir.NotEqual:  format("%s != %s"),
	ir.Less:      format("%s < %s"),
	ir.LessEqual: format("%s <= %s"),
	ir.Select:    format("%s ? %s : %s"),

	ir.Convert:     convert,
	ir.Bitcast:     func(in *ir.Instr, x []any) string { return fromBits(in.Type, toBits(in.Args[0].Type, x[0].(string))) },
	ir.HalfToFloat: format("from_half(%s)"),
	ir.FloatToHalf: format("to_half(%s)"),
	ir.PackBF16:    format("pack_bf16(%s, %s)"),

	ir.PackF16:      format("pack_f16(%s, %s)"),
	ir.RoughExp2:    format("rough_exp2(%s)"),
	ir.RoughInverse: format("rough_inverse(%s)"),
	ir.RoughSin:     format("__sinf(%s)"),
	ir.RoughCos:     format("__cosf(%s)"),
	ir.Join:         join,
	ir.Part:         part,
	ir.MultiplyBF16: format("multiply_bf16(%s, %s, %s, %s)"),
	ir.MultiplyTF32: format("multiply_tf32(%s, %s, %s, %s)"),
	ir.MultiplyF16:  format("multiply_f16(%s, %s, %s, %s)"),
}

func format(text string) expression {
	return func(_ *ir.Instr, x []any) string { return fmt.Sprintf(text, x...) }
}

func byWidth(narrow, wide string) expression {
	return func(in *ir.Instr, x []any) string {
		if in.Type.IsWide() {
			return fmt.Sprintf(wide, x...)
		}
		return fmt.Sprintf(narrow, x...)
	}
}

// wrapping computes integers as unsigned, since signed overflow is undefined.
func wrapping(operator string) expression {
	return func(in *ir.Instr, x []any) string {
		if in.Type.IsFloat() {
			return fmt.Sprintf("%s %s %s", x[0], operator, x[1])
		}
		return fmt.Sprintf("(%s)%s %s (%[1]s)%[4]s", unsignedLike(in.Type), x[0], operator, x[1])
	}
}

func unsignedShift(operator string) expression {
	return func(in *ir.Instr, x []any) string {
		return fmt.Sprintf("(%s)%s %s %d", unsignedLike(in.Type), x[0], operator, in.Imm)
	}
}

func constant(in *ir.Instr, _ []any) string {
	if unsignedLike(in.Type) == "u32" {
		return fromBits(in.Type, fmt.Sprintf("%#xu", uint32(in.Imm)))
	}
	return fromBits(in.Type, fmt.Sprintf("%#xull", uint64(in.Imm)))
}

// convert spells out the cases in which the hardware would saturate.
func convert(in *ir.Instr, x []any) string {
	from := in.Args[0].Type
	if !from.IsFloat() || in.Type.IsFloat() {
		return x[0].(string)
	}
	top := 31
	if in.Type.IsWide() {
		top = 63
	}
	return fmt.Sprintf("fabs(%s) < (%s)0x1p%d ? (%s)%[1]s : (%[4]s)(1ull << %[3]d)", x[0], typeNames[from], top, typeNames[in.Type])
}

func fromBits(t ir.Type, bits string) string {
	switch t {
	case ir.F32:
		return "__uint_as_float(" + bits + ")"
	case ir.F64:
		return "__longlong_as_double(" + bits + ")"
	}
	return bits
}

func toBits(t ir.Type, x string) string {
	switch t {
	case ir.F32:
		return "__float_as_uint(" + x + ")"
	case ir.F64:
		return "__double_as_longlong(" + x + ")"
	}
	return x
}
