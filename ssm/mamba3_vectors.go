package ssm

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// spreadOp takes x [B, T, E] and a MIMO vector [R, E], and gives their product [B, T, R, E] in x's dtype.
type spreadOp struct{}

func (spreadOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	wide := stateDType(in[0].DType())
	return []*kiln.Tensor{in[0].Cast(wide).ExpandDims(2).Mul(in[1].Cast(wide)).Cast(in[0].DType())}
}

func (spreadOp) ReadsOnce(input int) bool { return input == 0 }

func (spreadOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	eachWithVectors(k, in[0], in[1:], nil, func(at kernel.Index, v mimoVectors) {
		x := in[0].Load(at...).Cast(v.dtype)
		for r := range in[1].Dim(0) {
			out[0].Store(x.Mul(v.at(0, r)), at[0], at[1], k.Int(r), at[2])
		}
	})
}

func (spreadOp) BackwardKernel(k *kernel.Builder, b kernel.Backward) {
	eachWithVectors(k, b.In[0], b.In[1:], b.InGrad[1:], func(at kernel.Index, v mimoVectors) {
		x, dx := b.In[0].Load(at...).Cast(v.dtype), k.Const(v.dtype, 0)
		for r, grad := range loadRanks(k, b.OutGrad[0], at) {
			dx = grad.MulAdd(v.at(0, r), dx)
			v.addProduct(0, r, grad, x)
		}
		if b.InGrad[0] != nil {
			b.InGrad[0].Store(dx, at...)
		}
	})
}

// loadRanks loads a position [b, t, e] in each rank of [B, T, R, E].
func loadRanks(k *kernel.Builder, from *kernel.Buffer, at kernel.Index) []kernel.Value {
	values := make([]kernel.Value, from.Dim(2))
	for r := range values {
		values[r] = from.Load(at[0], at[1], k.Int(r), at[2]).Cast(stateDType(from.DType()))
	}
	return values
}

// mimoVectors is one channel of some MIMO vectors, and of their gradients.
type mimoVectors struct {
	dtype      kernel.DType
	at         func(vector, rank int) kernel.Value
	addProduct func(vector, rank int, a, b kernel.Value)
}

// eachWithVectors is Each over the positions of x [B, T, E], for an op with MIMO vectors [R, E]. These are
// nil for ones. It stores those of their gradients that are not nil, for which a task sums over a run of tokens.
func eachWithVectors(k *kernel.Builder, x *kernel.Buffer, vectors, grads []*kernel.Buffer, body func(at kernel.Index, v mimoVectors)) {
	s := vectorSweep{k: k, vectors: vectors, body: body, dtype: stateDType(x.DType()), batch: x.Dim(0), length: x.Dim(1), width: x.Dim(2)}
	wanted := slices.ContainsFunc(grads, func(b *kernel.Buffer) bool { return b != nil })
	if vectors[0] == nil || !wanted && !k.OnGPU() {
		k.Each(x.Shape(), func(at kernel.Index) { body(at, s.inMemory(at[2])) })
		return
	}
	const longestRun, gpuBusyRuns = 64, 1 << 20
	if s.rank, s.tokens = vectors[0].Dim(0), longestRun; k.OnGPU() {
		s.tokens = min(max(s.batch*s.length*s.width/gpuBusyRuns, 4), longestRun)
	}
	if s.runs = ceilDiv(s.length, s.tokens); wanted {
		s.partial = k.Temp(s.dtype, s.batch*s.runs, len(vectors)*s.rank, s.width)
	}
	if k.OnGPU() {
		k.LimitThreadLanes(4, s.runOnGPU)
	} else {
		s.runOnCPU()
	}
	for vector, grad := range grads {
		if grad != nil {
			k.EachFold(kernel.Folds{
				Shape: grad.Shape(), N: s.batch * s.runs, DType: s.dtype,
				Term: func(at kernel.Index, run kernel.Value) kernel.Value {
					return s.partial.Load(run, at[0].Add(vector*s.rank), at[1])
				},
				Store: func(sum kernel.Value, at kernel.Index) { grad.Store(sum, at...) },
			})
		}
	}
}

