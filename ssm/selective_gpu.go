package ssm

import (
	"math"
	"slices"

	"github.com/kiln/kiln/kernel"
)

// On a GPU a task of the selective scan has one vector of channels, a subgroup for each worker, and its
// state in shared memory. If those tasks are too few, sequences are cut into runs. A first launch then
// finds what each run does to a state, from which a task of the second works out the one it starts with.

const (
	selectiveWorkers   = 2   // more spend longer on their sums, and one cannot hide its waits
	selectiveBusyTasks = 512 // about as many as a large GPU runs at once
	selectiveMostRuns  = 32  // a task goes through all runs before its own
	selectiveLeastRun  = 3   // chunks, since each run has three states of its own in memory
)

// divideForGPU reports whether a task fits in shared memory.
func (p *selectivePlan) divideForGPU(sums int) bool {
	workers := selectiveWorkers
	for workers > 0 && p.ownSharedBytes(workers, sums) > p.k.SharedBytes() {
		workers /= 2
	}
	if workers == 0 {
		return false
	}
	p.workers, p.tile = workers, p.k.Lanes()
	if p.k.HasTensorCores() { // other compilers are slow enough without unrolling
		p.strip = selectiveChunk / selectiveWorkers
	}
	runs := min(selectiveBusyTasks/(p.batch*ceilDiv(p.width, p.tile)), selectiveMostRuns, p.chunks/selectiveLeastRun)
	p.runs = ceilDiv(p.chunks, ceilDiv(p.chunks, max(runs, 1)))
	return true
}

// ownSharedBytes bounds what a task needs besides its inputs.
func (p *selectivePlan) ownSharedBytes(workers, sums int) int {
	vectors := 3*p.size + 2*workers + (stagedKinds+sums*workers)*selectiveChunk
	return (vectors*p.k.Lanes() + 2*selectiveChunk*p.size) * p.dtype.Size()
}

func (p *selectivePlan) runOnGPU(pass selectivePass) {
	k := p.k
	if p.runs == 1 {
		p.launch(pass, 1, func(t *selectiveTask, _ kernel.Value) { t.runChunks(k.Int(0)) })
		return
	}
	pass.first = keptFrom(k, p.dtype, pass.first, pass.last)
	summary := p.summarise(pass)
	fromZero := k.Temp(p.dtype, summary.totals.Shape()...)
	p.launch(summary, p.runs-1, func(t *selectiveTask, run kernel.Value) {
		t.runChunks(run)
		t.deal(p.size, func(n kernel.Value) { fromZero.Store(t.carried.Load(n, t.column), t.part, n, t.channel) })
	})
	p.launch(pass, p.runs, func(t *selectiveTask, run kernel.Value) {
		k.For(0, run, func(earlier kernel.Value) {
			part := p.partOf(t.sequence, earlier)
			t.dealLoading(p.size, func(n kernel.Value) func() {
				logDecay, written := summary.totals.Load(part, n, t.channel), fromZero.Load(part, n, t.channel)
				return func() {
					decay := logDecay.Exp()
					kept := decay.Equal(0).Select(0, t.carried.Load(n, t.column).Mul(decay))
					t.carried.Store(kept.Add(written), n, t.column)
				}
			})
		})
		t.runChunks(run)
	})
}

func (p *selectivePlan) partOf(sequence, run kernel.Value) kernel.Value {
	return below(sequence.Mul(p.k.Param(p.runs)).Add(run), p.k.Param(p.batch*p.runs))
}

// summarise returns a pass that only carries a state of zeros along, and whose totals are the log-decays.
func (p *selectivePlan) summarise(pass selectivePass) selectivePass {
	summary := selectivePass{direction: pass.direction, inputs: pass.inputs, totals: p.newTotals(p.size)}
	tokens := make([]int, selectiveChunk)
	for i := range tokens {
		tokens[i] = i
	}
	if pass.direction == toLater {
		summary.inputs[ofGate] = nil
	} else {
		summary.inputs[ofX] = nil
		slices.Reverse(tokens)
	}
	summary.sweep = func(t *selectiveTask, n, carried kernel.Value) kernel.Value {
		rate, elapsed := t.rates.Load(n, t.column), t.zero()
		for _, i := range tokens {
			if decay := t.decay(t.at(stagedStep, i), rate); pass.direction == toLater {
				carried = t.advance(i, n, decay, carried)
			} else {
				_, carried = t.retreat(i, n, decay, carried)
			}
			elapsed = elapsed.Add(t.at(stagedStep, i))
		}
		logDecay := elapsed.Mul(rate)
		for _, i := range tokens {
			logDecay = t.unlessStart(i, logDecay, math.Inf(-1))
		}
		t.addToTotal(n, logDecay)
		return carried
	}
	return summary
}

