package nn

import (
	"cmp"
	"math"
	"reflect"
	"slices"

	"github.com/kiln/kiln"
)

// A Layer maps one tensor to another.
type Layer interface {
	Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor
}

// Sequential applies layers in turn. Their parameters are named by position, as in "0.weight".
type Sequential []Layer

// Forward hands each layer's output to the next.
func (layers Sequential) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	for i, l := range layers {
		if v := reflect.ValueOf(l); l == nil || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil() {
			panic(kiln.Errorf("Sequential.Forward", "layer %d is nil", i))
		}
		x = l.Forward(s, x)
	}
	return x
}

// Func makes a layer of a function without parameters, as in Func((*kiln.Tensor).Mish).
type Func func(x *kiln.Tensor) *kiln.Tensor

// Forward returns f(x).
func (f Func) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return f(x) }

// Flatten is a layer that joins all axes but the first.
type Flatten struct{}

// Forward maps x [N, ...] to [N, ·].
func (Flatten) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Flatten(1, -1) }

// FanInUniform draws f32 values uniformly from ±1/√fanIn, the usual start for the weights and bias
// of a layer whose outputs each sum fanIn products.
func FanInUniform(s *kiln.Scope, fanIn int, shape ...int) *kiln.Tensor {
	bound := 1 / math.Sqrt(float64(max(fanIn, 1)))
	return s.Uniform(kiln.F32, shape...).Mul(2 * bound).Sub(bound)
}

// Linear is an affine map of the last axis.
type Linear struct {
	Weight *kiln.Var // [out, in]
	Bias   *kiln.Var // [out], or nil

	Scales *kiln.Var `kiln:"weight_scales,buffer"` // nil, unless [Quantize] has made the weight bytes
	LoRA   *LoRA     `kiln:"lora"`                 // nil, or what [AddLoRA] gave it
}

// NewLinear returns a randomly initialised layer with a bias.
func NewLinear(s *kiln.Scope, in, out int) *Linear {
	l := NewLinearNoBias(s, in, out)
	l.Bias = kiln.NewVar(FanInUniform(s, in, out))
	return l
}

// NewLinearNoBias returns a randomly initialised layer without a bias.
func NewLinearNoBias(s *kiln.Scope, in, out int) *Linear {
	return &Linear{Weight: kiln.NewVar(FanInUniform(s, in, out, in))}
}

// DType returns that of the weight, or what it was before it was quantised.
func (l *Linear) DType() kiln.DType { return cmp.Or(l.Scales, l.Weight).DType() }

// isPlainFor reports whether Forward is just a product of floats, given the weight in the scope's precision.
func (l *Linear) isPlainFor(x, weight *kiln.Tensor) bool {
	return l.Bias == nil && l.LoRA == nil && l.Scales == nil && x.DType() == weight.DType() && x.DType().IsFloat() && x.Size() > 0 && weight.Size() > 0
}

// Forward maps x [..., in] to [..., out], in the scope's precision.
func (l *Linear) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	if shape := l.Weight.Shape(); l.Scales == nil && len(shape) == 2 && (x.Rank() == 0 || x.Dim(-1) != shape[1]) {
		panic(kiln.Errorf("nn.Linear", "x has shape %v, but a layer from %d to %d takes [..., %[2]d]", x.Shape(), shape[1], shape[0]))
	}
	x = s.InPrecision(x)
	var y *kiln.Tensor
	switch {
	case l.Scales == nil && l.LoRA == nil && l.Bias != nil:
		return x.MatMulAdd(s.InPrecision(s.Get(l.Weight)).T(), s.InPrecision(s.Get(l.Bias)))
	case l.Scales == nil:
		y = x.MatMul(s.InPrecision(s.Get(l.Weight)).T())
	default:
		y = timesQuantized(x, s.Get(l.Weight), s.Get(l.Scales), cmp.Or(s.Precision(), max(x.DType(), l.DType())))
	}
	if l.LoRA != nil {
		y = y.Add(l.LoRA.Forward(s, x.Cast(y.DType())))
	}
	if l.Bias == nil {
		return y
	}
	return y.Add(s.InPrecision(s.Get(l.Bias)))
}

// Split returns Forward split along its last axis. As nothing needs the whole, a large product of
// 16-bit floats may have a few more columns, so that its rows start where a GPU writes them fastest.
func (l *Linear) Split(s *kiln.Scope, x *kiln.Tensor, sizes ...int) []*kiln.Tensor {
	const alignment, leastRows, leastColumns = 32, 8192, 2048
	if x.Rank() > 0 && x.Size() >= leastRows*x.Dim(-1) {
		x, weight := s.InPrecision(x), s.InPrecision(s.Get(l.Weight))
		if l.isPlainFor(x, weight) && x.DType().Size() == 2 && weight.Dim(0) >= leastColumns && weight.Dim(1) == x.Dim(-1) {
			columns := weight.Dim(0)
			y := x.MatMul(weight.Pad(0, 0, roundUp(columns, alignment)-columns).T())
			return y.Slice(-1, 0, columns).Split(-1, sizes...)
		}
	}
	return l.Forward(s, x).Split(-1, sizes...)
}

// Embedding is a table of vectors.
type Embedding struct {
	Weight  *kiln.Var // [count, width]
	Padding []int     // the ids whose vectors get no gradient

	Scales *kiln.Var `kiln:"weight_scales,buffer"` // nil, unless it is tied to a quantised [Linear]
}

// NewEmbedding returns a table of standard normal values, and zeros for any padding ids.
func NewEmbedding(s *kiln.Scope, count, width int, padding ...int) *Embedding {
	e, weight := &Embedding{Padding: slices.Clone(padding)}, s.Normal(kiln.F32, count, width)
	for _, id := range padding {
		if id < 0 || id >= count {
			panic(kiln.Errorf("nn.NewEmbedding", "the padding id %d is not among the table's %d", id, count))
		}
		weight = kiln.Where(kiln.Arange(kiln.I32, count).Equal(id).ExpandDims(1), 0, weight)
	}
	e.Weight = kiln.NewVar(weight)
	return e
}

// Forward maps integer ids [...] to their vectors [..., width].
func (e *Embedding) Forward(s *kiln.Scope, ids *kiln.Tensor) *kiln.Tensor {
	vectors := s.Get(e.Weight).Take(0, ids)
	if e.Scales != nil {
		vectors = dequantize(vectors, s.Get(e.Scales).Take(0, ids)).Cast(e.Scales.DType())
	}
	for _, id := range e.Padding {
		vectors = kiln.Where(ids.Equal(id).ExpandDims(-1), vectors.StopGradient(), vectors)
	}
	return vectors
}

// MaxPooling is [MaxPool] as a layer.
type MaxPooling Pool

// Forward pools x.
func (p MaxPooling) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return MaxPool(x, Pool(p)) }

// AvgPooling is [AvgPool] as a layer.
type AvgPooling Pool

// Forward pools x.
func (p AvgPooling) Forward(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return AvgPool(x, Pool(p)) }
