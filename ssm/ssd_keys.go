package ssm

import (
	"cmp"
	"math"

	"github.com/kiln/kiln/kernel"
)

// How a CPU's task comes by B and C, and finds their gradients. A head that has
// its own makes them transposed: with the lanes along the tokens, a pair of
// coordinates is just two rows.

// ssdKeys is the current chunk of B or C.
type ssdKeys struct {
	input   *kernel.Buffer
	rows    *kernel.Buffer // [L, N], of the group
	columns *kernel.Buffer // [N, L], of the current head

	// These are nil unless each head has its own.
	groupColumns *kernel.Buffer // [N, L]
	biases       *kernel.Buffer // [heads, N, 1 or band], by row
}

func (t *ssdTask) newKeys(input, bias *kernel.Buffer) *ssdKeys {
	keys := &ssdKeys{input: input, rows: t.local(t.chunk, t.paddedSize), columns: t.local(t.size, t.chunk)}
	if bias == nil {
		return keys
	}
	period := 1
	if t.rank > 1 {
		period = t.band()
	}
	keys.groupColumns, keys.biases = t.local(t.size, t.chunk), t.local(t.taskHeads, t.size, period)
	t.eachHead(t.k.Int(0), func(at ssdPlace) {
		t.k.For(0, t.size, func(n kernel.Value) {
			t.eachStep(period, 1, func(i kernel.Value) { keys.biases.Store(bias.Load(at.head, i.Mod(t.rank), n), at.own, n, i) })
		})
	})
	return keys
}

func (m *ssdKeys) load(i, n kernel.Value) kernel.Value {
	if m.biases != nil {
		return m.columns.Load(n, i)
	}
	return m.rows.Load(i, n)
}

// layout is that of load as a left operand.
func (m *ssdKeys) layout() layout { return m.biases == nil }

// ssdRotation holds the angles of a chunk of one head.
type ssdRotation struct {
	pairs             int
	rows              *kernel.Buffer // [L, S]
	columns, sin, cos *kernel.Buffer // [S, L]
}

func (t *ssdTask) newRotation() ssdRotation {
	if t.in.angle == nil {
		return ssdRotation{}
	}
	pairs, l := t.in.angle.Dim(3), t.chunk
	return ssdRotation{pairs, t.local(l, ceilDiv(pairs, t.k.Lanes())*t.k.Lanes()), t.local(pairs, l), t.local(pairs, l), t.local(pairs, l)}
}

func (t *ssdTask) loadKeys(keys *ssdKeys, start kernel.Value) {
	t.loadRows(keys.input, start, t.group, matrixOf(keys.rows).store)
	if t.in.perHead() {
		t.transpose(keys.groupColumns, keys.rows)
	}
}

// loadGroup sets what the heads of a group share of B, C and S.
func (t *ssdTask) loadGroup(start kernel.Value) {
	t.loadKeys(t.b, start)
	t.loadKeys(t.c, start)
	if !t.in.perHead() {
		t.transpose(t.b.columns, t.b.rows)
		t.lowerProduct(t.s, t.c.load, t.b.columns)
	}
}

// loadHead sets the rest of them.
func (t *ssdTask) loadHead(at ssdPlace) {
	if t.in.perHead() {
		t.makeHeadKeys(at, t.b, t.c)
		t.lowerProduct(t.s, t.c.load, t.b.columns)
	}
}

