package kernel

import "math"

// span is an inclusive range that an integer is known to lie in.
type span struct{ lo, hi int64 }

var (
	anyInt64 = span{math.MinInt64, math.MaxInt64}
	anyInt32 = span{math.MinInt32, math.MaxInt32}
)

// spanLimit keeps sums of bounds from overflowing.
const spanLimit = 1 << 61

func point(n int64) span { return span{n, n} }

func (s span) bounded() bool { return s.within(span{-spanLimit, spanLimit}) }

func (s span) within(t span) bool { return s.lo >= t.lo && s.hi <= t.hi }

func (s span) meet(t span) span { return span{max(s.lo, t.lo), min(s.hi, t.hi)} }

func (s span) join(t span) span { return span{min(s.lo, t.lo), max(s.hi, t.hi)} }

func (s span) plus(t span) span {
	if !s.bounded() || !t.bounded() {
		return anyInt64
	}
	return span{s.lo + t.lo, s.hi + t.hi}
}

func (s span) times(t span) span {
	magnitude := func(s span) float64 { return max(math.Abs(float64(s.lo)), math.Abs(float64(s.hi))) }
	if magnitude(s)*magnitude(t) > spanLimit {
		return anyInt64
	}
	a, b, c, d := s.lo*t.lo, s.lo*t.hi, s.hi*t.lo, s.hi*t.hi
	return span{min(a, b, c, d), max(a, b, c, d)}
}
