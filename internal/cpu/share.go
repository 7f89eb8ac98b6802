package cpu

import "sync/atomic"

// A round tells the workers of a job in one word: a serial number, how many
// shares there are, and how many units of tasks each share has.
type round uint64

const (
	unitBits   = 8
	unitMask   = 1<<unitBits - 1
	serialOne  = 1 << 18
	serialMask = ^uint64(serialOne - 1)
	maxWorkers = serialOne>>unitBits - 1
)

func (r round) serial() uint64 { return uint64(r) & serialMask }
func (r round) width() int     { return int(r >> unitBits & maxWorkers) }
func (r round) units() int     { return int(r & unitMask) }

func (r round) next(width, units int) round {
	return round(r.serial()+serialOne) | round(width<<unitBits|units)
}

// A share holds a round's serial number and the range of its units that nobody
// has claimed. An older number means that all are unclaimed, so starting a
// round costs no write to each worker's cache line.
type share struct{ state atomic.Uint64 }

// claim takes a quarter of the unclaimed units, from the back if stealing:
// large pieces while there is plenty to balance them, and small ones at the end.
func (s *share) claim(r round, steal bool) (from, count int) {
	for {
		state := s.state.Load()
		lo, hi := int(state>>unitBits&unitMask), int(state&unitMask)
		age := int64(r.serial() - state&serialMask)
		if age > 0 {
			lo, hi = 0, r.units()
		}
		if age < 0 || lo == hi {
			return 0, 0
		}
		count = (hi - lo + 3) / 4
		if steal {
			from, hi = hi-count, hi-count
		} else {
			from, lo = lo, lo+count
		}
		if s.state.CompareAndSwap(state, r.serial()|uint64(lo<<unitBits|hi)) {
			return from, count
		}
	}
}
