package cpu

import (
	"sync/atomic"
	"time"
)

// A waiter lets one goroutine sleep until a condition holds.
type waiter struct {
	parked atomic.Bool
	wakeup chan struct{}
}

func newWaiter() waiter { return waiter{wakeup: make(chan struct{}, 1)} }

// sleep returns when it is woken, or at once if ready. Whoever makes that true must then call wake.
func (w *waiter) sleep(ready func() bool) {
	w.parked.Store(true)
	if !ready() || !w.parked.CompareAndSwap(true, false) {
		<-w.wakeup
	}
}

func (w *waiter) wake() {
	if w.parked.Load() && w.parked.CompareAndSwap(true, false) {
		w.wakeup <- struct{}{}
	}
}

// spin reports whether ready came true in time. It reads the clock at every turn, which also
// serves as a pause instruction: it leaves the core's arithmetic units to its sibling thread.
func spin(limit time.Duration, ready func() bool) bool {
	for start := time.Now(); !ready(); {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}
