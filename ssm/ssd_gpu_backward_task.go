package ssm

import (
	"cmp"

	"github.com/kiln/kiln/kernel"
)

// gpuBackwardTask is one subgroup's view of a task. Of each matrix that has a
// row for every token, it holds 16 rows from top on, and the left or right half.
type gpuBackwardTask struct {
	*gpuBackward
	number, ownSlice, subgroup, band, top, half kernel.Value

	b, c          kernel.Matrix
	s, dS, dB, dC *kernel.Tile
	square, allDS []kernel.Matrix // the terms of dM∘Λ∘S, and of dS from all subgroups
	// These are sums over each half of the columns.
	fdw, ede, da, dDt, dOwnDt kernel.Matrix // [2, L]
	overlap, trace            kernel.Matrix // [2, L/16]
}

func (t *gpuBackwardTask) run(c gpuChunk, group, part kernel.Value) {
	k, heads := t.k, t.k.Int(t.headsPerGroup())
	// Written so, it has the same upper bound for every batch and length, and gives the same code.
	taskHeads := heads.Sub(k.Param(t.headsPerGroup() - t.taskHeads))
	first := part.Mul(taskHeads)
	loop := k.NewPipeline(heads.Sub(first).Min(taskHeads).Mul(t.steps), 0)
	head := func(step kernel.Value) kernel.Value {
		return below(group.Mul(t.headsPerGroup()).Add(first).Add(step.Div(t.steps)), k.Int(t.heads))
	}
	strip := func(step kernel.Value) kernel.Value { return head(step).Mul(t.steps).Add(step.Mod(t.steps)) } // among all heads
	piece := func(step kernel.Value) kernel.Value { return strip(step).Mul(t.slices).Add(t.ownSlice) }
	rows := func(b *kernel.Buffer) *kernel.PipelineInput {
		return loop.Input(t.operand, func(step kernel.Value) kernel.Matrix {
			return t.rows(t.factor(b), c, head(step), t.paddedWidth).Slice(0, step.Mod(t.steps).Mul(t.stepWidth), t.chunk, t.stepWidth)
		})
	}
	// As one row, a state's blocks are not padded.
	blocks := func(b *kernel.Buffer) *kernel.PipelineInput {
		if b == nil {
			return nil
		}
		return loop.Input(b.DType(), func(step kernel.Value) kernel.Matrix {
			return b.Plane(c.number, head(step)).Rearrange(1, t.stepWidth*t.slice, func(_, j kernel.Value) (row, column kernel.Value) {
				at := j.Unravel(t.stepWidth/8, t.slice/side, 8*side)
				return at[0].Add(step.Mod(t.steps).Mul(t.stepWidth / 8)), t.dealt(at[1]).Mul(8 * side).Add(at[2]).Add(t.ownSlice.Mul(8 * t.slice))
			})
		})
	}
	keys := func(b *kernel.Buffer) *kernel.PipelineInput {
		return loop.Constant(t.operand, t.sliceOf(t.rows(t.factor(b), c, group, t.paddedSize)))
	}
	keysB, keysC := keys(t.in.b), keys(t.in.c)
	x, dy, states, dStates := rows(t.in.x), rows(t.dy), blocks(t.states), blocks(t.dStates)
	decays := loop.Input(t.dtype, func(step kernel.Value) kernel.Matrix { return t.decays.Plane(c.number, head(step)) })
	state := func(in *kernel.PipelineInput, step kernel.Value) kernel.Matrix {
		return unblocked(in.At(step), t.stepWidth, t.slice)
	}
	for range t.gradientTerms() {
		t.square = append(t.square, loop.Matrix(t.operand, t.chunk, t.chunk))
	}
	for _, sums := range []*kernel.Matrix{&t.fdw, &t.ede, &t.da, &t.dDt, &t.dOwnDt} {
		*sums = loop.Matrix(t.dtype, 2, t.chunk)
	}
	t.overlap, t.trace = loop.Matrix(t.dtype, 2, t.chunk/side), loop.Matrix(t.dtype, 2, t.chunk/side)
	var own *gpuHeadKeys
	if t.in.perHead() {
		own = t.newHeadKeys(loop, c, head, keysB, keysC)
	}
	if 2*t.bands() == residentSubgroups {
		loop.Start(3)
	} else {
		loop.Start(1) // other tasks on the processor hide the wait
	}

	if own == nil {
		t.b, t.c, t.allDS = keysB.At(k.Int(0)), keysC.At(k.Int(0)), t.square
		t.beginKeys()
	}
	loop.Run(func(step kernel.Value) {
		d := gpuDecays{t.gpuPlan, decays.At(step)}
		if own != nil {
			t.beginKeys()
		}
		t.throughMixer(d, t.product(dy.At(step), x.At(step).T()))
		if t.dBiases != nil {
			t.share(t.dS, t.allDS)
		}
		if dStates != nil {
			t.throughState(t.dB, t.product(x.At(step), state(dStates, step)), t.fdw, t.b, d, rowW, rowF)
		}
		if states != nil {
			t.throughState(t.dC, t.product(dy.At(step), state(states, step)), t.ede, t.c, d, rowE, rowE)
		}
		if t.grad.logDecay != nil {
			t.findOverlap(state(states, step), state(dStates, step))
		}
		k.Barrier()
		if t.needsR() {
			t.sumSpans(d)
		}
		if t.grad.d != nil {
			k.If(t.subgroup.Add(t.ownSlice).Equal(0), func() {
				t.grad.d.Store(t.sumOfRow(t.trace, k.Int(0)).Add(t.sumOfRow(t.trace, k.Int(1))), c.number, strip(step))
			})
		}
		t.storeColumn(t.grad.ownDt, t.dOwnDt, c, piece(step))
		if t.dBiases != nil {
			t.completeKeyGradients()
			own.passGradientsToGroup(c, head(step))
		}
	}, func(step kernel.Value) {
		if t.dBiases != nil {
			own.storeBiasGradients(c, head(step))
		}
		t.storeColumn(t.grad.dt, t.dDt, c, piece(step))
		t.storeColumn(t.grad.logDecay, t.da, c, piece(step))
	})

	if own != nil {
		t.dB, t.dC = own.ofGroup[0], own.ofGroup[1]
	} else {
		t.share(t.dS, t.allDS)
		k.Barrier()
		t.completeKeyGradients()
	}
	t.storeKeyGradient(t.dB, t.wanted.b, t.grad.b, c, group)
	t.storeKeyGradient(t.dC, t.wanted.c, t.grad.c, c, group)
}

