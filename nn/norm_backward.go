package nn

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// normOperands are what a norm's gradients are computed from, as tensors or buffers.
type normOperands[T any] struct{ x, gate, weight, mean, invStd, dy T }

func normOperandsOf[T any](in []T) normOperands[T] {
	return normOperands[T]{in[0], in[1], in[2], in[3], in[4], in[5]}
}

// normBackwardOp takes the normOperands that its results depend on, and nil for the others.
type normBackwardOp struct {
	computed kiln.DType
	normed   bool          // x is given as n, and there is no gate
	dtypes   [5]kiln.DType // of the gradients of x, the gate, the weight and the bias, and of y again; 0 if unwanted
}

func normGradients(in normOperands[*kiln.Tensor], bias *kiln.Tensor, want NormWanted) NormGrads {
	op := normBackwardOp{computed: computedFor(in.x, in.gate, in.weight, in.mean, in.invStd, in.dy, bias)}
	operands := [...]*kiln.Tensor{in.x, in.gate, in.weight, bias}
	for i, wanted := range [...]bool{want.X, want.Gate, want.Weight, want.Bias} {
		if wanted {
			op.dtypes[i] = operands[i].DType()
		}
	}
	switch {
	case want.X || want.Gate:
	case want.Weight:
		in.weight = nil
	case want.Bias:
		in = normOperands[*kiln.Tensor]{dy: in.dy}
	default:
		return NormGrads{}
	}
	var g NormGrads
	g.X, g.Gate, g.Weight, g.Bias, _ = normGradsOf(op, kiln.Apply(op, in.x, in.gate, in.weight, in.mean, in.invStd, in.dy))
	return g
}

func normGradsOf[T any](op normBackwardOp, results []T) (dx, dGate, dWeight, dBias, y T) {
	var all [len(op.dtypes)]T
	for i, dtype := range op.dtypes {
		if dtype != 0 {
			all[i], results = results[0], results[1:]
		}
	}
	return all[0], all[1], all[2], all[3], all[4]
}

// Define has n for the normalised u = x*silu(gate), and dn = dy*weight for its gradient. Then
// du = (dn - n*mean(n*dn) - mean(dn)) * invStd, without the last mean unless the norm is centered.
func (op normBackwardOp) Define(operands []*kiln.Tensor) (grads []*kiln.Tensor) {
	in := normOperandsOf(operands)
	dy := in.dy.Cast(op.computed)
	all := [...]*kiln.Tensor{3: dy.Sum(0), 4: nil}
	if in.x != nil {
		u, invStd := gatedBy(in.x.Cast(op.computed), in.gate), in.invStd.ExpandDims(2)
		dn := scaledAndShifted(dy, in.weight, nil)
		du := dn
		if in.mean != nil {
			u, du = u.Sub(in.mean.ExpandDims(2)), du.Sub(dn.Mean(2).ExpandDims(2))
		}
		n := u.Mul(invStd)
		if op.normed {
			n = in.x
		}
		du = du.Sub(n.Mul(n.Mul(dn).Mean(2).ExpandDims(2))).Mul(invStd)
		all[0], all[2], all[4] = gatedBy(du, in.gate), dy.Mul(n).Sum(0), scaledAndShifted(n, in.weight, nil)
		if in.gate != nil {
			z := in.gate.Cast(op.computed)
			all[1] = du.Mul(in.x).Mul(z.SiLU().MulAdd(z.Neg().Sigmoid(), z.Sigmoid()))
		}
	}
	for i, dtype := range op.dtypes {
		if dtype != 0 {
			grads = append(grads, all[i].Cast(dtype))
		}
	}
	return grads
}

// ReadsOnce holds for dy. The forward pass has read the others already, so they are in memory, unless
// x is worked back from y.
func (op normBackwardOp) ReadsOnce(input int) bool { return input == 5 || op.normed && input == 0 }

// shortRow is a width whose running sums would all lie in one subgroup's registers, and leave
// a GPU too few threads.
const shortRow = 1024

func (op normBackwardOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	b := normBackward{k: k, normOperands: normOperandsOf(in), computed: op.computed, isNormed: op.normed}
	for _, operand := range []**kernel.Buffer{&b.x, &b.gate, &b.dy} {
		*operand = alongRows(k, *operand, b.dy.Shape()...)
	}
	var dWeight, dBias *kernel.Buffer
	b.dx, b.dGate, dWeight, dBias, b.y = normGradsOf(op, out)
	rounds := plainRounds
	if b.gate != nil {
		rounds = gatedBackwardRounds
	} else if b.dy.Dim(2) <= shortRow {
		rounds = 1
	}
	sumColumns(k, b.dy.Shape(), rounds, op.computed, []*kernel.Buffer{dWeight, dBias}, b.row)
}

