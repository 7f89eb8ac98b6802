package kiln

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/errs"
)

// DType is the type of a tensor's elements. Its methods are String, Size,
// IsFloat, IsInteger, IsComplex, Part, the type of its real part, and Computed,
// the type that arithmetic on it is done in.
type DType = dtype.DType

// The element types. An op on two of them gives the later one, except that F16
// with BF16 gives F32, and F64 with C64 gives C128.
const (
	Bool = dtype.Bool
	U8   = dtype.U8
	I32  = dtype.I32
	I64  = dtype.I64
	F16  = dtype.F16
	BF16 = dtype.BF16
	F32  = dtype.F32
	F64  = dtype.F64
	C64  = dtype.C64
	C128 = dtype.C128
)

// longNames turns NumPy's and PyTorch's names for dtypes into Kiln's.
var longNames = strings.NewReplacer("float", "f", "complex", "c", "uint", "u", "int", "i")

// ParseDType returns the type with a name such as "f32", "float32" or "bool".
func ParseDType(name string) (DType, error) {
	for t := Bool; t.Valid(); t++ {
		if t.String() == longNames.Replace(name) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("unknown dtype %q; use f32, f64, bf16, f16, c64, c128, i32, i64, u8 or bool", name)
}

// Element is a Go type that matches a DType. An int is I64, or I32 on a 32-bit processor.
type Element interface {
	bool | uint8 | int32 | int64 | int | float32 | float64 | complex64 | complex128
}

func dtypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case bool:
		return Bool
	case uint8:
		return U8
	case int32:
		return I32
	case int64:
		return I64
	case int:
		if strconv.IntSize == 32 {
			return I32
		}
		return I64
	case float32:
		return F32
	case complex64:
		return C64
	case complex128:
		return C128
	}
	return F64
}

// decode returns the element at the start of data.
func decode(t DType, data []byte) float64 {
	order := binary.LittleEndian
	switch t {
	case I32:
		return float64(int32(order.Uint32(data)))
	case I64:
		return float64(int64(order.Uint64(data)))
	case F16:
		return float64(float16.Frombits(order.Uint16(data)).Float32())
	case BF16:
		return float64(math.Float32frombits(uint32(order.Uint16(data)) << 16))
	case F32:
		return float64(math.Float32frombits(order.Uint32(data)))
	case F64:
		return math.Float64frombits(order.Uint64(data))
	}
	return float64(data[0])
}

// floatOf returns t if it is a float or complex type, and otherwise F32.
func floatOf(t DType) DType {
	if t.Part().IsFloat() {
		return t
	}
	return F32
}

func requireDType(op string, t DType) {
	if !t.Valid() {
		panic(errs.New(op, "%v is not a dtype", t))
	}
}

func requireBool(op string, t *Tensor) {
	if t.given(op).DType() != Bool {
		panic(errs.New(op, "needs a bool tensor, not %s", t.describe()))
	}
}
