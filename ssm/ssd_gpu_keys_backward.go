package ssm

import (
	"math"

	"github.com/kiln/kiln/kernel"
)

// gpuHeadKeys is what a task of the backward pass needs if each head has its own
// keys. A subgroup makes the same part of them that it finds the gradient of.
type gpuHeadKeys struct {
	task     *gpuBackwardTask
	rotation gpuRotation
	turns    []*kernel.Tile  // of each block of the current head
	ofGroup  [2]*kernel.Tile // dB and dC, summed over the task's heads
	ofBiases kernel.Matrix   // [bands·2·R, N]
}

func (t *gpuBackwardTask) newHeadKeys(loop *kernel.Pipeline, c gpuChunk, head func(step kernel.Value) kernel.Value, groupB, groupC *kernel.PipelineInput) *gpuHeadKeys {
	at := func(step kernel.Value) (gpuChunk, kernel.Value) { return c, head(step) }
	h := &gpuHeadKeys{
		task: t, rotation: t.newRotation(loop, t.ownSlice.Mul(t.slice), t.slice, 2*side, at),
		ofGroup:  [2]*kernel.Tile{t.newTile(t.slice), t.newTile(t.slice)},
		ofBiases: loop.Matrix(t.dtype, t.bands()*2*t.rank, t.slice),
	}
	t.b, t.c, t.allDS = loop.Matrix(t.operand, t.chunk, t.slice), loop.Matrix(t.operand, t.chunk, t.slice), []kernel.Matrix{loop.Matrix(t.operand, t.chunk, t.chunk)}
	biases := loop.EarlyInput(t.dtype, func(step kernel.Value) kernel.Matrix { return h.sliceOf(t.biases, head(step)) })
	loop.Prepare = func(step kernel.Value) {
		bias := func(i int) kernel.Matrix { return biases.At(step).Slice(i*t.rank, 0, t.rank, t.slice) }
		for n := range t.slice / 2 / side {
			h.turns = append(h.turns, h.rotation.makeBlock(step, t.top, t.ownColumn(n), t.half.Mul(t.slice/2).Add(n*side), side,
				gpuKeys{groupB.At(step), bias(0), t.b}, gpuKeys{groupC.At(step), bias(1), t.c}))
		}
	}
	return h
}

// widenBiases returns those of B and then of C as [H, 2·R, N], which tasks can fetch in the background and use as they are.
func (b *gpuBackward) widenBiases() *kernel.Buffer {
	k, both := b.k, b.k.Temp(b.dtype, b.heads, 2*b.rank, b.paddedSize)
	k.Each([]int{b.heads, b.rank, b.paddedSize}, func(at kernel.Index) {
		for i, bias := range keyBuffersOf(b.in).biases {
			both.Store(bias.LoadOr(0, at...), at[0], at[1].Add(i*b.rank), at[2])
		}
	})
	return both
}

// sliceOf returns the task's columns of a plane of biases, or of their gradients.
func (h *gpuHeadKeys) sliceOf(biases *kernel.Buffer, at ...kernel.Value) kernel.Matrix {
	return biases.Plane(at...).Slice(0, h.rotation.first, 2*h.task.rank, h.task.slice)
}

// passGradientsToGroup hands a head's dB and dC on to what its keys were made of.
func (h *gpuHeadKeys) passGradientsToGroup(c gpuChunk, head kernel.Value) {
	t := h.task
	for n := range h.turns {
		h.rotation.ifTurning(t.ownColumn(n), func(firstPair kernel.Value) {
			h.turnBack(n, h.rotation.anglesIn(t.grad.angle, c, head).Slice(0, firstPair, t.chunk/t.rank, side/2))
		})
	}
	for i, grad := range [2]*kernel.Tile{t.dB, t.dC} {
		h.ofGroup[i].Set(func(e kernel.Element) kernel.Value { return h.ofGroup[i].At(e).Add(grad.At(e)) })
		grad.SumColumns(t.rank, func(sum, r, j kernel.Value) {
			h.ofBiases.Store(sum, t.band.Mul(2).Add(i).Mul(t.rank).Add(r), j.Add(t.half.Mul(t.slice/2)))
		})
	}
}

// turnBack turns a block of dB and dC back, and stores the gradient of its angles.
func (h *gpuHeadKeys) turnBack(block int, dAngle kernel.Matrix) {
	const rowLanes = 4 // so many share a row of a tile, and take its pairs in turn
	t, turns := h.task, h.turns[block]
	var keys, grads []*kernel.Tile
	for i, made := range [2]kernel.Matrix{t.b, t.c} {
		keys = append(keys, t.addExactly(t.k.NewTile(t.dtype, side, side), t.own(made).Slice(0, block*side, side, side)))
		grads = append(grads, [2]*kernel.Tile{t.dB, t.dC}[i].Slice(0, block*side, side, side))
	}
	overToken := laneSums{k: t.k, together: t.rank, apart: rowLanes}
	turns.EachPair(func(first, second kernel.Element) {
		torque := t.k.Const(t.dtype, 0)
		for i, grad := range grads {
			torque = addTorque(torque, keys[i].At(first), keys[i].At(second), grad.At(first), grad.At(second))
			turnPair(grad, first, second, turns.At(second).Neg(), turns.At(first))
		}
		overToken.add(torque)
	})
	// A lane had a pair in each quarter of the block, and the rows of a token now have their sums in turn.
	const quarters = 4
	row := t.k.Lane().Div(rowLanes)
	for n, sum := range overToken.finished() {
		quarter := row.Mod(t.rank).Add(n * t.rank)
		t.k.If(quarter.Less(quarters), func() {
			token := row.Add(quarter.Mod(2).Mul(side / 2)).Add(t.top).Div(t.rank)
			dAngle.Store(sum.Mul(math.Pi), token, quarter.Div(2).Mul(rowLanes).Add(t.k.Lane().Mod(rowLanes)))
		})
	}
}

// storeBiasGradients stores what one chunk adds to the gradients of a head's biases.
func (h *gpuHeadKeys) storeBiasGradients(c gpuChunk, head kernel.Value) {
	t := h.task
	sums := t.k.Source("ssm.SSD", t.dtype, []int{2 * t.rank, t.slice}, func(at kernel.Index) kernel.Value {
		total := h.ofBiases.Load(at[0], at[1])
		for band := 1; band < t.bands(); band++ {
			total = total.Add(h.ofBiases.Load(at[0].Add(band*2*t.rank), at[1]))
		}
		return total
	})
	inOrder := h.sliceOf(t.dBiases, c.number, head).Rearrange(2*t.rank, t.slice, func(i, j kernel.Value) (row, column kernel.Value) {
		return i, t.dealt(j.Div(side)).Mul(side).Add(j.Mod(side))
	})
	t.k.Copy(inOrder, sums.Plane())
}

func (b *gpuBackward) addBiasGradients(wanted ssdOperands[kernel.Buffer]) {
	b.k.EachFold(kernel.Folds{
		Shape: []int{b.heads, 2, b.rank, b.size}, N: b.allChunks(), DType: b.dtype,
		Term: func(at kernel.Index, chunk kernel.Value) kernel.Value {
			return b.dBiases.Load(chunk, at[0], at[1].Mul(b.rank).Add(at[2]), at[3])
		},
		Store: func(sum kernel.Value, at kernel.Index) {
			for i, bias := range keyBuffersOf(wanted).biases {
				b.k.If(at[1].Equal(i), func() { bias.Store(sum, at[0], at[2], at[3]) })
			}
		},
	})
}
