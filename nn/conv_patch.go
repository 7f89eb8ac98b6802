package nn

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// A convPatch is some channels of a box of an image, in a task's own memory. The channels come last
// there, and there are zeros where the box overhangs, so the arithmetic needs no masks, and is the
// same for every layout and stride.
type convPatch struct {
	k       *kernel.Builder
	image   convImage // with the axes from cut on joined into one
	inner   []int     // the image's extents after the cut, all of which the box holds
	cut     int
	from    []int // where the box starts, counted from its anchor
	extents []int
	local   *kernel.Buffer
	// Channels are dealt in turn to some strands, so that a vector can hold one channel of many groups.
	strands, strandLength int
}

// newPatch describes a box that reaches from one offset from its anchor up to another. After the
// axis cut, anchors are zero.
func newPatch(k *kernel.Builder, m convImage, cut int, from, to []int) convPatch {
	cut = max(cut, 1) // the channels may lie between the batch and the rest
	p := convPatch{k: k, image: m, inner: m.extents[cut+1:], cut: cut, from: slices.Clone(from)}
	for axis, end := range to {
		if axis > cut {
			p.from[axis], end = min(from[axis], 0), max(end, m.extents[axis])
		}
		p.extents = append(p.extents, end-p.from[axis])
	}
	p.image.extents = append(slices.Clone(m.extents[:cut]), volume(m.extents[cut:]))
	p.image.Buffer = m.Reshape(slices.Insert(slices.Clone(p.image.extents), p.image.channelAxis(), m.Dim(m.channelAxis()))...)
	return p
}

func (p convPatch) holding(strands, strandLength int) convPatch {
	p.strands, p.strandLength = strands, strandLength
	return p
}

// slot returns which of the patch's channels is number i of a strand.
func (p convPatch) slot(strand, i kernel.Value) kernel.Value {
	return strand.Mul(p.strandLength).Add(i)
}

func (p convPatch) channels() int { return p.strands * p.strandLength }
func (p convPatch) size() int     { return volume(p.extents) * p.channels() }

// allocated returns the patch with memory in the current task.
func (p convPatch) allocated(t kernel.DType) convPatch {
	p.local = p.k.Local(t, append(slices.Clone(p.extents), p.channels())...)
	return p
}

// clearBorder zeroes the places that fill leaves alone.
func (p convPatch) clearBorder() {
	for i, extent := range p.inner {
		axis := p.cut + 1 + i
		rows := p.local.Reshape(volume(p.extents[:axis]), p.extents[axis], volume(p.extents[axis+1:])*p.channels())
		p.k.For(0, rows.Dim(0), func(row kernel.Value) {
			zero := func(j kernel.Value) {
				p.k.Across(rows.Dim(2), func(n kernel.Value) { rows.Store(p.k.Const(rows.DType(), 0), row, j, n) })
			}
			p.k.For(0, -p.from[axis], zero)
			p.k.For(extent-p.from[axis], p.extents[axis], zero)
		})
	}
}

// index returns where a channel lies in the patch's memory, at an offset from the anchor.
func (p convPatch) index(offset kernel.Index, channel kernel.Value) (at kernel.Index) {
	for axis, i := range offset {
		at = append(at, i.Sub(p.from[axis]))
	}
	return append(at, channel)
}

func (p convPatch) load(offset kernel.Index, channel kernel.Value) kernel.Value {
	return p.local.Load(p.index(offset, channel)...)
}

// The box is made of stretches that are consecutive in the image, one for each position before the cut.
func (p convPatch) stretchLength() int { return p.extents[p.cut] * volume(p.inner) }

// inBox returns how far position i of a stretch is from the anchor.
func (p convPatch) inBox(stretch kernel.Index, i kernel.Value) kernel.Index {
	offset := slices.Concat(stretch, i.Unravel(append([]int{p.extents[p.cut]}, p.inner...)...))
	for axis, from := range p.from[:p.cut+1] {
		offset[axis] = offset[axis].Add(from)
	}
	return offset
}

// inImage returns where position i of a stretch is in the image.
func (p convPatch) inImage(anchor, stretch kernel.Index, i kernel.Value) kernel.Index {
	position := shifted(anchor[:p.cut+1], p.inBox(stretch, p.k.Int(0)))
	position[p.cut] = position[p.cut].Mul(volume(p.inner)).Add(i)
	return position
}

