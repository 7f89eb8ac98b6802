package ssm

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// selectiveBackward visits the chunks from last to first. For each element of the state it runs through
// the chunk again from the saved state, and then back with g, the gradient of the state:
//
//	g      = dy*C + decay[next]*g[next]
//	dC     = Σ dy*state    and    dB = Σ g*Dt*x,   over channels
//	d(Dt*x) = Σ g*B,  over the state
//	d(Dt*A) = g*decay*state[previous]
//
// Each task keeps its own part of the sums over channels and tokens, and later launches add those up.
type selectiveBackward struct {
	*selectivePlan
	grad selectiveOperands[kernel.Buffer]

	// totals has a row of dA for each element of the state, and then of dD and of the bias's gradient for each worker.
	totals *kernel.Buffer
	// channelSums [B, tiles, chunks, N, 2*selectiveChunk] holds a chunk's dC, and then its dB backwards.
	channelSums *kernel.Buffer
}

// The backward pass's sums over the state. Only the gradient of the gate needs the last.
const (
	sumOfWeight = iota
	sumOfStep
	sumOfRead
	backwardSums
)

func (selectiveOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	p, dy := planSelective(k, b.In, b.Saved[0].DType(), backwardSums), b.OutGrad[0]
	if dy == nil {
		dy = k.Source("ssm.SelectiveScan", p.x.DType(), p.x.Shape(), func(kernel.Index) kernel.Value { return k.Const(p.x.DType(), 0) })
	}
	g := &selectiveBackward{selectivePlan: p, grad: nameSelectiveOperands(b.InGrad), totals: p.newTotals(p.size + 2*p.workers)}
	if g.grad.b != nil || g.grad.c != nil {
		g.channelSums = k.Temp(p.dtype, p.batch, p.tiles, p.chunks, p.size, 2*selectiveChunk)
	}
	pass := selectivePass{
		direction: toEarlier, first: b.OutGrad[1], last: g.grad.state, entering: b.Saved[0], totals: g.totals,
		inputs:  [...]*kernel.Buffer{ofX: p.x, ofDt: p.dt, ofGate: p.gate, ofDy: dy},
		results: [...]*kernel.Buffer{ofX: g.grad.x, ofDt: g.grad.dt, ofGate: g.grad.gate},
		sums:    backwardSums, sweep: g.sweep, finish: g.finish,
	}
	if g.grad.gate == nil {
		pass.sums = sumOfRead
	}
	p.run(pass)
	g.addUp()
}

func (g *selectiveBackward) sweep(t *selectiveTask, n, carried kernel.Value) kernel.Value {
	t.entering.Prefetch(t.sequence, t.chunk.Sub(1), n, t.channel)
	rate, dRate, overChannels := t.rates.Load(n, t.column), t.zero(), sumsOverAllLanes(g.k)
	states := []kernel.Value{t.entered.Load(n, g.k.Lane())}
	var decays [selectiveChunk]kernel.Value
	for i := range decays {
		decays[i] = t.decay(t.at(stagedStep, i), rate)
		h := t.advance(i, n, decays[i], states[i])
		states = append(states, h)
		overChannels.add(t.at(stagedDy, i).Mul(h))
		if g.grad.gate != nil {
			t.addProduct(sumOfRead, i, h, t.queryAt(i, n))
		}
	}
	for i, decay := range slices.Backward(decays[:]) {
		var dh kernel.Value
		dh, carried = t.retreat(i, n, decay, carried)
		overChannels.add(dh.Mul(t.at(stagedWeight, i)))
		t.addProduct(sumOfWeight, i, dh, t.keyAt(i, n))
		dLogDecay := t.unlessStart(i, carried.Mul(states[i]), 0)
		t.addProduct(sumOfStep, i, dLogDecay, rate)
		dRate = dLogDecay.MulAdd(t.at(stagedStep, i), dRate)
	}
	t.addToTotal(n, dRate)
	g.addChannelSums(t, n, overChannels.finished())
	return carried
}

