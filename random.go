package kiln

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/threefry"
	"github.com/kiln/kiln/kernel"
)

// Uniform draws floats from [0, 1). Each element is a function of the scope's
// seed, the number of earlier draws and its position alone.
func (s *Scope) Uniform(t DType, shape ...int) *Tensor {
	s.requireDraw("uniform", t, shape)
	shape = slices.Clone(shape)
	return record(&graph.Op{
		Name: "uniform", Kind: graph.Indexed, Inputs: []*graph.Node{s.nextKey().node()},
		Element: func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			return threefry.Uniform(t, in[0].Load(), k.Ravel(at, shape...))
		},
	}, t, shape)
}

// Normal draws floats from the standard normal distribution.
func (s *Scope) Normal(t DType, shape ...int) *Tensor {
	s.requireDraw("normal", t, shape)
	radius := s.Uniform(t.Computed(), shape...).Neg().Log1p().Mul(-2).Sqrt()
	angle := s.Uniform(t.Computed(), shape...).Mul(2 * math.Pi)
	return radius.Mul(angle.Cos()).Cast(t)
}

// Integers draws I32 numbers from 0 to n-1.
func (s *Scope) Integers(n int, shape ...int) *Tensor {
	if n <= 0 || n > math.MaxInt32 {
		panic(errs.New("integers", "n must be from 1 to 2^31-1, not %d", n))
	}
	s.requireDraw("integers", F32, shape)
	shape = slices.Clone(shape)
	return record(&graph.Op{
		Name: "integers", Kind: graph.Indexed, Inputs: []*graph.Node{s.nextKey().node(), scalarOf(I64, uint64(n)).node()},
		Element: func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value {
			return threefry.Below(in[1].Load(), in[0].Load(), k.Ravel(at, shape...))
		},
	}, I32, shape)
}

// Bernoulli draws bools that are true with the probabilities p.
func (s *Scope) Bernoulli(p *Tensor) *Tensor {
	s.requireDraw("bernoulli", p.given("bernoulli").DType(), nil)
	return s.Uniform(p.DType().Computed(), p.shape()...).Less(p)
}

// Categorical draws a class, as I64, from the softmax of each row of logits
// [..., classes], and drops that axis. A row that has a NaN, or only -Inf, is
// an error in the data.
func (s *Scope) Categorical(logits *Tensor) *Tensor {
	s.requireDraw("categorical", logits.given("categorical").DType(), nil)
	const least = 0x1p-64 // a draw of 0 would rule out a class, which may be the only one allowed
	gumbel := s.Uniform(logits.DType().Computed(), logits.shape()...).Maximum(least).Log().Neg().Log().Neg()
	class := logits.Add(gumbel).firstExtreme("categorical", -1, greater, -1)
	// Such a row's choice is its NaN, or one of its -Infs.
	possible := logits.StopGradient().TakeAlong(-1, class.ExpandDims(-1)).Greater(math.Inf(-1))
	return class.Require(possible, "a row of logits has a NaN, or rules out every class")
}

// Permutation draws an order of 0, 1, ..., n-1, as I64.
func (s *Scope) Permutation(n int) *Tensor {
	if s.requireDraw("permutation", F32, []int{n}); n > math.MaxInt32 {
		panic(errs.New("permutation", "n must be below 2^31, not %d", n))
	}
	return recordKernel(&graph.Op{
		Name: "permutation", Inputs: []*graph.Node{s.nextKey().node()},
		Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) { k.Host(in, out, shuffle) },
	}, I32, n).Cast(I64)
}

// shuffle fills the second array with an order drawn from the key in the first. One
// thread does that sooner than many could sort random numbers.
func shuffle(memory [][]byte) error {
	order := unsafe.Slice((*int32)(unsafe.Pointer(unsafe.SliceData(memory[1]))), len(memory[1])/I32.Size())
	source := rand.New(rand.NewPCG(firstKey(binary.LittleEndian.Uint64(memory[0])), 0))
	for i := range order {
		j := source.IntN(i + 1)
		order[i] = order[j]
		order[j] = int32(i)
	}
	return nil
}

// RandomState returns the number from which all of the scope's later draws follow.
func (s *Scope) RandomState() uint64 { return s.key }

// SetRandomState makes the scope draw what followed a state. Call it outside compiled functions.
func (s *Scope) SetRandomState(state uint64) { s.key = state }

// requireDraw checks a draw before it uses up a key.
func (s *Scope) requireDraw(op string, t DType, shape []int) {
	if s.given(op); !t.Valid() || !t.IsFloat() {
		panic(errs.New(op, "needs a float dtype, not %v", t))
	}
	requireShape(op, shape)
}

// nextKey returns the key of the next draw.
func (s *Scope) nextKey() *Tensor {
	if s.blank {
		return s.placed(blankTensor(I64, nil, nil))
	}
	s.key++
	if s.trace != nil {
		return s.placed(s.trace.key.Add(s.key - s.trace.firstKey))
	}
	return s.placed(scalarOf(I64, s.key))
}

// firstKey scrambles a seed, so that nearby seeds share no keys.
func firstKey(seed uint64) uint64 { return rand.NewPCG(seed, 0).Uint64() }
