package x86

import (
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

const tileRows = 6

// matmulTile builds a register tile of a matrix product with the surroundings
// that compete for its registers: many live scalars and a heavy epilogue.
func matmulTile(t testing.TB, isa ISA, unroll int) (k *ir.Kernel, columns int) {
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
func innerLoop(t *testing.T, code *Code) (body []instruction) {
	listing := disassemble(t, code.Bytes())
	for i, in := range listing {
		target, err := strconv.ParseInt(strings.TrimPrefix(in.text, "jl "), 0, 64)
		if err != nil || target > in.address {
			continue
		}
		for _, earlier := range listing[:i+1] {
			if earlier.address >= target {
				body = append(body, earlier)
			}
		}
		return body
	}
	t.Fatal("the code has no loop")
	return nil
}

func TestMatmulLoopHasNoMovesOrSpills(t *testing.T) {
	for _, isa := range []ISA{AVX2, AVX512} {
		for _, unroll := range []int{1, 4} {
			k, columns := matmulTile(t, isa, unroll)
			loop := innerLoop(t, compile(t, k, isa))
			got := map[string]int{}
			for _, in := range loop {
				name, operands, _ := strings.Cut(in.text, " ")
				if got[name]++; strings.Contains(operands, "[rdi") {
					t.Errorf("%v: %s touches a spill slot", isa, in.text)
				}
			}
			want := map[string]int{
				"vmovups": unroll * columns, "vbroadcastss": unroll * tileRows, "vfmadd231ps": unroll * tileRows * columns,
				"imul": 2, "add": 1, "cmp": 1, "jl": 1,
			}
			if !maps.Equal(got, want) || loop[0].address%32 != 0 {
				t.Errorf("%v: the loop at %#x has %v, want %v", isa, loop[0].address, got, want)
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
	for _, in := range innerLoop(t, compile(t, s.finish(t, AVX512), AVX512)) {
		got = append(got, strings.Fields(in.text)[0])
	}
	if want := "vaddps vfmadd132ps vmovups vcmpltps vblendmps add cmp jl"; strings.Join(got, " ") != want {
		t.Errorf("the loop is %v, want %s", got, want)
	}
}

func TestCompileRejectsWhatItCannotTranslate(t *testing.T) {
	for want, k := range map[string]*ir.Kernel{
		"8 or 4 lanes, not 16": {Lanes: 16},
		"local buffers take":   {Lanes: 8, LocalBytes: maxLocalBytes + 64},
	} {
		if _, err := Compile(k, AVX2); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func TestRunRefusesTooFewArguments(t *testing.T) {
	k, _ := matmulTile(t, AVX2, 1)
	code := compile(t, k, AVX2)
	defer func() {
		if message, _ := recover().(string); !strings.Contains(message, "needs 3 arguments and 1 parameters") {
			t.Errorf("the panic is %q", message)
		}
	}()
	code.Run(nil, nil, nil, 0, 0)
}

func TestPerfMapNamesTheCode(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("perf runs only on Linux")
	}
	t.Setenv("KILN_PERFMAP", "1")
	path := fmt.Sprintf("/tmp/perf-%d.map", os.Getpid())
	t.Cleanup(func() { _ = os.Remove(path) })
	code := compile(t, &ir.Kernel{Lanes: 8}, AVX2)
	got, err := os.ReadFile(path)
	if want := fmt.Sprintf("%x 4 kiln_avx2_0_instructions\n", uintptr(code.block.Entry())); !strings.HasSuffix(string(got), want) {
		t.Errorf("the map holds %q (%v), want %q", got, err, want)
	}
}

// tileRunner returns a function that runs tasks of a matmulTile.
func tileRunner(t testing.TB, isa ISA, depth int) (run func(tasks int), flops int) {
	if !isa.Supported() {
		t.Skip("this processor lacks", isa)
	}
	k, columns := matmulTile(t, isa, 1)
	code := compile(t, k, isa)
	memory := func(bytes int) unsafe.Pointer { return unsafe.Pointer(&aligned(bytes)[0]) }
	row := 4 * columns * k.Lanes
	args := []unsafe.Pointer{memory(4 * tileRows * depth), memory(row * depth), memory(row * tileRows)}
	scratch := memory(code.ScratchBytes())
	return func(tasks int) { code.Run(args, []int64{int64(depth)}, scratch, 0, tasks) }, 2 * depth * tileRows * row / 4
}

func TestRunDoesNotAllocate(t *testing.T) {
	run, _ := tileRunner(t, AVX2, 4)
	if allocations := testing.AllocsPerRun(10, func() { run(1) }); allocations != 0 {
		t.Errorf("Run allocates %v times", allocations)
	}
}

func BenchmarkMatmulTile(b *testing.B) {
	for _, isa := range []ISA{AVX2, AVX512} {
		b.Run(isa.String(), func(b *testing.B) {
			run, flops := tileRunner(b, isa, 512)
			for b.Loop() {
				run(1)
			}
			b.ReportMetric(float64(flops)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	k, _ := matmulTile(b, AVX512, 4)
	b.ReportAllocs()
	for b.Loop() {
		compile(b, k, AVX512)
	}
	b.ReportMetric(float64(k.Count), "instructions")
}
