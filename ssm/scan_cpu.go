package ssm

import (
	"slices"

	"github.com/kiln/kiln/kernel"
)

// On a CPU a task takes a band of columns, whose state stays in the cache while the rows stream by in
// strips. Time is cut into chunks only if there are few bands, since that may read the inputs twice.
const (
	scanStrip         = 4
	scanWidestBand    = 1024
	scanAheadBytes    = 8192
	scanNarrowestBand = 128
	scanFewTasks      = 8
	scanChunkedTasks  = 32
	scanLeastChunk    = 1024 // steps
)

func (r *recurrence) launchOnCPU() {
	k, band, chunks := r.k, scanWidestBand, 1
	for band > scanNarrowestBand && r.batch*ceilDiv(r.width, band) < scanFewTasks {
		band /= 2
	}
	bands := ceilDiv(r.width, band)
	if r.batch*bands < scanFewTasks {
		chunks = max(min(scanChunkedTasks/(r.batch*bands), r.steps/scanLeastChunk), 1)
	}
	length := ceilDiv(ceilDiv(r.steps, chunks), scanStrip) * scanStrip
	chunks = ceilDiv(r.steps, length)
	for band > scanNarrowestBand && r.batch*chunks*bands < k.Workers() { // unlike chunks, bands change no result
		band /= 2
		bands = ceilDiv(r.width, band)
	}
	eachBand := func(chunks int, body func(b, chunk, left kernel.Value, columns int)) {
		k.Parallel([]int{r.batch, chunks, bands}, func(task kernel.Index) {
			r.end = k.Int(r.steps)
			k.Block(r.width, band, task[2], func(left kernel.Value, columns int) { body(task[0], task[1], left, columns) })
		})
	}

	entering := r.entering(chunks, func(keep func(s stretch, b, chunk, c kernel.Value)) {
		eachBand(chunks-1, func(b, chunk, left kernel.Value, columns int) {
			gates, terms := r.summariseBand(b, chunk.Mul(length), length, left, columns)
			k.Across(columns, func(j kernel.Value) { keep(stretch{gates.Load(j), terms.Load(j)}, b, chunk, left.Add(j)) })
		})
	})
	eachBand(chunks, func(b, chunk, left kernel.Value, columns int) {
		state, strips := k.Local(r.dtype, columns), length/scanStrip
		k.Across(columns, func(j kernel.Value) { state.Store(entering(b, chunk, left.Add(j)), j) })
		k.For(chunk.Mul(strips), chunk.Add(1).Mul(strips).Min(r.steps/scanStrip), func(strip kernel.Value) {
			r.scanBand(state, b, strip.Mul(scanStrip), scanStrip, left)
		})
		k.If(chunk.Equal(chunks-1), func() {
			if rest := r.steps % scanStrip; rest > 0 {
				r.scanBand(state, b, k.Int(r.steps-rest), rest, left)
			}
			k.Across(columns, func(j kernel.Value) { r.last(state.Load(j), b, left.Add(j)) })
		})
	})
}

// scanBand advances the state of a band by some steps.
func (r *recurrence) scanBand(state *kernel.Buffer, b, from kernel.Value, steps int, left kernel.Value) {
	columns := state.Dim(0)
	strip := func(from kernel.Value, steps int) func(j kernel.Value) {
		return func(j kernel.Value) {
			c, h := left.Add(j), state.Load(j)
			for i := range steps {
				t := r.position(from.Add(i))
				r.prefetch(slices.Concat(r.inputs, r.outputs), b, t, c, r.stepsAhead(columns))
				h = r.step(b, t, c).run(h)
			}
			state.Store(h, j)
		}
	}
	stream := func(from kernel.Value, steps int) {
		r.outputs[0].Stream(kernel.Index{b, r.position(from), left}, columns, strip(from, steps))
	}
	switch {
	case r.outputs != nil && columns >= scanNarrowestBand: // one row at a time keeps each array one stream
		r.k.For(from, from.Add(steps), func(i kernel.Value) { stream(i, 1) })
	case r.outputs != nil && r.width*r.outputs[0].DType().Size()%cacheLineBytes == 0:
		stream(from, steps)
	default:
		r.k.Across(columns, strip(from, steps))
	}
}

// stepsAhead returns how far a band is prefetched.
func (r *recurrence) stepsAhead(columns int) int {
	return ceilDiv(scanAheadBytes, columns*r.dtype.Size()*scanStrip) * scanStrip
}

// prefetch hints at the memory of the step that is scanned so many after position t.
func (r *recurrence) prefetch(buffers []*kernel.Buffer, b, t, c kernel.Value, steps int) {
	if r.reverse {
		steps = -steps
	}
	for _, buffer := range buffers {
		buffer.Prefetch(b, t.Add(steps), c)
	}
}

// summariseBand returns the stretch of some whole strips. It works back from the last, so that it need
// not read what the gates have since forgotten.
func (r *recurrence) summariseBand(b, from kernel.Value, steps int, left kernel.Value, columns int) (gates, terms *kernel.Buffer) {
	k := r.k
	gates, terms = k.Local(r.dtype, columns), k.Local(r.dtype, columns)
	set := func(s stretch, j kernel.Value) {
		gates.Store(s.gate, j)
		terms.Store(s.term, j)
	}
	k.Across(columns, func(j kernel.Value) { set(stretch{k.Const(r.dtype, 1), k.Const(r.dtype, 0)}, j) })
	k.For(1, steps/scanStrip+1, func(back kernel.Value) {
		start := from.Add(steps).Sub(back.Mul(scanStrip))
		k.Across(columns, func(j kernel.Value) {
			later := stretch{gates.Load(j), terms.Load(j)}
			k.If(later.gate.NotEqual(0), func() {
				strip := make([]stretch, scanStrip)
				for i := range strip {
					t, c := r.position(start.Add(i)), left.Add(j)
					r.prefetch(r.inputs[:min(len(r.inputs), 2)], b, t, c, -r.stepsAhead(columns))
					strip[i] = r.step(b, t, c).stretch
				}
				set(joined(k, joined(k, strip...), later), j)
			})
		})
	})
	return gates, terms
}
