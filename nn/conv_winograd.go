package nn

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// winograd is a CPU's way with 3×3 taps at a stride of 1, known as F(2×2, 3×3). Sums and differences turn
// a filter, and the 4×4 inputs under a tile of 2×2 outputs, into 16 numbers each. Their 16 products give
// the outputs that would otherwise take 36. The only factors are halves, so it is as accurate as they are.
type winograd struct {
	convolution
	tiles []int // along the batch, the height and the width
	block int   // of tiles, which a task takes with one strip of the result's channels

	// Transformed weights are larger than the weights, and slow to move between cores. So a task makes
	// its own, unless many blocks of tiles share them and a worker has several tasks.
	sharesFilters bool
}

// Sizes that keep a task's inputs, filters and sums in a second-level cache.
const (
	winogradTiles    = 66
	winogradChannels = 4 * convLanes
	winogradPlanes   = 16
)

// fewestWinogradTiles is the size of a block that is not cut further, since each reads all its filters.
const fewestWinogradTiles = 24

// suitsWinograd asks for enough channels and tiles to repay the transforms.
func (c convolution) suitsWinograd() bool {
	plain := func(a convAxis) bool { return a.taps == 3 && a.stride == 1 && a.dilation == 1 }
	least := winogradChannels / 2
	if !c.from.channelsLast {
		least += convLanes // and to repay turning the images round
	}
	return len(c.axes) == 3 && plain(c.axes[1]) && plain(c.axes[2]) && c.groups == 1 &&
		c.weights.DType() == kernel.F32 && min(c.from.channels, c.to.channels) >= least &&
		min(c.to.extents[1], c.to.extents[2]) > 1 && volume(c.to.extents) >= 2*winogradPlanes
}

// withChannelsLast runs launch on copies of the two images.
func (c convolution) withChannelsLast(launch func(convolution)) {
	k, from, to := c.k, c.from, c.to
	for _, m := range []*convImage{&c.from, &c.to} {
		m.Buffer, m.channelsLast = k.Temp(m.DType(), append(slices.Clone(m.extents), m.channels)...), true
	}
	swap := func(from, to *kernel.Buffer, rows, columns int) {
		side := 256
		for side > winogradChannels && c.leavesWorkersIdle(to.Dim(0)*ceilDiv(rows, side)*ceilDiv(columns, side)) {
			side /= 2
		}
		from, to = from.Reshape(from.Dim(0), columns, rows), to.Reshape(to.Dim(0), rows, columns)
		k.Parallel([]int{to.Dim(0), ceilDiv(rows, side), ceilDiv(columns, side)}, func(task kernel.Index) {
			c.inBlock(rows, side, task[1], func(rows convRange) {
				c.inBlock(columns, side, task[2], func(columns convRange) {
					k.Transposed(columns.count, rows.count,
						func(j, i kernel.Value) kernel.Value {
							return from.Load(task[0], columns.first.Add(j), rows.first.Add(i))
						},
						func(v, j, i kernel.Value) { to.Store(v, task[0], rows.first.Add(i), columns.first.Add(j)) })
				})
			})
		})
	}
	swap(from.Buffer, c.from.Buffer, volume(from.extents[1:]), from.channels)
	launch(c)
	swap(c.to.Buffer, to.Buffer, to.channels, volume(to.extents[1:]))
}

