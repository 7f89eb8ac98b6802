package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/kiln/kiln/internal/device"
)

// goCode stands in for a kernel, so that tests can watch how it is called.
type goCode func(scratch unsafe.Pointer, lo, hi int) (fault int)

func (goCode) ScratchBytes() int { return 0 }

func (c goCode) Run(_ []unsafe.Pointer, _ []int64, scratch unsafe.Pointer, lo, hi int) int {
	return c(scratch, lo, hi)
}

func programOf(c goCode) *program { return &program{code: c, slowdown: 1} }

func useThreads(t testing.TB, n int) {
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// checkEachTaskOnce counts without atomics, so the race detector also checks
// that a launch orders its tasks against the code around it.
func checkEachTaskOnce(t *testing.T, tasks, cost int) {
	runs := make([]int, tasks)
	programOf(func(_ unsafe.Pointer, lo, hi int) int {
		for task := lo; task < hi; task++ {
			runs[task]++
		}
		return 0
	}).Launch(device.Launch{Tasks: tasks, Cost: cost})
	for task, n := range runs {
		if n != 1 {
			t.Errorf("task %d of %d at cost %d ran %d times", task, tasks, cost, n)
			return
		}
	}
}

func TestEveryTaskRunsOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 3, 16} {
		useThreads(t, threads)
		for _, tasks := range []int{0, 1, 2, 3, 17, 64, 1000, 50_001} {
			for _, cost := range []int{0, 30, 5000, 1 << 21, 1 << 62} {
				checkEachTaskOnce(t, tasks, cost)
			}
		}
	}
}

func TestConcurrentLaunches(t *testing.T) {
	useThreads(t, 6)
	var launchers sync.WaitGroup
	for g := range 12 {
		launchers.Go(func() {
			for i := range 300 {
				checkEachTaskOnce(t, 1+(7*i+g)%200, 1<<(i%22))
			}
		})
	}
	launchers.Wait()
}

func TestLaunchReportsTheLargestFault(t *testing.T) {
	useThreads(t, 4)
	p := programOf(func(_ unsafe.Pointer, lo, hi int) (fault int) {
		for task := lo; task < hi; task++ {
			fault = max(fault, map[int]int{10: 2, 50: 7, 90: 3}[task])
		}
		return fault
	})
	for _, cost := range []int{1, 10_000, 1 << 30} {
		for _, c := range [][2]int{{100, 7}, {10, 0}, {20, 2}} {
			if got := p.Launch(device.Launch{Tasks: c[0], Cost: cost}); got != c[1] {
				t.Errorf("%d tasks at cost %d: fault %d, want %d", c[0], cost, got, c[1])
			}
		}
	}
}

// Each task waits for all the others, so this ends only if every worker takes
// part, whether it was new, spinning or parked.
func TestAllWorkersTakePart(t *testing.T) {
	const threads = 8
	useThreads(t, threads)
	for _, pause := range []time.Duration{0, 0, 50 * spinTime} {
		time.Sleep(pause)
		var arrived sync.WaitGroup
		arrived.Add(threads)
		var scratches sync.Map
		programOf(func(scratch unsafe.Pointer, _, _ int) int {
			if _, shared := scratches.LoadOrStore(scratch, true); shared {
				t.Error("two workers have the same scratch memory")
			}
			arrived.Done()
			arrived.Wait()
			return 0
		}).Launch(device.Launch{Tasks: threads, Cost: 1 << 20})
	}
}

func TestWorkersFollowGOMAXPROCS(t *testing.T) {
	for _, threads := range []int{8, 2} {
		useThreads(t, threads)
		var running atomic.Int64
		programOf(func(unsafe.Pointer, int, int) int {
			if n := running.Add(1); n > int64(threads) {
				t.Errorf("%d workers for %d threads", n, threads)
			}
			time.Sleep(100 * time.Microsecond)
			running.Add(-1)
			return 0
		}).Launch(device.Launch{Tasks: 64, Cost: 1 << 20})
	}
}

