package matmul

import (
	"math"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// Sizes that suit a first-level cache of 32 KiB or more, and a second that
// holds a window of b, the next one and the sums.
const (
	windowBytes  = 256 << 10
	rereadBytes  = 2 << 20 // of a, which the next task hopes to find in the last-level cache
	deepBytes    = 4096    // of one row of a, in a deep layer
	shallowDepth = 64
	shallowSide  = 256 // of a square block; other shapes may have the same area
	longestSide  = 1024

	manyRows     = 96      // fewer do not repay copying b if it can be read in place
	longRowBytes = 2048    // rows this far apart may crowd a few sets of the cache
	fewElements  = 1 << 12 // so few lie in one piece, which needs no prefetching
)

// blocking says how a product is cut up. A task computes a block of the result
// in register tiles. It goes through the inner index a layer at a time, so that
// the windows of a and b that it is reading stay in cache.
type blocking struct {
	height, width int // of a tile
	rows, columns int // of a block, a multiple of the tile's
	depth         int // of a layer

	// A deep blocking reads a along its rows, in layers so deep that few sums
	// are ever put aside. A shallow one suits operands whose memory runs across
	// the inner index, because it reads them in few and long pieces.
	deep         bool
	packA, packB bool // whether windows are copied to local memory
	prefetch     bool
}

func (p product) blocking() blocking {
	s := blocking{deep: p.a.byRows && (p.m >= manyRows || !p.b.byRows)}
	s.height, s.width = p.k.Tile(kernel.Product{M: p.m, N: p.n, Paired: p.paired})
	evenDepth := func(most int) int {
		return min(p.depth, ints.RoundUp(ints.CeilDiv(p.depth, ints.CeilDiv(p.depth, most)), p.k.Lanes()))
	}
	window := windowBytes / p.dtype.Size()
	if s.deep {
		s.depth = evenDepth(deepBytes / p.dtype.Size())
		tallest := max(shallowSide, rereadBytes/p.dtype.Size()/p.depth)
		s.rows, s.columns = p.chooseBlock(s, window/s.depth, func(int) int { return tallest })
	} else {
		s.rows, s.columns = p.chooseBlock(s, window/shallowDepth, func(columns int) int { return shallowSide * shallowSide / columns })
		s.depth = evenDepth(shallowDepth)
		if max(s.rows, s.columns) <= shallowSide/2 {
			s.depth = evenDepth(2 * shallowDepth)
		}
	}

	oneTile := p.m <= s.height
	s.packA = !p.a.Plain() || !p.a.byRows && s.columns > s.width && p.m*p.dtype.Size() >= longRowBytes
	s.packB = s.deep || s.rows >= manyRows || !p.b.byRows || !oneTile && !p.b.Plain()
	// If b is read once and in place, the processor streams it best by itself.
	s.prefetch = (s.packB || !oneTile) && (p.m+p.n)*p.depth+p.m*p.n > fewElements
	return s
}

// chooseBlock weighs large blocks, which fetch their operands fewer times,
// against small ones, which keep more workers evenly busy.
func (p product) chooseBlock(s blocking, widest int, tallest func(columns int) int) (rows, columns int) {
	// What it costs, in multiply-adds, to start a task or a row of the result,
	// to fetch an element of either operand, and to move one between cores.
	const perTask, perRow, fetchB, move = 20_000, 1000, 16, 16
	const straggling = 0.25 // how much of a task the others wait for the slowest worker
	fetchA := 16.0
	if s.deep {
		fetchA = 2
	}
	batches, least := ints.Product(p.batch), math.Inf(1)
	if p.inTurn {
		batches = 1
	}
	strips := min(ints.CeilDiv(p.n, s.width), max(1, min(widest, longestSide)/s.width))
	for c := strips * s.width; c > 0; c -= s.width {
		for r := ints.RoundUp(min(p.m, tallest(c), longestSide), s.height); r > 0; r -= s.height {
			tasks := batches * ints.CeilDiv(p.m, r) * ints.CeilDiv(p.n, c)
			m, n := float64(min(r, p.m)), float64(min(c, p.n))
			task := perTask + perRow*m + float64(p.depth)*(m*n+fetchA*m+fetchB*n)
			if ownRows := float64(batches*p.m) / float64(p.k.Workers()); s.deep && m > ownRows {
				task += move * (m - ownRows) * (float64(p.depth) + n) // other kernels deal out whole rows
			}
			if time := task * (float64(ints.CeilDiv(tasks, p.k.Workers())) + straggling); time < least {
				least, rows, columns = time, r, c
			}
		}
	}
	return rows, columns
}