// sliceOf returns the task's columns of a chunk of B or C.
func (t *gpuBackwardTask) sliceOf(keys kernel.Matrix) kernel.Matrix {
	return keys.Slice(0, t.ownSlice.Mul(t.slice), t.chunk, t.slice)
}

// dealt returns which block of 16 of the slice's columns the task holds at a place. If
// some turn, the two halves take blocks in turn, so that they have as much to do.
func (t *gpuBackwardTask) dealt(place kernel.Value) kernel.Value {
	if t.in.angle == nil {
		return place
	}
	at := place.Unravel(2, t.slice/2/side)
	return at[1].Mul(2).Add(at[0])
}

// ownColumn returns where in the slice one of the subgroup's blocks begins.
func (t *gpuBackwardTask) ownColumn(block int) kernel.Value {
	return t.dealt(t.half.Mul(t.slice / 2 / side).Add(block)).Mul(side)
}

// storeKeyGradient stores dB or dC, if it is wanted: as a partial sum, unless the task had all the heads.
func (t *gpuBackwardTask) storeKeyGradient(grad *kernel.Tile, whole, partial *kernel.Buffer, c gpuChunk, group kernel.Value) {
	if whole == nil {
		return
	}
	alone := t.k.Param(t.parts - 1).Equal(0)
	store := func(to kernel.Matrix) {
		for n := range t.slice / 2 / side {
			grad.Slice(0, n*side, side, side).Store(t.sliceOf(to).Slice(t.top, t.ownColumn(n), side, side))
		}
	}
	t.k.If(alone, func() { store(t.rows(whole, c, group, t.paddedSize)) })
	t.k.If(alone.Not(), func() { store(partial.Plane(t.inTemp(partial, t.number))) })
}

// beginKeys finds S, and clears the sums over the heads that share B and C.
func (t *gpuBackwardTask) beginKeys() {
	t.s, t.dS, t.dB, t.dC = t.product(t.c, t.b.T()), t.newTile(t.chunk), t.newTile(t.slice), t.newTile(t.slice)
}

// completeKeyGradients adds to dB and dC what reaches them by way of S.
func (t *gpuBackwardTask) completeKeyGradients() {
	for _, dS := range t.allDS {
		if t.grad.b != nil {
			t.multiply(t.dB, dS.T(), t.c)
		}
		if t.grad.c != nil {
			t.multiply(t.dC, dS, t.b)
		}
	}
}

