package ssm

import (
	"math"

	"github.com/kiln/kiln/kernel"
)

// A task of the selective scan takes a tile of channels through a run of chunks. Lanes run along the
// channels, and a chunk is unrolled in registers, so the inner loop is over the N elements of the state.
// Each chunk has three phases: its tokens are staged, each element of the state is swept through
// them, and they are finished from the sums over the elements. A task's workers share out the tokens
// in the first and the last, and the elements in between.

// selectivePlan is how the launches divide their work.
type selectivePlan struct {
	selectiveOperands[kernel.Buffer]
	k                          *kernel.Builder
	dtype                      kernel.DType
	batch, length, width, size int // B, T, E, N
	chunks, runs, tile, tiles  int
	workers, strip             int  // a worker stages or finishes a strip of tokens at a time
	onChip                     bool // the schedule for GPUs runs
}

// planSelective plans passes that have at most so many sums over the state.
func planSelective(k *kernel.Builder, inputs []*kernel.Buffer, dtype kernel.DType, sums int) *selectivePlan {
	in := nameSelectiveOperands(inputs)
	p := &selectivePlan{
		selectiveOperands: in, k: k, dtype: dtype, batch: in.x.Dim(0), length: in.x.Dim(1), width: in.x.Dim(2), size: in.a.Dim(1),
		chunks: ceilDiv(in.x.Dim(1), selectiveChunk), runs: 1, workers: 1, strip: 1,
	}
	if p.onChip = k.OnGPU() && p.divideForGPU(sums); !p.onChip {
		p.divideForCPU()
	}
	p.tiles = ceilDiv(p.width, p.tile)
	return p
}

func (p *selectivePlan) run(pass selectivePass) {
	if p.onChip {
		p.runOnGPU(pass)
	} else {
		p.runOnCPU(pass)
	}
}

// newTotals returns memory for so many rows of a pass's totals.
func (p *selectivePlan) newTotals(rows int) *kernel.Buffer {
	return p.k.Temp(p.dtype, p.batch*p.runs, rows, p.tiles*p.tile)
}

// isRough reports whether the results have only 16 bits, which a GPU's faster functions suffice for.
func (p *selectivePlan) isRough() bool { return p.x.DType().Size() == 2 && p.k.HasTensorCores() }

// decay returns exp(step*rate).
func (p *selectivePlan) decay(step, rate kernel.Value) kernel.Value {
	if p.isRough() {
		return step.Mul(rate.Mul(math.Log2E)).RoughExp2()
	}
	return p.k.Const(p.dtype, 80).Min(step.Mul(rate)).ExpFlushed()
}

// selectiveChannels is a vector of channels, with what they do to a token outside the recurrence.
type selectiveChannels struct {
	*selectivePlan
	channel, skip, bias kernel.Value
}

func (p *selectivePlan) channels(channel kernel.Value) selectiveChannels {
	load := func(b *kernel.Buffer) kernel.Value {
		if b == nil {
			return p.k.Const(p.dtype, 0)
		}
		return b.LoadOr(0, channel).Cast(p.dtype)
	}
	return selectiveChannels{p, channel, load(p.d), load(p.dtBias)}
}

func (c selectiveChannels) stepSize(dt kernel.Value) kernel.Value {
	switch {
	case c.dtBias == nil:
		return dt
	case c.isRough():
		return dt.Add(c.bias).RoughSoftplus()
	}
	return dt.Add(c.bias).Softplus()
}

// withSkip returns sum + D*v.
func (c selectiveChannels) withSkip(sum, v kernel.Value) kernel.Value {
	if c.d == nil {
		return sum
	}
	return c.skip.MulAdd(v, sum)
}

// gated returns v*silu(z), if there is a gate.
func (c selectiveChannels) gated(v, z kernel.Value) kernel.Value {
	if c.gate == nil {
		return v
	}
	return v.Mul(z.Mul(sigmoidFor(c.x, z)))
}

