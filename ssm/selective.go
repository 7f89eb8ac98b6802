package ssm

import (
	"github.com/kiln/kiln"
)

// SelectiveInputs are the operands of [SelectiveScan], for a batch of B sequences of T tokens with E
// channels, each of which has a state of size N. All but Starts are floats, of any dtypes.
type SelectiveInputs struct {
	X      *kiln.Tensor // [B, T, E]
	Dt     *kiln.Tensor // [B, T, E]: step sizes; a token with zeros leaves the state as it is
	A      *kiln.Tensor // [E, N]: minus the rates of decay
	B, C   *kiln.Tensor // [B, T, N]
	D      *kiln.Tensor // [E], or nil for no skip connection
	State  *kiln.Tensor // [B, E, N], or nil for zeros
	Starts *kiln.Tensor // [B, T]: true or nonzero where the state is forgotten; may be nil

	// DtBias [E], unless it is nil, makes the step sizes softplus(Dt + DtBias). A Dt of -Inf then gives zero.
	DtBias *kiln.Tensor
	Gate   *kiln.Tensor // [B, T, E], or nil for none
}

// SelectiveScan is the scan of Mamba-1. For each channel and token in turn,
//
//	state = exp(Dt*A)*state + Dt*X*B
//	y     = (state·C + D*X) * silu(Gate)
//
// It returns y, with X's shape and dtype, and the last state [B, E, N], from which another call can
// continue. That state and all sums are in F32, or in F64 if any input has it. Dt*A must be at most 80.
//
// The states of all tokens never exist at once: it keeps one in sixteen, from which the backward pass
// computes the others again.
func SelectiveScan(in SelectiveInputs) (y, state *kiln.Tensor) {
	in.check()
	if in.Starts != nil {
		in.Starts = in.Starts.Cast(kiln.Bool)
	}
	inputs := []*kiln.Tensor{in.X, in.Dt, in.A, in.B, in.C, in.D, in.State, in.Starts, in.DtBias, in.Gate}
	var out []*kiln.Tensor
	switch {
	case in.X.Size() == 0 || in.A.Size() == 0:
		out = selectiveOp{}.Define(inputs) // there is nothing to scan, which the kernels need not know about
	case in.X.Dim(1) == 1:
		out = kiln.Apply(selectiveStepOp{}, inputs...)
	default:
		out = kiln.Apply(selectiveOp{}, inputs...)
	}
	return out[0], out[1]
}

func (in SelectiveInputs) check() {
	const op = "ssm.SelectiveScan"
	if in.X == nil || in.Dt == nil || in.A == nil || in.B == nil || in.C == nil {
		panic(kiln.Errorf(op, "X, Dt, A, B and C are all required; only the other inputs may be nil"))
	}
	if in.X.Rank() != 3 || in.A.Rank() != 2 {
		panic(kiln.Errorf(op, "X and A have shapes %v and %v, want [B, T, E] and [E, N]", in.X.Shape(), in.A.Shape()))
	}
	batch, length, width, size := in.X.Dim(0), in.X.Dim(1), in.X.Dim(2), in.A.Dim(1)
	expectFloats(op, "X", in.X, "[B, T, E]", batch, length, width)
	expectFloats(op, "Dt", in.Dt, "[B, T, E]", batch, length, width)
	expectFloats(op, "A", in.A, "[E, N]", width, size)
	expectFloats(op, "B", in.B, "[B, T, N]", batch, length, size)
	expectFloats(op, "C", in.C, "[B, T, N]", batch, length, size)
	expectFloats(op, "D", in.D, "[E]", width)
	expectFloats(op, "State", in.State, "[B, E, N]", batch, width, size)
	expectShape(op, "Starts", in.Starts, "[B, T]", batch, length)
	expectFloats(op, "DtBias", in.DtBias, "[E]", width)
	expectFloats(op, "Gate", in.Gate, "[B, T, E]", batch, length, width)
}

// selectiveOperands names the op's inputs, or their gradients.
type selectiveOperands[T any] struct{ x, dt, a, b, c, d, state, starts, dtBias, gate *T }

func nameSelectiveOperands[T any](list []*T) selectiveOperands[T] {
	return selectiveOperands[T]{list[0], list[1], list[2], list[3], list[4], list[5], list[6], list[7], list[8], list[9]}
}

// selectiveChunk is how many tokens the kernels take at a time.
const selectiveChunk = 16

// selectiveOp takes the fields of SelectiveInputs in order. It saves the state before each chunk,
// as [B, chunks, N, E].
type selectiveOp struct{}

func (selectiveOp) Saved() int { return 1 }

func (selectiveOp) Overwrites(result int) int { return [...]int{-1, 6, -1}[result] }

// Define is a gated scan over every element of the state.
func (selectiveOp) Define(inputs []*kiln.Tensor) []*kiln.Tensor {
	in, dtype := nameSelectiveOperands(inputs), computedDType(inputs...)
	batch, length, width, size := in.x.Dim(0), in.x.Dim(1), in.x.Dim(2), in.a.Dim(1)
	x, dt := in.x.Cast(dtype), in.dt.Cast(dtype)
	if in.dtBias != nil {
		dt = dt.Add(in.dtBias.Cast(dtype)).Softplus()
	}
	decay := dt.ExpandDims(3).Mul(in.a.Cast(dtype)).Exp()
	written := dt.Mul(x).ExpandDims(3).Mul(in.b.Cast(dtype).ExpandDims(2))
	first := stateOrZeros(in.state, dtype, batch, width, size).Reshape(batch, width*size)
	h, last := Scan(decay.Reshape(batch, length, width*size), written.Reshape(batch, length, width*size), ScanOptions{State: first, Starts: in.starts})

	y := h.Reshape(batch, length, width, size).Mul(in.c.Cast(dtype).ExpandDims(2)).Sum(3)
	if in.d != nil {
		y = x.MulAdd(in.d.Cast(dtype), y)
	}
	if in.gate != nil {
		y = y.Mul(in.gate.Cast(dtype).SiLU())
	}
	chunks := ceilDiv(length, selectiveChunk)
	entering := kiln.Concat(1, first.ExpandDims(1), h).Take(1, kiln.Arange(kiln.I32, chunks).Mul(selectiveChunk))
	return []*kiln.Tensor{y.Cast(in.x.DType()), last.Reshape(batch, width, size), entering.Reshape(batch, chunks, width, size).T()}
}
