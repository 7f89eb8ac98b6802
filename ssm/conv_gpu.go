package ssm

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// On a GPU a thread keeps a few channels in registers, and walks down a run of
// steps in strips. More of either than this would cost registers, and so threads.
const (
	gpuThreadLanes   = 4
	gpuForwardStrip  = 8
	gpuBackwardStrip = 4
)

// gpuBusyRuns is how many runs of one channel it takes to fill a GPU.
const gpuBusyRuns = 1 << 19

// runStrips returns how many strips a run has: enough to pay for starting it,
// unless that would leave the GPU idle.
func (v *convolution) runStrips(strip, leastSteps, mostSteps int) int {
	return ceilDiv(min(max(v.batch*v.steps*v.channels/gpuBusyRuns, leastSteps), mostSteps), strip)
}

func (v *convolution) forwardOnGPU(y *kernel.Buffer) {
	k, strips := v.k, ceilDiv(v.steps, gpuForwardStrip)
	runStrips := v.runStrips(gpuForwardStrip, 1, convRunSteps/2)
	k.Each([]int{v.batch, ceilDiv(strips, runStrips), v.channels}, func(at kernel.Index) {
		b, from, c, steps := at[0], at[1].Mul(k.Param(runStrips)), at[2], k.Param(v.steps)
		weights, recent := v.weightsOf(c), v.zeros(v.taps-1)
		setAll(recent, v.window(b, from.Mul(gpuForwardStrip), 0, c))
		k.For(from, from.Add(k.Param(runStrips)).Min(k.Param(strips)), func(strip kernel.Value) {
			first := strip.Mul(gpuForwardStrip)
			window := advance(recent, v.loadStrip(v.x, b, first, gpuForwardStrip, c))
			for i := range gpuForwardStrip {
				t := first.Add(i)
				result := v.activation(v.seen(window[i:], b, t), weights, c)
				k.If(t.Less(steps), func() { y.Store(result, b, t, c) })
			}
		})
	})
}

// advance returns the recent values followed by the next, and keeps the last of them.
func advance(recent []*kernel.Var, next []kernel.Value) []kernel.Value {
	all := slices.Concat(valuesOf(recent), next)
	setAll(recent, all[len(next):])
	return all
}

func (v *convolution) loadStrip(from *kernel.Buffer, b, first kernel.Value, steps int, c kernel.Value) []kernel.Value {
	rows := make([]kernel.Value, steps)
	for t := range rows {
		rows[t] = v.loadOrZero(from, b, first.Add(t), c)
	}
	return rows
}

// loadOrZero loads a step of x or its gradient, which need not exist. It does
// not branch, so that all the loads of a strip are in flight together.
func (v *convolution) loadOrZero(from *kernel.Buffer, b, t, c kernel.Value) kernel.Value {
	if from == nil || v.steps == 0 {
		return v.zero()
	}
	nearest := t.Min(v.k.Param(v.steps).Sub(1)).Max(0)
	return nearest.Equal(t).Select(from.Load(b, nearest, c).Cast(v.computed), 0)
}

// backwardOnGPU deals the rows of the history to runs, and returns the sums of each.
func (v *convGradient) backwardOnGPU() (partial *kernel.Buffer) {
	k, rows := v.k, v.steps+v.taps-1
	runStrips := v.runStrips(gpuBackwardStrip, 2*v.taps, v.longestRun())
	runs := ceilDiv(rows, runStrips*gpuBackwardStrip)
	partial = v.partialSums(runs)
	k.Each([]int{v.batch, runs, v.channels}, func(at kernel.Index) {
		b, run, c := at[0], at[1], at[2]
		r := convRun{convGradient: v, b: b, c: c, weights: v.weightsOf(c), inputs: v.zeros(v.taps - 1), recent: v.zeros(v.taps - 1), sums: v.zeros(v.taps + 1)}
		own := run.Mul(k.Param(runStrips))
		from := own.Sub(ceilDiv(v.taps-1, gpuBackwardStrip)).Max(0)
		to := own.Add(k.Param(runStrips)).Min(k.Param(ceilDiv(rows, gpuBackwardStrip)))
		setAll(r.inputs, v.window(b, from.Mul(gpuBackwardStrip), 0, c))
		k.For(from, to, func(strip kernel.Value) { r.strip(strip.Mul(gpuBackwardStrip), strip.GreaterEqual(own)) })
		if partial != nil {
			for j, sum := range r.sums {
				partial.Store(sum.Get(), b.Mul(runs).Add(run), k.Int(j), c)
			}
		}
	})
	return partial
}

func (v *convolution) zeros(n int) []*kernel.Var {
	vars := make([]*kernel.Var, n)
	for i := range vars {
		vars[i] = v.k.Var(v.zero())
	}
	return vars
}

// convRun is a convSweep for one vector of channels, held in registers.
type convRun struct {
	*convGradient
	b, c         kernel.Value
	weights      []kernel.Value
	inputs       []*kernel.Var // the latest K-1 rows of the history
	recent, sums []*kernel.Var
}

// strip takes some rows. Unless they are the run's own, it only finds their g.
func (r convRun) strip(first, own kernel.Value) {
	k, window := r.k, advance(r.inputs, r.loadStrip(r.x, r.b, first, gpuBackwardStrip, r.c))
	g := r.loadStrip(r.dy, r.b, first, gpuBackwardStrip, r.c)
	for t, dy := range g {
		g[t] = r.slope(r.seen(window[t:], r.b, first.Add(t)), r.weights, r.c).Mul(dy)
	}
	seen := advance(r.recent, g)
	k.If(own, func() {
		setAll(r.sums, r.addToSums(valuesOf(r.sums), g, window, r.b, first))
		for t := range g {
			row, fromState := first.Add(t), r.zero()
			if r.dNewState != nil {
				fromState = r.dNewState.LoadOr(0, r.b, row.Sub(k.Param(r.steps)), r.c).Cast(r.computed)
			}
			k.If(row.Less(k.Param(r.steps+r.taps-1)), func() { r.storeHistory(seen[t:], r.weights, fromState, r.b, row, r.c) })
		}
	})
}

func valuesOf(vars []*kernel.Var) []kernel.Value {
	values := make([]kernel.Value, len(vars))
	for i, v := range vars {
		values[i] = v.Get()
	}
	return values
}

func setAll(vars []*kernel.Var, values []kernel.Value) {
	for i, v := range vars {
		v.Set(values[i])
	}
}
