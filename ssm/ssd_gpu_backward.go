package ssm

import (
	"cmp"
	"math"

	"github.com/kiln/kiln/kernel"
)

// gpuBackward is the launch that finds all gradients but dx and dh. A task takes
// one chunk through the heads of a group, strip by strip, and keeps a slice of dB
// and dC in registers. The other gradients are sums over the strips and slices.
type gpuBackward struct {
	*gpuPlan
	dy               *kernel.Buffer
	wanted, grad     ssdOperands[kernel.Buffer] // the second has partial sums in place of some
	states, dStates  *kernel.Buffer             // h and dh' of every chunk, if they are needed
	biases           *kernel.Buffer             // see widenBiases
	dBiases          *kernel.Buffer             // [B·chunks, H, 2·R, N]: partial sums, for B and then for C
	parts, taskHeads int                        // a group's heads are dealt to this many tasks
	stepWidth, steps int                        // of a head
}

func (p *gpuPlan) backward(dy, dState *kernel.Buffer, wanted ssdOperands[kernel.Buffer]) {
	if p.spelledOut != nil && wanted.bBias != nil {
		ofHeads := wanted
		ofHeads.b, ofHeads.c = p.k.Temp(p.dtype, p.in.b.Shape()...), p.k.Temp(p.dtype, p.in.b.Shape()...)
		ofHeads.bBias, ofHeads.cBias, ofHeads.angle = nil, nil, nil
		p.backward(dy, dState, ofHeads)
		p.storeGradientsOfKeys(ofHeads.b, ofHeads.c, keyBuffersOf(wanted))
		return
	}
	b := &gpuBackward{gpuPlan: p, dy: dy, wanted: wanted, grad: wanted, stepWidth: p.backwardWidth(), steps: p.paddedWidth / p.backwardWidth()}
	if cmp.Or(wanted.c, wanted.logDecay) != nil {
		b.states = p.newStates()
	}
	if cmp.Or(wanted.b, wanted.dt, wanted.logDecay) != nil {
		b.dStates = p.newStates()
	}
	forward := p.forwardScan()
	forward.states, forward.mixerTerms, forward.writtenTerms = b.states, 1, p.gradientTerms()
	p.scan(forward)
	p.scan(gpuScan{
		direction: toEarlier, values: dy, keys: p.in.c, queries: p.in.b, keyBias: p.in.cBias, queryBias: p.in.bBias, first: dState,
		out: wanted.x, last: wanted.state, states: b.dStates, mixerTerms: 1, writtenTerms: p.gradientTerms(),
	})
	if cmp.Or(b.states, b.dStates, wanted.d, wanted.ownDt) != nil {
		b.findGradients()
	}
}

// backwardWidth returns how much of a head one step of a task takes.
func (p *gpuPlan) backwardWidth() int {
	if p.in.perHead() {
		return p.paddedWidth
	}
	return p.strip
}

// dealHeads finds the division of a group's heads with which the last task ends soonest.
func (b *gpuBackward) dealHeads(units int) {
	const overhead = 3 // of a task, in steps
	best := math.MaxInt
	for heads := b.headsPerGroup(); heads > 0; heads-- {
		parts := ceilDiv(b.headsPerGroup(), heads)
		if time := ceilDiv(units*parts, processors) * (heads*b.steps + overhead); time < best-best/16 {
			best, b.parts, b.taskHeads = time, parts, heads
		}
	}
}

