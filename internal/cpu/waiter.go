package cpu

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// spinTime bridges the gaps between the launches of one step, since waking
	// a parked thread takes longer than many a kernel.
	spinTime = 200 * time.Microsecond
	// yieldTime is how long a spinner may keep other goroutines waiting.
	// Yielding more often would shuffle the workers among the cores.
	yieldTime = 40 * time.Microsecond
)

// A waiter lets one goroutine wait for a condition, spinning at first.
type waiter struct {
	parked atomic.Bool
	wakeup chan struct{}
}

func newWaiter() waiter { return waiter{wakeup: make(chan struct{}, 1)} }

// await returns once ready does. Whoever makes it true must then call wake.
func (w *waiter) await(ready func() bool) {
	for !ready() && !spin(ready) {
		w.parked.Store(true)
		if ready() && w.parked.CompareAndSwap(true, false) {
			return
		}
		<-w.wakeup
	}
}

func (w *waiter) wake() {
	if w.parked.Load() && w.parked.CompareAndSwap(true, false) {
		w.wakeup <- struct{}{}
	}
}

// spin reads the clock at every turn, which also serves as a pause
// instruction: it leaves the core's arithmetic units to its sibling thread.
func spin(ready func() bool) bool {
	start, nextYield := time.Now(), yieldTime
	for !ready() {
		switch elapsed := time.Since(start); {
		case elapsed > spinTime:
			return false
		case elapsed > nextYield:
			runtime.Gosched()
			nextYield += yieldTime
		}
	}
	return true
}
