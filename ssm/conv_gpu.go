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

// A large GPU holds gpuResidentRuns runs of one channel at once, and gpuRunSteps pay for starting one.
const gpuResidentRuns, gpuRunSteps = 1 << 18, 128

// runSteps returns the length of a run, in whole strips. The runs fill the GPU a whole number
// of times, so that a few are not left to finish alone.
func (v *convolution) runSteps(strip, least int) int {
	columns := max(v.batch*v.channels, 1)
	waves := ceilDiv(columns*v.steps, gpuResidentRuns*gpuRunSteps)
	runs := max(waves*gpuResidentRuns/columns, 1)
	return ceilDiv(max(ceilDiv(v.steps, runs), least), strip) * strip
}

// eachRun gives a subgroup to each run of each vector of channels.
func (v *convolution) eachRun(runs int, body func(b, run, c kernel.Value)) {
	const subgroupThreads = 32
	k, lanes := v.k, v.k.MostThreadLanes()
	for lanes > 1 && lanes*subgroupThreads/2 >= v.channels {
		lanes /= 2
	}
	grid := []int{v.batch, runs, ceilDiv(v.channels, lanes*subgroupThreads)}
	k.Groups(kernel.Group{Grid: grid, Subgroups: 1, ThreadLanes: lanes}, func(task kernel.Index, _ kernel.Value) {
		first := task[2].Mul(k.Lanes())
		k.Vector(first, k.Int(v.channels).Sub(first), func(c kernel.Value) { body(task[0], task[1], c) })
	})
}

// A gpuWalk takes one vector of channels along the time of x, and of dy if there is one.
type gpuWalk struct {
	*convolution
	b, c   kernel.Value
	arrays []*kernel.Buffer
	// visit is given some steps of each array. If they are whole, they exist, and K-1 others precede them.
	visit func(first kernel.Value, values [][]kernel.Value, whole bool)
}

// inStrips visits the steps from one up to another. Those that fill a strip need no masks, and are
// loaded while the strip before them is worked on. From is at least earliest.
func (w gpuWalk) inStrips(from, to kernel.Value, strip, earliest int) {
	if w.steps <= earliest+strip {
		w.singly(from, to)
		return
	}
	k := w.k
	strips := to.Min(k.Param(w.steps)).Sub(from).Max(0).Div(strip)
	start := func(number kernel.Value) kernel.Value {
		return from.Add(number.Mul(strip)).Min(k.Param(w.steps - strip)).Max(earliest)
	}
	load := func(first kernel.Value) (values []kernel.Value) {
		for _, array := range w.arrays {
			for t := range strip {
				values = append(values, w.loadStep(array, w.b, first.Add(t), w.c))
			}
		}
		return values
	}
	ahead := w.zeros(len(w.arrays) * strip)
	setAll(ahead, load(start(k.Int(0))))
	k.For(0, strips, func(number kernel.Value) {
		values, next := valuesOf(ahead), load(start(number.Add(1).Less(strips).Select(number.Add(1), number)))
		w.visit(start(number), slices.Collect(slices.Chunk(values, strip)), true)
		setAll(ahead, next)
	})
	w.singly(from.Add(strips.Mul(strip)), to)
}

func (w gpuWalk) singly(from, to kernel.Value) {
	w.k.For(from, to, func(t kernel.Value) {
		var values [][]kernel.Value
		for _, array := range w.arrays {
			values = append(values, []kernel.Value{w.loadOrZero(array, w.b, t, w.c)})
		}
		w.visit(t, values, false)
	})
}

func (v *convolution) forwardOnGPU(y *kernel.Buffer) {
	k, length := v.k, v.runSteps(gpuForwardStrip, 1)
	v.eachRun(ceilDiv(v.steps, length), func(b, run, c kernel.Value) {
		from := run.Mul(k.Param(length))
		weights, recent := v.weightsOf(c), v.zeros(v.taps-1)
		setAll(recent, v.window(b, from, 0, c))
		walk := gpuWalk{v, b, c, []*kernel.Buffer{v.x}, func(first kernel.Value, values [][]kernel.Value, _ bool) {
			window := advance(recent, values[0])
			for i := range values[0] {
				t := first.Add(i)
				y.Store(v.activation(v.seen(window[i:], b, t), weights, c), b, t, c)
			}
		}}
		walk.inStrips(from, from.Add(k.Param(length)).Min(k.Param(v.steps)), gpuForwardStrip, 0)
	})
}

