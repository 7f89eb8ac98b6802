package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/internal/device"
)

// Amounts of work, in machine instructions, of which about 3000 take 1 µs.
const (
	minParallelWork = 24_000    // less is done sooner alone
	minShareWork    = 6_000     // less does not repay a worker's cache misses
	minUnitWork     = 1_500     // less does not repay claiming it
	maxCallWork     = 1_000_000 // Go cannot preempt machine code, even to collect
)

const maxUnits = 64 // into how many units a share is cut at most

// A worker spins this long for each that the pool has, and only then sleeps. Go wakes
// its threads one after another, which takes longer than many a kernel.
const spinTime = 100 * time.Microsecond

// A job is a launch of a program.
type job struct {
	*program
	device.Launch
}

// work estimates the machine instructions of some tasks, in a type that cannot overflow.
func (j *job) work(tasks int) float64 {
	return float64(tasks) * float64(max(j.Cost, 1)) * float64(j.slowdown)
}

func (j *job) tasksPerCall() int { return max(1, int(maxCallWork/j.work(1))) }

func (j *job) call(s *scratch, lo, hi int) (fault int) {
	return j.Run(j.Args, j.Params, s.reserve(j.scratchBytes), lo, hi)
}

// run does the tasks in [lo, hi), returning to Go often.
func (j *job) run(s *scratch, lo, hi int) (fault int) {
	for step := j.tasksPerCall(); lo < hi; lo += step {
		fault = max(fault, j.call(s, lo, min(lo+step, hi)))
	}
	return fault
}

// A pool spreads one job at a time over its owner, the goroutine that launched
// it, and helpers that it starts as needed. The zero value is ready.
//
// The owner writes the job and publishes a round. It waits only for units that
// were claimed, never for a helper to turn up. A helper in turn reads the job
// only between claiming a unit and reporting it done, when it cannot change.
type pool struct {
	round   atomic.Uint64
	_       cacheLinePad
	job     job
	first   int // the job's tasks before this one are already done
	_       cacheLinePad
	pending atomic.Int64 // the units that are not yet done
	fault   atomic.Int64
	_       cacheLinePad
	owned   atomic.Bool
	started atomic.Int64
	_       cacheLinePad
	workers [maxWorkers]*worker // the first is whoever owns the pool
}

// cacheLinePad spans the pair of lines that processors fetch together.
type cacheLinePad [128]byte

type worker struct {
	share   share
	_       cacheLinePad
	waiter  waiter
	scratch scratch
	_       cacheLinePad
}

// soloScratch serves the goroutines that work outside a pool.
var soloScratch = sync.Pool{New: func() any { return new(scratch) }}

func (p *pool) launch(j *job) (fault int) {
	if j.work(j.Tasks) >= minParallelWork && j.Tasks > 1 {
		return p.launchLarge(j)
	}
	s := soloScratch.Get().(*scratch)
	fault = j.call(s, 0, j.Tasks)
	soloScratch.Put(s)
	return fault
}

// launchLarge works alone for as long as the pool has another owner.
func (p *pool) launchLarge(j *job) (fault int) {
	threads := min(runtime.GOMAXPROCS(0), maxWorkers)
	for lo, step := 0, j.tasksPerCall(); lo < j.Tasks; lo += step {
		width := int(min(float64(min(threads, j.Tasks-lo)), j.work(j.Tasks-lo)/minShareWork))
		if width > 1 && p.owned.CompareAndSwap(false, true) {
			fault = max(fault, p.spread(j, lo, width))
			p.owned.Store(false)
			break
		}
		s := soloScratch.Get().(*scratch)
		fault = max(fault, j.call(s, lo, min(lo+step, j.Tasks)))
		soloScratch.Put(s)
	}
	return fault
}

// spread does the tasks from first on with width workers, the caller included.
func (p *pool) spread(j *job, first, width int) (fault int) {
	p.grow(width)
	tasks := (j.Tasks - first + width - 1) / width
	units := int(min(float64(min(tasks, maxUnits)), j.work(tasks)/minUnitWork))
	r := round(p.round.Load()).next(width, units)
	p.job, p.first = *j, first
	p.pending.Store(int64(width * units))
	p.round.Store(uint64(r))
	for _, w := range p.workers[1:width] {
		w.waiter.wake()
	}

	p.takePart(r, 0)
	p.await(p.workers[0], func() bool { return p.pending.Load() == 0 })
	p.job = job{}
	return int(p.fault.Swap(0))
}

func (p *pool) grow(width int) {
	for id := int(p.started.Load()); id < width; id++ {
		w := &worker{waiter: newWaiter()}
		p.workers[id] = w
		if p.started.Add(1); id > 0 {
			go p.help(id, w)
		}
	}
}

func (p *pool) help(id int, w *worker) {
	var last, r round
	for {
		p.await(w, func() bool {
			r = round(p.round.Load())
			return r != last && id < r.width()
		})
		p.takePart(r, id)
		last = r
	}
}

// await returns once ready does. It lets other goroutines run only between jobs, because
// workers that yield together trade threads, and with those the caches that hold their data.
func (p *pool) await(w *worker, ready func() bool) {
	for turns := int64(1); !spin(spinTime, ready); turns++ {
		if turns >= p.started.Load() {
			w.waiter.sleep(ready)
		} else if p.pending.Load() == 0 {
			runtime.Gosched()
		}
	}
}

// takePart does a worker's own share, which like-shaped jobs keep in its
// cache, and then steals from the far ends of the others.
func (p *pool) takePart(r round, id int) {
	for i := range r.width() {
		done := p.drain(r, (id+i)%r.width(), i > 0, &p.workers[id].scratch)
		if done > 0 && p.pending.Add(-int64(done)) == 0 {
			p.workers[0].waiter.wake()
			return
		}
	}
}

// drain does what is left of one share, and returns how many units that was.
func (p *pool) drain(r round, id int, steal bool, s *scratch) (done int) {
	for {
		from, count := p.workers[id].share.claim(r, steal)
		if count == 0 {
			return done
		}
		from += id * r.units()
		p.report(p.job.run(s, p.firstTask(r, from), p.firstTask(r, from+count)))
		done += count
	}
}

func (p *pool) firstTask(r round, unit int) int {
	return p.first + unit*(p.job.Tasks-p.first)/(r.width()*r.units())
}

func (p *pool) report(fault int) {
	for known := int64(0); known < int64(fault) && !p.fault.CompareAndSwap(known, int64(fault)); {
		known = p.fault.Load()
	}
}
