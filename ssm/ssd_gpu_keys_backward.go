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
	left     kernel.Value
	turns    *kernel.Tile    // of the current head
	ofGroup  [2]*kernel.Tile // dB and dC, summed over the task's heads
	ofBiases kernel.Matrix   // [bands·2·R, N]
}

func (t *gpuBackwardTask) newHeadKeys(loop *kernel.Pipeline, c gpuChunk, head func(step kernel.Value) kernel.Value, groupB, groupC *kernel.PipelineInput) *gpuHeadKeys {
	at := func(step kernel.Value) (gpuChunk, kernel.Value) { return c, head(step) }
	h := &gpuHeadKeys{
		task: t, rotation: t.newRotation(loop, t.ownSlice.Mul(t.slice), t.slice, t.slice/2, at),
		left: t.half.Mul(t.slice / 2), ofGroup: [2]*kernel.Tile{t.newTile(t.slice), t.newTile(t.slice)},
		ofBiases: loop.Matrix(t.dtype, t.bands()*2*t.rank, t.slice),
	}
	t.b, t.c, t.allDS = loop.Matrix(t.operand, t.chunk, t.slice), loop.Matrix(t.operand, t.chunk, t.slice), loop.Matrix(t.operand, t.chunk, t.chunk)
	biases := loop.EarlyInput(t.dtype, func(step kernel.Value) kernel.Matrix { return h.sliceOf(t.biases, head(step)) })
	loop.Prepare = func(step kernel.Value) {
		bias := func(i int) kernel.Matrix { return biases.At(step).Slice(i*t.rank, 0, t.rank, t.slice) }
		h.turns = h.rotation.makeBlock(step, t.top, h.left, side, gpuKeys{groupB.At(step), bias(0), t.b}, gpuKeys{groupC.At(step), bias(1), t.c})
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
	grads := [2]*kernel.Tile{t.dB, t.dC}
	h.rotation.ifTurning(h.left, func(firstPair kernel.Value) {
		keys := [2]*kernel.Tile{t.addExactly(t.newTile(t.slice), t.own(t.b)), t.addExactly(t.newTile(t.slice), t.own(t.c))}
		var torques [2][]kernel.Value
		h.turns.EachPair(func(first, second kernel.Element) {
			torque := t.k.Const(t.dtype, 0)
			for i, grad := range grads {
				torque = addTorque(torque, keys[i].At(first), keys[i].At(second), grad.At(first), grad.At(second))
				turnPair(grad, first, second, h.turns.At(second).Neg(), h.turns.At(first))
			}
			torques[first.HeldRow()] = append(torques[first.HeldRow()], torque)
		})
		dAngle := h.rotation.anglesIn(t.grad.angle, c, head).Slice(0, firstPair, t.chunk/t.rank, t.slice/4)
		for n, row := range h.turns.HeldRows() {
			h.storeTorques(dAngle.Clip(t.chunk, t.slice/4), row.Add(t.top), torques[n])
		}
	})
	for i, grad := range grads {
		h.ofGroup[i].Set(func(e kernel.Element) kernel.Value { return h.ofGroup[i].At(e).Add(grad.At(e)) })
		grad.SumColumns(t.rank, func(sum, r, j kernel.Value) {
			h.ofBiases.Store(sum, t.band.Mul(2).Add(i).Mul(t.rank).Add(r), j.Add(h.left))
		})
	}
}

// storeTorques sums a lane's torques in one row over the rows of its token, and stores them.
func (h *gpuHeadKeys) storeTorques(dAngle kernel.Matrix, row kernel.Value, torques []kernel.Value) {
	const rowLanes = 4 // so many share a row of a tile, and take its pairs in turn
	t := h.task
	sums := laneSums{k: t.k, apart: rowLanes, together: t.rank}
	for _, torque := range torques {
		sums.add(torque)
	}
	for sums.count%t.rank != 0 {
		sums.add(t.k.Const(t.dtype, 0))
	}
	for n, sum := range sums.finished() {
		dAngle.Store(sum.Mul(math.Pi), row.Div(t.rank), t.k.Lane().And(rowLanes*t.rank-1).Add(n*rowLanes*t.rank))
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
	t.k.Copy(h.sliceOf(t.dBiases, c.number, head), sums.Plane())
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
