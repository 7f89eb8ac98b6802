package native_test

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/x86"
	"github.com/kiln/kiln/internal/ir"
)

func TestCompileRejectsWhatItCannotTranslate(t *testing.T) {
	for want, k := range map[string]*ir.Kernel{
		"8 or 4 lanes, not 16": {Lanes: 16},
		"local buffers take":   {Lanes: 8, LocalBytes: native.MaxLocalBytes + 64},
	} {
		if _, err := native.Compile(k, x86.AVX2); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func TestRunRefusesTooFewArguments(t *testing.T) {
	k, _ := matmulTile(t, x86.AVX2, 1)
	code := compile(t, k, x86.AVX2)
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
	compile(t, &ir.Kernel{Lanes: 8}, x86.AVX2)
	got, err := os.ReadFile(path)
	if want := `(?m)^[0-9a-f]+000 4 kiln_avx2_0_instructions\n\z`; !regexp.MustCompile(want).Match(got) {
		t.Errorf("the map holds %q (%v), want %q", got, err, want)
	}
}

// tileRunner returns a function that runs tasks of a matmulTile.
func tileRunner(t testing.TB, isa native.ISA, depth int) (run func(tasks int), flops int) {
	k, columns := matmulTile(t, isa, 1)
	code := compile(t, k, isa)
	memory := func(bytes int) unsafe.Pointer { return unsafe.Pointer(&aligned(bytes)[0]) }
	row := 4 * columns * k.Lanes
	args := []unsafe.Pointer{memory(4 * tileRows * depth), memory(row * depth), memory(row * tileRows)}
	scratch := memory(code.ScratchBytes())
	return func(tasks int) { code.Run(args, []int64{int64(depth)}, scratch, 0, tasks) }, 2 * depth * tileRows * row / 4
}

func TestRunDoesNotAllocate(t *testing.T) {
	onEachISA(t, func(t *testing.T, isa native.ISA) {
		run, _ := tileRunner(t, isa, 4)
		if allocations := testing.AllocsPerRun(10, func() { run(1) }); allocations != 0 {
			t.Errorf("Run allocates %v times", allocations)
		}
	})
}

// The runtime's signals arrive in the midst of the code, and rely on the registers that are Go's.
func TestCodeSurvivesProfilingAndCollection(t *testing.T) {
	onEachISA(t, func(t *testing.T, isa native.ISA) {
		if err := pprof.StartCPUProfile(io.Discard); err != nil {
			t.Skip(err)
		}
		defer pprof.StopCPUProfile()
		run, _ := tileRunner(t, isa, 512)
		var collected atomic.Bool
		go func() {
			for range 3 {
				runtime.GC()
			}
			collected.Store(true)
		}()
		for !collected.Load() {
			run(10)
		}
	})
}

// This kernel outgrows arm64's conditional jumps, and the displacements to its
// constants and its spills.
func TestHugeKernel(t *testing.T) {
	const terms, live, tasks = 1 << 14, 5000, 2
	onEachISA(t, func(t *testing.T, isa native.ISA) {
		s := sketch{Kernel: ir.Kernel{Lanes: isa.Target().VectorBytes / 4, Buffers: []ir.Buffer{{ElemSize: 4}}}}
		s.nest(s.emit(ir.Tasks, ir.Int, 0), func(task *ir.Instr) {
			x, one := s.emit(ir.Splat, ir.I32, 0, task), s.constant(ir.I32, 1)
			var held []*ir.Instr
			for i := range live {
				held = append(held, s.op(ir.Add, x, s.constant(ir.I32, int64(i))))
			}
			for i := range terms {
				x = s.op(ir.Div, s.op(ir.Add, x, held[i%live]), one) // dividing takes many instructions
			}
			s.access(ir.StoreOne, ir.Void, 0, 0, task, x)
		})
		s.Body = s.body
		s.Number()
		code, got := compile(t, &s.Kernel, isa), make([]int32, tasks)
		code.Run([]unsafe.Pointer{unsafe.Pointer(&got[0])}, nil, unsafe.Pointer(&aligned(code.ScratchBytes())[0]), 0, tasks)
		for task := range tasks {
			want := task
			for i := range terms {
				want += task + i%live
			}
			if int(got[task]) != want {
				t.Errorf("task %d gave %d, want %d", task, got[task], want)
			}
		}
	})
}

func BenchmarkMatmulTile(b *testing.B) {
	onEachISA(b, func(b *testing.B, isa native.ISA) {
		run, flops := tileRunner(b, isa, 512)
		for b.Loop() {
			run(1)
		}
		b.ReportMetric(float64(flops)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
	})
}

func BenchmarkCompile(b *testing.B) {
	k, _ := matmulTile(b, x86.AVX512, 4)
	b.ReportAllocs()
	for b.Loop() {
		compile(b, k, x86.AVX512)
	}
	b.ReportMetric(float64(k.Count), "instructions")
}
