package models

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// notFinite is drawn from logits that are not all finite. A row that rests may have such, and is no error.
const notFinite = -1

// sampling is how a batch's tokens are chosen. Its numbers are tensors, so that new ones need no new
// plan, and each is nil if its stage is left out.
type sampling struct {
	penalty, temperature, topK, topP *kiln.Tensor
	seen                             *kiln.Tensor // Bool [B, V], for the penalty
}

func newSampling(o GenerateOptions, vocabulary int, prompts [][]int32) (p sampling) {
	number := func(x float64, matters bool) *kiln.Tensor {
		if !matters || x == 0 {
			return nil
		}
		return kiln.FromSlice([]float32{float32(x)})
	}
	const coldest = 1e-30 // not far below it, a temperature would round to 0
	draws := o.Temperature > coldest
	p.temperature, p.topK, p.topP = number(o.Temperature, draws), number(float64(o.TopK), draws), number(o.TopP, draws && o.TopP < 1)
	if p.penalty = number(o.RepetitionPenalty, o.RepetitionPenalty != 1); p.penalty != nil {
		seen := make([]bool, len(prompts)*vocabulary)
		for row, prompt := range prompts {
			for _, id := range prompt {
				seen[row*vocabulary+int(id)] = true
			}
		}
		p.seen = kiln.FromSlice(seen, len(prompts), vocabulary)
	}
	return p
}

// compileSampler returns what [sampling.draw] calls. It leaves out the logits that only pad the vocabulary.
func compileSampler(vocabulary int) func(*kiln.Scope, ...*kiln.Tensor) []*kiln.Tensor {
	return kiln.Compile(func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
		logits, p := in[0].Slice(1, 0, vocabulary).Cast(kiln.F32), sampling{in[1], in[2], in[3], in[4], in[5]}
		var ids *kiln.Tensor
		if scores := p.scores(logits); p.temperature == nil {
			ids = scores.ArgMax(1).Cast(kiln.I32)
		} else {
			// Only the rows that are marked below can have a NaN.
			ids = s.Categorical(scores.MaskedFill(scores.IsNaN(), 0)).Cast(kiln.I32)
		}
		if p.seen != nil {
			p.seen = p.seen.Or(kiln.Arange(kiln.I32, vocabulary).Equal(ids.ExpandDims(1)))
		}
		return []*kiln.Tensor{kiln.Where(logits.IsFinite().All(1), ids, notFinite), p.seen}
	})
}

// draw returns a token [B] for each row of logits, and remembers it.
func (p *sampling) draw(s *kiln.Scope, sampler func(*kiln.Scope, ...*kiln.Tensor) []*kiln.Tensor, logits *kiln.Tensor) *kiln.Tensor {
	results := sampler(s, logits, p.penalty, p.temperature, p.topK, p.topP, p.seen)
	p.seen = results[1]
	return results[0]
}

// scores turns logits [B, V] into those of the distribution to draw from.
func (p *sampling) scores(x *kiln.Tensor) *kiln.Tensor {
	if p.penalty != nil {
		x = kiln.Where(p.seen, kiln.Where(x.Less(0), x.Mul(p.penalty), x.Div(p.penalty)), x)
	}
	if p.temperature != nil {
		x = x.Sub(x.Max(1).ExpandDims(1)).Div(p.temperature)
	}
	keepBest := func(weights, total *kiln.Tensor) {
		x = x.MaskedFill(x.Less(kiln.Apply(cutoffOp{}, x, weights, total)[0].ExpandDims(1)), math.Inf(-1))
	}
	if p.topK != nil {
		keepBest(nil, p.topK)
	}
	if p.topP != nil {
		keepBest(x.Softmax(1), p.topP)
	}
	return x
}

// cutoffOp takes F32 scores [B, V], their weights or nil for ones, and a total [1]. For each row it returns
// the greatest score at and above which the weights reach the total, or -Inf if they never do.
type cutoffOp struct{}

func (cutoffOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	sorted, order := in[0].Sort(1, kiln.Descending)
	weights := kiln.Ones(kiln.F32, sorted.Shape()...)
	if in[1] != nil {
		weights = in[1].TakeAlong(1, order)
	}
	return []*kiln.Tensor{kiln.Where(weights.CumSum(1).GreaterEqual(in[2]), sorted, math.Inf(-1)).Max(1)}
}

// Kernel needs no sort: it finds the bits of the answer one by one, each with a sum.
func (cutoffOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	scores, weights, total := in[0], in[1], in[2]
	// Flipping all but the sign of the negative ones gives floats the order of their bits as integers.
	floatOf := func(key kernel.Value) kernel.Value { return key.Xor(key.ShiftRightSigned(31).ShiftRight(1)).FromBits() }
	k.Rows(out[0].Shape(), scores.Dim(1), func(row kernel.Index) {
		least := k.Const(kernel.I32, math.MinInt32)
		key, bit := k.Var(least), k.Var(least)
		k.For(0, 32, func(kernel.Value) {
			tried := key.Get().Xor(bit.Get())
			cutoff := floatOf(tried)
			sum := k.Sums(scores.Dim(1), kernel.F32, 1, func(i kernel.Value) []kernel.Value {
				weight := k.Const(kernel.F32, 1)
				if weights != nil {
					weight = weights.Load(row[0], i)
				}
				return []kernel.Value{scores.Load(row[0], i).Less(cutoff).Select(0, weight)}
			})[0]
			key.Set(sum.GreaterEqual(total.Load(k.Int(0))).Select(tried, key.Get()))
			bit.Set(bit.Get().ShiftRight(1))
		})
		cutoff := floatOf(key.Get())
		cutoff = cutoff.Equal(0).Select(0, cutoff) // where a GPU takes subnormal numbers for zero, the search ends on one
		out[0].Store(cutoff.IsNaN().Select(math.Inf(-1), cutoff), row...)
	})
}
