package ssm

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// headKeys describes the B and C of each head of Mamba-3: those of its group,
// plus a bias, with the first S pairs of coordinates turned. They are H/G times
// the size of what describes them, so SSD makes them only as it needs them.
type headKeys struct {
	b, c         *kiln.Tensor // [B, T, R, G, N]
	bBias, cBias *kiln.Tensor // [H, R, N], or nil if b and c are to be taken as they are
	angle        *kiln.Tensor // [B, T, H, S] in multiples of π, or nil
	halves       bool         // pair i is (i, i + N/2) rather than (2i, 2i+1)
}

// spelledOut returns the same keys with nothing left to do, and so with G = H.
func (h headKeys) spelledOut() headKeys {
	if h.bBias == nil {
		return h
	}
	shape := h.b.Shape()
	shape[3] = h.bBias.Dim(0)
	out := kiln.Apply(headKeysOp{h.halves}, joinRows(h.b), joinRows(h.c), h.bBias, h.cBias, h.angle)
	return headKeys{b: out[0].Reshape(shape...), c: out[1].Reshape(shape...)}
}

// headKeysOp takes the tensors of headKeys in order, with T·R rows on one axis.
type headKeysOp struct{ halves bool }

func (op headKeysOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	return []*kiln.Tensor{op.define(in[0], in[2], in[4]), op.define(in[1], in[3], in[4])}
}

func (op headKeysOp) define(keys, bias, angle *kiln.Tensor) *kiln.Tensor {
	batch, rows, groups, size, heads, rank := keys.Dim(0), keys.Dim(1), keys.Dim(2), keys.Dim(3), bias.Dim(0), bias.Dim(1)
	wide := stateDType(keys.DType())
	x := keys.Cast(wide).Reshape(batch, rows/rank, rank, groups, 1, size).
		Add(bias.Cast(wide).SwapAxes(0, 1).Reshape(rank, groups, heads/groups, size)).Reshape(batch, rows/rank, rank, heads, size)
	if angle != nil {
		x = op.turn(x, angle.ExpandDims(2).Mul(math.Pi))
	}
	return joinRows(x).Cast(keys.DType())
}

func (op headKeysOp) turn(x, radians *kiln.Tensor) *kiln.Tensor {
	if op.halves {
		return zipOp{undo: true}.apply(headKeysOp{}.turn(zipOp{}.apply(x), radians))
	}
	count := radians.Dim(-1)
	parts := x.Split(-1, 2*count, x.Dim(-1)-2*count)
	pairs := withLastAxes(parts[0], 1, count, 2)
	a, b, sin, cos := pairs.Index(-1, 0), pairs.Index(-1, 1), radians.Sin(), radians.Cos()
	turned := kiln.Stack(-1, a.Mul(cos).Sub(b.Mul(sin)), a.Mul(sin).Add(b.Mul(cos)))
	return kiln.Concat(-1, withLastAxes(turned, 2, 2*count), parts[1])
}

func (op headKeysOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	angle := ssdOp{rank: in[2].Dim(1)}.anglesOfRows(k, in[4])
	op.spellOut(k, keyBuffers{[2]*kernel.Buffer(in[:2]), [2]*kernel.Buffer(in[2:4]), angle}, [2]*kernel.Buffer(out))
}

// keyBuffers are the tensors of headKeys or their gradients, B before C.
type keyBuffers struct {
	keys, biases [2]*kernel.Buffer
	angle        *kernel.Buffer
}

func keyBuffersOf(o ssdOperands[kernel.Buffer]) keyBuffers {
	return keyBuffers{[2]*kernel.Buffer{o.b, o.c}, [2]*kernel.Buffer{o.bBias, o.cBias}, o.angle}
}

// anglesOfRows repeats each token's angles for its rows. Nil stays nil.
func (op ssdOp) anglesOfRows(k *kernel.Builder, angle *kernel.Buffer) *kernel.Buffer {
	if angle == nil || op.rank == 1 {
		return angle
	}
	shape := []int{angle.Dim(0), angle.Dim(1) * op.rank, angle.Dim(2), angle.Dim(3)}
	return k.Source("ssm.SSD", angle.DType(), shape, func(at kernel.Index) kernel.Value {
		return angle.Load(at[0], at[1].Div(op.rank), at[2], at[3])
	})
}

// spellOut stores the B and C [B, T·R, H, N] of every head, given an angle for every row.
func (op headKeysOp) spellOut(k *kernel.Builder, in keyBuffers, out [2]*kernel.Buffer) {
	heads, rank, dtype := in.biases[0].Dim(0), in.biases[0].Dim(1), stateDType(out[0].DType())
	k.Each(out[0].Shape(), func(at kernel.Index) {
		coordinate := op.coordinateAt(in.angle, at, out[0].Dim(3), toLater)
		for i, keys := range in.keys {
			out[i].Store(coordinate(func(n kernel.Value) kernel.Value {
				bias := in.biases[i].Load(at[2], at[1].Mod(rank), n).Cast(dtype)
				return keys.Load(at[0], at[1], at[2].Div(heads/keys.Dim(2)), n).Cast(dtype).Add(bias)
			}), at...)
		}
	})
}

// coordinateAt returns a function that finds one coordinate of a turned vector,
// or of one that is turned back. The position is [b, row, head, n].
func (op headKeysOp) coordinateAt(angle *kernel.Buffer, at kernel.Index, size int, direction flow) func(vector func(n kernel.Value) kernel.Value) kernel.Value {
	n := at[3]
	if angle == nil {
		return func(vector func(kernel.Value) kernel.Value) kernel.Value { return vector(n) }
	}
	pair, isFirst, distance := n.Div(2), n.Mod(2).Equal(0), 1
	if op.halves {
		isFirst, distance = n.Less(size/2), size/2
		pair = isFirst.Select(n, n.Sub(distance))
	}
	partner := isFirst.Select(n.Add(distance), n.Sub(distance)).Max(0).Min(size - 1)
	sin, cos := angle.LoadOr(0, at[0], at[1], at[2], pair).SinCosPi()
	sin = isFirst.Select(sin.Neg(), sin).Mul(int(direction))
	return func(vector func(kernel.Value) kernel.Value) kernel.Value {
		return vector(partner).MulAdd(sin, vector(n).Mul(cos))
	}
}

// turned returns the pair (a, b) after a rotation.
func turned(a, b, sin, cos kernel.Value) (_, _ kernel.Value) {
	return b.MulAdd(sin.Neg(), a.Mul(cos)), a.MulAdd(sin, b.Mul(cos))
}

// addTorque adds to an angle's gradient what a turned pair (a, b) with the
// gradient (da, db) gives it, but for a factor of π.
func addTorque(total, a, b, da, db kernel.Value) kernel.Value {
	return da.MulAdd(b.Neg(), db.MulAdd(a, total))
}