func (c convolution) imagesByWinograd() {
	if !c.from.channelsLast {
		c.withChannelsLast(convolution.imagesByWinograd)
		return
	}
	k, w := c.k, winograd{convolution: c, tiles: []int{c.to.extents[0], ceilDiv(c.to.extents[1], 2), ceilDiv(c.to.extents[2], 2)}}
	w.block = evenBlock(volume(w.tiles), winogradTiles, 1)
	strips := ceilDiv(c.to.channels, winogradChannels)
	for w.block > fewestWinogradTiles && c.leavesWorkersIdle(strips*ceilDiv(volume(w.tiles), w.block)) {
		w.block = evenBlock(volume(w.tiles), w.block-1, 1)
	}
	grid := []int{ceilDiv(volume(w.tiles), w.block), strips}
	w.sharesFilters = grid[0] > fewConvBoxes && volume(grid) > 2*k.Workers()
	filters := w.filters()
	k.Parallel(grid, func(task kernel.Index) {
		inputs, sums := w.planes(w.block), w.planes(w.block)
		w.inBlock(volume(w.tiles), w.block, task[0], func(tiles convRange) {
			w.inBlock(c.to.channels, winogradChannels, task[1], func(to convRange) {
				k.Blocks(c.from.channels, winogradChannels, func(first kernel.Value, count int) {
					from := convRange{first, count}
					w.transformInputs(tiles, from, inputs)
					filter, ahead := filters(to, from), w.next(grid, task, first)
					k.For(0, winogradPlanes, func(plane kernel.Value) {
						ahead.share(plane, winogradPlanes).during(k, kernel.Product{
							M: tiles.count, N: to.count, K: count,
							A:    func(i, p kernel.Value) kernel.Value { return inputs.Load(plane, i, p) },
							B:    func(p, j kernel.Value) kernel.Value { return filter(plane, p, j) },
							Init: func(i, j kernel.Value) kernel.Value { return first.Equal(0).Select(0, sums.Load(plane, i, j)) },
							Done: func(sum, i, j kernel.Value) { sums.Store(sum, plane, i, j) },
						})
					})
				})
				w.transformOutputs(tiles, to, sums)
			})
		})
	})
}

// planes returns a task's memory for a matrix in each plane. An odd height spreads them over the cache's sets.
func (w winograd) planes(rows int) *kernel.Buffer {
	return w.k.Local(w.dtype, winogradPlanes, rows|1, winogradChannels)
}

// filters returns what gives a task the transformed weights between two runs of channels.
func (w winograd) filters() func(to, from convRange) func(plane, p, j kernel.Value) kernel.Value {
	k := w.k
	if !w.sharesFilters {
		return func(to, from convRange) func(plane, p, j kernel.Value) kernel.Value {
			own := w.planes(winogradChannels)
			w.transformFilters(to, from, func(v, plane, p, j kernel.Value) { own.Store(v, plane, p, j) })
			return func(plane, p, j kernel.Value) kernel.Value { return own.Load(plane, p, j) }
		}
	}
	grid := []int{ceilDiv(w.to.channels, winogradChannels), ceilDiv(w.from.channels, convLanes)}
	shared := k.Temp(w.dtype, grid[0], ceilDiv(w.from.channels, winogradChannels), winogradPlanes, winogradChannels|1, winogradChannels)
	k.Parallel(grid, func(task kernel.Index) {
		w.inBlock(w.to.channels, winogradChannels, task[0], func(to convRange) {
			w.inBlock(w.from.channels, convLanes, task[1], func(from convRange) {
				run, top := from.first.Div(winogradChannels), from.first.Mod(winogradChannels)
				w.transformFilters(to, from, func(v, plane, p, j kernel.Value) { shared.Store(v, task[0], run, plane, top.Add(p), j) })
			})
		})
	})
	return func(to, from convRange) func(plane, p, j kernel.Value) kernel.Value {
		return func(plane, p, j kernel.Value) kernel.Value {
			return shared.Load(to.first.Div(winogradChannels), from.first.Div(winogradChannels), plane, p, j)
		}
	}
}

func (w winograd) transformFilters(to, from convRange, store func(v, plane, p, j kernel.Value)) {
	k := w.k
	turned := k.Local(w.dtype, convLanes, volume(w.taps), convLanes)
	k.Blocks(to.count, convLanes, func(left kernel.Value, columns int) {
		k.Blocks(from.count, convLanes, func(top kernel.Value, rows int) {
			w.moveWeights(k.Int(0), convRange{to.first.Add(left), columns}, convRange{from.first.Add(top), rows}, false,
				func(v, tap, p, j kernel.Value) { turned.Store(v, p, tap, j) })
			k.For(0, rows, func(p kernel.Value) {
				k.Across(columns, func(j kernel.Value) {
					taps := square(3, func(y, x int) kernel.Value { return turned.Load(p, k.Int(3*y+x), j) })
					if w.transposed {
						slices.Reverse(taps)
					}
					for plane, v := range bothWays(taps, 3, func(g []kernel.Value) []kernel.Value {
						ends := g[0].Add(g[2]).Mul(0.5)
						return []kernel.Value{g[0], g[1].MulAdd(0.5, ends), g[1].MulAdd(-0.5, ends), g[2]}
					}) {
						store(v, k.Int(plane), top.Add(p), left.Add(j))
					}
				})
			})
		})
	})
}

