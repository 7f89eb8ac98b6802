package ssm

import (
	"cmp"
	"math"

	"github.com/kiln/kiln/kernel"
)

// The backward pass of a chunk, in the notation of ssd_chunk.go, with dz for
// the gradient of z. The first two lines are the forward pass run the other way.
//
//	dx = Mᵀ·dy + diag(w)·B·dh'
//	dh = e[L-1]·dh' + Cᵀ·diag(e)·dy
//
//	dM    = dy·xᵀ
//	dD    = trace(dM)
//	dS    = (dM∘Λ)·diag(Δ)
//	dB    = dSᵀ·C + diag(w)·x·dh'ᵀ
//	dC    = dS·B + diag(e)·dy·hᵀ
//	dw    = row sums of B∘(x·dh'ᵀ)
//	de    = row sums of C∘(dy·hᵀ)
//	dΔ    = column sums of dM∘Λ∘S, plus f∘dw
//	da[t] = Σ{j<t≤i} (dS∘S)[i,j] + Σ{t≤i} e[i]·de[i] + Σ{j<t} w[j]·dw[j] + e[L-1]·⟨dh', h⟩
//
// The last sums only the terms whose decay spans token t. The usual shortcut, a
// difference of two running sums, loses all of a small gradient to cancellation.
//
// With γ, the entries of dM within a token go to dS by way of it, and to
// dγ = row sums of dM∘S rather than to dΔ. Only a token's first row has a true da.

// ssdBackward is a task of the backward kernel.
type ssdBackward struct {
	*ssdTask
	dyIn *kernel.Buffer
	grad ssdOperands[kernel.Buffer] // b, c, d and the biases may be partial sums

	dB, dC                  *ssdKeyGradient // of the current chunk
	dS                      *kernel.Buffer  // summed over the heads that share S
	dy, dyT, xT, dM, de, dw *kernel.Buffer  // of the current head
	da, dDt, dOwnDt         *kernel.Buffer
	dStates, dD             *kernel.Buffer // for each of the task's heads
}

// BackwardKernel recomputes the states and visits the chunks last to first.
func (op ssdOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	in, wanted := nameSSDOperands(b.In), nameSSDOperands(b.InGrad)
	dy, dState := b.OutGrad[0], b.OutGrad[1]
	if dy == nil {
		dy = k.Source("ssm.SSD", in.x.DType(), in.x.Shape(), func(kernel.Index) kernel.Value { return k.Const(in.x.DType(), 0) })
	}
	if op.suitsGPU(k, in) {
		op.planGPU(k, in).backward(dy, dState, completeKeyGradients(k, in, wanted))
		return
	}
	in.angle = op.anglesOfRows(k, in.angle)
	grad := completeKeyGradients(k, in, wanted)
	op.backwardOnCPU(k, in, dy, dState, grad)
	if wanted.angle != nil && op.rank > 1 {
		addParts(k, wanted.angle, op.rank, func(at kernel.Index, r kernel.Value) kernel.Value {
			return grad.angle.Load(at[0], at[1].Mul(op.rank).Add(r), at[2], at[3])
		})
	}
}

// addParts stores in each element of sum the total of its parts, taken in order.
func addParts(k *kernel.Builder, sum *kernel.Buffer, count int, part func(at kernel.Index, i kernel.Value) kernel.Value) {
	k.Each(sum.Shape(), func(at kernel.Index) {
		total := k.Var(part(at, k.Int(0)))
		k.For(1, count, func(i kernel.Value) { total.Set(total.Get().Add(part(at, i))) })
		sum.Store(total.Get(), at...)
	})
}

