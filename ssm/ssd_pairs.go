package ssm

import "github.com/kiln/kiln/kernel"

// roomForPairs returns memory for each operand of any product with a state. All
// of them share it, so that it stays in the first-level cache.
func (t *ssdTask) roomForPairs() (room [2]*kernel.Buffer) {
	if !t.paired {
		return room
	}
	n, p := t.paddedSize, t.paddedWidth
	return [2]*kernel.Buffer{t.local(max(n*p, t.chunk*max(n, p)) / 2), t.local(t.chunk * max(n, p) / 2)}
}

// The axis of a product's left operand along which its memory runs.
type layout bool

const (
	alongInner layout = true
	alongRows  layout = false
)

// inPairs returns the same product at half the cost, with its operands rounded to
// bf16, if the plan allows that. It pairs step p with step p + K/2, which takes
// no shuffling whichever way an operand lies.
func (t *ssdTask) inPairs(p kernel.Product, left layout) kernel.Product {
	if !t.paired || p.K%2 != 0 {
		return p
	}
	half, a, b, ahead := p.K/2, p.A, p.B, p.Ahead
	roomA, roomB := t.pairs[0], t.pairs[1]
	if p.N > p.M { // the first is the larger
		roomA, roomB = roomB, roomA
	}
	pairOfA := func(i, at kernel.Value) kernel.Value { return t.k.Pair(a(i, at), a(i, at.Add(half))) }
	if left == alongInner {
		p.A = t.copied(roomA, p.M, half, pairOfA)
	} else {
		transposed := t.copied(roomA, half, p.M, func(at, i kernel.Value) kernel.Value { return pairOfA(i, at) })
		p.A = func(i, at kernel.Value) kernel.Value { return transposed(at, i) }
	}
	p.B = t.copied(roomB, half, p.N, func(at, j kernel.Value) kernel.Value { return t.k.Pair(b(at, j), b(at.Add(half), j)) })
	if ahead != nil {
		p.Ahead = func(i, at kernel.Value) {
			ahead(i, at)
			ahead(i, at.Add(half))
		}
	}
	p.K, p.Paired = half, true
	return p
}

// copied computes a matrix into flat memory, and returns how to load it from there.
func (t *ssdTask) copied(room *kernel.Buffer, rows, columns int, element func(i, j kernel.Value) kernel.Value) func(i, j kernel.Value) kernel.Value {
	t.k.For(0, rows, func(i kernel.Value) {
		t.eachStep(columns, t.k.Lanes(), func(left kernel.Value) {
			t.k.Vector(left, t.k.Int(columns).Sub(left), func(j kernel.Value) { room.Store(element(i, j), i.Mul(columns).Add(j)) })
		})
	})
	return func(i, j kernel.Value) kernel.Value { return room.Load(i.Mul(columns).Add(j)) }
}
