package ssm

import "github.com/kiln/kiln/kernel"

// How a GPU makes each head's own B and C in shared memory, a tile at a time.
// The two coordinates of a pair are neighbours, which one lane holds.

// makesKeysOnChip reports whether the plan has room for that.
func (p *gpuPlan) makesKeysOnChip() bool {
	return p.rank <= side/2 && p.leastSharedBytes(p.operand, p.chunk) <= p.k.SharedBytes()
}

// headKeysBytes is the shared memory that it adds to the backward pass.
func (p *gpuPlan) headKeysBytes(operand kernel.DType, chunk int) int {
	if !p.in.perHead() {
		return 0
	}
	return kernel.SharedSize(operand, 2, chunk, p.slice) + kernel.SharedSize(operand, 1, chunk, chunk) +
		kernel.SharedSize(p.dtype, 1, chunk/p.rank, p.paddedSize/2) + (2+2*chunk/side)*kernel.SharedSize(p.dtype, 1, p.rank, p.paddedSize)
}

// gpuRotation makes a task's columns of the keys, in blocks of 16.
type gpuRotation struct {
	*gpuPlan
	first  kernel.Value          // the task's first column
	angles *kernel.PipelineInput // nil if nothing turns
	width  int                   // the most pairs that turn in a task's columns, in whole blocks
}

// newRotation is for a task that makes so many columns, some together. The last of those may turn by zero.
func (p *gpuPlan) newRotation(loop *kernel.Pipeline, first kernel.Value, columns, together int, at func(step kernel.Value) (c gpuChunk, head kernel.Value)) gpuRotation {
	r := gpuRotation{gpuPlan: p, first: first}
	if p.in.angle != nil {
		r.width = min(ceilDiv(2*p.in.angle.Dim(3), together)*together, columns) / 2
		r.angles = loop.EarlyInput(p.dtype, func(step kernel.Value) kernel.Matrix {
			c, head := at(step)
			return r.anglesIn(p.in.angle, c, head)
		})
	}
	return r
}

// anglesIn returns the task's part of a [B, T, H, S] buffer, which has a row for each token.
func (r gpuRotation) anglesIn(b *kernel.Buffer, c gpuChunk, head kernel.Value) kernel.Matrix {
	start, tokens := c.start.Div(r.rank), r.chunk/r.rank
	return b.Matrix(tokens, b.Dim(3), func(i, j kernel.Value) kernel.Index {
		return kernel.Index{c.sequence, start.Add(i), head, j}
	}).Clip(r.k.Param(b.Dim(1)).Sub(start), b.Dim(3)).Slice(0, r.first.Div(2), tokens, r.width)
}

// bias returns a head's [R, N] part of a bias, filled with zeros.
func (p *gpuPlan) bias(b *kernel.Buffer, head kernel.Value) kernel.Matrix {
	return b.Plane(head).Clip(p.rank, p.size).Slice(0, 0, p.rank, p.paddedSize)
}

// ifTurning runs body if the block of the task's columns from left on has angles.
// It is given the number of the first pair.
func (r gpuRotation) ifTurning(left kernel.Value, body func(firstPair kernel.Value)) {
	if r.angles != nil {
		r.k.If(left.Less(2*r.width), func() { body(left.Div(2).Min(r.width - side/2)) })
	}
}

// addExactly adds a matrix to a tile. Tensor cores do so by way of the identity, in an
// eighth of the instructions that it takes to widen the numbers and add them.
func (p *gpuPlan) addExactly(sum *kernel.Tile, m kernel.Matrix) *kernel.Tile {
	if !p.onTensorCores() {
		term := m.Tile()
		sum.Set(func(e kernel.Element) kernel.Value { return sum.At(e).Add(term.At(e)) })
		return sum
	}
	identity := p.k.Source("ssm.SSD", p.operand, []int{side, side}, func(at kernel.Index) kernel.Value {
		return at[0].Equal(at[1]).Cast(p.dtype)
	})
	rows, columns := m.Extents()
	for left := 0; left < columns; left += side {
		sum.Slice(0, left, rows, side).AddProduct(m.Slice(0, left, rows, side), identity.Plane())
	}
	return sum
}