func (g *selectiveBackward) finish(t *selectiveTask, tokens []selectiveToken) {
	dSkip, dBias := t.zero(), t.zero()
	for i, token := range tokens {
		x, z, dWeight, results := token.in[ofX], token.in[ofGate], token.sums[sumOfWeight], &tokens[i].results
		dy := t.gated(token.in[ofDy], z)
		results[ofX], results[ofDt] = t.withSkip(dWeight.Mul(token.step), dy), dWeight.MulAdd(x, token.sums[sumOfStep])
		if g.dtBias != nil { // a token past the end has no step
			results[ofDt] = token.step.Equal(0).Select(0, results[ofDt].Mul(sigmoidFor(g.x, token.in[ofDt].Add(t.bias))))
		}
		if g.grad.gate != nil {
			_, slope := siluWithSlope(g.x, z)
			results[ofGate] = token.in[ofDy].Mul(t.withSkip(token.sums[sumOfRead], x)).Mul(slope)
		}
		dSkip, dBias = dy.MulAdd(x, dSkip), dBias.Add(results[ofDt])
	}
	t.addToTotal(t.worker.Add(g.size), dSkip)
	t.addToTotal(t.worker.Add(g.size+g.workers), dBias)
}

// addChannelSums adds the present vector's sums to those of the vectors before it in the tile.
func (g *selectiveBackward) addChannelSums(t *selectiveTask, n kernel.Value, sums []kernel.Value) {
	if g.channelSums == nil {
		return
	}
	k := g.k
	for i, sum := range sums {
		at, total := kernel.Index{t.sequence, t.tileNumber, t.chunk, n, k.Lane().Add(i * k.Lanes())}, k.Var(sum)
		k.If(t.column.Sub(k.Lane()).Greater(0), func() { total.Set(sum.Add(g.channelSums.Load(at...))) })
		g.channelSums.Store(total.Get(), at...)
	}
}

// addUp stores the gradients to which several tasks contribute.
func (g *selectiveBackward) addUp() {
	k := g.k
	k.EachFold(kernel.Folds{
		Shape: []int{g.size + 2, g.width}, N: g.batch * g.runs, DType: g.dtype,
		Term: func(at kernel.Index, part kernel.Value) kernel.Value {
			row := at[0].Add(at[0].Sub(g.size).Max(0).Mul(g.workers - 1))
			term := g.totals.Load(part, row, at[1])
			for worker := 1; worker < g.workers; worker++ {
				term = at[0].Less(g.size).Select(term, term.Add(g.totals.Load(part, row.Add(worker), at[1])))
			}
			return term
		},
		Store: func(sum kernel.Value, at kernel.Index) {
			if g.grad.a != nil {
				k.If(at[0].Less(g.size), func() { g.grad.a.Store(sum, at[1], at[0]) })
			}
			for i, to := range []*kernel.Buffer{g.grad.d, g.grad.dtBias} {
				if to != nil {
					k.If(at[0].Equal(g.size+i), func() { to.Store(sum, at[1]) })
				}
			}
		},
	})
	if g.channelSums == nil {
		return
	}
	k.EachFold(kernel.Folds{
		Shape: []int{g.batch, g.chunks, g.size, 2 * selectiveChunk}, N: g.tiles, DType: g.dtype,
		Term: func(at kernel.Index, tile kernel.Value) kernel.Value {
			return g.channelSums.Load(at[0], tile, at[1], at[2], at[3])
		},
		Store: func(sum kernel.Value, at kernel.Index) {
			store := func(to *kernel.Buffer, i kernel.Value) {
				if token := at[1].Mul(selectiveChunk).Add(i); to != nil {
					k.If(i.Less(selectiveChunk).And(token.Less(k.Param(g.length))), func() { to.Store(sum, at[0], token, at[2]) })
				}
			}
			store(g.grad.c, at[3])
			store(g.grad.b, k.Int(2*selectiveChunk-1).Sub(at[3]))
		},
	})
}