// The [B, T, E] arrays of a pass: X, Dt, Gate, and the gradient of y.
const (
	ofX = iota
	ofDt
	ofGate
	ofDy
)

// What is staged for each token: its step size, that times X, and the gradient of y before the gate.
const (
	stagedStep = iota
	stagedWeight
	stagedDy
	stagedKinds
)

// A selectivePass carries a state, or its gradient, through time.
type selectivePass struct {
	direction   flow
	inputs      [ofDy + 1]*kernel.Buffer // nil for zeros
	results     [ofDy]*kernel.Buffer     // each has the dtype of that input, and may be nil
	first, last *kernel.Buffer           // [B, E, N], or nil
	// entering [B, chunks, N, E], or nil, is stored toward later tokens and loaded toward earlier ones.
	entering *kernel.Buffer
	// totals [B·runs, rows, tiles·tile], or nil, gets what each task has given to addToTotal.
	totals *kernel.Buffer

	sums   int // how many sums over the state a token has
	sweep  func(t *selectiveTask, n, carried kernel.Value) kernel.Value
	finish func(t *selectiveTask, tokens []selectiveToken) // sets their results
}

// selectiveToken is a token of a vector of channels.
type selectiveToken struct {
	in      [ofDy + 1]kernel.Value
	step    kernel.Value
	sums    []kernel.Value
	results [ofDy]kernel.Value
}

// A selectiveTask is one worker's view of a task.
type selectiveTask struct {
	selectiveChannels // the present vector
	selectivePass
	sequence, part, tileNumber, worker kernel.Value // a part is a run of a sequence
	allTokens, allChunks               kernel.Value // T and its chunks, as parameters of the launch
	rates, carried, ownTotals          *kernel.Buffer
	left, column                       kernel.Value // the vector's first channel, and its lanes within the tile

	// The schedule provides these for the present chunk. Tokens are rows, and lanes columns.
	chunk                  kernel.Value
	in                     [ofDy + 1]kernel.Matrix
	chunkB, chunkC, resets kernel.Matrix // [L, N], and [L, 1] if there are starts
	entered                kernel.Matrix // [N, lanes]
	staged                 [stagedKinds]kernel.Matrix
	parts                  []kernel.Matrix // of each sum, with L rows for each worker

	held         [stagedKinds][]kernel.Value // a GPU has the registers for all that is staged
	heldB, heldC []kernel.Value              // and for B and C of the present element
	running      [][]*kernel.Var             // this worker's parts, while it sweeps
}

// newTask allocates a task's Local memory. NewRows gives a matrix with a column for each lane.
func (p *selectivePlan) newTask(pass selectivePass, sequence, part, tileNumber, worker kernel.Value, newRows func(rows int) kernel.Matrix) *selectiveTask {
	t := &selectiveTask{
		selectiveChannels: selectiveChannels{selectivePlan: p}, selectivePass: pass,
		sequence: sequence, part: part, tileNumber: tileNumber, worker: worker, allTokens: p.k.Param(p.length), allChunks: p.k.Param(p.chunks),
		rates: p.k.Local(p.dtype, p.size, p.tile), carried: p.k.Local(p.dtype, p.size, p.tile),
	}
	if pass.totals != nil {
		t.ownTotals = p.k.Local(p.dtype, pass.totals.Dim(1), p.tile)
	}
	for _, kind := range t.stagedKinds() {
		t.staged[kind] = newRows(selectiveChunk)
	}
	for range pass.sums {
		t.parts = append(t.parts, newRows(p.workers*selectiveChunk))
	}
	return t
}

