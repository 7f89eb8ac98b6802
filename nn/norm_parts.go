package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// computedFor returns F64 if any of the tensors that are not nil has it, and otherwise F32.
func computedFor(tensors ...*kiln.Tensor) kiln.DType {
	if slices.ContainsFunc(tensors, func(t *kiln.Tensor) bool { return t != nil && t.DType() == kiln.F64 }) {
		return kiln.F64
	}
	return kiln.F32
}

// epsilonIn keeps a tiny epsilon from rounding to zero.
func epsilonIn(computed kiln.DType, eps float64) float64 {
	const leastNormalF32 = 0x1p-126
	if computed == kiln.F32 {
		return max(eps, leastNormalF32)
	}
	return eps
}

func present(tensors ...*kiln.Tensor) []*kiln.Tensor {
	return slices.DeleteFunc(tensors, func(t *kiln.Tensor) bool { return t == nil })
}

func gatedBy(x, gate *kiln.Tensor) *kiln.Tensor {
	if gate == nil {
		return x
	}
	return x.Mul(gate.Cast(x.DType()).SiLU())
}

func inverseDeviation(k *kernel.Builder, variance kernel.Value, eps float64) kernel.Value {
	t := variance.DType()
	return k.Const(t, 1).Div(variance.Add(epsilonIn(t, eps)).Sqrt())
}

// sigmoidFor a gate would be most of a GPU's work, if it were more exact than a 16-bit x needs.
func sigmoidFor(x *kernel.Buffer, gate kernel.Value) kernel.Value {
	if x.DType().Size() == 2 {
		return gate.RoughSigmoid()
	}
	return gate.Sigmoid()
}

func scaledAndShifted(x, weight, bias *kiln.Tensor) *kiln.Tensor {
	if weight != nil {
		x = x.Mul(weight)
	}
	if bias != nil {
		x = x.Add(bias)
	}
	return x
}

// scaledAndShiftedAt is scaledAndShifted for one element, which an F64 operand widens.
func scaledAndShiftedAt(v kernel.Value, weight, bias *kernel.Buffer, at ...kernel.Value) kernel.Value {
	if weight != nil {
		computed := max(v.DType(), weight.DType())
		v = v.Cast(computed).Mul(weight.Load(at...).Cast(computed))
	}
	if bias != nil {
		computed := max(v.DType(), bias.DType())
		v = v.Cast(computed).Add(bias.Load(at...).Cast(computed))
	}
	return v
}

// How many vectors of a row a GPU's subgroup takes. A gate needs more of its registers.
const plainRounds, gatedRounds, gatedBackwardRounds = 4, 1, 2

// mostKeptWidth is the longest row that a kernel keeps between its passes. Longer ones would not
// fit on a GPU's chip.
const mostKeptWidth = 1 << 14

// A keptRow is a row of values that a kernel's first pass computes and later ones use again.
type keptRow struct {
	dtype        kiln.DType
	width        int
	first, again func(i kernel.Value) kernel.Value
}

func keepRow(k *kernel.Builder, dtype kiln.DType, width int, compute func(i kernel.Value) kernel.Value) keptRow {
	if width > mostKeptWidth {
		return keptRow{dtype, width, compute, compute}
	}
	strip := k.Strip(dtype, width)
	first := func(i kernel.Value) kernel.Value {
		v := compute(i)
		strip.Store(v, i)
		return v
	}
	return keptRow{dtype, width, first, strip.Load}
}

// alongRows reshapes an input, which may be nil, for a kernel whose lanes run along the last axis. If a
// CPU would load those one by one, it is copied first, since a copy can turn whole squares of it.
func alongRows(k *kernel.Builder, b *kernel.Buffer, shape ...int) *kernel.Buffer {
	if b == nil {
		return nil
	}
	if rows := b.Reshape(shape...); k.OnGPU() || rows.Contiguous(-1) {
		return rows
	}
	temp := k.Temp(b.DType(), b.Shape()...)
	k.Each(b.Shape(), func(at kernel.Index) { temp.Store(b.Load(at...), at...) })
	return temp.Reshape(shape...)
}
