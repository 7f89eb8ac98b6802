package nn

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// The notation of the attention files, for one head. Queries are counted by i, and keys by j.
//
//	S  = Q·Kᵀ·scale + mask       the scores, -Inf where a key is hidden
//	L  = log Σⱼ exp(S)           saved for each query; +Inf if it sees no key
//	P  = exp(S - L)              the weights
//	O  = drop(P)·V
//
//	δ  = Σ dO∘O                  for each query
//	dS = P∘(drop(dO·Vᵀ) - δ)     which is also the gradient of the mask
//	dQ = dS·K·scale,  dK = dSᵀ·Q·scale,  dV = drop(P)ᵀ·dO
//
// Kernels form S a block at a time. The forward pass keeps each query's highest score so far, and
// rescales its sums when that rises (Milakov and Gimelshein, 2018; Dao et al., 2022).

// attentionOp takes attentionOperands, and returns O [B, T, H, E] and L [B, H, T]. Tokens come
// before heads because that is how the projections around it lie in memory.
type attentionOp struct {
	scale, dropout float64
	causal         bool
}

// attentionOperands names the op's inputs. All but the first three may be nil.
type attentionOperands[T any] struct {
	q, k, v    *T // [B, T, H, D], [B, S, G, D] and [B, S, G, E], none of them empty
	mask       *T // [B, H, T, S], or 1 for any of those
	first, end *T // as in keySpans
	seeds      *T // I32 [B, H, T], for dropout
}

const (
	attentionInputs         = 7
	attentionInputsWithGrad = 4
)

func (in attentionOperands[T]) list() []*T {
	return []*T{in.q, in.k, in.v, in.mask, in.first, in.end, in.seeds}
}

func nameAttentionOperands[T any](list []*T) attentionOperands[T] {
	return attentionOperands[T]{list[0], list[1], list[2], list[3], list[4], list[5], list[6]}
}

func (attentionOp) Saved() int { return 1 }

func (op attentionOp) Define(inputs []*kiln.Tensor) []*kiln.Tensor {
	in := nameAttentionOperands(inputs)
	dtype, heads := in.q.DType().Computed(), in.q.Dim(2)
	byHead := func(x *kiln.Tensor) *kiln.Tensor {
		batch, length, groups, width := x.Dim(0), x.Dim(1), x.Dim(2), x.Dim(3)
		return x.Cast(dtype).SwapAxes(1, 2).ExpandDims(2).
			BroadcastTo(batch, groups, heads/max(groups, 1), length, width).Reshape(batch, heads, length, width)
	}
	scores := byHead(in.q).MatMul(byHead(in.k).T()).Mul(op.scale)
	keepWhere := func(seen *kiln.Tensor) { scores = kiln.Where(seen, scores, math.Inf(-1)) }
	perQuery := func(t *kiln.Tensor) *kiln.Tensor { return t.ExpandDims(1).ExpandDims(3) }
	j := kiln.Arange(kiln.I32, in.k.Dim(1))
	if in.mask != nil && in.mask.DType() == kiln.Bool {
		keepWhere(in.mask)
	} else if in.mask != nil {
		scores = scores.Add(in.mask.Cast(dtype))
	}
	if op.causal {
		keepWhere(j.LessEqual(kiln.Arange(kiln.I32, in.q.Dim(1)).ExpandDims(1)))
	}
	if in.first != nil {
		keepWhere(j.GreaterEqual(perQuery(in.first)))
	}
	if in.end != nil {
		keepWhere(j.Less(perQuery(in.end)))
	}
	blind := scores.Equal(math.Inf(-1)).All(3)
	scores = kiln.Where(blind.ExpandDims(3), 0, scores)
	weights := kiln.Where(blind.ExpandDims(3), 0, scores.Softmax(3))
	if in.seeds != nil {
		hash := dropoutHash(in.seeds.ExpandDims(3), j, func(x *kiln.Tensor, bits int) *kiln.Tensor { return x.FloorDiv(1 << bits) })
		weights = kiln.Where(hash.Less(op.dropBelow()), 0, weights.Mul(1/(1-op.dropout)))
	}
	return []*kiln.Tensor{
		weights.MatMul(byHead(in.v)).SwapAxes(1, 2).Cast(in.q.DType()),
		kiln.Where(blind, math.Inf(1), scores.LogSumExp(3)),
	}
}

