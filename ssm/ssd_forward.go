package ssm

import "github.com/kiln/kiln/kernel"

// Kernel is the forward pass, in the notation of ssd_chunk.go.
func (op ssdOp) Kernel(k *kernel.Builder, inputs, outputs []*kernel.Buffer) {
	in, y, state := nameSSDOperands(inputs), outputs[0], outputs[1]
	if op.step {
		ssdStep(k, in, y, state)
		return
	}
	if op.suitsGPU(k, in) {
		p := op.planGPU(k, in)
		s := p.forwardScan()
		s.out, s.last = y, state
		p.scan(s)
		return
	}
	in.angle = op.anglesOfRows(k, in.angle)
	const chunk = 16 // short chunks keep M small, and cost nothing while states stay in the cache
	op.planCPU(k, in, chunk, k.Workers(), 1).launch(k, in, func(t *ssdTask) {
		states := t.local(t.taskHeads, t.size, t.paddedWidth)
		t.eachHead(k.Int(0), func(at ssdPlace) { t.loadState(matrixOf(states, at.own), in.state, at.head) })
		k.For(0, t.chunks, func(number kernel.Value) {
			start := number.Mul(t.chunk)
			t.loadGroup(start)
			t.eachHead(start, func(at ssdPlace) {
				h := matrixOf(states, at.own)
				t.loadHead(at)
				t.loadDecays(at)
				t.loadValues(t.x, t.w, in.x, at)
				t.buildMixer(at)
				t.readOut(toLater, t.x, t.e, t.c, h, t.storeRows(y, start, at.head),
					t.nextHead(at, toLater, in.x, in.dt, in.logDecay, in.ownDt), t.nextGroup(at, toLater, in.b))
				// Not in pairs, so that the state is as exact as that of single steps.
				t.multiply(t.advancing(h, h, t.b), t.nextHead(at, toLater, y, in.angle), t.nextGroup(at, toLater, in.c))
			})
		})
		t.eachHead(k.Int(0), func(at ssdPlace) { t.storeState(state, matrixOf(states, at.own), at.head) })
	})
}