func (b *gpuBackward) findGradients() {
	k, wanted, units := b.k, b.wanted, b.allChunks()*b.groups
	b.dealHeads(units * b.slices)
	partial := func(sum *kernel.Buffer, count int, shape ...int) *kernel.Buffer {
		if sum == nil {
			return nil
		}
		return b.optionalTemp(count, shape...)
	}
	keyParts := units * b.parts * min(b.parts-1, 1)
	b.grad.b, b.grad.c = partial(wanted.b, keyParts, b.chunk, b.paddedSize), partial(wanted.c, keyParts, b.chunk, b.paddedSize)
	b.grad.d = partial(wanted.d, b.allChunks(), b.heads*b.steps)
	b.dBiases = partial(wanted.bBias, b.allChunks(), b.heads, 2*b.rank, b.paddedSize)
	if b.in.perHead() {
		b.biases = b.widenBiases()
	}
	// Even from one piece these are stored later, as the ops that fuse into their stores would hold up a whole task.
	for _, grad := range []**kernel.Buffer{&b.grad.dt, &b.grad.logDecay, &b.grad.ownDt} {
		*grad = partial(*grad, b.allChunks(), b.heads*b.steps*b.slices, b.chunk)
	}

	b.launch([]int{units * b.parts, b.slices}, 2*b.bands(), func(at kernel.Index, subgroup kernel.Value) {
		parts := b.count(b.parts)
		unit := at[0].Div(parts)
		t := &gpuBackwardTask{gpuBackward: b, number: at[0], ownSlice: at[1], subgroup: subgroup, band: subgroup.Mod(b.bands()), half: subgroup.Div(b.bands())}
		t.top = t.band.Mul(side)
		t.run(b.time().chunkNumber(unit.Div(b.groups)), unit.Mod(b.groups), at[0].Sub(unit.Mul(parts)))
	})

	if keys := cmp.Or(wanted.b, wanted.c); keys != nil && b.parts > 1 {
		k.Each(keys.Shape(), func(at kernel.Index) {
			b.addKeyParts(wanted.b, b.grad.b, at)
			b.addKeyParts(wanted.c, b.grad.c, at)
		})
	}
	k.LimitThreadLanes(1, func() {
		k.Each(b.in.dt.Shape(), func(at kernel.Index) {
			b.addPieces(wanted.dt, b.grad.dt, at)
			b.addPieces(wanted.logDecay, b.grad.logDecay, at)
			b.addPieces(wanted.ownDt, b.grad.ownDt, at)
		})
	})
	if b.dBiases != nil {
		b.addBiasGradients(wanted)
	}
	if wanted.d != nil {
		k.Parallel([]int{b.heads}, func(head kernel.Index) {
			total := k.Var(k.Const(b.dtype, 0))
			k.For(0, b.count(ceilDiv(b.allChunks(), k.Lanes())), func(vector kernel.Value) {
				chunk := vector.Mul(k.Lanes()).Add(k.Lane())
				k.If(chunk.Less(k.Param(b.allChunks())), func() {
					for step := range b.steps {
						total.Set(total.Get().Add(b.grad.d.Load(chunk, head[0].Mul(b.steps).Add(step))))
					}
				})
			})
			wanted.d.Store(total.Get().FoldLanes(addValues), head...)
		})
	}
}

// bands is how many subgroups a chunk's rows are dealt to.
func (b *gpuBackward) bands() int { return b.chunk / side }

// addKeyParts stores an element of dB or dC, unless that is nil.
func (b *gpuBackward) addKeyParts(sum, partial *kernel.Buffer, at kernel.Index) {
	if sum == nil {
		return
	}
	k, parts := b.k, b.count(b.parts)
	unit := at[0].Mul(k.Param(b.chunks)).Add(at[1].Div(b.chunk)).Mul(b.groups).Add(at[2])
	total := k.Var(k.Const(b.dtype, 0))
	k.For(0, parts, func(part kernel.Value) {
		total.Set(total.Get().Add(partial.Load(b.inTemp(partial, unit.Mul(parts).Add(part)), at[1].Mod(b.chunk), at[3])))
	})
	sum.Store(total.Get(), at...)
}

// addPieces stores an element of a [B, T, H] gradient, unless that is nil.
func (b *gpuBackward) addPieces(sum, partial *kernel.Buffer, at kernel.Index) {
	if sum == nil {
		return
	}
	chunk, pieces := b.inTemp(partial, at[0].Mul(b.k.Param(b.chunks)).Add(at[1].Div(b.chunk))), b.steps*b.slices
	total := b.k.Const(b.dtype, 0)
	for piece := range pieces {
		total = total.Add(partial.Load(chunk, at[2].Mul(pieces).Add(piece), at[1].Mod(b.chunk)))
	}
	sum.Store(total, at...)
}
