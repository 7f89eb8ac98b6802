package kernel

import (
	"math"

	"github.com/kiln/kiln/internal/ir"
)

func (v Value) mayBeRough() bool { return v.dtype == F32 && v.k.HasTensorCores() }

// RoughExp is Exp for a result that will be rounded to 16 bits. Where there are
// tensor cores it is far faster, has a relative error of up to 2^-16 in F32,
// and gives zero for a subnormal number.
func (v Value) RoughExp() Value {
	if !v.mayBeRough() {
		return v.Exp()
	}
	return v.Mul(math.Log2E).RoughExp2()
}

// RoughExp2 is RoughExp in base 2, which takes one instruction less.
func (v Value) RoughExp2() Value {
	if !v.mayBeRough() {
		return v.Mul(math.Ln2).Exp()
	}
	return v.apply(ir.RoughExp2, 0)
}

// RoughSigmoid is to Sigmoid what RoughExp is to Exp.
func (v Value) RoughSigmoid() Value {
	if !v.mayBeRough() {
		return v.Sigmoid()
	}
	return v.Mul(-math.Log2E).RoughExp2().Add(1).apply(ir.RoughInverse, 0)
}

// RoughSoftplus is to Softplus what RoughExp is to Exp.
func (v Value) RoughSoftplus() Value {
	if !v.mayBeRough() {
		return v.Softplus()
	}
	e := v.negativeAbs().RoughExp()
	return e.Mul(e).MulAdd(e.polynomial(singleFormat.logToOne), e).Add(v.Max(0))
}