// share stores the subgroup's part of a factor that others need.
func (t *gpuBackwardTask) share(part *kernel.Tile, terms []kernel.Matrix) {
	for i, term := range termsOf(part, t.operand, len(terms)) {
		term.Store(t.own(terms[i]))
	}
}

func (t *gpuBackwardTask) needsR() bool { return cmp.Or(t.grad.dt, t.grad.logDecay) != nil }

// newTile returns the subgroup's part of a matrix of zeros.
func (t *gpuBackwardTask) newTile(columns int) *kernel.Tile {
	return t.k.NewTile(t.dtype, side, columns/2)
}

// own returns the subgroup's part of a matrix.
func (t *gpuBackwardTask) own(m kernel.Matrix) kernel.Matrix {
	_, columns := m.Extents()
	return m.Slice(t.top, t.half.Mul(columns/2), side, columns/2)
}

// multiply adds the subgroup's part of a·b to sum.
func (t *gpuBackwardTask) multiply(sum *kernel.Tile, a, b kernel.Matrix) {
	depth, columns := b.Extents()
	a, b = a.Slice(t.top, 0, side, depth), b.Slice(0, t.half.Mul(columns/2), depth, columns/2)
	if t.bands() == kernel.TeamSubgroups {
		sum.AddTeamProduct(a, b)
	} else {
		sum.AddProduct(a, b)
	}
}

// product returns the subgroup's part of a·b.
func (t *gpuBackwardTask) product(a, b kernel.Matrix) *kernel.Tile {
	_, columns := b.Extents()
	sum := t.newTile(columns)
	t.multiply(sum, a, b)
	return sum
}

// tokens returns the place in an [L, L] matrix of an element of the subgroup's part.
func (t *gpuBackwardTask) tokens(e kernel.Element) (i, j kernel.Value) {
	return e.Row.Add(t.top), e.Column.Add(t.half.Mul(t.chunk / 2))
}

// throughMixer adds to dS, and sets square, trace and dγ.
func (t *gpuBackwardTask) throughMixer(d gpuDecays, dM *kernel.Tile) {
	if t.grad.d != nil {
		t.trace.Store(t.traceOf(dM, t.tokens), t.half, t.band)
	}
	if t.in.ownDt != nil {
		t.withinTokens(d, dM)
	}
	dM.Set(func(e kernel.Element) kernel.Value { return dM.At(e).Mul(d.lambda(t.tokens(e))) })
	t.dS.Set(func(e kernel.Element) kernel.Value {
		_, j := t.tokens(e)
		return dM.At(e).MulAdd(d.at(rowDt, j), t.dS.At(e))
	})
	if t.needsR() {
		dM.Set(func(e kernel.Element) kernel.Value { return dM.At(e).Mul(t.s.At(e)) })
		t.share(dM, t.square)
	}
}

// withinTokens takes the entries that γ weighs out of dM, to dS and dγ.
func (t *gpuBackwardTask) withinTokens(d gpuDecays, dM *kernel.Tile) {
	dM.SumRows(func(e kernel.Element, total kernel.Value) kernel.Value {
		i, j := t.tokens(e)
		same := sameToken(i, j, t.rank)
		own := same.Select(dM.At(e), 0)
		dM.Put(e, same.Select(0, dM.At(e)))
		t.dS.Put(e, own.MulAdd(d.at(rowOwnDt, i), t.dS.At(e)))
		return own.MulAdd(t.s.At(e), total)
	}, func(total, i kernel.Value) { t.dOwnDt.Store(total, t.half, i.Add(t.top)) })
}

// throughState finds the gradients that reach the keys (B or C) and their
// weights (w or e) by way of a state. It scales the second by a decay.
// Sum is the product of that state and the values, x or dy.
func (t *gpuBackwardTask) throughState(dKeys, sum *kernel.Tile, dWeights, keys kernel.Matrix, d gpuDecays, weights, decay decayRow) {
	dKeys.Set(func(e kernel.Element) kernel.Value {
		return sum.At(e).MulAdd(d.at(weights, e.Row.Add(t.top)), dKeys.At(e))
	})
	if t.needsR() {
		own := t.own(keys).Tile()
		sum.SumRows(func(e kernel.Element, total kernel.Value) kernel.Value {
			return sum.At(e).MulAdd(own.At(e), total)
		}, func(total, i kernel.Value) {
			dWeights.Store(total.Mul(d.at(decay, i.Add(t.top))), t.half, i.Add(t.top))
		})
	}
}
