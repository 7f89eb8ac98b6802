package native_test

import (
	"bytes"
	"encoding/binary"
	"flag"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu/interp"
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/x86"
	"github.com/kiln/kiln/internal/ir"
)

var kernelCount = flag.Uint64("kernels", 150, "how many random kernels to try on each target")

type runnable interface {
	ScratchBytes() int
	Run(args []unsafe.Pointer, params []int64, scratch unsafe.Pointer, lo, hi int) int
}

// launch runs a random kernel on seeded inputs. It returns the arguments and
// the local buffers, with guard zones around them and around scratch memory.
func launch(code runnable, seed uint64) (memory []byte, fault int) {
	const zone = 128
	r := rand.New(rand.NewPCG(seed, 1))
	fill := func(count, size int) (offset int) {
		memory = append(memory, bytes.Repeat([]byte{0xA5}, zone)...)
		offset = len(memory)
		for range count {
			t := pick(r, ir.I64, ir.F64)
			if size < 8 {
				t = pick(r, ir.I32, ir.F32)
			}
			memory = binary.LittleEndian.AppendUint64(memory, uint64(randomBits(r, t)))[:len(memory)+size]
		}
		return offset
	}
	var offsets []int
	for range 2 {
		offsets = append(offsets, len(memory))
		memory = append(memory, make([]byte, traceBytes)...)
	}
	for _, size := range []int{1, 2, 4, 8} {
		offsets = append(offsets, fill(bufferElements, size))
	}
	scratch := fill(randomLocalBytes/4, 4)
	frame := len(memory)
	memory = append(memory, bytes.Repeat([]byte{0xA5}, code.ScratchBytes()-randomLocalBytes+zone)...)
	memory = append(aligned(len(memory))[:0], memory...)

	var args []unsafe.Pointer
	for _, offset := range offsets {
		args = append(args, unsafe.Pointer(&memory[offset]))
	}
	params := make([]int64, paramCount)
	for i := range params {
		params[i] = randomBits(r, ir.Int)
	}
	lo := r.IntN(5)
	fault = code.Run(args, params, unsafe.Pointer(&memory[scratch]), lo, lo+pick(r, 0, 1, 2, 3, 3))
	return append(memory[:frame], memory[len(memory)-zone:]...), fault
}

func TestRandomKernelsAgreeWithTheInterpreter(t *testing.T) {
	onEachTarget(t, func(t *testing.T, isa native.ISA, lanes int) {
		for seed := range *kernelCount {
			k := generate(rand.New(rand.NewPCG(seed, 0)), lanes, isa.Target()).finish(t, isa)
			want, wantFault := launch(interp.Compile(k), seed)
			got, fault := launch(compile(t, k, isa), seed)
			if fault != wantFault {
				t.Fatalf("seed %d: fault %d, want %d, in\n%v", seed, fault, wantFault, k)
			}
			for i := range want {
				if got[i] != want[i] {
					t.Fatalf("seed %d: byte %d is %#x, want %#x, in\n%v", seed, i, got[i], want[i], k)
				}
			}
		}
	})
}

// Random kernels seldom come near the edges of DotPairs, so this aims its
// exponents at them.
func TestDotPairsAgreesWithTheInterpreter(t *testing.T) {
	if !x86.AVX512.Supported() || !x86.AVX512.Target().DotPairs {
		t.Skip("this processor lacks AVX512-BF16")
	}
	const lanes, tasks = 16, 1 << 13
	s := sketch{Kernel: ir.Kernel{Lanes: lanes, Buffers: []ir.Buffer{{ElemSize: 4}, {ElemSize: 4, Arg: 1}}}}
	s.nest(s.emit(ir.Tasks, ir.Int, 0), func(task *ir.Instr) {
		at := s.op(ir.Mul, task, s.constant(ir.Int, lanes))
		operand := func(n int64) *ir.Instr { return s.access(ir.Load, ir.F32, 0, n*lanes*tasks, at) }
		s.access(ir.Store, ir.Void, 1, 0, at, s.op(ir.DotPairs, operand(0), operand(1), operand(2)))
	})
	k, r := s.finish(t, x86.AVX512), rand.New(rand.NewPCG(1, 2))
	type exponents struct{ least, count uint32 }
	draw := func(e exponents) uint32 { return r.Uint32()&0x807fffff | (e.least+r.Uint32N(e.count))<<23 }
	for _, c := range []struct {
		factors, sums exponents
		sumBits       uint32
	}{
		{exponents{0, 256}, exponents{0, 256}, math.MaxUint32},
		{exponents{120, 14}, exponents{110, 50}, math.MaxUint32}, // ties and cancellation
		{exponents{186, 8}, exponents{250, 5}, math.MaxUint32},   // overflow
		{exponents{58, 10}, exponents{0, 6}, math.MaxUint32},     // underflow
		{exponents{46, 12}, exponents{1, 1}, 0xff800001},         // just below the least normal number
	} {
		in := make([]uint32, 3*lanes*tasks)
		for i := range in {
			if in[i] = draw(c.factors)&^0xffff | draw(c.factors)>>16; i >= 2*lanes*tasks {
				in[i] = draw(c.sums) & c.sumBits
			}
		}
		run := func(code runnable) []float32 {
			out := make([]float32, lanes*tasks)
			code.Run([]unsafe.Pointer{unsafe.Pointer(&in[0]), unsafe.Pointer(&out[0])}, nil, unsafe.Pointer(&aligned(code.ScratchBytes())[0]), 0, tasks)
			return out
		}
		got := run(compile(t, k, x86.AVX512))
		for i, want := range run(interp.Compile(k)) {
			if math.Float32bits(got[i]) != math.Float32bits(want) && !(math.IsNaN(float64(got[i])) && math.IsNaN(float64(want))) {
				t.Fatalf("%08x·%08x + %08x is %x, want %x", in[i], in[i+lanes*tasks], in[i+2*lanes*tasks], got[i], want)
			}
		}
	}
}

func TestCompilingTwiceGivesTheSameBytes(t *testing.T) {
	for _, isa := range isas {
		for seed := range uint64(20) {
			k := generate(rand.New(rand.NewPCG(seed, 0)), isa.Target().VectorBytes/8, isa.Target()).finish(t, isa)
			if !bytes.Equal(isa.Translate(k).Bytes, isa.Translate(k).Bytes) {
				t.Errorf("%v, seed %d: the two translations differ", isa, seed)
			}
		}
	}
}

func TestDivisionByConstants(t *testing.T) {
	onEachTarget(t, func(t *testing.T, isa native.ISA, lanes int) {
		for _, divisor := range specialIntegers {
			if divisor == 0 || divisor == -1 {
				continue
			}
			s := sketch{Kernel: ir.Kernel{Lanes: lanes}}
			quotient := s.op(ir.Div, s.emit(ir.Param, ir.Int, 0), s.constant(ir.Int, divisor))
			wrong := s.op(ir.NotEqual, quotient, s.emit(ir.Param, ir.Int, 1))
			s.nest(s.emit(ir.If, ir.Void, 0, wrong), func(*ir.Instr) { s.emit(ir.Fault, ir.Void, 1) })
			code := compile(t, s.finish(t, isa), isa)
			scratch := unsafe.Pointer(&aligned(code.ScratchBytes())[0])
			for _, near := range specialIntegers {
				multiple := near / divisor * divisor
				for _, n := range []int64{near, multiple - 1, multiple, multiple + 1} {
					if code.Run(nil, []int64{n, n / divisor}, scratch, 0, 0) != 0 {
						t.Errorf("%d / %d is not %d", n, divisor, n/divisor)
					}
				}
			}
		}
	})
}
