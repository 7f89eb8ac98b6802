package kernel

import "github.com/kiln/kiln/internal/ints"

const lineBytes = 64

// leastStreamedVector is the fewest bytes that a CPU can store past its caches at once.
const leastStreamedVector = 16

// leastStreamedLines is the length from which streaming a run gains more than its ragged ends cost.
const leastStreamedLines = 16

// leastStreamedBytes is the size from which an array would push its own inputs out of a CPU's caches.
const leastStreamedBytes = 8 << 20

// Stream is Across for a loop that stores n consecutive elements of b, from the
// position first on, in any order. If b is large or a result of the whole plan, a
// CPU writes them past its caches, and so need not read the memory that it is about
// to overwrite. The same goes for all else that body stores, Locals apart. It is a
// hint, which changes no result.
func (b *Buffer) Stream(first Index, n int, body func(i Value)) {
	k := b.k
	if k.OnGPU() || ints.Product(b.shape)*b.dtype.Size() < leastStreamedBytes {
		k.stream(n, body)
		return
	}
	k.byLines(n, k.Ravel(first, b.shape...), b.dtype, func(m *memory) bool { return !m.Local }, body)
}

// stream is Across in any order, with the stores to cold memory going past the caches.
func (k *Builder) stream(n int, body func(i Value)) {
	var narrowest *walk
	if k.hasCold && n >= k.lanes {
		for _, w := range k.survey([]int{n}, func(i Index) { body(i[0]) }) {
			if w.memory.cold && w.strides[0] == 1 && (narrowest == nil || w.dtype.Size() < narrowest.dtype.Size()) {
				narrowest = &w
			}
		}
	}
	if narrowest == nil {
		k.Across(n, body)
		return
	}
	k.byLines(n, k.index(narrowest.start), narrowest.dtype, func(m *memory) bool { return m.cold }, body)
}

// byLines streams the whole cache lines of n elements of type t, from number first
// of an array on. A line that is written in part would have to be read after all.
func (k *Builder) byLines(n int, first Value, t DType, streams func(*memory) bool, body func(i Value)) {
	line := max(k.lanes, lineBytes/t.Size())
	head := first.Neg().And(line - 1)
	aligned := first.sum.isMultipleOf(int64(line))
	if aligned {
		head = k.Int(0)
	}
	if n < leastStreamedLines*line && (!aligned || n%line != 0) {
		k.Across(n, body)
		return
	}
	vector := func(start Value, count Operand) {
		k.Vector(start, count, func(i Value) { body(k.index(i.sum.knowing(span{0, int64(n - 1)}))) })
	}
	k.spread("Stream", func() {
		whole := k.Int(n).Sub(head).Div(line).Mul(line)
		k.streams = streams
		k.For(0, whole.Div(k.lanes), func(v Value) { vector(head.Add(v.Mul(k.lanes)), k.lanes) })
		k.streams = nil
		if aligned && n%line == 0 {
			return
		}
		// The ends share one copy of the body, whose mask keeps its stores in the cache.
		tail, headVectors := head.Add(whole), head.Add(k.lanes-1).Div(k.lanes)
		k.For(0, headVectors.Add(k.Int(n+k.lanes-1).Sub(tail).Div(k.lanes)), func(v Value) {
			inHead := v.Less(headVectors)
			start := inHead.Select(v.Mul(k.lanes), v.Sub(headVectors).Mul(k.lanes).Add(tail))
			vector(start, inHead.Select(head, n).Sub(start))
		})
	})
}

func (a *affine) isMultipleOf(d int64) bool {
	for _, t := range a.terms {
		if t.times%d != 0 {
			return false
		}
	}
	return a.offset%d == 0
}
