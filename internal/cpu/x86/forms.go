package x86

import "slices"

// form is one encoding of an instruction.
type form struct {
	name string
	// operands has a letter for each operand, in Intel's order:
	//
	//	ModRM.reg: r vector, R mask, g general
	//	VEX.vvvv:  v vector, V mask
	//	ModRM.rm:  m vector or memory, x vector, M mask or memory, K mask,
	//	           e general or memory, E general, a memory, s memory with a vector index
	//	last:      i 8-bit immediate, I 32-bit immediate, z vector
	operands  string
	prefix    byte // an index into prefixBytes
	opcodeMap byte // 0 for none, then 0F, 0F38 and 0F3A
	opcode    byte
	digit     reg // ModRM.reg where no operand is there
	flags     formFlags
}

type formFlags uint32

const (
	w1       formFlags = 1 << (iota + 8) // REX.W, VEX.W and EVEX.W are set
	evexW1                               // only EVEX.W is set
	evexOnly                             // needs AVX-512
	vexOnly
	broadcasts // EVEX can repeat one element from memory
	halfMemory // the memory operand is half as wide as the vector
	quarterMemory

	// The low byte is the size of a memory operand that has a fixed one.
	fixedMemory formFlags = 0xFF

	lanes32 = broadcasts
	lanes64 = broadcasts | evexW1
)

var prefixBytes = [...]byte{0, 0x66, 0xF3, 0xF2}

// memoryBytes returns how much memory f accesses.
func (f *form) memoryBytes(width int, broadcast bool) int {
	switch {
	case broadcast:
		return 4 << bit(f.flags&(w1|evexW1) != 0)
	case f.flags&fixedMemory != 0:
		return int(f.flags & fixedMemory)
	case f.flags&halfMemory != 0:
		return width / 2
	case f.flags&quarterMemory != 0:
		return width / 4
	}
	return width
}

// forms lists every form, so that each can be checked against a disassembler.
var forms []*form

// def defines a form from the bytes of its legacy encoding: prefix, escape and opcode.
func def(name, operands string, code uint32, flags formFlags) *form {
	f := &form{name: name, operands: operands, opcode: byte(code), flags: flags}
	code >>= 8
	switch byte(code) {
	case 0x0F:
		f.opcodeMap, code = 1, code>>8
	case 0x38:
		f.opcodeMap, code = 2, code>>16
	case 0x3A:
		f.opcodeMap, code = 3, code>>16
	}
	f.prefix = byte(slices.Index(prefixBytes[:], byte(code)))
	forms = append(forms, f)
	return f
}

func (f *form) withDigit(digit reg) *form {
	f.digit = digit
	return f
}

// conditional defines a form for each condition that kernels test.
func conditional(stem, operands string, code uint32, flags formFlags) (byCondition [16]*form) {
	for c, suffix := range [...]string{equal: "e", notEqual: "ne", less: "l", notLess: "ge", lessEqual: "le", greater: "g"} {
		if suffix != "" {
			byCondition[c] = def(stem+suffix, operands, code|uint32(c), flags)
		}
	}
	return byCondition
}

// aluForms are the forms of an operation on general registers.
type aluForms struct{ plain, imm8, imm32 *form }

func defALU(name string, digit reg) aluForms {
	return aluForms{
		def(name, "ge", uint32(digit)<<3|3, w1),
		def(name, "ei", 0x83, w1).withDigit(digit),
		def(name, "eI", 0x81, w1).withDigit(digit),
	}
}

// Instructions on general registers.
var (
	add = defALU("add", 0)
	or  = defALU("or", 1)
	and = defALU("and", 4)
	sub = defALU("sub", 5)
	xor = defALU("xor", 6)
	cmp = defALU("cmp", 7)

	mov        = def("mov", "ge", 0x8B, w1)
	movImm     = def("mov", "eI", 0xC7, w1)
	lea        = def("lea", "ga", 0x8D, w1)
	imul       = def("imul", "ge", 0x0FAF, w1)
	imulImm    = def("imul", "geI", 0x69, w1)
	imulWide   = def("imul", "e", 0xF7, w1).withDigit(5)
	idiv       = def("idiv", "e", 0xF7, w1).withDigit(7)
	neg        = def("neg", "e", 0xF7, w1).withDigit(3)
	shl        = def("shl", "ei", 0xC1, w1).withDigit(4)
	shr        = def("shr", "ei", 0xC1, w1).withDigit(5)
	sar        = def("sar", "ei", 0xC1, w1).withDigit(7)
	testImm    = def("test", "eI", 0xF7, w1)
	prefetchw  = def("prefetchw", "a", 0x0F0D, 0).withDigit(1)
	prefetcht0 = def("prefetcht0", "a", 0x0F18, 0).withDigit(1)
	cmov       = conditional("cmov", "ge", 0x0F40, w1)
	set        = conditional("set", "e", 0x0F90, 0)

	// By element size.
	scalarLoads  = [...]*form{1: def("movzx", "ge", 0x0FB6, 0), 2: def("movzx", "ge", 0x0FB7, 0), 4: def("movsxd", "ge", 0x63, w1), 8: mov}
	scalarStores = [...]*form{1: def("mov", "ag", 0x88, 0), 2: def("mov", "ag", 0x6689, 0), 4: def("mov", "ag", 0x89, 0), 8: def("mov", "ag", 0x89, w1)}
)

