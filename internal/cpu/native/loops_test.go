package native_test

import (
	"maps"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/cpu/arm64"
	"github.com/kiln/kiln/internal/cpu/cputest"
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/x86"
	"github.com/kiln/kiln/internal/ir"
)

const tileRows = 6

// matmulTile builds a register tile of a matrix product with the surroundings
// that compete for its registers: many live scalars and a heavy epilogue.
func matmulTile(t testing.TB, isa native.ISA, unroll int) (k *ir.Kernel, columns int) {
	lanes, columns := isa.Target().VectorBytes/4, (isa.Target().Registers-1)/(tileRows+1)
	s := sketch{Kernel: ir.Kernel{Lanes: lanes, Buffers: []ir.Buffer{{ElemSize: 4}, {ElemSize: 4, Arg: 1}, {ElemSize: 4, Arg: 2}}}}
	zero, depth := s.constant(ir.Int, 0), s.emit(ir.Param, ir.Int, 0)
	var coefficients []*ir.Instr
	for i := range 20 {
		coefficients = append(coefficients, s.constant(ir.F32, int64(math.Float32bits(1/float32(i+1)))))
	}
	s.nest(s.emit(ir.Tasks, ir.Int, 0), func(task *ir.Instr) {
		var offsets, sums []*ir.Instr
		for i := range tileRows * columns {
			offsets = append(offsets, s.op(ir.Add, s.op(ir.And, task, zero), s.constant(ir.Int, int64(i*lanes))))
			sums = append(sums, s.op(ir.Var, s.constant(ir.F32, 0)))
		}
		s.nest(s.emit(ir.Loop, ir.Int, 0, zero, depth), func(i *ir.Instr) {
			atA := s.op(ir.Mul, i, s.constant(ir.Int, int64(unroll*tileRows)))
			atB := s.op(ir.Mul, i, s.constant(ir.Int, int64(unroll*columns*lanes)))
			for u := range unroll {
				var b []*ir.Instr
				for c := range columns {
					b = append(b, s.access(ir.Load, ir.F32, 1, int64((u*columns+c)*lanes), atB))
				}
				for row := range tileRows {
					a := s.access(ir.LoadOne, ir.F32, 0, int64(u*tileRows+row), atA)
					for c, sum := range sums[row*columns:][:columns] {
						s.set(sum, s.op(ir.FMA, a, b[c], s.op(ir.Get, sum)))
					}
				}
			}
		})
		for i, sum := range sums {
			powers := []*ir.Instr{s.op(ir.Get, sum)}
			for n := range len(coefficients) / 2 {
				powers = append(powers, s.op(ir.FMA, powers[n], coefficients[2*n], coefficients[2*n+1]))
			}
			total := powers[0]
			for _, power := range powers[1:] {
				total = s.op(ir.Add, total, power)
			}
			s.access(ir.Store, ir.Void, 2, 0, offsets[i], total)
		}
	})
	return s.finish(t, isa), columns
}

// innerLoop returns the instructions of the first loop to end.
func innerLoop(t *testing.T, k *ir.Kernel, isa native.ISA) (body []cputest.Instruction) {
	arch, jump := "amd64", "jl "
	if isa == arm64.NEON {
		arch, jump = "arm64", "b.lt "
	}
	image := isa.Translate(k)
	listing := cputest.Disassemble(t, arch, image.Bytes[:image.TextBytes])
	for i, in := range listing {
		target, err := strconv.ParseInt(strings.TrimPrefix(in.Text, jump), 0, 64)
		if err != nil || target > in.Address {
			continue
		}
		for _, earlier := range listing[:i+1] {
			if earlier.Address >= target {
				body = append(body, earlier)
			}
		}
		return body
	}
	t.Fatal("the code has no loop")
	return nil
}

func TestMatmulLoopHasNoMovesOrSpills(t *testing.T) {
	for _, isa := range isas {
		for _, unroll := range []int{1, 4} {
			k, columns := matmulTile(t, isa, unroll)
			loop, got := innerLoop(t, k, isa), map[string]int{}
			for _, in := range loop {
				name, operands, _ := strings.Cut(in.Text, " ")
				if got[name]++; strings.Contains(operands, "[rdi") {
					t.Errorf("%v: %s touches a spill slot", isa, in.Text)
				}
			}
			alignment, want := int64(32), map[string]int{
				"vmovups": unroll * columns, "vbroadcastss": unroll * tileRows, "vfmadd231ps": unroll * tileRows * columns,
				"imul": 2, "add": 1, "cmp": 1, "jl": 1,
			}
			if isa == arm64.NEON {
				alignment, want = 16, map[string]int{
					"ldr": unroll * (columns + tileRows), "fmla": unroll * tileRows * columns,
					"madd": 1, "add": 2, "cmp": 1, "b.lt": 1,
				}
			}
			if !maps.Equal(got, want) || loop[0].Address%alignment != 0 {
				t.Errorf("%v: the loop at %#x has %v, want %v", isa, loop[0].Address, got, want)
			}
		}
	}
}

func TestAccumulatorsUpdateInPlace(t *testing.T) {
	s := sketch{Kernel: ir.Kernel{Lanes: 16, Buffers: []ir.Buffer{{ElemSize: 4}}}}
	one := s.constant(ir.F32, int64(math.Float32bits(1)))
	sum, least, state := s.op(ir.Var, one), s.op(ir.Var, one), s.op(ir.Var, one)
	s.nest(s.emit(ir.Tasks, ir.Int, 0), func(i *ir.Instr) {
		load := func(op ir.Op) *ir.Instr { return s.access(op, ir.F32, 0, 0, i) }
		s.set(sum, s.op(ir.Add, load(ir.Load), s.op(ir.Get, sum)))
		s.set(state, s.op(ir.FMA, load(ir.LoadOne), s.op(ir.Get, state), one))
		x, old := load(ir.Load), s.op(ir.Get, least)
		s.set(least, s.op(ir.Select, s.emit(ir.Less, ir.Mask, 0, x, old), x, old))
	})
	var got []string
	for _, in := range innerLoop(t, s.finish(t, x86.AVX512), x86.AVX512) {
		got = append(got, strings.Fields(in.Text)[0])
	}
	if want := "vaddps vfmadd132ps vmovups vcmpltps vblendmps add cmp jl"; strings.Join(got, " ") != want {
		t.Errorf("the loop is %v, want %s", got, want)
	}
}
