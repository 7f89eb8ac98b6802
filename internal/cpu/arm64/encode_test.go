package arm64

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/cpu/cputest"
)

// listing pairs what the assembler emits with the source that should give the same bytes.
type listing struct {
	assembler
	source []string // a line for each instruction
}

func (l *listing) expect(format string, args ...any) {
	l.source = append(l.source, strings.Split(fmt.Sprintf(format, args...), ";")...)
}

// check compares the instructions with those of the GNU assembler.
func (l *listing) check(t *testing.T) {
	t.Helper()
	source, object := filepath.Join(t.TempDir(), "code.s"), filepath.Join(t.TempDir(), "code.o")
	if err := os.WriteFile(source, []byte(strings.Join(l.source, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	cputest.Tool(t, "aarch64-linux-gnu-as", "-march=armv8-a", "-o", object, source)
	file, err := elf.Open(object)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	want, err := file.Section(".text").Data()
	if err != nil || len(want) != 4*len(l.text) {
		t.Fatalf("%d instructions, want %d (%v)", len(l.text), len(want)/4, err)
	}
	for i, got := range l.text {
		if w := binary.LittleEndian.Uint32(want[4*i:]); got != w {
			t.Errorf("%s is %08x, want %08x", l.source[i], got, w)
		}
	}
}

// withRegisters checks what examples emits for several choices of registers.
func withRegisters(t *testing.T, examples func(l *listing, d, n, m reg)) {
	var l listing
	r := rand.New(rand.NewPCG(1, 2))
	for range 8 {
		order := r.Perm(31)
		examples(&l, reg(order[0]), reg(order[1]), reg(order[2]))
	}
	l.check(t)
}

func TestScalarInstructions(t *testing.T) {
	withRegisters(t, func(l *listing, d, n, m reg) {
		for op, text := range map[scalarOp]string{
			add: "add %s", sub: "sub %s", subs: "subs %s", and: "and %s", orr: "orr %s", eor: "eor %s", mul: "mul %s",
			smulh: "smulh %s", sdiv: "sdiv %s", addSignBit: "add %s, lsr 63", add.shifted(37): "add %s, lsl 37", mul.plus(21): "madd %s, x21",
		} {
			l.scalar(op, d, n, m)
			l.expect(text, fmt.Sprintf("x%d, x%d, x%d", d, n, m))
		}
		for _, imm := range []int64{0, 1, -1, 4095, -4095, 4096, -4096, 0xFFF000} {
			l.immediate(addImm, d, n, imm)
			l.immediate(cmpImm, zero, n, imm)
			l.expect("add x%d, x%d, %d; cmp x%[2]d, %[3]d", d, n, imm)
		}
		for _, by := range []int64{0, 1, 33, 63} {
			l.bitfield(ubfm, d, n, -by, 63-by)
			l.bitfield(ubfm, d, n, by, 63)
			l.bitfield(sbfm, d, n, by, 63)
			l.expect("lsl %s; lsr %[1]s; asr %[1]s", fmt.Sprintf("x%d, x%d, %d", d, n, by))
		}
		for c, name := range map[condition]string{equal: "eq", notEqual: "ne", less: "lt", notLess: "ge", lessEqual: "le", greater: "gt"} {
			l.choose(d, n, m, c)
			l.set(d, c)
			l.expect("csel x%d, x%d, x%d, %s; cset x%[1]d, %[4]s", d, n, m, name)
		}
		for imm, text := range map[int64]string{
			0: "movz R, 0", -1: "movn R, 0", 7 << 32: "movz R, 7, lsl 32", -2 - 5<<48: "movn R, 1; movk R, 0xfffa, lsl 48",
			math.MaxInt64 - 1: "movz R, 0xfffe; movk R, 0xffff, lsl 16; movk R, 0xffff, lsl 32; movk R, 0x7fff, lsl 48",
		} {
			l.loadImmediate(d, imm)
			l.expect("%s", strings.ReplaceAll(text, "R", fmt.Sprint("x", d)))
		}
	})
}

var letters = [...]string{1: "b", 2: "h", 4: "s", 8: "d", 16: "q"}

func (s shape) String() string { return fmt.Sprint(s.lanes, letters[s.laneBytes]) }

func TestVectorInstructions(t *testing.T) {
	numbers, words, bytes := []shape{twoWords, {4, 4}, {2, 8}}, []shape{twoWords, {4, 4}}, []shape{eightBytes, allBytes}
	narrow := []shape{eightBytes, fourHalves, twoWords}
	// T is the shape, W that of lanes twice as wide, E a lane's letter and B its bits.
	classes := []struct {
		operands string
		shapes   []shape
		ops      map[string]vectorOp
	}{
		{"D.T, N.T, M.T", numbers, map[string]vectorOp{
			"add": vadd, "sub": vsub, "cmeq": cmeq, "cmgt": cmgt, "cmge": cmge, "zip1": zip1, "zip2": zip2, "fadd": fadd, "fsub": fsub,
			"fmul": fmul, "fdiv": fdiv, "fmin": fmin, "fmax": fmax, "fmla": fmla, "fcmeq": fcmeq, "fcmgt": fcmgt, "fcmge": fcmge,
		}},
		{"D.T, N.T, M.T", words, map[string]vectorOp{"mul": vmul, "smin": smin, "smax": smax, "umaxp": umaxp}},
		{"D.T, N.T, M.T", bytes, map[string]vectorOp{"and": vand, "orr": vorr, "eor": veor, "bsl": bsl, "bit": bit, "bif": bif}},
		{"D.T, N.T, M.T, 8", []shape{allBytes}, map[string]vectorOp{"ext": swapHalves}},
		{"D.T, N.T, M.E[0]", numbers, map[string]vectorOp{"fmla": fmlaFirst, "fmul": fmulFirst}},
		{"D.T, N.T", numbers, map[string]vectorOp{"fsqrt": fsqrt, "frintm": frintm, "frintn": frintn, "scvtf": scvtf, "fcvtzs": fcvtzs}},
		{"D.T, N.T", words, map[string]vectorOp{"rev64": rev64}},
		{"D.T, N.T", bytes, map[string]vectorOp{"not": not}},
		{"D.T, N.W", narrow, map[string]vectorOp{"xtn": xtn, "sqxtn": sqxtn}},
		{"D.T, N.W", []shape{fourHalves}, map[string]vectorOp{"fcvtn": fcvtnHalf}},
		{"D.T, N.W", []shape{twoWords}, map[string]vectorOp{"fcvtn": fcvtnSingle}},
		{"D.W, N.T", []shape{fourHalves}, map[string]vectorOp{"fcvtl": fcvtlHalf}},
		{"D.W, N.T", []shape{twoWords}, map[string]vectorOp{"fcvtl": fcvtlSingle}},
		{"D.W, N.T, B", narrow, map[string]vectorOp{"shll": shll}},
	}
	withRegisters(t, func(l *listing, d, n, m reg) {
		spell := func(operands string, s shape) string {
			return strings.NewReplacer("D", fmt.Sprint("v", d), "N", fmt.Sprint("v", n), "M", fmt.Sprint("v", m), "T", s.String(),
				"W", shape{s.lanes, 2 * s.laneBytes}.String(), "E", letters[s.laneBytes], "B", fmt.Sprint(8*s.laneBytes)).Replace(operands)
		}
		for _, c := range classes {
			for name, op := range c.ops {
				for _, s := range c.shapes {
					if l.expect("%s %s", name, spell(c.operands, s)); strings.Contains(c.operands, "M") {
						l.binary(op, s, d, n, m)
					} else {
						l.unary(op, s, d, n)
					}
				}
			}
		}
		for _, s := range numbers {
			for _, by := range []int64{1, 16, int64(8*s.laneBytes - 1)} {
				for name, op := range map[string]shiftOp{"shl": shl, "ushr": ushr, "sshr": sshr} {
					l.shift(op, s, d, n, by)
					l.expect("%s %s, %d", name, spell("D.T, N.T", s), by)
				}
			}
		}
		for _, s := range narrow {
			l.shift(ushll, s, d, n, 0)
			l.shift(sshll, s, d, n, 0)
			l.expect("uxtl %s; sxtl %[1]s", spell("D.W, N.T", s))
		}
	})
}

func TestLaneMoves(t *testing.T) {
	withRegisters(t, func(l *listing, d, n, _ reg) {
		for size, names := range map[int][2]string{4: {"w", "smov"}, 8: {"x", "umov"}} {
			l.lane(dup, size, 0, d, n)
			l.expect("dup v%d.%v, %s%d", d, shape{vectorBytes / size, size}, names[0], n)
			for lane := range vectorBytes / size {
				element := fmt.Sprintf("%s[%d]", letters[size], lane)
				l.lane(ins, size, lane, d, n)
				l.lane(insFirst, size, lane, d, n)
				l.extract(size, lane, d, n)
				l.expect("ins v%d.%s, %s%d", d, element, names[0], n)
				l.expect("ins v%d.%s, v%d.%s[0]", d, element, n, letters[size])
				l.expect("%s x%d, v%d.%s", names[1], d, n, element)
			}
		}
		l.clear(d)
		l.roundToSingle(d, n)
		l.expect("movi v%d.2d, 0; scvtf s%[1]d, x%d", d, n)
	})
}

func TestLoadsAndStores(t *testing.T) {
	withRegisters(t, func(l *listing, r, base, _ reg) {
		ops := map[transferOp]string{
			loadScalar[1]: "ldrb w", loadScalar[2]: "ldrh w", loadScalar[4]: "ldrsw x", loadScalar[8]: "ldr x", storeScalar: "str x", prefetch: "prfm #",
		}
		for size := 1; size <= vectorBytes; size *= 2 {
			ops[loadLow(size)], ops[storeLow(size)] = "ldr "+letters[size], "str "+letters[size]
		}
		for op, text := range ops {
			size := int64(op.bytes)
			for _, displacement := range []int64{0, 1, -1, 255, -256, 17 * size, 4095 * size} {
				l.transfer(op, r, base, displacement)
				l.expect("%s%d, [x%d, %d]", text, r, base, displacement)
			}
			l.transfer(op, r, base, 1<<20+size)
			l.expect("add x16, x%d, 1<<20; %s%d, [x16, %d]", base, text, r, size)
		}
		for size := 1; size <= 8; size *= 2 {
			for at := 0; at < vectorBytes; at += size {
				l.element(ld1, size, at, r, base)
				l.element(st1, size, at, r, base)
				l.expect("ld1 %s; st1 %[1]s", fmt.Sprintf("{v%d.%s}[%d], [x%d]", r, letters[size], at/size, base))
			}
			for _, s := range []shape{{8 / size, size}, {vectorBytes / size, size}} {
				l.replicate(s, r, base)
				l.expect("ld1r {v%d.%v}, [x%d]", r, s, base)
			}
		}
	})
}

func TestJumpsAndPadding(t *testing.T) {
	var l listing
	skip, unset := l.JumpIf(greater), l.skipIfClear(9, 48)
	l.align()
	top := len(l.text)
	l.Land(unset)
	l.Land(l.jump())
	l.JumpBackIf(less, top)
	l.longJumps = true
	l.JumpBackIf(equal, top)
	l.Land(skip)
	l.emit(ret)
	l.expect("b.gt 2f; tbz x9, 48, 1f; nop; nop; 1: b .+4; b.lt 1b; b.ne .+8; b 1b; 2: ret")
	l.check(t)
}

func TestCodeFindsItsConstants(t *testing.T) {
	var a assembler
	a.locatePool()
	a.text = append(a.text, slices.Repeat([]uint32{nop}, 0x7124/4)...)
	got := cputest.Disassemble(t, "arm64", a.link()[:8])
	if got[0].Text != "adrp x1, 0x7000" || got[1].Text != "add x1, x1, #0x130" {
		t.Errorf("the code starts with %v, but its constants lie at 0x7130", got)
	}
}
