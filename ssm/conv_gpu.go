package ssm

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// On a GPU a thread keeps a few channels in registers, and walks down them in
// strips. Neighbouring strips overlap by K-1 rows, which the cache supplies.
const (
	gpuForwardThreadLanes  = 4
	gpuBackwardThreadLanes = 4
	gpuBackwardStrip       = 4       // steps; more would cost registers, and so threads
	gpuBusyRuns            = 1 << 19 // how many runs of one channel it takes to fill a GPU
)

func (v *convolution) forwardOnGPU(y *kernel.Buffer) {
	k := v.k
	k.Each([]int{v.batch, ceilDiv(v.steps, convStrip), v.channels}, func(at kernel.Index) {
		b, first, c, steps := at[0], at[1].Mul(convStrip), at[2], k.Param(v.steps)
		window, weights := v.window(b, first, convStrip, c), v.weightsOf(c)
		for i := range convStrip {
			t := first.Add(i)
			k.If(t.Less(steps), func() { y.Store(v.activation(window[i:], weights, c), b, t, c) })
		}
	})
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
	runStrips := min(max(v.batch*v.steps*v.channels/gpuBusyRuns, 2*v.taps), v.longestRun()) / gpuBackwardStrip
	runStrips = max(runStrips, 2)
	runs := ceilDiv(rows, runStrips*gpuBackwardStrip)
	partial = v.partialSums(runs)
	k.Each([]int{v.batch, runs, v.channels}, func(at kernel.Index) {
		b, run, c := at[0], at[1], at[2]
		r := convRun{convGradient: v, b: b, c: c, weights: v.weightsOf(c), recent: v.zeros(v.taps - 1), sums: v.zeros(v.taps + 1)}
		own := run.Mul(k.Param(runStrips))
		from := own.Sub(ceilDiv(v.taps-1, gpuBackwardStrip)).Max(0)
		to := own.Add(k.Param(runStrips)).Min(k.Param(ceilDiv(rows, gpuBackwardStrip)))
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
	recent, sums []*kernel.Var
}

// strip takes some rows. Unless they are the run's own, it only finds their g.
func (r convRun) strip(first, own kernel.Value) {
	k, window := r.k, r.window(r.b, first, gpuBackwardStrip, r.c)
	g := make([]kernel.Value, gpuBackwardStrip)
	for t := range g {
		g[t] = r.loadOrZero(r.dy, r.b, first.Add(t), r.c)
	}
	for t, dy := range g {
		g[t] = r.slope(window[t:], r.weights, r.c).Mul(dy)
	}
	seen := slices.Concat(valuesOf(r.recent), g)
	setAll(r.recent, seen[len(g):])
	k.If(own, func() {
		setAll(r.sums, r.addToSums(valuesOf(r.sums), g, window))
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
