package nn

import "github.com/kiln/kiln/kernel"

// A sweep carries a state [S, B, H], or its gradient, along a sequence. Each step is a product of h, or of
// a gradient, with the weight, and then the cell. All that it hands to the next lies in Temps of one step's size.
type sweep struct {
	*stepProduct
	steps   int
	reverse bool
	mask    *kernel.Buffer
	state   *kernel.Buffer
}

// A sweepUnit is one hidden unit j of one sequence b at position t.
type sweepUnit struct {
	*sweep
	t, b, j  kernel.Value
	nextStep kernel.Value
}

func newSweep(product *stepProduct, steps int, reverse bool, mask, like *kernel.Buffer) *sweep {
	return &sweep{product, steps, reverse, mask, product.k.Temp(like.DType(), like.Shape()...)}
}

// eachUnit launches body outside the steps, where a unit has no position.
func (s *sweep) eachUnit(body func(u sweepUnit)) {
	s.k.Each(s.state.Shape()[1:], func(at kernel.Index) { body(sweepUnit{sweep: s, b: at[0], j: at[1], nextStep: s.k.Int(0)}) })
}

// run launches all steps. Cell is given a unit's sums, and ahead prefetches what else that touches.
func (s *sweep) run(ahead func(u sweepUnit), cell func(u sweepUnit, sums []kernel.Value)) {
	k := s.k
	unit := func(b, j kernel.Value) sweepUnit {
		t := k.Round()
		if s.reverse {
			t = k.Param(s.steps - 1).Sub(t).Max(0).Min(k.Param(s.steps - 1))
		}
		return sweepUnit{s, t, b, j, k.Round().Add(1)}
	}
	k.Repeat(s.steps, func() {
		s.launch(k.Round, func(b, j kernel.Value) { ahead(unit(b, j)) }, func(b, j kernel.Value, sum func(kernel.Value) kernel.Value) {
			u := unit(b, j)
			cell(u, u.load(s.gates, sum))
		})
	})
}

// prefetch fetches the unit's elements of buffers [T, B, H] or [T, B, n, H].
func (u sweepUnit) prefetch(buffers ...*kernel.Buffer) {
	for _, b := range buffers {
		b = b.Reshape(u.steps, u.batch, volume(b.Shape()[2:])/u.units, u.units)
		for i := range b.Dim(2) {
			b.Prefetch(u.t, u.b, u.k.Int(i), u.j)
		}
	}
}

// prefetchStates is prefetch for a buffer [S, T, B, H].
func (u sweepUnit) prefetchStates(states *kernel.Buffer) {
	for i := range states.Dim(0) {
		states.Prefetch(u.k.Int(i), u.t, u.b, u.j)
	}
}

// load returns the first n values that at gives, in the dtype of the state.
func (u sweepUnit) load(n int, at func(i kernel.Value) kernel.Value) []kernel.Value {
	values := make([]kernel.Value, n)
	for i := range values {
		values[i] = at(u.k.Int(i)).Cast(u.state.DType())
	}
	return values
}

func (u sweepUnit) loadState(from *kernel.Buffer) []kernel.Value {
	return u.load(from.Dim(0), func(i kernel.Value) kernel.Value { return from.Load(i, u.b, u.j) })
}

func (u sweepUnit) storeState(to *kernel.Buffer, state []kernel.Value) {
	for i, v := range state {
		to.Store(v, u.k.Int(i), u.b, u.j)
	}
}

func (u sweepUnit) unlessPadding(v kernel.Value, otherwise kernel.Operand) kernel.Value {
	if u.mask == nil {
		return v
	}
	return u.mask.Load(u.t, u.b).Select(v, otherwise)
}