// dropoutHash makes a random I32 of a query's seed and a key's number, so that no pass has to store
// which weights were dropped.
func dropoutHash[T interface {
	Mul(kiln.Operand) T
	Xor(kiln.Operand) T
}](seed, j T, shiftRight func(x T, bits int) T) T {
	x := j.Mul(0x61c88647).Xor(seed).Mul(0x7feb352d)
	return shiftRight(x, 15).Xor(x).Mul(0x2c1b3c6d)
}

func (op attentionOp) dropBelow() int64 { return int64(op.dropout*(1<<32)) + math.MinInt32 }

func (op attentionOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	a := newAttentionKernel(k, op, in)
	a.out, a.logSums = out[0], out[1]
	switch {
	case a.queries == 1:
		a.step()
	case a.byVendor():
	case k.OnGPU():
		a.planGPU().forward()
	default:
		a.planCPU().forward()
	}
}

func (op attentionOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	g := attentionGradientOp{op, [attentionInputsWithGrad]bool(b.Wanted)}
	found := kiln.Apply(g, slices.Concat(b.Inputs, []*kiln.Tensor{b.Outputs[0].StopGradient(), b.Saved[0].StopGradient(), b.Grads[0]})...)
	return spreadWanted(found, b.Wanted)
}

// attentionGradientOp takes the inputs of an attentionOp, then O, L and dO. It returns the wanted
// ones among dQ, dK, dV and the mask's gradient.
type attentionGradientOp struct {
	of     attentionOp
	wanted [attentionInputsWithGrad]bool
}

// Define ignores O and L, so that they do not pass for constants in a second derivative.
func (g attentionGradientOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	var tracked []*kiln.Tensor
	for i, wanted := range g.wanted {
		if wanted {
			tracked = append(tracked, in[i])
		}
	}
	_, grads := kiln.VJP(func(tracked []*kiln.Tensor) []*kiln.Tensor {
		inputs := slices.Clone(in)
		for i, t := range spreadWanted(tracked, g.wanted[:]) {
			inputs[i] = cmp.Or(t, in[i])
		}
		return g.of.Define(inputs)[:1]
	}, tracked, in[len(in)-1:])
	return grads
}

func (g attentionGradientOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	a, grads := newAttentionKernel(k, g.of, in), spreadWanted(out, g.wanted[:])
	a.out, a.logSums, a.dOut = in[attentionInputs], in[attentionInputs+1], in[attentionInputs+2]
	a.dQ, a.dK, a.dV = grads[0], grads[1], grads[2]
	switch {
	case a.dQ == nil && a.dK == nil && a.dV == nil:
	case a.byVendor():
	case k.OnGPU():
		a.planGPU().backward()
	default:
		a.planCPU().backward()
	}
	if dMask := grads[3]; dMask != nil {
		a.maskGradient(dMask)
	}
}

// spreadWanted deals items to the places that are wanted, and leaves nil in the others.
func spreadWanted[T any](items []*T, wanted []bool) []*T {
	all := make([]*T, len(wanted))
	for i := range all {
		if wanted[i] {
			all[i], items = items[0], items[1:]
		}
	}
	return all
}

// byVendor runs the pass by the device's library, and reports whether that could.
func (a attentionKernel) byVendor() bool {
	in := a.in
	return in.mask == nil && in.first == nil && in.end == nil && in.seeds == nil && a.queries > 1 && a.repaysVendor() &&
		a.k.VendorAttention(kernel.Attention{
			Q: in.q, K: in.k, V: in.v, Out: a.out, LogSumExp: a.logSums, Scale: a.scale, Causal: a.causal,
			OutGrad: a.dOut, QGrad: a.dQ, KGrad: a.dK, VGrad: a.dV,
		})
}

// repaysVendor reports whether the lengths are likely to come again. For each new one cuDNN compiles,
// which takes 50 ms forward and about a second backward, whereas Kiln's kernels serve every length.
func (a attentionKernel) repaysVendor() bool {
	const round = 64
	return a.queries%round == 0 && a.keys%round == 0
}
