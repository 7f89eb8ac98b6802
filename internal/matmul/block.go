package matmul

import (
	"slices"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// inBlocks is the general strategy; see blocking.
func (p product) inBlocks() {
	k, s := p.k, p.blocking()
	blocks, layers := []int{ints.CeilDiv(p.m, s.rows), ints.CeilDiv(p.n, s.columns)}, ints.CeilDiv(p.depth, s.depth)
	grid, within := slices.Concat(p.batch, blocks), []int{layers}
	if p.inTurn {
		grid, within = blocks, slices.Concat(p.batch, within)
	}
	layer := func(at kernel.Index, sums *kernel.Buffer) layer {
		if last := len(at) - 1; p.inTurn {
			at = slices.Concat(at[2:last], at[:2], at[last:])
		}
		return p.layer(s, at, sums)
	}
	k.Parallel(grid, func(task kernel.Index) {
		sums := k.Local(p.dtype, 1, 1, s.height, s.width)
		if layers > 1 {
			sums = k.Local(p.dtype, s.rows/s.height, s.columns/s.width, s.height, s.width)
		}
		k.For(0, ints.Product(within), func(number kernel.Value) {
			// A worker mostly takes consecutive tasks, so the layer that it will
			// need next can be guessed even at the end of a task.
			order, at := slices.Concat(grid, within), slices.Concat(task, number.Unravel(within...))
			next := k.Ravel(at, order...).Add(1).Min(ints.Product(order) - 1).Unravel(order...)
			layer(at, sums).multiply(layer(next, nil))
		})
	})
}

// layer is one stretch of the inner index, for one block of the result.
type layer struct {
	product
	s           blocking
	top, left   kernel.Value // where the block starts
	tiles       kernel.Value // how many of them high it is
	first, last kernel.Value // whether this is its first or last layer
	repeated    kernel.Value // how much of the windows the layer before has covered
	a, b        window
	sums        *kernel.Buffer // by tile, strip, row and column
}

// layer returns the layer at a position: the batch's, the block's, and its own
// number. Windows step back from the far edges, so that all have one size and
// the code that reads them is built once.
func (p product) layer(s blocking, at kernel.Index, sums *kernel.Buffer) layer {
	p, at = p.at(at[:len(p.batch)]), at[len(p.batch):]
	// Tiles are dealt evenly, so that a worker's rows are those that it has in other kernels.
	tile := func(block kernel.Value) kernel.Value {
		return block.Mul(ints.CeilDiv(p.m, s.height)).Div(ints.CeilDiv(p.m, s.rows))
	}
	top, left, start := tile(at[0]).Mul(s.height), at[1].Mul(s.columns), at[2].Mul(s.depth)
	rows, columns := min(p.m, ints.RoundUp(s.rows, p.k.Lanes())), min(p.n, s.columns)
	front := start.Min(p.depth - s.depth)
	return layer{
		product: p, s: s, top: top, left: left, sums: sums, tiles: tile(at[0].Add(1)).Sub(tile(at[0])).Min(s.rows / s.height),
		first: start.Equal(0), last: start.GreaterEqual(p.depth - s.depth), repeated: start.Sub(front),
		a: p.a.window(top.Min(p.m-rows), front, rows, s.depth),
		b: p.b.window(front, left.Min(p.n-columns), s.depth, columns),
	}
}

// multiply adds the layer's share to each tile of the block, and meanwhile
// prefetches the next layer's windows. A deep window of a is too large for
// that, so each tile fetches the rows of the one below it.
func (l layer) multiply(next layer) {
	k, s := l.k, l.s
	a, b := l.a.load, l.strips()
	if s.packA && !s.deep {
		a = l.a.packed(l.dtype)
	}
	stretch := min(lineBytes/l.a.DType().Size(), 32) // between prefetches
	tiles, strips, stretches := s.rows/s.height, s.columns/s.width, ints.CeilDiv(s.depth, stretch)
	pieces(k, l.m, s.height, l.top, l.tiles, func(tile, top kernel.Value, height int) {
		row := top.Sub(l.a.top).Max(0).Min(l.a.rows - height)
		panel := func(i, p kernel.Value) kernel.Value { return a(row.Add(i), p) }
		if s.packA && s.deep {
			panel = l.a.window(top, l.a.left, height, s.depth).packed(l.dtype)
		}
		below := l.a.window(top.Add(height).Min(l.m-height), l.a.left, height, s.depth)
		pieces(k, l.n, s.width, l.left, strips, func(strip, left kernel.Value, width int) {
			t := kernel.Product{M: height, N: width, K: s.depth, Paired: l.paired, A: panel, B: b(strip, left), Every: stretch}
			if s.prefetch {
				t.Ahead = func(_, p kernel.Value) {
					part := k.Ravel(kernel.Index{tile, strip, p.Div(stretch)}, tiles, strips, stretches)
					next.b.prefetch(part, tiles*strips*stretches)
					if s.deep {
						below.prefetchColumn(p)
					} else {
						next.a.prefetch(part, tiles*strips*stretches)
					}
				}
			}
			l.multiplyTile(t, tile, strip, l.c.window(top, left, height, width))
		})
	})
}

// strips gives the loader of each strip of b's window: a tile's width of it.
func (l layer) strips() func(strip, left kernel.Value) loader {
	k, s := l.k, l.s
	if !s.packB {
		return func(_, left kernel.Value) loader { return l.b.window(l.b.top, left, s.depth, s.width).load }
	}
	packed := k.Local(l.dtype, s.columns/s.width, s.depth, s.width)
	pieces(k, l.n, s.width, l.left, s.columns/s.width, func(strip, left kernel.Value, width int) {
		l.b.window(l.b.top, left, s.depth, width).copyTo(func(v, p, j kernel.Value) { packed.Store(v, strip, p, j) })
	})
	return func(strip, _ kernel.Value) loader {
		return func(p, j kernel.Value) kernel.Value { return packed.Load(strip, p, j) }
	}
}

// multiplyTile continues one tile's sums, and stores them in out if they are
// finished. They pass through memory even then, so that whatever is fused into
// the store is built once and not for each register.
func (l layer) multiplyTile(t kernel.Product, tile, strip kernel.Value, out window) {
	k := l.k
	if l.s.depth == l.depth {
		tile, strip = k.Int(0), k.Int(0)
	} else {
		t.Init = func(i, j kernel.Value) kernel.Value { return l.first.Select(0, l.sums.Load(tile, strip, i, j)) }
		t.Range = func(kernel.Value, int) (from, to kernel.Value) { return l.repeated, k.Int(t.K) }
	}
	t.Done = func(sum, i, j kernel.Value) { l.sums.Store(sum, tile, strip, i, j) }
	if l.s.prefetch {
		k.If(l.last, func() { out.prefetch(k.Int(0), 1) })
	}
	k.Product(t)
	k.If(l.last, func() {
		out.copyFrom(func(i, j kernel.Value) kernel.Value { return l.sums.Load(tile, strip, i, j) })
	})
}

// pieces cuts 0..n into pieces of the given size, and runs body for at most
// limit of them from start on.
func pieces(k *kernel.Builder, n, size int, start kernel.Value, limit kernel.Operand, body func(i, start kernel.Value, extent int)) {
	first, all := start.Div(size), ints.CeilDiv(n, size)
	k.For(0, k.Int(all).Sub(first).Min(limit), func(i kernel.Value) {
		k.Block(n, size, first.Add(i).Min(all-1), func(start kernel.Value, extent int) { body(i, start, extent) })
	})
}
