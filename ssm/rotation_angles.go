package ssm

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// sumAngles returns the angles [B, T, H, S] that advance by speed [B, T, S]
// times dt [B, T, H] at each token. They begin at first [B, H, S], and again at
// zero wherever starts [B, T] is true; both may be nil. All are in multiples of
// π, and the results lie in [-1, 1].
func sumAngles(speed, dt, starts, first *kiln.Tensor) *kiln.Tensor {
	return kiln.Apply(anglesOp{}, speed, dt, starts, first)[0]
}

type anglesOp struct{}

func (anglesOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	speed, dt, starts, first := in[0], in[1], in[2], in[3]
	wrap := func(angle *kiln.Tensor) []*kiln.Tensor {
		return []*kiln.Tensor{angle.Sub(angle.Mul(0.5).Round().Mul(2))}
	}
	if first == nil {
		first = kiln.Zeros(dt.DType(), dt.Dim(0), dt.Dim(2), speed.Dim(2))
	}
	return runningProducts(wrap(speed.ExpandDims(2).Mul(dt.ExpandDims(3))), wrap(first), starts, func(later, earlier []*kiln.Tensor) []*kiln.Tensor {
		return wrap(later[0].Add(earlier[0]))
	})
}

// runningProducts composes steps [B, T, H, S] along T, after first [B, H, S],
// and afresh wherever starts [B, T], which may be nil, is true. An element may
// have several parts. It doubles its reach at each round, to keep the graph small.
func runningProducts(steps, first []*kiln.Tensor, starts *kiln.Tensor, compose func(later, earlier []*kiln.Tensor) []*kiln.Tensor) []*kiln.Tensor {
	count, all := steps[0].Dim(1)+1, make([]*kiln.Tensor, len(steps))
	for i := range all {
		all[i] = kiln.Concat(1, first[i].ExpandDims(1), steps[i])
	}
	slice := func(from, to int) []*kiln.Tensor {
		parts := make([]*kiln.Tensor, len(all))
		for i := range all {
			parts[i] = all[i].Slice(1, from, to)
		}
		return parts
	}
	var sequence *kiln.Tensor // the number of each token's
	if starts != nil {
		sequence = starts.CumSum(1).Pad(1, 1, 0).ExpandDims(2).ExpandDims(3)
	}
	for reach := 1; reach < count; reach *= 2 {
		done, later := slice(0, reach), slice(reach, count)
		for i, composed := range compose(later, slice(0, count-reach)) {
			if starts != nil {
				composed = kiln.Where(sequence.Slice(1, reach, count).Equal(sequence.Slice(1, 0, count-reach)), composed, later[i])
			}
			all[i] = kiln.Concat(1, done[i], composed)
		}
	}
	return slice(1, count)
}

// An f32 kernel sums angles as fractions of a turn in 32-bit integers. They wrap
// by themselves and add exactly, so that no error builds up along a sequence.
const phasesInPi = 1 << 31

func wrapped(angle kernel.Value) kernel.Value { return angle.Mul(0.5).Round().MulAdd(-2, angle) }

func phaseOf(angle kernel.Value) kernel.Value {
	if angle.DType() == kernel.F64 {
		return wrapped(angle)
	}
	// Adding this rounds a number, and leaves it in the low bits of the sum. A GPU is
	// eight times slower to round and convert in the usual way.
	const rounder, fineBits = 0x1.8p23, 22
	within := angle.MulAdd(0.5, rounder).Sub(rounder).MulAdd(-2, angle).Mul(float64(phasesInPi >> fineBits))
	coarse := within.Add(rounder)
	fine := within.Sub(coarse.Sub(rounder)).MulAdd(float64(1<<fineBits), rounder)
	return coarse.Bits().ShiftLeft(fineBits).Add(fine.Bits()).Sub(int(math.Float32bits(rounder)))
}

