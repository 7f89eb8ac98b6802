package ssm

import (
	"math"

	"github.com/kiln/kiln/kernel"
)

// gpuSegments cuts the sequences of a scan that has too few heads to fill the GPU.
// A first launch then summarises each segment but the last, by the state that it
// makes of zeros and by its decay. With those, a task can begin at any segment.
type gpuSegments struct {
	count, chunks  int            // the last has fewer chunks, but never none
	states, decays *kernel.Buffer // for each sequence, summary and head: a state in blocks, and a decay for each 16 rows
}

func (p *gpuPlan) newSegments() gpuSegments {
	// A summary costs a third of its segment, and reading one a third of a chunk.
	const leastSegments, leastChunks, summariesPerChunk = 3, 8, 3
	room := processors * residentSubgroups / (p.batch * p.heads * p.paddedWidth / side)
	count := min(room, int(math.Sqrt(float64(summariesPerChunk*p.chunks))))
	if count < leastSegments || p.chunks < leastChunks {
		count = 1
	}
	s := gpuSegments{chunks: ceilDiv(p.chunks, count)}
	s.count = ceilDiv(p.chunks, s.chunks)
	summaries := p.batch * (s.count - 1) * p.heads
	s.states, s.decays = p.optionalTemp(summaries, p.paddedWidth/8, 8*p.paddedSize), p.optionalTemp(summaries, p.paddedWidth/side)
	return s
}

// firstSummary numbers the first segment of the task's sequence among all that are summarised.
func (t *gpuScanTask) firstSummary() kernel.Value {
	return t.sequence.Mul(t.k.Param(t.segments.count - 1))
}

// summary returns the subgroup's part of one: its rows of the state, and where its decay lies.
func (t *gpuScanTask) summary(number kernel.Value) (state kernel.Matrix, decay kernel.Index) {
	at := t.inTemp(t.segments.states, number.Mul(t.heads).Add(t.head()))
	return t.ownRows(unblocked(t.segments.states.Plane(at), t.paddedWidth, t.paddedSize)), kernel.Index{at, t.top.Div(side)}
}

func (p *gpuPlan) summarise(s *gpuScan, tiling scanTiling) {
	k, segments := p.k, tiling.segments
	statesOnly := gpuScan{direction: s.direction, values: s.values, keys: s.keys, keyBias: s.keyBias, writtenTerms: s.writtenTerms}
	p.eachScanTask(statesOnly, tiling, segments.count-1, func(t *gpuScanTask, segment kernel.Value) {
		decay := k.Var(k.Const(p.dtype, 1))
		t.run(segment, decay)
		state, at := t.summary(t.firstSummary().Add(segment))
		t.h.Store(state)
		segments.decays.Store(decay.Get(), at...)
	})
	s.first = keptFrom(k, p.dtype, s.first, s.last)
}

// keptFrom returns a first state that storing the last cannot overwrite, while other parts of a
// sequence have yet to begin. Either may be nil.
func keptFrom(k *kernel.Builder, dtype kernel.DType, first, last *kernel.Buffer) *kernel.Buffer {
	if first == nil || last == nil {
		return first
	}
	kept := k.Temp(dtype, first.Shape()...)
	k.Each(first.Shape(), func(at kernel.Index) { kept.Store(first.Load(at...), at...) })
	return kept
}

// skipSegments takes the state past the first few segments.
func (t *gpuScanTask) skipSegments(count kernel.Value) {
	first := t.firstSummary()
	t.k.For(first, first.Add(count), func(number kernel.Value) {
		state, at := t.summary(number)
		decay, written := t.segments.decays.Load(at...), state.Tile()
		t.h.Set(func(e kernel.Element) kernel.Value { return t.h.At(e).MulAdd(decay, written.At(e)) })
	})
}
