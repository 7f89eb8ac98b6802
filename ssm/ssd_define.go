package ssm

import (
	"math"

	"github.com/kiln/kiln"
)

// definedChunk is the definition's chunk length, which changes only rounding.
const definedChunk = 32

// Define is SSD in ordinary ops, in the notation of ssd_chunk.go. Its tensors
// have the axes [B, G, H/G, chunks, rows, columns].
func (op ssdOp) Define(inputs []*kiln.Tensor) []*kiln.Tensor {
	in := nameSSDOperands(inputs)
	if in.perHead() {
		keys := headKeysOp{}.Define([]*kiln.Tensor{in.b, in.c, in.bBias, in.cBias, in.angle})
		in.b, in.c = keys[0], keys[1]
	}
	s, dtype := ssdSizesOf(in.x.Shape(), in.b.Shape()), stateDType(in.x.DType())
	length := max(min(s.length, definedChunk), op.rank)
	chunks := max(ceilDiv(s.length, length), 1)
	// The zeros that fill the last chunk are tokens that leave the state alone.
	inChunks := func(t *kiln.Tensor, columns int) *kiln.Tensor {
		return t.Cast(dtype).Pad(1, 0, chunks*length-s.length).
			Reshape(s.batch, chunks, length, s.groups, t.Dim(2)/s.groups, columns).Permute(0, 3, 4, 1, 2, 5)
	}
	x, b, c := inChunks(in.x, s.width), inChunks(in.b, s.size), inChunks(in.c, s.size)
	a, v := inChunks(in.logDecay, 1), x.Mul(inChunks(in.dt, 1))

	lambda, e := decayMatrix(a), flushedExp(a.CumSum(-2))
	f := lambda.Slice(-2, length-1, length)
	written := v.T().Mul(f).MatMul(b)

	first := kiln.Zeros(dtype, s.stateShape()...)
	if in.state != nil {
		first = in.state.Cast(dtype)
	}
	first = first.Reshape(s.batch, s.groups, s.headsPerGroup(), 1, s.width, s.size)
	states := scanStates(a.Sum(-2).ExpandDims(-1).Pad(3, 1, 0), kiln.Concat(3, first, written))

	mixing := lambda
	if in.ownDt != nil {
		token := kiln.Arange(kiln.I32, length).FloorDiv(op.rank)
		mixing, v = kiln.Where(token.ExpandDims(1).Equal(token), inChunks(in.ownDt, 1), lambda.Mul(inChunks(in.dt, 1).T())), x
	}
	y := c.MatMul(b.T()).Mul(mixing).MatMul(v).Add(e.Mul(c.MatMul(states.Slice(3, 0, chunks).T())))
	y = y.Permute(0, 3, 4, 1, 2, 5).Reshape(s.batch, chunks*length, s.heads, s.width).Slice(1, 0, s.length)
	if in.d != nil {
		y = in.x.Cast(dtype).MulAdd(in.d.Cast(dtype).ExpandDims(-1), y)
	}
	return []*kiln.Tensor{y.Cast(in.x.DType()), states.Index(3, chunks).Reshape(s.stateShape()...)}
}

// decayMatrix returns Λ for a column of log decays. It sums each segment by
// itself: a difference of running sums would cancel, or be NaN after a -Inf.
func decayMatrix(a *kiln.Tensor) *kiln.Tensor {
	j := kiln.Arange(kiln.I32, a.Dim(-2))
	i := j.ExpandDims(-1)
	segments := kiln.Where(i.Greater(j), a, 0).CumSum(-2)
	return kiln.Where(i.GreaterEqual(j), flushedExp(segments), 0)
}

func flushedExp(logDecay *kiln.Tensor) *kiln.Tensor {
	return kiln.Where(logDecay.Less(math.Log(leastDecay(logDecay.DType()))), 0, logDecay.Exp())
}

// scanStates solves h[n] = exp(logDecay[n])*h[n-1] + written[n] along the axis
// of chunks. It doubles its reach at each step, to keep the graph small.
func scanStates(logDecay, written *kiln.Tensor) *kiln.Tensor {
	h, count := written, written.Dim(3)
	for reach := 1; reach < count; reach *= 2 {
		earlier := func(t *kiln.Tensor) *kiln.Tensor { return t.Slice(3, 0, count-reach).Pad(3, reach, 0) }
		h = earlier(h).MulAdd(flushedExp(logDecay), h)
		logDecay = logDecay.Add(earlier(logDecay))
	}
	return h
}
