package ssm

import (
	"cmp"
	"math/bits"

	"github.com/kiln/kiln"
)

// ssdCall is [SSDInputs] with what Mamba-3 adds. Each token has R rows, all of
// which write the state before any reads it.
type ssdCall struct {
	x            *kiln.Tensor // [B, T, R, H, P]
	dt, logDecay *kiln.Tensor // [B, T, H]
	ownDt        *kiln.Tensor // the weight of a token in its own output, or nil for dt
	keys         headKeys
	d, state     *kiln.Tensor
}

// run returns y [B, T, R, H, P] and the last state.
func (c ssdCall) run() (y, state *kiln.Tensor) {
	batch, length, rank, heads, width := c.x.Dim(0), c.x.Dim(1), c.x.Dim(2), c.x.Dim(3), c.x.Dim(4)
	keys, restore := c.keys, func(state *kiln.Tensor) *kiln.Tensor { return state }
	if keys.halves && keys.angle != nil {
		// The order of the state's coordinates is arbitrary, so the kernels know one pairing only.
		zip := zipOp{}.apply
		keys.b, keys.c, keys.bBias, keys.cBias = zip(keys.b), zip(keys.c), zip(keys.bBias), zip(keys.cBias)
		c.state, restore = zip(c.state), zipOp{undo: true}.apply
	}

	// Rows of zeros make the rank a power of two, so that chunks hold whole tokens.
	op := ssdOp{rank: 1 << bits.Len(uint(rank-1)), ownIsDt: c.ownDt == nil}
	padded := func(t *kiln.Tensor, axis int) *kiln.Tensor { return t.Pad(axis, 0, op.rank-t.Dim(axis)) }
	inEveryRow := func(t *kiln.Tensor) *kiln.Tensor {
		return joinRows(t.ExpandDims(2).BroadcastTo(batch, length, op.rank, heads))
	}
	in := ssdOperands[kiln.Tensor]{
		x: joinRows(padded(c.x, 2)), b: joinRows(padded(keys.b, 2)), c: joinRows(padded(keys.c, 2)),
		dt: inEveryRow(c.dt), logDecay: joinRows(padded(c.logDecay.ExpandDims(2), 2)),
		d: c.d, state: c.state, angle: keys.angle,
	}
	if c.ownDt != nil || rank > 1 {
		in.ownDt = inEveryRow(cmp.Or(c.ownDt, c.dt))
	}
	if keys.bBias != nil {
		in.bBias, in.cBias = padded(keys.bBias, 1), padded(keys.cBias, 1)
	}
	y, state = op.apply(in)
	return y.Reshape(batch, length, op.rank, heads, width).Slice(2, 0, rank), restore(state)
}

// joinRows turns [B, T, R, ...] into [B, T·R, ...].
func joinRows(t *kiln.Tensor) *kiln.Tensor {
	return t.Reshape(append([]int{t.Dim(0), t.Dim(1) * t.Dim(2)}, t.Shape()[3:]...)...)
}

// withLastAxes reshapes the last count axes of t.
func withLastAxes(t *kiln.Tensor, count int, extents ...int) *kiln.Tensor {
	return t.Reshape(append(t.Shape()[:t.Rank()-count], extents...)...)
}
