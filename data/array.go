package data

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/ints"
)

// An Example is one row of a batch. Each of its arrays goes into one of the batch's tensors.
type Example []Array

// An Array is a small tensor in Go's memory, which costs next to nothing to make.
type Array struct {
	dtype kiln.DType
	shape []int
	bytes []byte
}

// ArrayOf returns an array that shares the values, in row-major order. With no shape, it has one axis.
func ArrayOf[T kiln.Element](values []T, shape ...int) Array {
	if shape == nil {
		shape = []int{len(values)}
	}
	if slices.ContainsFunc(shape, func(extent int) bool { return extent < 0 }) || ints.Product(shape) != len(values) {
		panic(kiln.Errorf("array", "%d values cannot have the shape %v", len(values), shape))
	}
	return Array{dtypeOf[T](), shape, bytesOf(values)}
}

// Scalar returns an array with no axes, such as a label.
func Scalar[T kiln.Element](value T) Array {
	return Array{dtypeOf[T](), nil, bytesOf([]T{value})}
}

// Values returns a copy of an array's elements, whose type must be T.
func Values[T kiln.Element](a Array) []T {
	if want := dtypeOf[T](); a.dtype != want {
		panic(kiln.Errorf("values", "the array is %v, not %v", a, want))
	}
	values := make([]T, ints.Product(a.shape))
	copy(bytesOf(values), a.bytes)
	return values
}

// Shape returns the extent of each axis.
func (a Array) Shape() []int { return slices.Clone(a.shape) }

// String returns the dtype and shape, as in f32[3 4].
func (a Array) String() string { return fmt.Sprintf("%v%v", a.dtype, a.shape) }

var dtypes = [...]kiln.DType{
	reflect.Bool: kiln.Bool, reflect.Uint8: kiln.U8, reflect.Int32: kiln.I32, reflect.Int64: kiln.I64, reflect.Int: kiln.I64,
	reflect.Float32: kiln.F32, reflect.Float64: kiln.F64, reflect.Complex64: kiln.C64, reflect.Complex128: kiln.C128,
}

func dtypeOf[T kiln.Element]() kiln.DType {
	t := reflect.TypeFor[T]()
	if t.Kind() == reflect.Int && t.Bits() == 32 {
		return kiln.I32
	}
	return dtypes[t.Kind()]
}

func bytesOf[T kiln.Element](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*dtypeOf[T]().Size())
}

// Tensors returns the dataset whose example i holds row i of each tensor.
func Tensors(tensors ...*kiln.Tensor) Dataset[Example] {
	arrays, about := make([]Array, len(tensors)), facts{}
	for i, t := range tensors {
		switch {
		case t == nil || t.Rank() == 0:
			panic(kiln.Errorf("dataset", "tensor %d is nil or a scalar, and so has no rows", i))
		case t.Dim(0) != tensors[0].Dim(0):
			panic(kiln.Errorf("dataset", "the shapes %v and %v differ in their number of rows", tensors[0].Shape(), t.Shape()))
		}
		arrays[i] = Array{t.DType(), t.Shape(), t.Bytes()}
		about[fmt.Sprint("tensor ", i)] = fmt.Sprint(arrays[i], ", ", checksumOf(arrays[i].bytes))
	}
	return rowsOf(about, arrays...)
}

func rowsOf(about facts, arrays ...Array) Dataset[Example] {
	if len(arrays) == 0 {
		return Dataset[Example]{}
	}
	count := arrays[0].shape[0]
	return Dataset[Example]{count, func(i int) (Example, error) {
		example := make(Example, len(arrays))
		for j, a := range arrays {
			size := len(a.bytes) / count
			example[j] = Array{a.dtype, a.shape[1:], a.bytes[i*size:][:size]}
		}
		return example, nil
	}, known(about)}
}

func (e Example) isLike(other Example) bool {
	return slices.EqualFunc(e, other, func(a, b Array) bool { return a.dtype == b.dtype && slices.Equal(a.shape, b.shape) })
}

// stack joins examples that are alike along a new first axis.
func stack(examples []Example) (tensors []*kiln.Tensor, err error) {
	err = kiln.Try(func() {
		for i, first := range examples[0] {
			joined := make([]byte, 0, len(examples)*len(first.bytes))
			for _, example := range examples {
				joined = append(joined, example[i].bytes...)
			}
			tensors = append(tensors, kiln.FromBytes(first.dtype, joined, append([]int{len(examples)}, first.shape...)...))
		}
	})
	return tensors, err
}