// launch has a task for each tile of the first so many runs of each sequence.
func (p *selectivePlan) launch(pass selectivePass, runs int, body func(t *selectiveTask, run kernel.Value)) {
	k := p.k
	k.Groups(kernel.Group{Grid: []int{p.batch, runs, p.tiles}, Subgroups: p.workers}, func(at kernel.Index, worker kernel.Value) {
		t := p.newTask(pass, at[0], p.partOf(at[0], at[1]), at[2], worker, func(rows int) kernel.Matrix {
			const together = 4 // a lane moves so many tokens at once
			return k.Local(p.dtype, rows/together, k.Lanes(), together).Matrix(rows, k.Lanes(), func(i, j kernel.Value) kernel.Index {
				return kernel.Index{i.Div(together), j, i.Mod(together)}
			})
		})
		t.moveTo(k.Int(0))
		t.begin()
		body(t, at[1])
		t.end(at[1])
	})
}

// runChunks takes the task through a run, and fetches each chunk while it works on the one before.
func (t *selectiveTask) runChunks(run kernel.Value) {
	k, most := t.k, t.k.Param(ceilDiv(t.chunks, t.runs))
	chunk := func(step kernel.Value) kernel.Value { return t.chunkAt(run.Mul(most).Add(step)) }
	loop := k.NewPipeline(t.allChunks.Sub(run.Mul(most)).Min(most), t.ownSharedBytes(t.workers, t.sums))
	var inputs [ofDy + 1]*kernel.PipelineInput
	for i, b := range t.inputs {
		if b != nil {
			inputs[i] = loop.Input(b.DType(), func(step kernel.Value) kernel.Matrix { return t.rows(b, chunk(step), t.left, t.tile) })
		}
	}
	coefficients := func(b *kernel.Buffer) (*kernel.PipelineInput, kernel.Matrix) {
		source := func(step kernel.Value) kernel.Matrix { return t.rows(b, chunk(step), k.Int(0), t.size) }
		return loop.EarlyInput(b.DType(), source), k.Local(t.dtype, t.size, selectiveChunk).Plane().T()
	}
	var b, c, resets, entered *kernel.PipelineInput
	b, t.chunkB = coefficients(t.b)
	c, t.chunkC = coefficients(t.c)
	if t.starts != nil {
		resets = loop.Input(t.dtype, func(step kernel.Value) kernel.Matrix { return t.startsOf(chunk(step)).T() })
	}
	if t.entering != nil && t.direction == toEarlier {
		entered = loop.Input(t.dtype, func(step kernel.Value) kernel.Matrix { return t.enteringOf(chunk(step)) })
	}
	loop.Start(2)

	loop.Prepare = func(step kernel.Value) {
		t.chunk = chunk(step)
		for i, in := range inputs {
			if in != nil {
				t.in[i] = in.At(step)
			}
		}
		k.Copy(t.chunkB.T(), b.At(step).T())
		k.Copy(t.chunkC.T(), c.At(step).T())
		t.stage(func(kernel.Value) {})
	}
	eachResult := func(step kernel.Value, visit func(i int, inMemory kernel.Matrix)) {
		for i, b := range t.results {
			if b != nil {
				visit(i, t.rows(b, chunk(step), t.left, t.tile))
			}
		}
	}
	// Results replace their inputs, if those last long enough, and then leave in wide pieces.
	gathers := loop.Stages() > 1
	loop.Run(func(step kernel.Value) {
		if resets != nil {
			t.resets = resets.At(step).T()
		}
		if entered != nil {
			t.entered = entered.At(step)
		} else if t.entering != nil {
			t.entered = t.enteringOf(t.chunk)
		}
		if t.sweepAll(); t.finish == nil {
			return
		}
		results := [ofDy]kernel.Matrix(t.in[:])
		if !gathers {
			eachResult(step, func(i int, inMemory kernel.Matrix) { results[i] = inMemory })
		}
		k.Barrier()
		t.finishAll(results)
	}, func(step kernel.Value) {
		if gathers {
			eachResult(step, func(i int, inMemory kernel.Matrix) { k.Copy(inMemory, t.in[i]) })
		}
	})
}