func TestAStalledWorkerIsRobbed(t *testing.T) {
	useThreads(t, 2)
	const tasks = 128
	var done atomic.Int64
	mostDone := make(chan struct{})
	programOf(func(_ unsafe.Pointer, lo, _ int) int {
		if lo == 0 {
			<-mostDone
		} else if done.Add(1) == tasks*3/4 {
			close(mostDone)
		}
		return 0
	}).Launch(device.Launch{Tasks: tasks, Cost: maxCallWork})
	if got := done.Load(); got != tasks-1 {
		t.Errorf("%d other tasks ran, want %d", got, tasks-1)
	}
}

func TestALaunchDoesNotWaitForABusyPool(t *testing.T) {
	useThreads(t, 4)
	programOf(func(unsafe.Pointer, int, int) int {
		checkEachTaskOnce(t, 100, 1<<16)
		return 0
	}).Launch(device.Launch{Tasks: 4, Cost: 1 << 20})
}

func TestCallsAreShort(t *testing.T) {
	for _, threads := range []int{1, 4} {
		useThreads(t, threads)
		const cost = 1000
		programOf(func(_ unsafe.Pointer, lo, hi int) int {
			if (hi-lo)*cost > maxCallWork {
				t.Errorf("one call was given %d tasks", hi-lo)
			}
			return 0
		}).Launch(device.Launch{Tasks: 1 << 20, Cost: cost})
	}
}

func TestIdleWorkersPark(t *testing.T) {
	useThreads(t, 4)
	checkEachTaskOnce(t, 100, 1<<20)
	for _, w := range workers.workers[1:workers.started.Load()] {
		eventually(t, "a worker parks", w.waiter.parked.Load)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestScratchIsAlignedAndGrows(t *testing.T) {
	useThreads(t, 3)
	for _, size := range []int{1, 5000, 300 << 10, 9 << 20, 64} {
		p := programOf(func(scratch unsafe.Pointer, _, _ int) int {
			if uintptr(scratch)%cacheLine != 0 {
				t.Errorf("%d bytes of scratch start at %p", size, scratch)
			}
			runtime.GC()
			clear(unsafe.Slice((*byte)(scratch), size))
			return 0
		})
		p.scratchBytes = size
		p.Launch(device.Launch{Tasks: 1})
		p.Launch(device.Launch{Tasks: 3, Cost: 1 << 20})
	}
}

func TestLaunchDoesNotAllocate(t *testing.T) {
	useThreads(t, 4)
	p := programOf(func(unsafe.Pointer, int, int) int { return 0 })
	for _, cost := range []int{1, 10_000} {
		// AllocsPerRun would lower GOMAXPROCS to 1.
		const runs = 2000
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range runs {
			p.Launch(device.Launch{Tasks: 100, Cost: cost})
		}
		runtime.ReadMemStats(&after)
		if n := (after.Mallocs - before.Mallocs) / runs; n > 0 {
			t.Errorf("a launch at cost %d allocates %d times", cost, n)
		}
	}
}

func TestSharesSurviveTheSerialWrapping(t *testing.T) {
	var s share
	last := round(serialMask-serialOne).next(1, 1)
	s.state.Store(last.serial())
	if _, count := s.claim(last.next(1, 4), false); count != 1 {
		t.Errorf("the round after the wrap claimed %d units, want 1", count)
	}
	if _, count := s.claim(last, true); count != 0 {
		t.Errorf("a finished round claimed %d units", count)
	}
}

func BenchmarkLaunch(b *testing.B) {
	p := programOf(func(unsafe.Pointer, int, int) int { return 0 })
	for name, cost := range map[string]int{"inline": 1, "parallel": minParallelWork} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				p.Launch(device.Launch{Tasks: runtime.GOMAXPROCS(0), Cost: cost})
			}
		})
	}
	// No task ends until all have begun, so this is the time to a helper and back.
	b.Run("rendezvous", func(b *testing.B) {
		threads := int64(runtime.GOMAXPROCS(0))
		var arrived atomic.Int64
		p := programOf(func(unsafe.Pointer, int, int) int {
			for all := (arrived.Add(1) + threads - 1) / threads * threads; arrived.Load() < all; {
			}
			return 0
		})
		for b.Loop() {
			p.Launch(device.Launch{Tasks: int(threads), Cost: minParallelWork})
		}
	})
}
