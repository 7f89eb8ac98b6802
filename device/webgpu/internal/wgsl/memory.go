package wgsl

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kiln/kiln/internal/ir"
)

// array names the words that an instruction addresses.
func (e *emitter) array(in *ir.Instr) string {
	switch b := e.kernel.Buffers[in.Buffer]; {
	case b.Local:
		return "locals"
	case e.isScalar(b.Arg):
		return fmt.Sprint("constants.scalar", place(&e.scalars, b.Arg))
	default:
		return fmt.Sprint("array", place(&e.Arrays, b.Arg))
	}
}

func (e *emitter) wordType(array string) string {
	if e.atomic[array] {
		return "atomic<u32>"
	}
	return "u32"
}

// storage declares the bindings. All are writable, because two may lie in one
// buffer, and WebGPU forbids binding that in two ways.
func (e *emitter) storage() string {
	var out strings.Builder
	declare := func(i int, array string) {
		fmt.Fprintf(&out, "@group(0) @binding(%d) var<storage, read_write> %s: array<%s>;\n", FirstArrayBinding+i, array, e.wordType(array))
	}
	for i := range e.Arrays {
		declare(i, fmt.Sprint("array", i))
	}
	if e.ScratchBytes > 0 {
		declare(len(e.Arrays), "locals")
	}
	return out.String()
}

// locals declares the local buffers' memory, if it is on the chip.
func (e *emitter) locals(bytes int) string {
	if e.ScratchBytes > 0 {
		return ""
	}
	return fmt.Sprintf("var<workgroup> locals: array<%s, %d>;", e.wordType("locals"), max(bytes/4, 1))
}

// element is the place of an element in an array of words.
type element struct {
	array  string
	atomic bool
	size   int
	index  string // counted in elements
}

// element emits the index of an access. No binding has 2^32 bytes, so it can be
// summed in 32 bits.
func (e *emitter) element(in *ir.Instr) element {
	b, array := e.kernel.Buffers[in.Buffer], e.array(in)
	index := fmt.Sprintf("u32(%s) + %du", name(in.Args[0]), uint32(in.Imm+int64(b.Offset/b.ElemSize)))
	if b.Local && e.ScratchBytes > 0 {
		index += fmt.Sprintf(" + group.x * %du", e.ScratchBytes/b.ElemSize)
	}
	switch in.Op {
	case ir.Load, ir.Store:
		index += " + lane"
	case ir.Gather, ir.Scatter:
		index += fmt.Sprintf(" + u32(%s)", name(in.Args[1]))
	}
	e.line("let at%d = %s;", in.ID, index)
	return element{array, e.atomic[array], b.ElemSize, fmt.Sprint("at", in.ID)}
}

// word returns the element's word, or for an element of 8 bytes one of its two.
func (x element) word(half int) string {
	switch x.size {
	case 8:
		return fmt.Sprintf("%s[2u * %s + %du]", x.array, x.index, half)
	case 4:
		return fmt.Sprintf("%s[%s]", x.array, x.index)
	}
	return fmt.Sprintf("%s[%s / %du]", x.array, x.index, 4/x.size)
}

// field returns where in its word an element of 1 or 2 bytes lies.
func (x element) field() (shift, ones string) {
	return fmt.Sprintf("(%s %% %du * %du)", x.index, 4/x.size, 8*x.size), fmt.Sprintf("%#xu", 1<<(8*x.size)-1)
}

func (x element) read(half int) string {
	if x.atomic {
		return "atomicLoad(&" + x.word(half) + ")"
	}
	return x.word(half)
}

func (x element) write(half int, bits string) string {
	if x.atomic {
		return fmt.Sprintf("atomicStore(&%s, %s);", x.word(half), bits)
	}
	return fmt.Sprintf("%s = %s;", x.word(half), bits)
}

// splitMask returns an access's arguments without its mask, and the mask's name.
func splitMask(in *ir.Instr) (args []*ir.Instr, mask string) {
	if last := len(in.Args) - 1; in.Args[last].Type == ir.Mask {
		return in.Args[:last], name(in.Args[last])
	}
	return in.Args, ""
}

// load needs no branch for its mask, since WebGPU makes any index harmless.
func (e *emitter) load(in *ir.Instr) string {
	x, typ := e.element(in), typeNames[in.Type]
	bits := x.read(0)
	switch x.size {
	case 8:
		bits = fmt.Sprintf("join(%s, %s)", bits, x.read(1))
	case 1, 2:
		shift, ones := x.field()
		bits = fmt.Sprintf("(%s >> %s) & %s", bits, shift, ones)
	}
	if _, mask := splitMask(in); mask != "" {
		bits = fmt.Sprintf("select(%s(), %s, %s)", bitsOf(in.Type), bits, mask)
	}
	if in.Type == ir.Int && x.size < 8 {
		return fmt.Sprintf("i64(bitcast<i32>(%s))", bits)
	}
	return fmt.Sprintf("bitcast<%s>(%s)", typ, bits)
}

func (e *emitter) store(in *ir.Instr) {
	args, mask := splitMask(in)
	if in.Op == ir.StoreOne {
		mask = "lane == 0u"
	} else if e.waits.isOrderedScatter(in) {
		mask = fmt.Sprintf("is_last(u32(%s), %s)", name(args[1]), cmp.Or(mask, "true"))
	}
	e.when(mask, func() {
		x, bits := e.element(in), unsigned(args[len(args)-1])
		switch x.size {
		case 8:
			e.line("%s", x.write(0, "u32("+bits+")"))
			e.line("%s", x.write(1, "u32("+bits+" >> 32u)"))
		case 4:
			e.line("%s", x.write(0, bits))
		default:
			// Other threads may be changing the rest of the word.
			shift, ones := x.field()
			e.line("atomicAnd(&%s, ~((~%s & %s) << %s));", x.word(0), bits, ones, shift)
			e.line("atomicOr(&%s, (%s & %s) << %s);", x.word(0), bits, ones, shift)
		}
	})
}