func (op ssdOp) backwardOnCPU(k *kernel.Builder, in ssdOperands[kernel.Buffer], dy, dState *kernel.Buffer, wanted ssdOperands[kernel.Buffer]) {
	// Some products have their lanes along the tokens, and need two vectors of them.
	// With enough heads to a task, the partial sums below are about as small as x.
	const workers = 16 // those sums must be the same on any number
	plan := op.planCPU(k, in, max(16, 2*k.Lanes()), workers, max(2, 3*in.b.Dim(3)/(2*in.x.Dim(3))))
	// What several tasks contribute to is stored apart, and added up in order afterwards.
	grad := wanted
	inParts := func(sum *kernel.Buffer) *kernel.Buffer {
		if sum == nil || plan.parts == 1 {
			return sum
		}
		return k.Temp(plan.dtype, plan.batch, plan.length, plan.groups*plan.parts, plan.size)
	}
	grad.b, grad.c = inParts(wanted.b), inParts(wanted.c)
	for _, sum := range []**kernel.Buffer{&grad.d, &grad.bBias, &grad.cBias} {
		if *sum != nil {
			*sum = k.Temp(plan.dtype, append([]int{plan.batch}, (*sum).Shape()...)...)
		}
	}

	plan.launch(k, in, func(t *ssdTask) { newSSDBackward(t, dy, grad).run(dState) })

	for _, pair := range [][2]*kernel.Buffer{{wanted.b, grad.b}, {wanted.c, grad.c}} {
		if sum, parts := pair[0], pair[1]; sum != parts {
			addParts(k, sum, plan.parts, func(at kernel.Index, i kernel.Value) kernel.Value {
				return parts.Load(at[0], at[1], at[2].Mul(plan.parts).Add(i), at[3])
			})
		}
	}
	for _, pair := range [][2]*kernel.Buffer{{wanted.d, grad.d}, {wanted.bBias, grad.bBias}, {wanted.cBias, grad.cBias}} {
		if sum, parts := pair[0], pair[1]; sum != nil {
			addParts(k, sum, plan.batch, func(at kernel.Index, i kernel.Value) kernel.Value {
				return parts.Load(append(kernel.Index{i}, at...)...)
			})
		}
	}
}

func newSSDBackward(t *ssdTask, dy *kernel.Buffer, grad ssdOperands[kernel.Buffer]) *ssdBackward {
	l := t.chunk
	return &ssdBackward{
		ssdTask: t, dyIn: dy, grad: grad,
		dS: t.local(l, l), dB: t.newKeyGradient(t.b, grad.b, grad.bBias), dC: t.newKeyGradient(t.c, grad.c, grad.cBias),
		dy: t.local(l, t.paddedWidth), dyT: t.local(t.width, l), xT: t.local(t.width, l), dM: t.local(l, l),
		de: t.local(l), dw: t.local(l), da: t.local(l), dDt: t.local(l), dOwnDt: t.local(l),
		dStates: t.local(t.taskHeads, t.size, t.paddedWidth), dD: t.local(t.taskHeads, t.k.Lanes()),
	}
}

func (t *ssdBackward) run(dState *kernel.Buffer) {
	k := t.k
	t.clear(t.dD)
	t.eachHead(k.Int(0), func(at ssdPlace) { t.loadState(matrixOf(t.dStates, at.own), dState, at.head) })
	t.eachChunkBackwards(t.visitChunk)
	t.eachHead(k.Int(0), func(at ssdPlace) {
		if t.grad.state != nil {
			t.storeState(t.grad.state, matrixOf(t.dStates, at.own), at.head)
		}
		if t.grad.d != nil {
			t.grad.d.Store(t.dD.Load(at.own, k.Lane()).FoldLanes(addValues), t.sequence, at.head)
		}
		if t.grad.bBias != nil {
			t.storeBiasGradient(t.dB, at)
			t.storeBiasGradient(t.dC, at)
		}
	})
}

func (t *ssdBackward) needsStates() bool { return t.grad.c != nil || t.grad.logDecay != nil }

// recomputedBytes is how much memory a task's recomputed states may take before
// it is worth computing them twice.
const recomputedBytes = 8 << 20