func addPhases(a, b kernel.Value) kernel.Value {
	if a.DType() == kernel.F64 {
		return wrapped(a.Add(b))
	}
	return a.Add(b)
}

func angleOf(phase kernel.Value) kernel.Value {
	if phase.DType() == kernel.F64 {
		return phase
	}
	return phase.Cast(kernel.F32).Mul(1.0 / phasesInPi)
}

func (anglesOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	speed, dt, first, angles := in[0], in[1], in[3], out[0]
	sweep := newTokenSweep(k, angles.Shape(), in[2], toLater)
	if sweep.dtype, sweep.add = kernel.I32, addPhases; dt.DType() == kernel.F64 {
		sweep.dtype = kernel.F64
	}
	sweep.term = func(t sweepTask, token, head kernel.Value) kernel.Value {
		return phaseOf(speed.LoadOr(0, t.sequence, token, t.column).Mul(dt.Load(t.sequence, token, head)))
	}
	if first != nil {
		sweep.first = func(t sweepTask, head kernel.Value) kernel.Value {
			return phaseOf(first.LoadOr(0, t.sequence, head, t.column))
		}
	}
	sweep.run(func(t sweepTask, token kernel.Value, sums []kernel.Value) {
		t.inColumns(func() {
			for i, sum := range sums {
				angles.Store(angleOf(sum), t.sequence, token, t.firstHead.Add(i), t.column)
			}
		})
	})
}

// BackwardKernel sums the angles' gradient toward earlier tokens, which gives
// that of each step, and shares it out at once.
func (anglesOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	speed, dt, starts, dAngles := b.In[0], b.In[1], b.In[2], b.OutGrad[0]
	dSpeed, dDt, dFirst, dtype := b.InGrad[0], b.InGrad[1], b.InGrad[3], dt.DType()
	sweep := newTokenSweep(k, dAngles.Shape(), starts, toEarlier)
	sweep.dtype, sweep.add = dtype, addValues
	sweep.term = func(t sweepTask, token, head kernel.Value) kernel.Value {
		return dAngles.LoadOr(0, t.sequence, token, head, t.column)
	}

	speedParts := k.Temp(dtype, sweep.batch, sweep.length, sweep.blocks, sweep.columns)
	dtParts := k.Temp(dtype, sweep.vectors, sweep.batch, sweep.length, sweep.heads)
	sweep.run(func(t sweepTask, token kernel.Value, sums []kernel.Value) {
		ofSpeed, speeds, ofDt := k.Const(dtype, 0), speed.LoadOr(0, t.sequence, token, t.column), sumsOverAllLanes(k)
		for i, sum := range sums {
			ofSpeed = sum.MulAdd(dt.Load(t.sequence, token, t.firstHead.Add(i)), ofSpeed)
			ofDt.add(sum.Mul(speeds))
		}
		for n, vector := range ofDt.finished() {
			k.Vector(n*k.Lanes(), len(sums)-n*k.Lanes(), func(i kernel.Value) {
				dtParts.Store(vector, t.vector, t.sequence, token, t.firstHead.Add(i))
			})
		}
		t.inColumns(func() { speedParts.Store(ofSpeed, t.sequence, token, t.block, t.column) })
		if dFirst == nil {
			return
		}
		k.If(token.Equal(0), func() {
			for i, sum := range sums {
				if starts != nil {
					sum = starts.Load(t.sequence, token).Select(0, sum)
				}
				t.inColumns(func() { dFirst.Store(sum, t.sequence, t.firstHead.Add(i), t.column) })
			}
		})
	})
	if dSpeed != nil {
		addParts(k, dSpeed, sweep.blocks, func(at kernel.Index, i kernel.Value) kernel.Value { return speedParts.Load(at[0], at[1], i, at[2]) })
	}
	if dDt != nil {
		addParts(k, dDt, sweep.vectors, func(at kernel.Index, i kernel.Value) kernel.Value { return dtParts.Load(i, at[0], at[1], at[2]) })
	}
}
