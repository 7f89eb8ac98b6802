package kiln

import (
	"math"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/plan"
	"github.com/kiln/kiln/kernel"
)

// FromSlice returns a tensor with a copy of data, in row-major order. With no
// shape, it has one axis.
func FromSlice[T Element](data []T, shape ...int) *Tensor {
	if shape == nil {
		shape = []int{len(data)}
	}
	return fromBytes("from slice", dtypeOf[T](), bytesOf(data), shape)
}

// FromBytes returns a tensor with a copy of data, which holds little-endian
// elements in row-major order. With no shape, it is a scalar.
func FromBytes(t DType, data []byte, shape ...int) *Tensor {
	requireDType("from bytes", t)
	result := fromBytes("from bytes", t, data, shape)
	if t == Bool {
		truths := result.n.Memory().Bytes()
		for i, b := range data {
			truths[i] = min(b, 1)
		}
	}
	return result
}

func fromBytes(op string, t DType, data []byte, shape []int) *Tensor {
	requireShape(op, shape)
	if size := graph.Size(shape); size*t.Size() != len(data) {
		panic(errs.New(op, "%v%v has %d elements, but the data has %g", t, slices.Clone(shape), size, float64(len(data))/float64(t.Size())))
	}
	n := graph.Leaf(nil, t, slices.Clone(shape), nil)
	memory, err := plan.Alloc(deviceOf(n), n)
	must(err)
	if t.IsComplex() {
		transposeBytes(memory.Bytes(), data, graph.Size(shape), 2, t.Part().Size())
	} else {
		copy(memory.Bytes(), data)
	}
	n.Settle(memory)
	return tensorOf(n)
}

func bytesOf[T Element](data []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*dtypeOf[T]().Size())
}

// Scalar returns a tensor with no axes. Its value is passed to kernels when
// they run, so a new value never means a new kernel.
func Scalar(t DType, value float64) *Tensor { return scalar("scalar", t, value) }

func scalar(op string, t DType, value float64) *Tensor {
	requireDType(op, t)
	switch {
	case t == Bool:
		return Scalar(F64, value).Cast(Bool)
	case t.IsInteger() && !(value >= math.MinInt64 && value < 1<<63), t == U8 && !(value > -1 && value < 256):
		panic(errs.New(op, "%v does not fit in %v", value, t))
	case t.IsComplex():
		return Scalar(t.Part(), value).Cast(t)
	case t != t.Computed():
		return Scalar(t.Computed(), value).Cast(t)
	case t == F32:
		return scalarOf(t, uint64(math.Float32bits(float32(value))))
	case t == F64:
		return scalarOf(t, math.Float64bits(value))
	}
	return integerScalar(op, t, int64(value))
}

func integerScalar(op string, t DType, value int64) *Tensor {
	if t == I32 && value != int64(int32(value)) || t == U8 && value != int64(uint8(value)) {
		panic(errs.New(op, "%d does not fit in %v", value, t))
	}
	return scalarOf(t.Computed(), uint64(value))
}

func scalarOf(t DType, bits uint64) *Tensor {
	return tensorOf(graph.New(&graph.Op{Name: "scalar", Kind: graph.Scalar, Bits: bits}, t, nil))
}

// Full returns a tensor whose elements all have one value.
func Full(t DType, value float64, shape ...int) *Tensor { return full("full", t, value, shape) }

func full(op string, t DType, value float64, shape []int) *Tensor {
	requireShape(op, shape)
	return scalar(op, t, value).BroadcastTo(shape...)
}

// Zeros returns a tensor of zeros.
func Zeros(t DType, shape ...int) *Tensor { return full("zeros", t, 0, shape) }

// Ones returns a tensor of ones.
func Ones(t DType, shape ...int) *Tensor { return full("ones", t, 1, shape) }

// zerosLike returns zeros of t's type, on its device.
func zerosLike(t *Tensor) *Tensor { return Zeros(t.DType(), t.shape()...).placed(t.n.Device) }

// Arange returns 0, 1, ..., n-1.
func Arange(t DType, n int) *Tensor {
	requireDType("arange", t)
	return record(&graph.Op{
		Name: "arange", Kind: graph.Indexed,
		Element: func(_ *kernel.Builder, _ []*kernel.Buffer, at kernel.Index) kernel.Value { return at[0] },
	}, t, []int{n})
}

// Linspace returns n evenly spaced floats, of which from and to are the first and last.
func Linspace(t DType, from, to float64, n int) *Tensor {
	if requireShape("linspace", []int{n}); !t.Valid() || !t.IsFloat() {
		panic(errs.New("linspace", "needs a float dtype, not %v", t))
	}
	// Each half is measured from its own end, so that both ends are exact.
	wide := t.Computed()
	return pointwise("linspace", t, func(_ *kernel.Builder, x []kernel.Value) kernel.Value {
		i, last, step := x[0], x[1], x[2]
		return i.LessEqual(last.Mul(0.5)).Select(i.MulAdd(step, x[3]), i.Sub(last).MulAdd(step, x[4]))
	}, nil, Arange(wide, n), Scalar(wide, float64(n-1)), Scalar(wide, (to-from)/float64(max(n-1, 1))), Scalar(wide, from), Scalar(wide, to))
}

// Eye returns a matrix with ones on its diagonal and zeros elsewhere.
func Eye(t DType, rows, columns int) *Tensor {
	requireDType("eye", t)
	requireShape("eye", []int{rows, columns})
	return diagonals(rows, columns).Equal(0).Cast(t)
}