// advance returns the recent values followed by the next, and keeps the last of them.
func advance(recent []*kernel.Var, next []kernel.Value) []kernel.Value {
	all := slices.Concat(valuesOf(recent), next)
	setAll(recent, all[len(next):])
	return all
}

// loadStep loads a step of x or its gradient, which may be nil.
func (v *convolution) loadStep(from *kernel.Buffer, b, t, c kernel.Value) kernel.Value {
	if from == nil || v.steps == 0 {
		return v.zero()
	}
	return from.Load(b, t, c).Cast(v.computed)
}

// loadOrZero is loadStep for a step that need not exist. It does not branch, so
// that several loads can be in flight together.
func (v *convolution) loadOrZero(from *kernel.Buffer, b, t, c kernel.Value) kernel.Value {
	nearest := t.Min(v.k.Param(v.steps).Sub(1)).Max(0)
	return nearest.Equal(t).Select(v.loadStep(from, b, nearest, c), 0)
}

// backwardOnGPU deals the rows of the history to runs, and returns the sums of each. A run first finds
// g for the K-1 rows before its own, except that the first run owns those too.
func (v *convGradient) backwardOnGPU() (partial *kernel.Buffer) {
	k, kept, length := v.k, v.taps-1, v.runSteps(gpuBackwardStrip, 2*v.taps)
	runs := max(1, ceilDiv(v.steps, length))
	partial = v.partialSums(runs)
	v.eachRun(runs, func(b, run, c kernel.Value) {
		start := run.Mul(k.Param(length))
		r := convRun{
			convGradient: v, b: b, c: c, firstOwn: start.Add(run.Min(1).Mul(kept)),
			weights: v.weightsOf(c), inputs: v.zeros(kept), recent: v.zeros(kept), sums: v.zeros(v.taps + 1),
		}
		setAll(r.inputs, v.window(b, start, 0, c))
		walk := gpuWalk{v.convolution, b, c, []*kernel.Buffer{v.x, v.dy}, r.take}
		walk.singly(start, start.Add(kept))
		walk.inStrips(start.Add(kept), start.Add(k.Param(length)).Min(k.Param(v.steps)).Add(kept), gpuBackwardStrip, kept)
		if partial != nil {
			for j, sum := range r.sums {
				partial.Store(sum.Get(), b.Mul(k.Param(runs)).Add(run), k.Int(j), c)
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
	b, c, firstOwn kernel.Value
	weights        []kernel.Value
	inputs         []*kernel.Var // the latest K-1 rows of the history
	recent, sums   []*kernel.Var
}

// take visits some rows. Unless they are the run's own, it only finds their g.
func (r convRun) take(first kernel.Value, values [][]kernel.Value, whole bool) {
	k, window, g := r.k, advance(r.inputs, values[0]), values[1]
	for t, dy := range g {
		g[t] = r.slope(r.seen(window[t:], r.b, first.Add(t)), r.weights, r.c).Mul(dy)
	}
	seen := advance(r.recent, g)
	finish := func(fromState kernel.Value) {
		setAll(r.sums, r.addToSums(valuesOf(r.sums), g, window, r.b, first))
		for t := range g {
			r.storeHistory(seen[t:], r.weights, fromState, r.b, first.Add(t), r.c)
		}
	}
	if whole {
		finish(r.zero())
		return
	}
	k.If(first.GreaterEqual(r.firstOwn), func() {
		fromState := r.zero()
		if r.dNewState != nil {
			fromState = r.dNewState.LoadOr(0, r.b, first.Sub(k.Param(r.steps)), r.c).Cast(r.computed)
		}
		k.If(first.Less(k.Param(r.steps+r.taps-1)), func() { finish(fromState) })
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
