package ssm

import "github.com/kiln/kiln/kernel"

// gpuScan takes a state through time. Toward later tokens it is the forward
// pass, and toward earlier ones, with dy for x and B and C swapped, it finds dx
// and dh.
type gpuScan struct {
	direction             flow
	values, keys, queries *kernel.Buffer
	keyBias, queryBias    *kernel.Buffer
	first                 *kernel.Buffer // nil for zeros
	// Any of the results may be nil. States gets the one that enters each chunk.
	out, last, states *kernel.Buffer
	// How many terms stand for M, and for the weighted values that are written to the state.
	mixerTerms, writtenTerms int
}

func (p *gpuPlan) forwardScan() gpuScan {
	return gpuScan{
		direction: toLater, values: p.in.x, keys: p.in.b, queries: p.in.c, keyBias: p.in.bBias, queryBias: p.in.cBias, first: p.in.state,
		mixerTerms: p.preciseTerms(), writtenTerms: p.forwardWrittenTerms(),
	}
}

// scanTiling is how a scan deals heads to its tasks.
type scanTiling struct {
	taskHeads, taskWidth int // several narrow heads of one group, or a part of one head
	segments             gpuSegments
}

func (t scanTiling) subgroups() int { return t.taskHeads * t.taskWidth / side }

// tileScan gives a task enough of the state to pay for loading B and C and finding S. It
// fills a processor alone if it has so much of one head, or if two would not fit.
func (p *gpuPlan) tileScan(s gpuScan) scanTiling {
	const whole = residentSubgroups * side
	t, room := p.tileScanWith(whole/2), p.k.SharedBytes()
	if wide := p.tileScanWith(whole); p.scanBytes(s, wide) <= room && (wide.taskHeads == 1 || 2*p.scanBytes(s, t) > room) {
		return wide
	}
	return t
}

func (p *gpuPlan) tileScanWith(columns int) scanTiling {
	t := scanTiling{taskHeads: 1, taskWidth: p.strip}
	if p.in.perHead() || !p.k.HasTensorCores() {
		return t
	}
	if 2*p.strip <= columns && p.strips%2 == 0 {
		t.taskWidth *= 2
	}
	for t.taskWidth == p.width && 2*t.taskHeads*p.width <= columns && p.headsPerGroup()%(2*t.taskHeads) == 0 {
		t.taskHeads *= 2
	}
	return t
}

// scanBytes is about the shared memory that a task needs with two stages.
func (p *gpuPlan) scanBytes(s gpuScan, t scanTiling) int {
	keys := 4 * p.paddedSize * p.operand.Size()
	if p.prepared != nil {
		keys = 4*wideTerms*p.paddedSize*kernel.BF16.Size() + 2*p.chunk*p.dtype.Size()
	}
	return p.chunk * (keys + t.taskHeads*((3*t.taskWidth+s.mixerTerms*p.chunk)*p.operand.Size()+2*p.decays.Dim(2)*p.dtype.Size()))
}

// gpuScanTask has some heads' states, or a part of one. Each subgroup holds 16 rows
// of a state and finds those rows of yᵀ, so the state never leaves its registers.
type gpuScanTask struct {
	*gpuPlan
	gpuScan
	scanTiling
	sequence, firstHead, left kernel.Value
	subgroup, ownHead, top    kernel.Value // the head counts from the first, and top is a row of its state

	h             *kernel.Tile
	m             []kernel.Matrix // the terms of M of each head, one below another
	skip          kernel.Value    // D, if there is one
	reads, writes decayRow        // the weights with which tokens read and write the state
}

func (p *gpuPlan) scan(s gpuScan) {
	if s.out == nil && s.last == nil && s.states == nil {
		return
	}
	tiling := p.tileScan(s)
	tiling.segments = p.newSegments()
	if tiling.segments.count > 1 {
		p.summarise(&s, tiling)
	}
	p.eachScanTask(s, tiling, tiling.segments.count, func(t *gpuScanTask, segment kernel.Value) {
		if t.first != nil {
			t.h = t.ownPart(t.first).Tile()
		}
		t.skipSegments(segment)
		t.run(segment, nil)
		if t.last != nil {
			p.k.If(segment.Equal(p.k.Param(tiling.segments.count-1)), func() { t.h.Store(t.ownPart(t.last)) })
		}
	})
}

// eachScanTask launches tasks, with states of zeros, for the first few segments.
func (p *gpuPlan) eachScanTask(s gpuScan, tiling scanTiling, segments int, body func(t *gpuScanTask, segment kernel.Value)) {
	grid := []int{p.batch * segments, p.heads / tiling.taskHeads, p.paddedWidth / tiling.taskWidth}
	p.launch(grid, tiling.subgroups(), func(at kernel.Index, subgroup kernel.Value) {
		t := &gpuScanTask{gpuPlan: p, gpuScan: s, scanTiling: tiling, subgroup: subgroup, reads: rowE, writes: rowW}
		if s.direction == toEarlier {
			t.reads, t.writes = rowW, rowE
		}
		count := p.count(segments)
		sequence, place := at[0].Div(count), subgroup.Unravel(t.taskHeads, t.taskWidth/side)
		t.sequence, t.firstHead, t.left = below(sequence, p.k.Param(p.batch)), at[1].Mul(t.taskHeads), at[2].Mul(t.taskWidth)
		t.ownHead, t.top = place[0], t.left.Add(place[1].Mul(side))
		t.h = p.k.NewTile(p.dtype, side, p.paddedSize)
		if p.in.d != nil {
			t.skip = p.in.d.Load(t.head()).Cast(p.dtype)
		}
		body(t, at[0].Sub(sequence.Mul(count)).Max(0))
	})
}