// eachChunkBackwards visits the chunks last to first, with each head's h
// if it is needed.
//
// A long sequence is cut into runs of chunks. A first sweep stacks the state at
// the start of each run, and the states within a run are stacked on top of that
// when its turn comes, so memory grows with the square root of the length.
func (t *ssdBackward) eachChunkBackwards(visit func(start kernel.Value, h func(at ssdPlace) matrix)) {
	k := t.k
	if !t.needsStates() {
		k.For(0, t.chunks, func(i kernel.Value) { visit(k.Int(t.chunks-1).Sub(i).Mul(t.chunk), nil) })
		return
	}
	run := min(max(recomputedBytes/(t.taskHeads*t.stateBytes()), int(math.Sqrt(float64(t.chunks)))), t.chunks)
	runs := ceilDiv(t.chunks, run)
	stack := t.local(runs-1+run, t.taskHeads, t.size, t.paddedWidth)
	sweep := func(chunk, from, to kernel.Value) {
		start := chunk.Mul(t.chunk)
		t.loadKeys(t.b, start)
		t.eachHead(start, func(at ssdPlace) {
			t.makeHeadKeys(at, t.b)
			t.loadDecays(at)
			t.loadValues(nil, t.w, t.in.x, at)
			t.multiply(t.inPairs(t.advancing(matrixOf(stack, to, at.own), matrixOf(stack, from, at.own), t.b), !t.b.layout()),
				t.nextHead(at, toLater, t.in.x, t.in.dt, t.in.logDecay, t.in.angle), t.nextGroup(at, toLater, t.in.b))
		})
	}
	t.eachHead(k.Int(0), func(at ssdPlace) { t.loadState(matrixOf(stack, k.Int(0), at.own), t.in.state, at.head) })
	k.For(0, (runs-1)*run, func(chunk kernel.Value) { sweep(chunk, chunk.Add(run-1).Div(run), chunk.Div(run).Add(1)) })
	k.For(0, runs, func(done kernel.Value) {
		base := k.Int(runs - 1).Sub(done)
		first := base.Mul(run)
		last := k.Int(t.chunks - 1).Sub(first).Min(run - 1)
		k.For(0, last, func(i kernel.Value) { sweep(first.Add(i), base.Add(i), base.Add(i).Add(1)) })
		k.For(0, last.Add(1), func(done kernel.Value) {
			i := last.Sub(done)
			visit(first.Add(i).Mul(t.chunk), func(at ssdPlace) matrix { return matrixOf(stack, base.Add(i), at.own) })
		})
	})
}

func (t *ssdBackward) visitChunk(start kernel.Value, h func(at ssdPlace) matrix) {
	in, grad := t.in, t.grad
	t.loadGroup(start)
	if !in.perHead() {
		t.transpose(t.c.columns, t.c.rows)
	}
	t.clear(t.dS)
	t.clear(t.dB.ofGroup)
	t.clear(t.dC.ofGroup)
	t.eachHead(start, func(at ssdPlace) {
		dh := matrixOf(t.dStates, at.own)
		t.loadHead(at)
		t.loadDecays(at)
		t.loadValues(t.dy, t.e, t.dyIn, at)
		t.buildMixer(at)
		if grad.x != nil {
			t.readOut(toEarlier, t.dy, t.w, t.b, dh, t.storeRows(grad.x, start, at.head),
				t.nextHead(at, toEarlier, t.dyIn, in.dt, in.logDecay, in.ownDt), t.nextGroup(at, toEarlier, in.b))
		}
		if cmp.Or(grad.dt, grad.logDecay, grad.b, grad.c, grad.d, grad.ownDt) != nil {
			t.findCoefficientGradients(at, dh, h)
		}
		if grad.bBias != nil {
			t.passKeyGradientsToGroup(at)
		}
		t.multiply(t.inPairs(t.advancing(dh, dh, t.c), !t.c.layout()),
			t.nextHead(at, toEarlier, grad.x, grad.dt, grad.logDecay, grad.ownDt, in.angle, grad.angle),
			t.once(at, rowFetch{start, t.partOfKeys(), []*kernel.Buffer{grad.b, grad.c}}))
	})
	t.storeKeyGradient(t.dC, toLater, t.b, start)
	t.storeKeyGradient(t.dB, toEarlier, t.c, start)
}

// findCoefficientGradients stores a head's dΔ, dγ and da, and adds to dB, dC and dD.
func (t *ssdBackward) findCoefficientGradients(at ssdPlace, dh matrix, h func(at ssdPlace) matrix) {
	t.loadRows(t.in.x, at.start, at.head, matrixOf(t.x).store)
	t.transpose(t.xT, t.x)
	t.lowerProduct(t.dM, matrixOf(t.dy).load, t.xT)
	t.clear(t.dw)
	t.clear(t.de)
	if cmp.Or(t.grad.b, t.grad.dt, t.grad.logDecay) != nil {
		t.throughState(t.dB, t.dw, dh, t.xT, t.w, t.nextHead(at, toEarlier, t.in.x), t.nextGroup(at, toEarlier, t.in.c))
	}
	overlap := t.number(0)
	if t.needsStates() {
		t.transpose(t.dyT, t.dy)
		t.throughState(t.dC, t.de, h(at), t.dyT, t.e)
		overlap = t.innerProduct(dh, h(at))
	}
	t.throughMixer(at, overlap)
	t.storeColumn(t.grad.dt, t.dDt, at)
	t.storeColumn(t.grad.ownDt, t.dOwnDt, at)
	t.storeColumn(t.grad.logDecay, t.da, at)
}