type vectorSweep struct {
	k                          *kernel.Builder
	vectors                    []*kernel.Buffer
	body                       func(at kernel.Index, v mimoVectors)
	dtype                      kernel.DType
	batch, length, width, rank int
	runs, tokens               int            // each run has so many
	partial                    *kernel.Buffer // [B·runs, vectors·R, E], or nil
}

// inMemory loads the vectors as they are asked for, and drops their gradients.
func (s vectorSweep) inMemory(channel kernel.Value) mimoVectors {
	return mimoVectors{dtype: s.dtype, addProduct: func(int, int, kernel.Value, kernel.Value) {}, at: func(vector, rank int) kernel.Value {
		if s.vectors[vector] == nil {
			return s.k.Const(s.dtype, 1)
		}
		return s.vectors[vector].Load(s.k.Int(rank), channel).Cast(s.dtype)
	}}
}

func (s vectorSweep) eachToken(run kernel.Value, body func(token kernel.Value)) {
	tokens := s.k.Param(s.tokens)
	s.k.For(run.Mul(tokens), run.Mul(tokens).Add(tokens).Min(s.k.Param(s.length)), body)
}

func (s vectorSweep) storeSum(sum, sequence, run, row, channel kernel.Value) {
	s.partial.Store(sum, sequence.Mul(s.k.Param(s.runs)).Add(run), row, channel)
}

// runOnGPU has a thread keep a few channels of the vectors and their sums in registers.
func (s vectorSweep) runOnGPU() {
	k := s.k
	k.Each([]int{s.batch, s.runs, s.width}, func(at kernel.Index) {
		v := s.inMemory(at[2])
		var held []kernel.Value
		var sums []*kernel.Var
		for row := range len(s.vectors) * s.rank {
			held, sums = append(held, v.at(row/s.rank, row%s.rank)), append(sums, k.Var(k.Const(s.dtype, 0)))
		}
		v.at = func(vector, rank int) kernel.Value { return held[vector*s.rank+rank] }
		if s.partial != nil {
			v.addProduct = func(vector, rank int, a, b kernel.Value) {
				sum := sums[vector*s.rank+rank]
				sum.Set(a.MulAdd(b, sum.Get()))
			}
		}
		s.eachToken(at[1], func(token kernel.Value) { s.body(kernel.Index{at[0], token, at[2]}, v) })
		for row := 0; s.partial != nil && row < len(sums); row++ {
			s.storeSum(sums[row].Get(), at[0], at[1], k.Int(row), at[2])
		}
	})
}

// runOnCPU goes along whole tokens, which is how they lie in memory.
func (s vectorSweep) runOnCPU() {
	k, rows := s.k, s.partial.Dim(1)
	k.Parallel([]int{s.batch, s.runs}, func(task kernel.Index) {
		sums := k.Local(s.dtype, rows, s.width)
		eachSum := func(body func(row, channel kernel.Value)) {
			k.For(0, rows, func(row kernel.Value) { k.Across(s.width, func(channel kernel.Value) { body(row, channel) }) })
		}
		eachSum(func(row, channel kernel.Value) { sums.Store(k.Const(s.dtype, 0), row, channel) })
		s.eachToken(task[1], func(token kernel.Value) {
			k.Across(s.width, func(channel kernel.Value) {
				v := s.inMemory(channel)
				v.addProduct = func(vector, rank int, a, b kernel.Value) {
					row := k.Int(vector*s.rank + rank)
					sums.Store(a.MulAdd(b, sums.Load(row, channel)), row, channel)
				}
				s.body(kernel.Index{task[0], token, channel}, v)
			})
		})
		eachSum(func(row, channel kernel.Value) { s.storeSum(sums.Load(row, channel), task[0], task[1], row, channel) })
	})
}
