package ssm

import "github.com/kiln/kiln/kernel"

// Kernel is the forward pass, in the notation of ssd_chunk.go.
func (ssdOp) Kernel(k *kernel.Builder, inputs, outputs []*kernel.Buffer) {
	in, y, state := nameSSDOperands(inputs), outputs[0], outputs[1]
	if in.x.Dim(1) == 1 {
		ssdStep(k, in, y, state)
		return
	}
	if suitsGPU(k, in) {
		p := planGPU(k, in)
		s := p.forwardScan()
		s.out, s.last = y, state
		p.scan(s)
		return
	}
	const chunk, fewHeads = 16, 4 // short chunks keep M small, and cost nothing while states stay in the cache
	planSSD(k, in, chunk, fewHeads).launch(k, in, func(t *ssdTask) {
		states := t.local(t.taskHeads, t.size, t.paddedWidth)
		t.eachHead(k.Int(0), func(at ssdPlace) { t.loadState(matrixOf(states, at.own), in.state, at.head) })
		k.For(0, t.chunks, func(number kernel.Value) {
			start := number.Mul(t.chunk)
			t.loadGroup(start)
			t.eachHead(start, func(at ssdPlace) {
				h := matrixOf(states, at.own)
				t.loadDecays(at)
				t.loadValues(t.x, t.w, in.x, at)
				t.buildMixer(at.head)
				t.readOut(toLater, t.x, t.e, t.c, h, t.storeRows(y, start, at.head),
					t.nextHead(at, toLater, in.x, in.dt, in.logDecay), t.nextGroup(at, toLater, in.b))
				// Not in pairs, so that the state is as exact as that of single steps.
				t.multiply(t.advancing(h, h, t.b), t.nextHead(at, toLater, y), t.nextGroup(at, toLater, in.c))
			})
		})
		t.eachHead(k.Int(0), func(at ssdPlace) { t.storeState(state, matrixOf(states, at.own), at.head) })
	})
}

// ssdStep is the recurrence itself for a single token, which streams through
// the state once, as it lies in memory.
func ssdStep(k *kernel.Builder, in ssdOperands[kernel.Buffer], y, state *kernel.Buffer) {
	s, dtype := ssdSizesOf(in.x.Shape(), in.b.Shape()), state.DType()
	rows := max(s.width, 1) // of a head's state, for each task
	if k.OnGPU() {
		rows = 1 // a few heads could not fill the card
	}
	k.Parallel([]int{s.batch, s.heads, ceilDiv(s.width, rows)}, func(at kernel.Index) {
		sequence, token, head, top := at[0], k.Int(0), at[1], at[2].Mul(rows)
		group := head.Div(s.headsPerGroup())
		stage := func(from *kernel.Buffer, which, first kernel.Value, count int) *kernel.Buffer {
			row := k.Local(dtype, count)
			k.Across(count, func(i kernel.Value) { row.Store(from.Load(sequence, token, which, first.Add(i)), i) })
			return row
		}
		x, read := stage(in.x, head, top, rows), k.Local(dtype, rows)
		b, c := stage(in.b, group, k.Int(0), s.size), stage(in.c, group, k.Int(0), s.size)
		decay := decayOf(in.logDecay.Load(sequence, token, head).Cast(dtype))
		dt := in.dt.Load(sequence, token, head).Cast(dtype)
		k.For(0, rows, func(p kernel.Value) {
			weight := x.Load(p).Mul(dt)
			read.Store(k.Fold(s.size, k.Const(dtype, 0), addValues, func(n kernel.Value) kernel.Value {
				h := b.Load(n).Mul(weight)
				if in.state != nil {
					h = in.state.Load(sequence, head, top.Add(p), n).Cast(dtype).MulAdd(decay, h)
				}
				state.Store(h, sequence, head, top.Add(p), n)
				return h.Mul(c.Load(n))
			}), p)
		})
		k.Across(rows, func(p kernel.Value) {
			sum := read.Load(p)
			if in.d != nil {
				sum = x.Load(p).MulAdd(in.d.Load(head).Cast(dtype), sum)
			}
			y.Store(sum, sequence, token, head, top.Add(p))
		})
	})
}

func addValues(a, b kernel.Value) kernel.Value { return a.Add(b) }