// gpuKeys is a chunk of B or C. The head's may take the place of the group's.
type gpuKeys struct{ ofGroup, bias, ofHead kernel.Matrix }

// makeBlock makes a block of each of the keys, and puts it at a place among the head's
// columns. It returns the cosine and the sine of each pair's angle, side by side, if any turns.
func (r gpuRotation) makeBlock(step, top, left, place kernel.Value, rows int, all ...gpuKeys) (turns *kernel.Tile) {
	var tiles []*kernel.Tile
	for _, keys := range all {
		tile := r.k.NewTile(r.dtype, rows, side)
		tile.Set(func(e kernel.Element) kernel.Value { return keys.bias.Load(e.Row.Mod(r.rank), e.Column.Add(left)) })
		tiles = append(tiles, r.addExactly(tile, keys.ofGroup.Slice(top, left, rows, side)))
	}
	sinCosPi := kernel.Value.SinCosPi
	if r.onTensorCores() {
		sinCosPi = kernel.Value.RoughSinCosPi
	}
	turns = r.k.NewTile(r.dtype, rows, side)
	r.ifTurning(left, func(firstPair kernel.Value) {
		turns.EachPair(func(first, second kernel.Element) {
			sin, cos := sinCosPi(r.angles.At(step).Load(first.Row.Add(top).Div(r.rank), first.Column.Div(2).Add(firstPair)))
			turns.Put(first, cos)
			turns.Put(second, sin)
			for _, tile := range tiles {
				turnPair(tile, first, second, sin, cos)
			}
		})
	})
	for i, keys := range all {
		tiles[i].Store(keys.ofHead.Slice(top, place, rows, side))
	}
	return turns
}

func turnPair(tile *kernel.Tile, first, second kernel.Element, sin, cos kernel.Value) {
	a, b := turned(tile.At(first), tile.At(second), sin, cos)
	tile.Put(first, a)
	tile.Put(second, b)
}

// makeKeysInPlace has a scan turn the group's keys and queries, which may be
// nil, into the head's before each step. Subgroups take columns in turn, so that
// all get some that turn.
func (t *gpuScanTask) makeKeysInPlace(loop *kernel.Pipeline, chunk func(step kernel.Value) gpuChunk, head kernel.Value, keys, queries *kernel.PipelineInput) {
	k, subgroups, blocks := t.k, t.strip/side, t.paddedSize/side
	r := t.newRotation(loop, k.Int(0), t.paddedSize, side, func(step kernel.Value) (gpuChunk, kernel.Value) { return chunk(step), head })
	inputs := [][2]*kernel.PipelineInput{{keys, loop.Constant(t.dtype, t.bias(t.keyBias, head))}}
	if queries != nil {
		inputs = append(inputs, [2]*kernel.PipelineInput{queries, loop.Constant(t.dtype, t.bias(t.queryBias, head))})
	}
	loop.Prepare = func(step kernel.Value) {
		var all []gpuKeys
		for _, in := range inputs {
			all = append(all, gpuKeys{in[0].At(step), in[1].At(step), in[0].At(step)})
		}
		rounds := func(from, to int) {
			k.For(from, to, func(round kernel.Value) {
				block := round.Mul(subgroups).Add(t.subgroup)
				k.If(block.Less(blocks), func() {
					left := block.Min(blocks - 1).Mul(side)
					r.makeBlock(step, k.Int(0), left, left, t.chunk, all...)
				})
			})
		}
		turning := ceilDiv(2*r.width, subgroups*side) // the later rounds need no code for it
		rounds(0, turning)
		rounds(turning, ceilDiv(blocks, subgroups))
	}
}