func (op recurrenceOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	input, weight, bias, first, mask := in[0], in[1], in[2], in[3], in[4]
	y, last, notes, before := out[0], out[1], out[2], out[3]
	transposed := k.Source("weight", weight.DType(), []int{weight.Dim(1), weight.Dim(0)}, func(at kernel.Index) kernel.Value { return weight.Load(at[1], at[0]) })
	s := newSweep(newStepProduct(k, y.Dim(1), op.cell.gates, transposed), y.Dim(0), op.reverse, mask, first)
	carry := func(u sweepUnit, state []kernel.Value) {
		u.storeState(s.state, state)
		s.set(state[0], u.nextStep, u.b, u.j)
	}

	s.eachUnit(func(u sweepUnit) { carry(u, u.loadState(first)) })
	s.run(func(u sweepUnit) {
		u.prefetch(input, y, notes)
		u.prefetchStates(before)
	}, func(u sweepUnit, hidden []kernel.Value) {
		state := u.loadState(s.state)
		projected := u.load(op.cell.gates, func(gate kernel.Value) kernel.Value { return input.Load(u.t, u.b, gate, u.j) })
		if bias != nil {
			for gate, sum := range hidden {
				hidden[gate] = sum.Add(bias.Load(k.Int(gate), u.j).Cast(first.DType()))
			}
		}
		next, noted := cellOf[kernel.Value](op.cell).forward(projected, hidden, state)
		y.Store(u.unlessPadding(next[0], 0), u.t, u.b, u.j)
		for i, note := range noted {
			notes.Store(note, u.t, u.b, k.Int(i), u.j)
		}
		for i, v := range state {
			before.Store(v, k.Int(i), u.t, u.b, u.j)
			next[i] = u.unlessPadding(next[i], v)
		}
		carry(u, next)
	})
	s.eachUnit(func(u sweepUnit) { u.storeState(last, u.loadState(s.state)) })
}

func (op recurrenceGradientOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	dy, dLast, weight, notes, before, mask := in[0], in[1], in[2], in[3], in[4], in[5]
	dInputs, dHiddens, dFirst := out[0], out[1], out[2]
	s, dtype := newSweep(newStepProduct(k, dy.Dim(1), 1, weight), dy.Dim(0), !op.of.reverse, mask, dLast), dLast.DType()
	carried := func(u sweepUnit, throughWeight kernel.Value) []kernel.Value {
		dState := u.loadState(s.state)
		dState[0] = dState[0].Add(throughWeight.Cast(dtype))
		return dState
	}
	project := func(u sweepUnit, gate int, dHidden kernel.Value) {
		s.set(dHidden, u.nextStep, u.b, u.j.Add(gate*s.units))
	}

	s.eachUnit(func(u sweepUnit) {
		u.storeState(s.state, u.loadState(dLast))
		for gate := range op.of.cell.gates {
			project(u, gate, k.Const(dtype, 0))
		}
	})
	s.run(func(u sweepUnit) {
		u.prefetch(dy, notes, dInputs, dHiddens)
		u.prefetchStates(before)
	}, func(u sweepUnit, throughWeight []kernel.Value) {
		dState := carried(u, throughWeight[0])
		dState[0] = dState[0].Add(u.unlessPadding(dy.Load(u.t, u.b, u.j).Cast(dtype), 0))
		noted := u.load(cellNotes, func(i kernel.Value) kernel.Value { return notes.Load(u.t, u.b, i, u.j) })
		state := u.load(op.of.cell.states, func(i kernel.Value) kernel.Value { return before.Load(i, u.t, u.b, u.j) })
		dInput, dHidden, dBefore := cellOf[kernel.Value](op.of.cell).backward([cellNotes]kernel.Value(noted), state, dState)
		for gate := range dInput {
			dProjected := u.unlessPadding(dHidden[gate], 0)
			dInputs.Store(u.unlessPadding(dInput[gate], 0), u.t, u.b, k.Int(gate), u.j)
			dHiddens.Store(dProjected, u.t, u.b, k.Int(gate), u.j)
			project(u, gate, dProjected)
		}
		for i, v := range dBefore {
			dState[i] = u.unlessPadding(v, dState[i])
		}
		u.storeState(s.state, dState)
	})
	s.launch(func() kernel.Value { return k.Param(s.steps) }, func(_, _ kernel.Value) {}, func(b, j kernel.Value, sum func(kernel.Value) kernel.Value) {
		u := sweepUnit{sweep: s, b: b, j: j}
		u.storeState(dFirst, carried(u, sum(k.Int(0))))
	})
}
