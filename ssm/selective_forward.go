package ssm

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

func (selectiveOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	const sums, read = 1, 0
	y, last, entering := out[0], out[1], out[2]
	p := planSelective(k, in, last.DType(), sums)
	p.run(selectivePass{
		direction: toLater, first: p.state, last: last, entering: entering, sums: sums,
		inputs:  [...]*kernel.Buffer{ofX: p.x, ofDt: p.dt, ofGate: p.gate, ofDy: nil},
		results: [ofDy]*kernel.Buffer{ofX: y},
		sweep: func(t *selectiveTask, n, h kernel.Value) kernel.Value {
			rate := t.rates.Load(n, t.column)
			t.entered.Store(h, n, k.Lane())
			for i := range selectiveChunk {
				h = t.advance(i, n, t.decay(t.at(stagedStep, i), rate), h)
				t.addProduct(read, i, h, t.queryAt(i, n))
			}
			return h
		},
		finish: func(t *selectiveTask, tokens []selectiveToken) {
			for i, token := range tokens {
				tokens[i].results[ofX] = t.gated(t.withSkip(token.sums[read], token.in[ofX]), token.in[ofGate])
			}
		},
	})
}

// selectiveStepOp is selectiveOp for a single token. It saves nothing, and may update the state in place.
type selectiveStepOp struct{}

func (selectiveStepOp) Define(in []*kiln.Tensor) []*kiln.Tensor { return selectiveOp{}.Define(in)[:2] }

// ReadsOnce takes in A, which is the same for all sequences, since it costs less to compute again than to store.
func (selectiveStepOp) ReadsOnce(input int) bool { return input <= 2 }

func (selectiveStepOp) Overwrites(result int) int { return [...]int{-1, 6}[result] }

// Kernel runs its lanes along the state, which is how that lies in memory.
func (selectiveStepOp) Kernel(k *kernel.Builder, inputs, out []*kernel.Buffer) {
	y, state := out[0], out[1]
	p := &selectivePlan{selectiveOperands: nameSelectiveOperands(inputs), k: k, dtype: state.DType()}
	batch, width, size, dtype := state.Dim(0), state.Dim(1), state.Dim(2), state.DType()
	tile := selectiveCPUTile
	if k.OnGPU() {
		tile = 1 // a sequence could not fill the card otherwise
	}
	k.Parallel([]int{batch, ceilDiv(width, tile)}, func(task kernel.Index) {
		k.Block(width, tile, task[1], func(left kernel.Value, channels int) {
			sequence, token := task[0], k.Int(0)
			xs, steps, read := k.Local(dtype, channels), k.Local(dtype, channels), k.Local(dtype, channels)
			k.Across(channels, func(j kernel.Value) {
				xs.Store(p.x.Load(sequence, token, left.Add(j)), j)
				steps.Store(p.channels(left.Add(j)).stepSize(p.dt.Load(sequence, token, left.Add(j)).Cast(dtype)), j)
			})
			k.For(0, channels, func(j kernel.Value) {
				channel, dt := left.Add(j), steps.Load(j)
				read.Store(k.Fold(size, k.Const(dtype, 0), addValues, func(n kernel.Value) kernel.Value {
					h := unlessReset(p.starts, sequence, token, loadState(k, p.state, dtype, sequence, channel, n))
					h = p.decay(dt, p.a.Load(channel, n).Cast(dtype)).MulAdd(h, dt.Mul(xs.Load(j)).Mul(p.b.Load(sequence, token, n).Cast(dtype)))
					state.Store(h, sequence, channel, n)
					return h.Mul(p.c.Load(sequence, token, n).Cast(dtype))
				}), j)
			})
			k.Across(channels, func(j kernel.Value) {
				c := p.channels(left.Add(j))
				y.Store(c.gated(c.withSkip(read.Load(j), xs.Load(j)), loadState(k, p.gate, dtype, sequence, token, c.channel)), sequence, token, c.channel)
			})
		})
	})
}
