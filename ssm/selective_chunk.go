package ssm

import "github.com/kiln/kiln/kernel"

// The three phases of a chunk of the selective scan, for one vector of channels.

// eachStrip runs body for this worker's tokens, with the number of the first of a strip. The phases
// load all of a strip before they store any, which lets a GPU's compiler interleave its tokens.
func (t *selectiveTask) eachStrip(body func(first kernel.Value, tokens []selectiveToken)) {
	own := selectiveChunk / t.workers
	t.k.Blocks(own, t.strip, func(first kernel.Value, count int) {
		first, tokens := t.worker.Mul(own).Add(first), make([]selectiveToken, count)
		for i := range tokens {
			for input, from := range t.inputs {
				if tokens[i].in[input] = t.zero(); from != nil {
					tokens[i].in[input] = t.in[input].Load(first.Add(i), t.k.Lane()).Cast(t.dtype)
				}
			}
		}
		body(first, tokens)
	})
}

// stage runs meanwhile for each strip.
func (t *selectiveTask) stage(meanwhile func(first kernel.Value)) {
	remaining := t.allTokens.Sub(t.chunk.Mul(selectiveChunk))
	t.eachStrip(func(first kernel.Value, tokens []selectiveToken) {
		present := remaining.Sub(first).Min(len(tokens)).Max(0).Cast(kernel.I32)
		for _, kind := range t.stagedKinds() {
			var run []kernel.Value
			for i, token := range tokens {
				step := present.Greater(i).Select(t.stepSize(token.in[ofDt]), 0)
				values := [...]kernel.Value{stagedStep: step, stagedWeight: step.Mul(token.in[ofX]), stagedDy: t.gated(token.in[ofDy], token.in[ofGate])}
				run = append(run, values[kind])
			}
			t.staged[kind].T().StoreRun(run, t.k.Lane(), first)
		}
		meanwhile(first)
	})
}

func (t *selectiveTask) sweepAll() {
	k := t.k
	if t.onChip {
		for _, kind := range t.stagedKinds() {
			t.held[kind] = t.staged[kind].T().LoadRun(k.Lane(), k.Int(0), selectiveChunk)
		}
	}
	t.running = make([][]*kernel.Var, t.sums)
	for sum := range t.running {
		for range selectiveChunk {
			t.running[sum] = append(t.running[sum], k.Var(t.zero()))
		}
	}
	t.deal(t.size, func(n kernel.Value) {
		if t.onChip {
			t.heldB, t.heldC = t.chunkB.T().LoadRun(n, k.Int(0), selectiveChunk), t.chunkC.T().LoadRun(n, k.Int(0), selectiveChunk)
		}
		t.carried.Store(t.sweep(t, n, t.carried.Load(n, t.column)), n, t.column)
	})
	for sum, running := range t.running {
		t.parts[sum].T().StoreRun(valuesOf(running), k.Lane(), t.worker.Mul(selectiveChunk))
	}
}

func (t *selectiveTask) finishAll(to [ofDy]kernel.Matrix) {
	t.eachStrip(func(first kernel.Value, tokens []selectiveToken) {
		lane := t.k.Lane()
		for i, step := range t.staged[stagedStep].T().LoadRun(lane, first, len(tokens)) {
			tokens[i].step, tokens[i].sums = step, make([]kernel.Value, t.sums)
		}
		for sum, parts := range t.parts {
			for worker := range t.workers {
				for i, part := range parts.T().LoadRun(lane, first.Add(worker*selectiveChunk), len(tokens)) {
					if worker > 0 {
						part = tokens[i].sums[sum].Add(part)
					}
					tokens[i].sums[sum] = part
				}
			}
		}
		t.finish(t, tokens)
		for result, b := range t.results {
			for i := 0; b != nil && i < len(tokens); i++ {
				to[result].Store(tokens[i].results[result], first.Add(i), lane)
			}
		}
	})
}

// A sweep has these at its disposal, for token i and element n.

func (t *selectiveTask) at(kind, i int) kernel.Value {
	if t.onChip {
		return t.held[kind][i]
	}
	return t.staged[kind].Load(t.k.Int(i), t.k.Lane())
}

func (t *selectiveTask) keyAt(i int, n kernel.Value) kernel.Value {
	if t.onChip {
		return t.heldB[i]
	}
	return t.chunkB.Load(t.k.Int(i), n)
}

func (t *selectiveTask) queryAt(i int, n kernel.Value) kernel.Value {
	if t.onChip {
		return t.heldC[i]
	}
	return t.chunkC.Load(t.k.Int(i), n)
}

func (t *selectiveTask) addProduct(sum, i int, a, b kernel.Value) {
	t.running[sum][i].Set(a.MulAdd(b, t.running[sum][i].Get()))
}

// unlessStart returns v, or instead if a sequence starts at token i.
func (t *selectiveTask) unlessStart(i int, v kernel.Value, instead kernel.Operand) kernel.Value {
	if t.starts == nil {
		return v
	}
	return t.resets.Load(t.k.Int(i), t.k.Int(0)).Cast(kernel.Bool).Select(instead, v)
}

// advance returns the state after a token.
func (t *selectiveTask) advance(i int, n, decay, h kernel.Value) kernel.Value {
	return decay.MulAdd(t.unlessStart(i, h, 0), t.at(stagedWeight, i).Mul(t.keyAt(i, n)))
}

// retreat returns the gradient of the state after a token, and what it carries to the one before.
func (t *selectiveTask) retreat(i int, n, decay, carried kernel.Value) (dh, earlier kernel.Value) {
	dh = t.at(stagedDy, i).MulAdd(t.queryAt(i, n), carried)
	return dh, t.unlessStart(i, dh.Mul(decay), 0)
}
