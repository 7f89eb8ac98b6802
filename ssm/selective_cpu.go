package ssm

import "github.com/kiln/kiln/kernel"

// On a CPU a task of the selective scan is one worker, which takes several vectors through a whole sequence.

const selectiveCPUTile = 64 // channels

func (p *selectivePlan) divideForCPU() {
	p.tile = min(selectiveCPUTile, ceilDiv(p.width, p.k.Lanes())*p.k.Lanes())
}

func (p *selectivePlan) runOnCPU(pass selectivePass) {
	k := p.k
	k.Parallel([]int{p.batch, p.tiles}, func(at kernel.Index) {
		t := p.newTask(pass, at[0], at[0], at[1], k.Int(0), func(rows int) kernel.Matrix { return k.Local(p.dtype, rows, k.Lanes()).Plane() })
		eachVector := func(body func()) {
			k.For(0, p.tile/k.Lanes(), func(vector kernel.Value) {
				t.moveTo(vector)
				body()
			})
		}
		eachVector(t.begin)
		k.For(0, t.allChunks, func(done kernel.Value) {
			t.chunk = t.chunkAt(done)
			t.chunkB, t.chunkC = t.localCopy(t.rows(p.b, t.chunk, k.Int(0), p.size)), t.localCopy(t.rows(p.c, t.chunk, k.Int(0), p.size))
			if p.starts != nil {
				t.resets = t.localCopy(t.startsOf(t.chunk))
			}
			eachVector(t.chunkOnCPU)
		})
		eachVector(func() { t.end(k.Int(0)) })
	})
}

func (t *selectiveTask) localCopy(from kernel.Matrix) kernel.Matrix {
	rows, columns := from.Extents()
	to := t.k.Local(t.dtype, rows, columns).Plane()
	t.k.For(0, rows, func(i kernel.Value) { t.k.Across(columns, func(j kernel.Value) { to.Store(from.Load(i, j), i, j) }) })
	return to
}

func (t *selectiveTask) chunkOnCPU() {
	inMemory := func(matrices []kernel.Matrix, buffers []*kernel.Buffer) {
		for i, b := range buffers {
			if b != nil {
				matrices[i] = t.rows(b, t.chunk, t.left, t.k.Lanes())
			}
		}
	}
	var results [ofDy]kernel.Matrix
	inMemory(t.in[:], t.inputs[:])
	inMemory(results[:], t.results[:])
	t.entered = t.enteringOf(t.chunk)
	t.stage(func(i kernel.Value) {
		token := t.chunk.Mul(selectiveChunk).Add(i)
		for _, b := range t.inputs {
			b.Prefetch(t.sequence, token.Add(int(t.direction)*selectiveChunk), t.channel)
		}
		for _, b := range t.results {
			b.Prefetch(t.sequence, token, t.channel)
		}
	})
	t.sweepAll()
	t.finishAll(results)
}