// Instructions on masks.
var (
	kmovw       = def("kmovw", "RM", 0x0F90, vexOnly)
	kmovwStore  = def("kmovw", "aR", 0x0F91, vexOnly)
	kmovwFromGP = def("kmovw", "RE", 0x0F92, vexOnly)
	kmovwToGP   = def("kmovw", "gK", 0x0F93, vexOnly)
	kortestw    = def("kortestw", "RK", 0x0F98, vexOnly)
	kandw       = def("kandw", "RVK", 0x0F41, vexOnly)
	korw        = def("korw", "RVK", 0x0F45, vexOnly)
	kxorw       = def("kxorw", "RVK", 0x0F47, vexOnly)
	vmovmskps   = def("vmovmskps", "gx", 0x0F50, vexOnly)
	vmovmskpd   = def("vmovmskpd", "gx", 0x660F50, vexOnly)
	vtestps     = def("vtestps", "rm", 0x660F380E, vexOnly)
)

// Vector moves and shuffles. Arithmetic is in the tables that select it.
var (
	vmovups         = def("vmovups", "rm", 0x0F10, 0)
	vmovupd         = def("vmovupd", "rm", 0x660F10, evexW1)
	vmovupsStore    = def("vmovups", "ar", 0x0F11, 0)
	vmovupdStore    = def("vmovupd", "ar", 0x660F11, evexW1)
	vmovntps        = def("vmovntps", "ar", 0x0F2B, 0)
	vmaskmovps      = def("vmaskmovps", "rva", 0x660F382C, vexOnly)
	vmaskmovpsStore = def("vmaskmovps", "avr", 0x660F382E, vexOnly)
	vmovqFromGP     = def("vmovq", "rE", 0x660F6E, w1)
	vmovdOut        = def("vmovd", "er", 0x660F7E, 4)
	vmovqOut        = def("vmovq", "er", 0x660F7E, w1|8)
	vpextrb         = def("vpextrb", "ari", 0x660F3A14, 1)
	vpextrw         = def("vpextrw", "ari", 0x660F3A15, 2)
	vbroadcastss    = def("vbroadcastss", "rm", 0x660F3818, 4)
	vpbroadcastq    = def("vpbroadcastq", "rm", 0x660F3859, evexW1|8)
	vpbroadcastdGP  = def("vpbroadcastd", "rE", 0x660F387C, evexOnly)
	vpbroadcastqGP  = def("vpbroadcastq", "rE", 0x660F387C, evexOnly|w1)
	vpmovzxbd       = def("vpmovzxbd", "rm", 0x660F3831, quarterMemory)
	vpmovzxwd       = def("vpmovzxwd", "rm", 0x660F3833, halfMemory)
	vpmovsxdq       = def("vpmovsxdq", "rm", 0x660F3825, halfMemory)
	vpmovdb         = def("vpmovdb", "mr", 0xF30F3831, evexOnly|quarterMemory)
	vpmovdw         = def("vpmovdw", "mr", 0xF30F3833, evexOnly|halfMemory)
	vpmovqd         = def("vpmovqd", "mr", 0xF30F3835, evexOnly|halfMemory)
	vcvtph2ps       = def("vcvtph2ps", "rm", 0x660F3813, halfMemory)
	vcvtps2ph       = def("vcvtps2ph", "mri", 0x660F3A1D, halfMemory)
	vcvtne2ps2bf16  = def("vcvtne2ps2bf16", "rvm", 0xF20F3872, evexOnly|lanes32)
	vpermw          = def("vpermw", "rvm", 0x660F388D, evexOnly|w1)
	vblendmps       = def("vblendmps", "rvm", 0x660F3865, evexOnly|lanes32)
	vblendmpd       = def("vblendmpd", "rvm", 0x660F3865, evexOnly|lanes64)
	vblendvps       = def("vblendvps", "rvmz", 0x660F3A4A, vexOnly)
	vextractf128    = def("vextractf128", "mri", 0x660F3A19, vexOnly)
	vperm2f128      = def("vperm2f128", "rvmi", 0x660F3A06, vexOnly)
	vpermilps       = def("vpermilps", "rmi", 0x660F3A04, 0)
	vpermpd         = def("vpermpd", "rmi", 0x660F3A01, w1)
	vpermi2ps       = def("vpermi2ps", "rvm", 0x660F3877, evexOnly)
	vshuff32x4      = def("vshuff32x4", "rvmi", 0x660F3A23, evexOnly)
	vpshufb         = def("vpshufb", "rvm", 0x660F3800, 0)
	vunpcklps       = def("vunpcklps", "rvm", 0x0F14, 0)
	vunpckhps       = def("vunpckhps", "rvm", 0x0F15, 0)
	vunpcklpd       = def("vunpcklpd", "rvm", 0x660F14, evexW1)
	vunpckhpd       = def("vunpckhpd", "rvm", 0x660F15, evexW1)
	vpxor           = def("vpxor", "rvm", 0x660FEF, lanes32)
)