func (t *selectiveTask) stagedKinds() (kinds []int) {
	for kind, input := range [...]int{stagedStep: ofDt, stagedWeight: ofX, stagedDy: ofDy} {
		if t.inputs[input] != nil {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (t *selectiveTask) zero() kernel.Value { return t.k.Const(t.dtype, 0) }

// moveTo makes a vector of the tile the present one.
func (t *selectiveTask) moveTo(vector kernel.Value) {
	start := vector.Mul(t.k.Lanes())
	t.left, t.column = t.tileNumber.Mul(t.tile).Add(start), start.Add(t.k.Lane())
	t.selectiveChannels = t.channels(t.left.Add(t.k.Lane()))
}

// chunkAt returns the chunk that the pass reaches after so many.
func (t *selectiveTask) chunkAt(done kernel.Value) kernel.Value {
	if t.direction == toEarlier {
		done = t.allChunks.Sub(1).Sub(done)
	}
	return below(done, t.allChunks)
}

// rows returns a chunk of some columns of a [B, T, *] buffer, filled with zeros.
func (t *selectiveTask) rows(b *kernel.Buffer, chunk, left kernel.Value, columns int) kernel.Matrix {
	whole := b.Plane(t.sequence).Clip(t.allTokens, b.Dim(2))
	return whole.Slice(chunk.Mul(selectiveChunk), left, selectiveChunk, columns)
}

func (t *selectiveTask) startsOf(chunk kernel.Value) kernel.Matrix {
	return t.rows(t.starts.Reshape(t.batch, t.length, 1), chunk, t.k.Int(0), 1)
}

// enteringOf returns the present vector's state before a chunk.
func (t *selectiveTask) enteringOf(chunk kernel.Value) kernel.Matrix {
	return t.entering.Plane(t.sequence, chunk).Clip(t.size, t.width).Slice(0, t.left, t.size, t.k.Lanes())
}

// deal runs body for this worker's share of 0..n-1.
func (t *selectiveTask) deal(n int, body func(i kernel.Value)) {
	t.k.For(0, ceilDiv(n, t.workers), func(round kernel.Value) {
		i := round.Mul(t.workers).Add(t.worker)
		t.k.If(i.Less(n), func() { body(i) })
	})
}

// dealLoading is deal for a body that loads from the device's memory, and returns the rest of its
// work. A strip of loads goes first, so that their waits overlap.
func (t *selectiveTask) dealLoading(n int, load func(i kernel.Value) (rest func())) {
	t.k.Blocks(ceilDiv(n, t.workers), t.strip, func(first kernel.Value, count int) {
		own := func(round int) kernel.Value { return first.Add(round).Mul(t.workers).Add(t.worker) }
		rests := make([]func(), count)
		for round := range rests {
			rests[round] = load(own(round).Min(n - 1))
		}
		for round, rest := range rests {
			t.k.If(own(round).Less(n), rest)
		}
	})
}

// begin readies the present vector for its first chunk.
func (t *selectiveTask) begin() {
	t.dealLoading(t.size, func(n kernel.Value) func() {
		rate, state := t.a.LoadOr(0, t.channel, n), t.zero()
		if t.first != nil {
			state = t.first.LoadOr(0, t.sequence, t.channel, n)
		}
		return func() {
			t.rates.Store(rate, n, t.column)
			t.carried.Store(state, n, t.column)
		}
	})
	if t.totals != nil {
		t.deal(t.totals.Dim(1), func(row kernel.Value) { t.ownTotals.Store(t.zero(), row, t.column) })
	}
}

// end stores the present vector's totals, and its state if this is the last run.
func (t *selectiveTask) end(run kernel.Value) {
	if t.totals != nil {
		t.deal(t.totals.Dim(1), func(row kernel.Value) { t.totals.Store(t.ownTotals.Load(row, t.column), t.part, row, t.channel) })
	}
	if t.last != nil {
		t.k.If(run.Equal(t.k.Param(t.runs-1)), func() {
			t.deal(t.size, func(n kernel.Value) {
				t.k.If(t.channel.Less(t.width), func() { t.last.Store(t.carried.Load(n, t.column), t.sequence, t.channel, n) })
			})
		})
	}
}

func (t *selectiveTask) addToTotal(row, v kernel.Value) {
	t.ownTotals.Store(t.ownTotals.Load(row, t.column).Add(v), row, t.column)
}
