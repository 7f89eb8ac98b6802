package x86

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/cpu/cputest"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

var (
	generalNames = [][]string{
		{"rax", "eax", "ax", "al"}, {"rcx", "ecx", "cx", "cl"}, {"rdx", "edx", "dx", "dl"}, {"rbx", "ebx", "bx", "bl"},
		{"rsp", "esp", "sp", "spl"}, {"rbp", "ebp", "bp", "bpl"}, {"rsi", "esi", "si", "sil"}, {"rdi", "edi", "di", "dil"},
	}
	// What objdump says that an operand does not record: sizes, and prefixes that change nothing.
	redundant = regexp.MustCompile(`^rex\S* |\{evex\} |\w+ PTR |\w+WORD |\{1to\d+\}|\+0x0\b`)
	word      = regexp.MustCompile(`\w+`)
	sized     = regexp.MustCompile(`^(?:[xyz](mm\d+)|(r\d+)[dwb])$`)
	// EVEX gives these instructions other names.
	vexNames = strings.NewReplacer("vrndscale", "vround", "vpandd", "vpand", "vpandq", "vpand",
		"vpord", "vpor", "vporq", "vpor", "vpxord", "vpxor", "vpxorq", "vpxor")
)

// normalize reduces a line of objdump to the syntax of example.
func normalize(text string) string {
	return word.ReplaceAllStringFunc(redundant.ReplaceAllString(vexNames.Replace(text), ""), func(w string) string {
		if i := slices.IndexFunc(generalNames, func(names []string) bool { return slices.Contains(names, w) }); i >= 0 {
			return fmt.Sprint("r", i)
		}
		return sized.ReplaceAllString(w, "$1$2")
	})
}

// widths returns the vector sizes that f exists for; 0 stands for a scalar instruction.
func widths(f *form) []int {
	is := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(f.name, name) })
	}
	switch {
	case !is("v", "k"):
		return []int{0}
	case is("kmov", "kortest", "vmovd", "vmovq", "vpextr", "vpinsr", "vcvttss", "vcvttsd", "vcvtsi"):
		return []int{16}
	case is("k", "vextractf128", "vinsertf128", "vperm2f128"):
		return []int{32}
	case is("vpermpd", "vshuff32x4", "vinsertf32x4"):
		return []int{32, 64}
	case f.flags&vexOnly != 0:
		return []int{16, 32}
	}
	return []int{16, 32, 64}
}

// example returns random operands for f, and the text that they should disassemble to.
func example(r *rand.Rand, f *form) (operands []operand, text string) {
	vectors := 16
	if f.flags&vexOnly == 0 {
		vectors = pick(r, 16, 32)
	}
	// Gathers need distinct registers.
	unused := r.Perm(vectors)
	var parts []string
	for i, letter := range f.operands {
		o, part := register(reg(unused[i])), fmt.Sprint("mm", unused[i])
		switch {
		case strings.ContainsRune("as", letter) || strings.ContainsRune("mMe", letter) && r.IntN(3) > 0:
			o, part = exampleAddress(r, letter == 's', reg(unused[i]))
			if o.broadcast = f.flags&broadcasts != 0 && r.IntN(3) == 0; o.broadcast {
				part = "BCST " + part
			}
		case strings.ContainsRune("RVMK", letter):
			o.reg &= 7
			part = fmt.Sprint("k", o.reg)
		case strings.ContainsRune("geE", letter):
			o.reg &= 15
			part = fmt.Sprint("r", o.reg)
		case letter == 'i':
			o = imm(0x20 + r.Int64N(0x60)) // objdump spells smaller ones as part of a comparison's name
			part = fmt.Sprintf("%#x", o.number)
		case letter == 'I':
			o = imm(int64(r.Int32()))
			part = fmt.Sprintf("%#x", o.number)
		}
		maskable := slices.Contains(vectorLoads[:], f) || slices.Contains(vectorStores[:], f) || f == vblendmps || f == vblendmpd
		if i == 0 && (maskable && r.IntN(2) == 0 || strings.Contains(f.operands, "s") && f.flags&evexOnly != 0) {
			o = o.masked(reg(1 + r.IntN(7)))
			part += fmt.Sprintf("{k%d}", o.mask)
			if o.zeroing = slices.Contains(vectorLoads[:], f); o.zeroing {
				part += "{z}"
			}
		}
		operands, parts = append(operands, o), append(parts, part)
	}
	return operands, f.name + " " + strings.Join(parts, ",")
}

func exampleAddress(r *rand.Rand, vectorIndex bool, vector reg) (operand, string) {
	displacement := pick(r, 0, 1, -1, 3, 127, 128, -128, -129) << r.IntN(8)
	if r.IntN(10) == 0 {
		displacement = pick(r, 1<<31-1, -1<<31)
	}
	o := at(pick(r, rsp, rbp, 12, 13, reg(r.IntN(16))), displacement)
	text := fmt.Sprint("[r", o.reg)
	if index, scale := reg(r.IntN(16)), 1<<r.IntN(4); vectorIndex {
		o, text = o.indexed(vector, scale), fmt.Sprintf("%s+mm%d*%d", text, vector, scale)
	} else if index != rsp && r.IntN(2) == 0 {
		o, text = o.indexed(index, scale), fmt.Sprintf("%s+r%d*%d", text, index, scale)
	}
	if displacement != 0 {
		text += fmt.Sprintf("%+#x", displacement)
	}
	return o, text + "]"
}

func TestEveryFormDisassemblesToItself(t *testing.T) {
	type expectation struct {
		text  string
		width int
	}
	var a assembler
	var want []expectation
	r := rand.New(rand.NewPCG(1, 2))
	for _, f := range forms {
		for _, width := range widths(f) {
			for range 40 {
				operands, text := example(r, f)
				want = append(want, expectation{text, width})
				if width == 0 {
					a.scalar(f, operands...)
				} else {
					a.vector(f, width, operands...)
				}
			}
		}
	}
	listing := cputest.Disassemble(t, "amd64", a.text)
	for i, w := range want {
		got := listing[i].Text
		if normalize(got) != w.text {
			t.Fatalf("%s, %d bytes wide, became %s", w.text, w.width, got)
		}
		// A broadcast hides the width of a source that narrows.
		lower := strings.ToLower(got)
		if strings.Contains(lower, "zmm") != (w.width == 64) && !strings.Contains(got, "BCST") ||
			w.width == 16 && strings.Contains(lower, "ymm") {
			t.Fatalf("%s is not %d bytes wide", got, w.width)
		}
	}
}

func TestJumpsPaddingAndConstants(t *testing.T) {
	var a assembler
	skip := a.JumpIf(notEqual)
	a.loadImmediate(9, 1<<40)
	a.align(32)
	a.pool.Table(2, 1, func(i int) int64 { return int64(i) })
	a.vector(vpermilps, 16, register(1), pooled(a.pool.Table(4, 4, func(int) int64 { return 0 })), imm(7))
	a.JumpBackIf(less, 32)
	a.Land(skip)
	a.signExtendRAX()
	a.leaveFunction()
	var got []string
	for _, in := range cputest.Disassemble(t, "amd64", a.link()[:64]) {
		if !strings.Contains(in.Text, "nop") {
			got = append(got, in.Text)
		}
	}
	want := []string{
		"jne 0x2c", "movabs r9,0x10000000000", "vpermilps xmm1,XMMWORD PTR [rip+0x26],0x7 # 0x50", "jl 0x20",
		"cqo", "vzeroupper", "ret",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