// makeHeadKeys makes B or C or both, if the head has its own.
func (t *ssdTask) makeHeadKeys(at ssdPlace, all ...*ssdKeys) {
	if !t.in.perHead() {
		return
	}
	r := t.rotation
	if r.pairs > 0 {
		t.loadRows(t.in.angle, at.start, at.head, matrixOf(r.rows).store)
		t.transpose(r.columns, r.rows)
	}
	biased := func(keys *ssdKeys, n, i kernel.Value) kernel.Value {
		return keys.groupColumns.Load(n, i).Add(keys.biases.Load(at.own, n, i.Mod(keys.biases.Dim(2))))
	}
	t.eachCoordinate(func(pair, first, second, i kernel.Value) {
		sin, cos := r.columns.Load(pair, i).SinCosPi()
		r.sin.Store(sin, pair, i)
		r.cos.Store(cos, pair, i)
		for _, keys := range all {
			a, b := turned(biased(keys, first, i), biased(keys, second, i), sin, cos)
			keys.columns.Store(a, first, i)
			keys.columns.Store(b, second, i)
		}
	}, func(n, i kernel.Value) {
		for _, keys := range all {
			keys.columns.Store(biased(keys, n, i), n, i)
		}
	})
}

// eachCoordinate visits the vectors of an [N, L] matrix: those that turn in
// pairs, and the others alone.
func (t *ssdTask) eachCoordinate(inPair func(pair, first, second, i kernel.Value), alone func(n, i kernel.Value)) {
	if t.rotation.pairs > 0 {
		t.k.For(0, t.rotation.pairs, func(pair kernel.Value) {
			t.eachVector(t.chunk, func(i kernel.Value) { inPair(pair, pair.Mul(2), pair.Mul(2).Add(1), i) })
		})
	}
	t.k.For(2*t.rotation.pairs, t.size, func(n kernel.Value) {
		t.eachVector(t.chunk, func(i kernel.Value) { alone(n, i) })
	})
}

// completeKeyGradients returns where the backward pass is to store gradients.
// Those of what makes a head's B and C come all together or not at all, and the
// angles' has the shape of in.angle, which may repeat them for each row.
func completeKeyGradients(k *kernel.Builder, in, wanted ssdOperands[kernel.Buffer]) ssdOperands[kernel.Buffer] {
	if !in.perHead() || cmp.Or(wanted.b, wanted.c, wanted.bBias, wanted.cBias, wanted.angle) == nil {
		return wanted
	}
	if wanted.angle != nil && wanted.angle.Dim(1) < in.angle.Dim(1) {
		wanted.angle = nil
	}
	complete := func(grad **kernel.Buffer, input *kernel.Buffer) {
		if *grad == nil && input != nil {
			*grad = k.Temp(stateDType(in.x.DType()), input.Shape()...)
		}
	}
	complete(&wanted.b, in.b)
	complete(&wanted.c, in.c)
	complete(&wanted.bBias, in.bBias)
	complete(&wanted.cBias, in.cBias)
	complete(&wanted.angle, in.angle)
	return wanted
}

// ssdKeyGradient is the current chunk of dBᵀ or dCᵀ.
type ssdKeyGradient struct {
	keys               *ssdKeys
	output, biasOutput *kernel.Buffer
	ofGroup            *kernel.Buffer // [N, L], summed over the task's heads

	// These are nil unless each head has its own keys.
	ofHead   *kernel.Buffer // [N, L]
	ofBiases *kernel.Buffer // [heads, N, band], summed over the chunks
}

func (t *ssdTask) newKeyGradient(keys *ssdKeys, output, biasOutput *kernel.Buffer) *ssdKeyGradient {
	g := &ssdKeyGradient{keys: keys, output: output, biasOutput: biasOutput, ofGroup: t.local(t.paddedSize, t.chunk)}
	if t.in.perHead() {
		g.ofHead, g.ofBiases = t.local(t.size, t.chunk), t.local(t.taskHeads, t.size, t.band())
		t.clear(g.ofBiases)
	}
	return g
}

// take notes sum·weight, which the current head's keys get by way of a state.
func (g *ssdKeyGradient) take(sum, weight, n, i kernel.Value) {
	if g.ofHead != nil {
		g.ofHead.Store(sum.Mul(weight), n, i)
	} else {
		g.ofGroup.Store(sum.MulAdd(weight, g.ofGroup.Load(n, i)), n, i)
	}
}