func (t *gpuScanTask) head() kernel.Value { return t.firstHead.Add(t.ownHead) }

func (t *gpuScanTask) ownRows(state kernel.Matrix) kernel.Matrix {
	return state.Slice(t.top, 0, side, t.paddedSize)
}

// ownPart returns the subgroup's rows of a [B, H, P, N] buffer.
func (t *gpuScanTask) ownPart(states *kernel.Buffer) kernel.Matrix {
	return t.ownRows(states.Plane(t.sequence, t.head()).Clip(t.width, t.size))
}

// columns returns the task's part of a chunk of x or y, with its heads side by side.
func (t *gpuScanTask) columns(b *kernel.Buffer, c gpuChunk) kernel.Matrix {
	if t.taskHeads == 1 {
		return t.rows(b, c, t.firstHead, t.paddedWidth).Slice(0, t.left, t.chunk, t.taskWidth)
	}
	return t.rows(b.Reshape(t.batch, t.length, t.heads/t.taskHeads, t.taskHeads*t.width), c, t.firstHead.Div(t.taskHeads), t.taskHeads*t.width)
}

// ownColumns returns the subgroup's part of the task's columns, transposed.
func (t *gpuScanTask) ownColumns(columns kernel.Matrix) kernel.Matrix {
	return columns.T().Slice(t.subgroup.Mul(side), 0, side, t.chunk)
}

// run takes the state through a segment. It multiplies decay, unless that is nil, by the segment's.
func (t *gpuScanTask) run(segment kernel.Value, decay *kernel.Var) {
	k, time := t.k, t.time()
	most := time.chunks.Sub(k.Param(t.chunks - t.segments.chunks)).Max(1) // written so, it has no small bound to change the code
	scratch, first := 0, segment.Mul(most)
	if !k.HasTensorCores() || t.dtype == kernel.F64 {
		scratch = kernel.SharedSize(t.dtype, t.subgroups(), 1, kernel.TileScratch) + 64
	}
	loop := k.NewPipeline(time.chunks.Sub(first).Min(most), scratch)
	chunk := func(step kernel.Value) gpuChunk {
		if step = step.Add(first); t.direction == toEarlier {
			step = time.chunks.Sub(1).Sub(step)
		}
		return time.chunkOf(t.sequence, below(step, time.chunks))
	}
	group := t.firstHead.Div(t.headsPerGroup())
	ofGroup := func(b *kernel.Buffer) *kernel.PipelineInput {
		keys, columns := t.factor(b), t.paddedSize
		if t.prepared != nil {
			keys, columns = t.prepared.terms[b], wideTerms*t.paddedSize
		}
		return loop.Input(keys.DType(), func(step kernel.Value) kernel.Matrix { return t.rows(keys, chunk(step), group, columns) })
	}
	decays := loop.Input(t.dtype, func(step kernel.Value) kernel.Matrix {
		return t.decays.Reshape(t.allChunks(), t.heads/t.taskHeads, t.taskHeads*t.decays.Dim(2), t.chunk).Plane(chunk(step).number, t.firstHead.Div(t.taskHeads))
	})
	values := loop.Input(t.operand, func(step kernel.Value) kernel.Matrix { return t.columns(t.factor(t.values), chunk(step)) })
	keys := ofGroup(t.keys)
	var queries, scores *kernel.PipelineInput
	if t.out != nil {
		queries = ofGroup(t.queries)
		for range t.mixerTerms {
			t.m = append(t.m, loop.Matrix(t.operand, t.taskHeads*t.chunk, t.chunk))
		}
	}
	if t.out != nil && t.prepared != nil {
		scores = loop.Input(t.dtype, func(step kernel.Value) kernel.Matrix { return t.prepared.scores.Plane(chunk(step).number, group) })
	}
	// A subgroup's own part of a row of y is too short to store well.
	gathers := t.out != nil && t.onTensorCores()
	gathered := values.At
	if t.in.perHead() {
		t.makeKeysInPlace(loop, chunk, t.firstHead, keys, queries) // the angles take the room, so y replaces x
	} else if gathers {
		room := loop.Matrix(t.operand, t.chunk, t.subgroups()*side)
		gathered = func(kernel.Value) kernel.Matrix { return room }
	}

	if t.out == nil || t.subgroups() == residentSubgroups {
		loop.Start(3)
	} else {
		loop.Start(2) // a third stage would leave no room for a second task on the processor
	}
	result := func(step kernel.Value) kernel.Matrix { return t.columns(t.out, chunk(step)) }
	var finish func(step kernel.Value)
	if gathers && (!t.in.perHead() || loop.Stages() > 1) {
		result, finish = gathered, func(step kernel.Value) { k.Copy(t.columns(t.out, chunk(step)), gathered(step)) }
	}
	loop.Run(func(step kernel.Value) {
		d, ownValues := t.decaysOf(decays.At(step), t.ownHead), t.ownColumns(values.At(step))
		if decay != nil {
			decay.Set(decay.Get().Mul(d.whole()))
		}
		if t.states != nil {
			t.h.Store(t.ownRows(unblocked(t.states.Plane(chunk(step).number, t.head()), t.paddedWidth, t.paddedSize)))
		}
		if t.out == nil {
			t.advance(d, ownValues, keys.At(step))
			return
		}
		var s kernel.Matrix
		if scores != nil {
			s = scores.At(step)
		}
		t.readOut(decays.At(step), ownValues, keys.At(step), queries.At(step), s).Store(t.ownColumns(result(step)))
	}, finish)
}