// fill copies channels of the image into the patch.
func (p convPatch) fill(anchor kernel.Index, channels convRange) {
	m, byRows := p.image, !p.image.Contiguous(p.image.channelAxis())
	staged := p.strands > 1 && !byRows
	p.inPieces(staged, func(stretch kernel.Index, first kernel.Value, length int) {
		load := func(c, i kernel.Value) kernel.Value {
			return m.LoadOr(0, m.index(channels.first.Add(c), p.inImage(anchor, stretch, first.Add(i)))...)
		}
		if staged {
			rows := p.k.Local(p.local.DType(), channels.count, p.k.Lanes())
			moveMatrix(p.k, channels.count, length, false, true, load, func(v, c, i kernel.Value) { rows.Store(v, c, i) })
			load = func(c, i kernel.Value) kernel.Value { return rows.Load(c, i) }
		}
		p.k.For(0, p.strands, func(strand kernel.Value) {
			moveMatrix(p.k, channels.count/p.strands, length, byRows || staged, false,
				func(n, i kernel.Value) kernel.Value { return load(n.Mul(p.strands).Add(strand), i) },
				func(v, n, i kernel.Value) {
					p.local.Store(v, p.index(p.inBox(stretch, first.Add(i)), p.slot(strand, n))...)
				})
		})
	})
}

// drain copies the patch into channels of the image.
func (p convPatch) drain(anchor kernel.Index, channels convRange) {
	k, m := p.k, p.image
	if !m.channelsLast {
		p.drainInRuns(anchor, channels)
		return
	}
	p.inPieces(p.strands > 1, func(stretch kernel.Index, first kernel.Value, length int) {
		load := func(c, i kernel.Value) kernel.Value { return p.load(p.inBox(stretch, first.Add(i)), c) }
		if p.strands > 1 {
			rows, inPatch := k.Local(p.local.DType(), channels.count, k.Lanes()), load
			k.For(0, p.strands, func(strand kernel.Value) {
				moveMatrix(k, channels.count/p.strands, length, false, true,
					func(n, i kernel.Value) kernel.Value { return inPatch(p.slot(strand, n), i) },
					func(v, n, i kernel.Value) { rows.Store(v, n.Mul(p.strands).Add(strand), i) })
			})
			load = func(c, i kernel.Value) kernel.Value { return rows.Load(c, i) }
		}
		moveMatrix(k, channels.count, length, p.strands > 1, false, load, func(v, c, i kernel.Value) {
			m.storeIfInside(k, v, channels.first.Add(c), p.inImage(anchor, stretch, first.Add(i)))
		})
	})
}

// drainInRuns turns a vector of channels round at a time, and then writes each one's stretch from end to end.
func (p convPatch) drainInRuns(anchor kernel.Index, channels convRange) {
	k, m, length := p.k, p.image, p.stretchLength()
	rows := k.Local(p.local.DType(), k.Lanes(), roundUp(length, convLanes)|convLanes) // an odd number of cache lines each
	inWholeLines := gcd(length, m.extents[p.cut])*m.DType().Size()%lineBytes == 0
	nested(k, append(slices.Clone(p.extents[:p.cut]), p.strands), func(at kernel.Index) {
		stretch, strand := at[:p.cut], at[p.cut]
		k.Blocks(channels.count/p.strands, k.Lanes(), func(first kernel.Value, count int) {
			moveMatrix(k, count, length, false, true,
				func(n, i kernel.Value) kernel.Value { return p.load(p.inBox(stretch, i), p.slot(strand, first.Add(n))) },
				func(v, n, i kernel.Value) { rows.Store(v, n, i) })
			k.For(0, count, func(n kernel.Value) {
				channel, start := first.Add(n).Mul(p.strands).Add(strand).Add(channels.first), p.inImage(anchor, stretch, k.Int(0))
				store := func(i kernel.Value) { m.storeIfInside(k, rows.Load(n, i), channel, p.inImage(anchor, stretch, i)) }
				streams := start[p.cut].Add(length).LessEqual(m.extents[p.cut]).And(k.Const(kernel.Bool, inWholeLines))
				k.If(streams, func() { m.Stream(m.index(channel, start), length, store) })
				k.If(streams.Not(), func() { k.Across(length, store) })
			})
		})
	})
}

// inPieces runs body for each stretch, or if they are staged for each vector of their positions. Where an
// image has its channels last, strands are staged through a row for each channel: that beats gathering them.
func (p convPatch) inPieces(staged bool, body func(stretch kernel.Index, first kernel.Value, length int)) {
	piece := p.stretchLength()
	if staged {
		piece = p.k.Lanes()
	}
	nested(p.k, p.extents[:p.cut], func(stretch kernel.Index) {
		p.k.Blocks(p.stretchLength(), piece, func(first kernel.Value, length int) { body(stretch, first, length) })
	})
}

// moveMatrix hands each load(i, j) to store. The lanes run along i, except on at most one side
// whose memory runs along the rows.
func moveMatrix(k *kernel.Builder, rows, columns int, loadsRows, storesRows bool, load func(i, j kernel.Value) kernel.Value, store func(v, i, j kernel.Value)) {
	switch {
	case loadsRows:
		k.Transposed(rows, columns, load, store)
	case storesRows:
		k.Transposed(columns, rows, func(j, i kernel.Value) kernel.Value { return load(i, j) }, func(v, j, i kernel.Value) { store(v, i, j) })
	default:
		k.For(0, columns, func(j kernel.Value) {
			k.Across(rows, func(i kernel.Value) { store(load(i, j), i, j) })
		})
	}
}