// throughState finds the gradients that reach the keys (B or C) and their
// weights (w or e) by way of a state. Its lanes run along the tokens, which
// spares transposing the state, and summing across lanes.
func (t *ssdBackward) throughState(dKeys *ssdKeyGradient, dWeights *kernel.Buffer, h matrix, valuesT, weights *kernel.Buffer, fetches ...rowFetch) {
	t.multiply(t.inPairs(kernel.Product{
		M: t.size, N: t.chunk, K: t.width, A: h.load, B: matrixOf(valuesT).load,
		Done: func(sum, n, i kernel.Value) {
			dKeys.take(sum, weights.Load(i), n, i)
			dWeights.Store(sum.MulAdd(dKeys.keys.columns.Load(n, i), dWeights.Load(i)), i)
		},
		Ahead: h.prefetchAhead,
	}, alongInner), fetches...)
}

func (t *ssdBackward) innerProduct(g, h matrix) kernel.Value {
	total := t.k.Var(t.number(0))
	t.k.For(0, t.size, func(n kernel.Value) {
		row := t.k.Var(t.number(0))
		t.eachVector(t.paddedWidth, func(p kernel.Value) { row.Set(g.load(n, p).MulAdd(h.load(n, p), row.Get())) })
		total.Set(total.Get().Add(row.Get()))
	})
	return total.Get().FoldLanes(addValues)
}

// throughMixer walks up the rows of dM, adding to dS and dD and setting dΔ, dγ
// and da. The overlap is ⟨dh', h⟩.
func (t *ssdBackward) throughMixer(at ssdPlace, overlap kernel.Value) {
	k, lanes := t.k, t.k.Lanes()
	// Each column sums its rows so far, and its way out through h'.
	var columns []*kernel.Var
	for left := 0; left < t.chunk; left += lanes {
		j := k.Lane().Add(left)
		columns = append(columns, k.Var(t.f.Load(j).Mul(t.dw.Load(j))))
	}
	fromState, trace := k.Var(t.chunkDecay().Mul(overlap)), k.Var(t.dD.Load(at.own, k.Lane()))
	for top := t.chunk - t.band(); top >= 0; top -= t.band() {
		k.For(0, t.band(), func(done kernel.Value) {
			i, spanning, dOwnDt := k.Int(top+t.band()-1).Sub(done), t.number(0), t.number(0)
			for v, column := range columns {
				j := k.Lane().Add(v * lanes)
				dM, dt := t.dM.Load(i, j), t.dt.Load(j)
				decayed := dM.Mul(t.lambda.Load(i, j))
				dS, onDiagonal := t.dS.Load(i, j), v*lanes >= top
				if onDiagonal && t.in.ownDt != nil {
					same := sameToken(i, j, t.rank)
					own := same.Select(dM, 0)
					decayed, dS, dOwnDt = same.Select(0, decayed), own.MulAdd(t.ownDt.Load(i), dS), own.MulAdd(t.s.Load(i, j), dOwnDt)
				}
				t.dS.Store(decayed.MulAdd(dt, dS), i, j)
				column.Set(decayed.MulAdd(t.s.Load(i, j), column.Get()))
				spanning = j.Less(i).Select(column.Get(), 0).MulAdd(dt, spanning)
				if onDiagonal {
					trace.Set(trace.Get().Add(j.Equal(i).Select(dM, 0)))
				}
			}
			fromState.Set(t.e.Load(i).MulAdd(t.de.Load(i), fromState.Get()))
			t.da.Store(spanning.FoldLanes(addValues).Add(fromState.Get()), i)
			if t.grad.ownDt != nil {
				t.dOwnDt.Store(dOwnDt.FoldLanes(addValues), i)
			}
		})
		for v := top / lanes; v < len(columns); v++ {
			t.dDt.Store(columns[v].Get(), k.Lane().Add(v*lanes))
		}
		columns = columns[:top/lanes]
	}
	t.dD.Store(trace.Get(), at.own, k.Lane())
}