// passKeyGradientsToGroup completes the gradients of a head's own B and C, and
// hands them on to what they were made of.
func (t *ssdBackward) passKeyGradientsToGroup(at ssdPlace) {
	throughS := func(g *ssdKeyGradient, otherKeys *ssdKeys, dS *kernel.Buffer) {
		t.k.Product(kernel.Product{
			M: t.size, N: t.chunk, K: t.chunk, A: matrixOf(otherKeys.columns).load, B: matrixOf(dS).load,
			Init: matrixOf(g.ofHead).load, Done: matrixOf(g.ofHead).store,
		})
	}
	dST := t.dM // which has served its purpose
	t.transpose(dST, t.dS)
	throughS(t.dB, t.c, t.dS)
	throughS(t.dC, t.b, dST)
	t.clear(t.dS)

	r, both := t.rotation, []*ssdKeyGradient{t.dB, t.dC}
	add := func(g *ssdKeyGradient, v, n, i kernel.Value) {
		g.ofGroup.Store(g.ofGroup.Load(n, i).Add(v), n, i)
		g.ofBiases.Store(g.ofBiases.Load(at.own, n, i.Mod(t.band())).Add(v), at.own, n, i.Mod(t.band()))
	}
	t.eachCoordinate(func(pair, first, second, i kernel.Value) {
		torque := t.number(0)
		for _, g := range both {
			da, db := g.ofHead.Load(first, i), g.ofHead.Load(second, i)
			torque = addTorque(torque, g.keys.columns.Load(first, i), g.keys.columns.Load(second, i), da, db)
			da, db = turned(da, db, r.sin.Load(pair, i).Neg(), r.cos.Load(pair, i))
			add(g, da, first, i)
			add(g, db, second, i)
		}
		r.columns.Store(torque.Mul(math.Pi), pair, i)
	}, func(n, i kernel.Value) {
		for _, g := range both {
			add(g, g.ofHead.Load(n, i), n, i)
		}
	})
	if r.pairs > 0 {
		t.storeColumns(t.grad.angle, r.columns, at.start, at.head)
	}
}

// storeColumns stores a chunk of one head or group, which is held transposed.
func (t *ssdTask) storeColumns(to, from *kernel.Buffer, start, which kernel.Value) {
	store := t.storeRows(to, start, which)
	t.k.Transposed(to.Dim(3), t.chunk, matrixOf(from).load, func(v, j, i kernel.Value) { store(v, i, j) })
}

func (t *ssdBackward) storeBiasGradient(g *ssdKeyGradient, at ssdPlace) {
	t.k.For(0, t.rank, func(r kernel.Value) {
		t.k.For(0, t.size, func(n kernel.Value) {
			total := t.number(0)
			for i := 0; i < t.band(); i += t.rank {
				total = total.Add(g.ofBiases.Load(at.own, n, r.Add(i)))
			}
			g.biasOutput.Store(total, t.sequence, at.head, r, n)
		})
	})
}

// partOfKeys returns the task's place on the third axis of the partial sums of dB and dC.
func (t *ssdBackward) partOfKeys() kernel.Value { return t.group.Mul(t.parts).Add(t.part) }

// storeKeyGradient completes and stores the task's part of dB or dC, if it is wanted.
func (t *ssdBackward) storeKeyGradient(g *ssdKeyGradient, direction flow, otherKeys *ssdKeys, start kernel.Value) {
	switch {
	case g.output == nil:
	case t.in.perHead():
		t.storeColumns(g.output, g.ofGroup, start, t.partOfKeys())
	default:
		throughStates := t.local(t.chunk, t.paddedSize)
		t.transpose(throughStates, g.ofGroup)
		p := t.triangular(t.dS, direction, otherKeys.rows)
		p.Init, p.Done = matrixOf(throughStates).load, t.storeRows(g.output, start, t.partOfKeys())
		t.k.Product(p)
	}
}
