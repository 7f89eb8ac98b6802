package ssm

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// gateOp takes y [B, T, R, E], z [B, T, E] and the MIMO vectors inner and outer
// [R, E], which are nil for ones. It gives the sum over R of y·silu(z·inner)·outer.
//
// It is an op even at rank 1, where it would otherwise fuse into the stores of
// SSD, and keep a GPU from making them in wide pieces.
type gateOp struct{}

func (gateOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	wide := stateDType(in[0].DType())
	y, z := in[0].Cast(wide), in[1].Cast(wide).ExpandDims(2)
	if in[2] != nil {
		y, z = y.Mul(in[3].Cast(wide)), z.Mul(in[2].Cast(wide))
	}
	return []*kiln.Tensor{y.Mul(z.SiLU()).Sum(2).Cast(in[0].DType())}
}

func (gateOp) ReadsOnce(input int) bool { return input < 2 }

// The gate's MIMO vectors.
const (
	gateInner = iota
	gateOuter
)

func (gateOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	eachWithVectors(k, out[0], in[2:], nil, func(at kernel.Index, v mimoVectors) {
		z, total := in[1].Load(at...).Cast(v.dtype), k.Const(v.dtype, 0)
		for r, y := range loadRanks(k, in[0], at) {
			gate := z.Mul(v.at(gateInner, r))
			total = y.Mul(v.at(gateOuter, r)).MulAdd(gate.Mul(sigmoidFor(out[0], gate)), total)
		}
		out[0].Store(total, at...)
	})
}

func (gateOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	dOut, dy, dz := b.OutGrad[0], b.InGrad[0], b.InGrad[1]
	eachWithVectors(k, dOut, b.In[2:], b.InGrad[2:], func(at kernel.Index, v mimoVectors) {
		z, grad, ofZ := b.In[1].Load(at...).Cast(v.dtype), dOut.Load(at...).Cast(v.dtype), k.Const(v.dtype, 0)
		for r, y := range loadRanks(k, b.In[0], at) {
			gate, scaled := z.Mul(v.at(gateInner, r)), grad.Mul(v.at(gateOuter, r))
			silu, slope := siluWithSlope(dOut, gate)
			if dy != nil {
				dy.Store(scaled.Mul(silu), at[0], at[1], k.Int(r), at[2])
			}
			ofGate := scaled.Mul(y).Mul(slope)
			ofZ = ofGate.MulAdd(v.at(gateInner, r), ofZ)
			v.addProduct(gateInner, r, ofGate, z)
			v.addProduct(gateOuter, r, grad.Mul(y), silu)
		}
		if dz != nil {
			dz.Store(ofZ, at...)
		}
	})
}

// sigmoidFor returns a sigmoid that is exact enough for results in the dtype of a buffer.
func sigmoidFor(result *kernel.Buffer, v kernel.Value) kernel.Value {
	if result.DType().Size() == 2 {
		return v.RoughSigmoid()
	}
	return v.Sigmoid()
}

// siluWithSlope returns silu(v) and its derivative, as exactly as sigmoidFor.
func siluWithSlope(result *kernel.Buffer, v kernel.Value) (silu, slope kernel.Value) {
	sigmoid := sigmoidFor(result, v)
	silu = v.Mul(sigmoid)
	return silu, silu.MulAdd(sigmoid.Neg().Add(1), sigmoid)
}
