package ssm

import (
	"math"

	"github.com/kiln/kiln/kernel"
)

// planWithKeysSpelledOut is for a GPU without the room. It makes the keys in
// memory, and gives each head a group of its own.
func (op ssdOp) planWithKeysSpelledOut(k *kernel.Builder, in ssdOperands[kernel.Buffer]) *gpuPlan {
	in.angle = op.anglesOfRows(k, in.angle)
	keys, shape := keyBuffersOf(in), []int{in.x.Dim(0), in.x.Dim(1), in.x.Dim(2), in.b.Dim(3)}
	in.b, in.c = k.Temp(in.b.DType(), shape...), k.Temp(in.c.DType(), shape...)
	in.bBias, in.cBias, in.angle = nil, nil, nil
	headKeysOp{}.spellOut(k, keys, [2]*kernel.Buffer{in.b, in.c})
	p := op.planGPU(k, in)
	p.spelledOut = &keys
	return p
}

// storeGradientsOfKeys hands the gradients of keys that were spelled out on to
// what they were made of.
func (p *gpuPlan) storeGradientsOfKeys(dB, dC *kernel.Buffer, grad keyBuffers) {
	k, angle, ofHeads := p.k, p.spelledOut.angle, [2]*kernel.Buffer{dB, dC}
	if angle != nil {
		addParts(k, grad.angle, p.rank, func(at kernel.Index, r kernel.Value) kernel.Value {
			load := func(b *kernel.Buffer, i int) kernel.Value {
				return b.Load(at[0], at[1].Mul(p.rank).Add(r), at[2], at[3].Mul(2).Add(i)).Cast(p.dtype)
			}
			torque := k.Const(p.dtype, 0)
			for i, keys := range []*kernel.Buffer{p.in.b, p.in.c} {
				torque = addTorque(torque, load(keys, 0), load(keys, 1), load(ofHeads[i], 0), load(ofHeads[i], 1))
			}
			return torque.Mul(math.Pi)
		})
	}
	for i, ofHead := range ofHeads {
		turnedBack := func(at ...kernel.Value) kernel.Value {
			return headKeysOp{}.coordinateAt(angle, at, p.size, toEarlier)(func(n kernel.Value) kernel.Value { return ofHead.Load(at[0], at[1], at[2], n) })
		}
		heads, tokens := p.heads/grad.keys[i].Dim(2), p.length/p.rank
		addParts(k, grad.keys[i], heads, func(at kernel.Index, head kernel.Value) kernel.Value {
			return turnedBack(at[0], at[1], at[2].Mul(heads).Add(head), at[3])
		})
		k.EachFold(kernel.Folds{
			Shape: grad.biases[i].Shape(), N: p.batch * tokens, DType: p.dtype,
			Term: func(at kernel.Index, token kernel.Value) kernel.Value {
				place := token.Unravel(p.batch, tokens)
				return turnedBack(place[0], place[1].Mul(p.rank).Add(at[1]), at[0], at[2])
			},
			Store: func(sum kernel.Value, at kernel.Index) { grad.biases[i].Store(sum, at...) },
		})
	}
}