func (w winograd) transformInputs(tiles, from convRange, inputs *kernel.Buffer) {
	k := w.k
	k.For(0, tiles.count, func(i kernel.Value) {
		k.Across(from.count, func(p kernel.Value) {
			under := square(4, func(y, x int) kernel.Value {
				return w.from.LoadOr(0, w.input(tiles.first.Add(i), y, x, from.first.Add(p))...)
			})
			for plane, v := range bothWays(under, 4, func(d []kernel.Value) []kernel.Value {
				return []kernel.Value{d[0].Sub(d[2]), d[1].Add(d[2]), d[2].Sub(d[1]), d[1].Sub(d[3])}
			}) {
				inputs.Store(v, k.Int(plane), i, p)
			}
		})
	})
}

func (w winograd) transformOutputs(tiles, to convRange, sums *kernel.Buffer) {
	k := w.k
	k.For(0, tiles.count, func(i kernel.Value) {
		k.Across(to.count, func(j kernel.Value) {
			products := square(4, func(y, x int) kernel.Value { return sums.Load(k.Int(4*y+x), i, j) })
			for n, v := range bothWays(products, 4, func(m []kernel.Value) []kernel.Value {
				return []kernel.Value{m[0].Add(m[1]).Add(m[2]), m[1].Sub(m[2]).Sub(m[3])}
			}) {
				w.to.storeIfInside(k, v, to.first.Add(j), w.position(tiles.first.Add(i), n/2, n%2))
			}
		})
	})
}

// position returns the place in the result that is so far from a tile's corner.
func (w winograd) position(tile kernel.Value, y, x int) kernel.Index {
	at := tile.Unravel(w.tiles...)
	return kernel.Index{at[0], at[1].Mul(2).Add(y), at[2].Mul(2).Add(x)}
}

// input returns the index, perhaps outside the source, of one of the 4×4 elements under a tile.
func (w winograd) input(tile kernel.Value, y, x int, channel kernel.Value) kernel.Index {
	padding := func(a convAxis) int {
		if w.transposed {
			return a.taps - 1 - a.padding
		}
		return a.padding
	}
	return w.from.index(channel, w.position(tile, y-padding(w.axes[1]), x-padding(w.axes[2])))
}

// next looks ahead from a task's run of source channels to the run that its worker will probably take next.
func (w winograd) next(grid []int, task kernel.Index, first kernel.Value) prefetches {
	at, wanted := following(w.k, append(slices.Clone(grid), ceilDiv(w.from.channels, winogradChannels)), append(slices.Clone(task), first.Div(winogradChannels)))
	from, to := convRange{at[2].Mul(winogradChannels), winogradChannels}, convRange{at[1].Mul(winogradChannels), winogradChannels}
	inputs := lookahead{w.block, func(i kernel.Value) {
		for channel := 0; channel < from.count; channel += convLanes {
			for n := range 4 { // its neighbours fetch the rest
				w.from.Prefetch(w.input(at[0].Mul(w.block).Add(i), 2+n/2, 2+n%2, from.first.Add(channel))...)
			}
		}
	}, wanted}
	if w.sharesFilters {
		return prefetching(w.k, inputs)
	}
	return prefetching(w.k, inputs, w.weightsAhead(wanted, w.k.Int(0), to, from))
}

// square returns the elements of a matrix, row by row.
func square(side int, element func(y, x int) kernel.Value) (elements []kernel.Value) {
	for n := range side * side {
		elements = append(elements, element(n/side, n%side))
	}
	return elements
}

// bothWays applies f to each row of a square, and then to each column.
func bothWays(elements []kernel.Value, side int, f func([]kernel.Value) []kernel.Value) []kernel.Value {
	for range 2 {
		var rows [][]kernel.Value
		for row := range slices.Chunk(elements, side) {
			rows = append(rows, f(row))
		}
		elements = nil
		for column := range rows[0] {
			for _, row := range rows {
				elements = append(elements, row[column])
			}
		}
	}
	return elements
}