// normBackward is the work of normBackwardOp's kernel.
type normBackward struct {
	k *kernel.Builder
	normOperands[*kernel.Buffer]
	dx, dGate, y *kernel.Buffer
	computed     kiln.DType
	isNormed     bool
}

// row hands on the terms of the weight's and the bias's gradients for one group of one row, and
// stores the gradients of x and the gate.
func (b normBackward) row(row, group, next kernel.Value, addTerms func(i kernel.Value, terms ...kernel.Value)) {
	k, width := b.k, b.dy.Dim(2)
	load := func(from *kernel.Buffer, i kernel.Value) kernel.Value {
		return from.Load(row, group, i).Cast(b.computed)
	}
	if b.x == nil {
		k.Across(width, func(i kernel.Value) { addTerms(i, kernel.Value{}, load(b.dy, i)) })
		return
	}
	invStd, sums := b.invStd.Load(row, group).Cast(b.computed), 1
	var mean kernel.Value
	if b.mean != nil {
		mean, sums = b.mean.Load(row, group).Cast(b.computed), 2
	}
	// normed reads x again in the second pass, which costs less than keeping it.
	normed := func(i kernel.Value, sigmoid func(i kernel.Value) kernel.Value) kernel.Value {
		u := load(b.x, i)
		if b.isNormed {
			return u
		}
		if b.gate != nil {
			u = u.Mul(load(b.gate, i).Mul(sigmoid(i)))
		}
		if b.mean != nil {
			u = u.Sub(mean)
		}
		return u.Mul(invStd)
	}
	sigmoid := func(i kernel.Value) kernel.Value { return sigmoidFor(b.dy, load(b.gate, i)) }
	if b.dx == nil && b.dGate == nil {
		k.Across(width, func(i kernel.Value) { addTerms(i, load(b.dy, i).Mul(normed(i, sigmoid)), load(b.dy, i)) })
		return
	}

	var sigmoids keptRow
	if b.gate != nil {
		sigmoids = keepRow(k, b.computed, width, sigmoid)
	}
	dns := keepRow(k, b.computed, width, func(i kernel.Value) kernel.Value {
		return scaledAndShiftedAt(load(b.dy, i), b.weight, nil, group, i)
	})
	totals := k.Sums(width, b.computed, sums, func(i kernel.Value) []kernel.Value {
		b.dx.Prefetch(row, group, i)
		b.dGate.Prefetch(row, group, i)
		b.x.PrefetchAnywhere(next, group, i)
		if k.OnGPU() { // a CPU leaves these to the second pass, to keep memory busy in both
			b.gate.PrefetchAnywhere(next, group, i)
			b.dy.PrefetchAnywhere(next, group, i)
		}
		n, dn, dy := normed(i, sigmoids.first), dns.first(i), load(b.dy, i)
		addTerms(i, dy.Mul(n), dy)
		if b.y != nil {
			b.y.Store(scaledAndShiftedAt(n, b.weight, nil, group, i), row, group, i)
		}
		return []kernel.Value{n.Mul(dn), dn}[:sums]
	})

	minusShare := -1 / float64(width)
	stored := b.dx
	if stored == nil {
		stored = b.dGate
	}
	stored.Stream(kernel.Index{row, group, k.Int(0)}, width, func(i kernel.Value) {
		b.gate.Prefetch(next, group, i)
		b.dy.Prefetch(next, group, i)
		du := normed(i, sigmoids.again).MulAdd(totals[0].Mul(minusShare), dns.again(i))
		if b.mean != nil {
			du = du.Add(totals[1].Mul(minusShare))
		}
		if du = du.Mul(invStd); b.gate == nil {
			b.dx.Store(du, row, group, i)
			return
		}
		z, sigmoid, one := load(b.gate, i), sigmoids.again(i), k.Const(b.computed, 1)
		silu := z.Mul(sigmoid)
		if b.dx != nil {
			b.dx.Store(du.Mul(silu), row, group, i)
		}
		if b.dGate != nil {
			b.dGate.Store(du.Mul(load(b.x, i)).Mul(silu.MulAdd(one.Sub(sigmoid), sigmoid)), row, group, i)
		}
	})
}
