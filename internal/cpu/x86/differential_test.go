package x86

import (
	"bytes"
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu/interp"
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
	onEachTarget(t, func(t *testing.T, isa ISA, lanes int) {
		for seed := range *kernelCount {
			k := generate(rand.New(rand.NewPCG(seed, 0)), lanes, 8*lanes == isa.Target().VectorBytes).finish(t, isa)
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

func TestCompilingTwiceGivesTheSameBytes(t *testing.T) {
	for _, isa := range []ISA{AVX2, AVX512} {
		for seed := range uint64(20) {
			k := generate(rand.New(rand.NewPCG(seed, 0)), isa.Target().VectorBytes/8, true).finish(t, isa)
			if !bytes.Equal(compile(t, k, isa).block.Bytes(), compile(t, k, isa).block.Bytes()) {
				t.Errorf("%v, seed %d: the two translations differ", isa, seed)
			}
		}
	}
}

func TestDivisionByConstants(t *testing.T) {
	onEachTarget(t, func(t *testing.T, isa ISA, lanes int) {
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
