package ssm

import "github.com/kiln/kiln/kernel"

// The kernels run their lanes along the channels, over a strip of several steps at once. So
// memory is read row by row, yet each input and weight that is loaded serves many steps. A
// strip has more rows than the processor follows by itself, so each prefetches the next.
const (
	convStrip    = 8   // steps in a strip
	convChannels = 512 // channels in a task of the backward pass
)

// convolution holds what the forward and backward kernels share. Its history is the state
// followed by x, so that step t sees rows t to t+K-1 of it.
type convolution struct {
	k                            *kernel.Builder
	x, bias, state, sequence     *kernel.Buffer
	weights                      *kernel.Buffer // [K, C]
	batch, steps, channels, taps int
	computed                     kernel.DType
	linear                       bool
}

// convolution launches, on a CPU, a kernel that transposes the weights, if many steps will use them.
func (op causalConvOp) convolution(k *kernel.Builder, in []*kernel.Buffer) *convolution {
	x, weight := in[0], in[1]
	v := &convolution{
		k: k, x: x, bias: in[2], state: in[3], sequence: in[4], computed: kernel.F32, linear: op.linear,
		batch: x.Dim(0), steps: x.Dim(1), channels: x.Dim(2), taps: weight.Dim(1),
	}
	for _, b := range in[:4] {
		if b != nil {
			v.computed = max(v.computed, b.DType())
		}
	}
	if k.OnGPU() || v.batch*v.steps < convStrip {
		v.weights = k.Source("weights", v.computed, []int{v.taps, v.channels}, func(at kernel.Index) kernel.Value { return weight.Load(at[1], at[0]) })
		return v
	}
	v.weights = k.Temp(v.computed, v.taps, v.channels)
	k.Parallel([]int{1}, func(kernel.Index) {
		k.Transposed(v.channels, v.taps,
			func(c, j kernel.Value) kernel.Value { return weight.Load(c, j) },
			func(w, c, j kernel.Value) { v.weights.Store(w, j, c) })
	})
	return v
}

func (op causalConvOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	v, y, newState := op.convolution(k, in), out[0], out[1]
	if op.step {
		k.LimitThreadLanes(1, func() { v.step(y, newState) })
		return
	}
	if k.OnGPU() {
		k.LimitThreadLanes(gpuThreadLanes, func() { v.forwardOnGPU(y) })
	} else {
		v.forward(y)
	}
	k.Each(newState.Shape(), func(at kernel.Index) {
		newState.Store(v.history(at[0], at[1].Add(k.Param(v.steps)), at[2]), at...)
	})
}

// step takes one token. It loads a channel's whole window before it stores any of the new state.
func (v *convolution) step(y, newState *kernel.Buffer) {
	v.k.Each([]int{v.batch, v.channels}, func(at kernel.Index) {
		b, t, c := at[0], v.k.Int(0), at[1]
		window := v.window(b, t, 1, c)
		y.Store(v.activation(v.seen(window, b, t), v.weightsOf(c), c), b, t, c)
		for i, row := range window[1:] {
			newState.Store(row, b, v.k.Int(i), c)
		}
	})
}

func (v *convolution) forward(y *kernel.Buffer) {
	k := v.k
	k.Parallel([]int{v.batch, ceilDiv(v.steps, convStrip)}, func(task kernel.Index) {
		b := task[0]
		k.Block(v.steps, convStrip, task[1], func(first kernel.Value, steps int) {
			k.Across(v.channels, func(c kernel.Value) {
				window, weights := v.window(b, first, steps, c), v.weightsOf(c)
				for i := range steps {
					v.x.Prefetch(b, first.Add(convStrip+i), c)
					y.Prefetch(b, first.Add(convStrip+i), c)
					y.Store(v.activation(v.seen(window[i:], b, first.Add(i)), weights, c), b, first.Add(i), c)
				}
			})
		})
	})
}

func (v *convolution) zero() kernel.Value { return v.k.Const(v.computed, 0) }

// history loads a row of the history.
func (v *convolution) history(b, row, c kernel.Value) kernel.Value {
	t, value := row.Sub(v.taps-1), v.k.Var(v.zero())
	if v.k.OnGPU() {
		value.Set(v.loadOrZero(v.x, b, t, c))
	} else {
		v.k.If(t.GreaterEqual(0), func() { value.Set(v.x.Load(b, t, c).Cast(v.computed)) })
	}
	if v.state != nil {
		v.k.If(t.Less(0), func() { value.Set(v.state.Load(b, row, c).Cast(v.computed)) })
	}
	return value.Get()
}

// window loads the rows of the history that some steps see.
func (v *convolution) window(b, first kernel.Value, steps int, c kernel.Value) []kernel.Value {
	rows := make([]kernel.Value, steps+v.taps-1)
	for i := range rows {
		rows[i] = v.history(b, first.Add(i), c)
	}
	return rows
}

// seen returns the K rows with which a window starts, as step t sees them.
func (v *convolution) seen(window []kernel.Value, b, t kernel.Value) []kernel.Value {
	rows := make([]kernel.Value, v.taps)
	for j := range rows {
		rows[j] = v.ifSees(window[j], b, t, t.Add(j))
	}
	return rows
}

// ifSees returns value, or zero if step t and a row of the history belong to different sequences.
func (v *convolution) ifSees(value, b, t, row kernel.Value) kernel.Value {
	if v.sequence == nil {
		return value
	}
	sequenceOf := func(row kernel.Value) kernel.Value {
		return v.sequence.Load(b, row.Min(v.k.Param(v.sequence.Dim(1)).Sub(1)).Max(0))
	}
	return sequenceOf(row).Equal(sequenceOf(t.Add(v.taps-1))).Select(value, 0)
}

func (v *convolution) weightsOf(c kernel.Value) []kernel.Value { return loadRows(v.k, v.weights, c) }

// preActivation returns the sum of the step that sees the start of a window.
func (v *convolution) preActivation(window, weights []kernel.Value, c kernel.Value) kernel.Value {
	sum := v.zero()
	if v.bias != nil {
		sum = v.bias.Load(c).Cast(v.computed)
	}
	for j, w := range weights {
		sum = window[j].MulAdd(w, sum)
	}
	return sum
}

func (v *convolution) activation(window, weights []kernel.Value, c kernel.Value) kernel.Value {
	sum := v.preActivation(window, weights, c)
	if v.linear {
		return sum
	}
	return sum.Mul(sigmoidFor(v.x, sum))
}

// slope returns the derivative of the activation in its sum.
func (v *convolution) slope(window, weights []kernel.Value, c kernel.Value) kernel.Value {
	if v.linear {
		return v.k.Const(v.computed, 1)
	}
	sum := v.preActivation(window, weights, c)
	sigmoid := sigmoidFor(v.x, sum)
	return sum.Mul(sigmoid).MulAdd(v.k.Const(v.computed, 1).Sub(sigmoid), sigmoid)
}

// loadRows loads a column from each row of a matrix.
func loadRows(k *kernel.Builder, matrix *kernel.Buffer, column kernel.Value) []kernel.Value {
	rows := make([]kernel.Value, matrix.Dim(0))
	for i := range rows {
		rows[i] = matrix.Load(k.Int(i), column)
	}
	return rows
}

func storeRows(k *kernel.Builder, matrix *kernel.Buffer, column kernel.Value, rows []kernel.Value) {
	for i, row := range rows {
		matrix.Store(row, k.Int(i), column)
	}
}
