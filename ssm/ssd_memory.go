package ssm

import "github.com/kiln/kiln/kernel"

const cacheLineBytes = 64

// matrix is the last two axes of a buffer, at a position in the others.
type matrix struct {
	buffer *kernel.Buffer
	at     kernel.Index
}

func matrixOf(b *kernel.Buffer, at ...kernel.Value) matrix { return matrix{b, at[:len(at):len(at)]} }

func (m matrix) load(i, j kernel.Value) kernel.Value { return m.buffer.Load(append(m.at, i, j)...) }

func (m matrix) store(v, i, j kernel.Value) { m.buffer.Store(v, append(m.at, i, j)...) }

// prefetchAhead fetches a cache line of the rows that a product will reach a
// few tiles after row i. It suits [kernel.Product.Ahead].
func (m matrix) prefetchAhead(i, line kernel.Value) {
	const rows = 24
	m.buffer.Prefetch(append(m.at, i.Add(rows), line.Mul(cacheLineBytes/m.buffer.DType().Size()))...)
}

// loadRows reads a chunk of one head or group of a [B, T, *, *] input, filled
// with zeros to L rows of whole vectors.
func (t *ssdTask) loadRows(from *kernel.Buffer, start, which kernel.Value, store func(v, i, j kernel.Value)) {
	t.k.For(0, t.tokens(start), func(i kernel.Value) {
		t.eachVector(from.Dim(3), func(j kernel.Value) {
			store(from.LoadOr(0, t.sequence, start.Add(i), which, j).Cast(t.dtype), i, j)
		})
	})
	t.k.For(t.tokens(start).Max(0), t.chunk, func(i kernel.Value) {
		t.eachVector(from.Dim(3), func(j kernel.Value) { store(t.number(0), i, j) })
	})
}

// storeRows returns a function that stores to a chunk of one head or group of a
// [B, T, *, *] output, and drops the filling.
func (t *ssdTask) storeRows(to *kernel.Buffer, start, which kernel.Value) func(v, i, j kernel.Value) {
	return func(v, i, j kernel.Value) {
		t.k.If(start.Add(i).Less(t.length).And(j.Less(to.Dim(3))), func() { to.Store(v, t.sequence, start.Add(i), which, j) })
	}
}

// loadColumn copies a chunk of one head of a [B, T, H] input, filled with zeros.
func (t *ssdTask) loadColumn(to, from *kernel.Buffer, at ssdPlace) {
	t.clear(to)
	t.k.For(0, t.tokens(at.start), func(i kernel.Value) { to.Store(from.Load(t.sequence, at.start.Add(i), at.head), i) })
}

// storeColumn stores a chunk of one head of a [B, T, H] output, unless that is nil.
func (t *ssdTask) storeColumn(to, from *kernel.Buffer, at ssdPlace) {
	if to != nil {
		t.k.For(0, t.tokens(at.start), func(i kernel.Value) { to.Store(from.Load(i), t.sequence, at.start.Add(i), at.head) })
	}
}

// transpose copies as much of fromᵀ as fits.
func (t *ssdTask) transpose(to, from *kernel.Buffer) {
	t.k.Transposed(min(from.Dim(0), to.Dim(1)), min(from.Dim(1), to.Dim(0)), matrixOf(from).load,
		func(v, i, j kernel.Value) { to.Store(v, j, i) })
}

// loadState sets h to one head of a [B, H, P, N] input, or to zero if that is nil.
func (t *ssdTask) loadState(h matrix, from *kernel.Buffer, head kernel.Value) {
	if from == nil || t.paddedWidth > t.width {
		t.k.For(0, t.size, func(n kernel.Value) {
			t.eachVector(t.paddedWidth, func(p kernel.Value) { h.store(t.number(0), n, p) })
		})
	}
	if from != nil {
		t.k.Transposed(t.width, t.size, matrixOf(from, t.sequence, head).load, func(v, p, n kernel.Value) { h.store(v, n, p) })
	}
}

func (t *ssdTask) storeState(to *kernel.Buffer, h matrix, head kernel.Value) {
	t.k.Transposed(t.size, t.width, h.load, func(v, n, p kernel.Value) { to.Store(v, t.sequence, head, p, n) })
}

// rowFetch is a chunk of one head or group of some buffers, to be prefetched.
// Its tokens lie too far apart for the processor to foresee their use. Each
// large product takes one, so that memory is busy all the time, and never swamped.
type rowFetch struct {
	start, which kernel.Value
	buffers      []*kernel.Buffer // nil ones are skipped
}

// nextHead returns the fetch of the place visited after at: the next head, or
// else the first one of the next chunk in the given direction.
func (t *ssdTask) nextHead(at ssdPlace, direction flow, buffers ...*kernel.Buffer) rowFetch {
	last := at.own.Add(1).Equal(t.ownHeads())
	next := t.place(last.Select(at.start.Add(int(direction)*t.chunk), at.start), last.Select(0, at.own.Add(1)))
	return rowFetch{next.start, next.head, buffers}
}

// once returns a fetch that is made with the task's last head alone.
func (t *ssdTask) once(at ssdPlace, f rowFetch) rowFetch {
	f.start = at.own.Add(1).Equal(t.ownHeads()).Select(f.start, t.length)
	return f
}

// nextGroup returns the fetch of the group's next chunk in the given direction.
func (t *ssdTask) nextGroup(at ssdPlace, direction flow, buffers ...*kernel.Buffer) rowFetch {
	return t.once(at, rowFetch{at.start.Add(int(direction) * t.chunk), t.group, buffers})
}

// multiply computes a product, and prefetches meanwhile.
func (t *ssdTask) multiply(p kernel.Product, fetches ...rowFetch) {
	p.Steps, p.Meanwhile = t.chunk, func(i kernel.Value) {
		for _, f := range fetches {
			token := f.start.Add(i)
			t.k.If(token.GreaterEqual(0).And(token.Less(t.length)), func() {
				for _, b := range f.buffers {
					t.prefetchRow(b, token, f.which)
				}
			})
		}
	}
	t.k.Product(p)
}

func (t *ssdTask) prefetchRow(b *kernel.Buffer, token, which kernel.Value) {
	switch {
	case b == nil:
	case len(b.Shape()) == 3:
		b.Prefetch(t.sequence, token, which)
	default:
		t.eachStep(b.Dim(3), cacheLineBytes/b.DType().Size(), func(j kernel.Value) { b.Prefetch(t.sequence, token, which, j) })
	}
}
