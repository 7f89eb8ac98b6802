package kiln_test

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
)

// requireMisuse requires a function written on one line to panic with an error
// of the op, placed at that line, whose message has the phrases.
func requireMisuse(t *testing.T, op string, f func(), phrases ...string) {
	t.Helper()
	_, file, line, _ := runtime.Caller(1)
	err := kiln.Try(f)
	golden.Fails(t, err, phrases...)
	if e, ok := errors.AsType[*kiln.Error](err); ok && (e.Op != op || e.Caller != fmt.Sprint(file, ":", line)) {
		t.Errorf("%q is placed at %s, want %s at line %d", e, e.Caller, op, line)
	}
}

func TestNilTensorsAreMisuse(t *testing.T) {
	x := kiln.Ones(kiln.I32, 2, 2)
	valid := map[reflect.Type]any{reflect.TypeOf(x): x, reflect.TypeFor[kiln.Operand](): x, reflect.TypeFor[kiln.DType](): kiln.F64}
	for method := range reflect.TypeOf(x).Methods() {
		var args []reflect.Value
		for in := range method.Type.Ins() {
			if arg, ok := valid[in]; ok {
				args = append(args, reflect.ValueOf(arg))
			} else if in.Kind() != reflect.Slice {
				args = append(args, reflect.Zero(in))
			}
		}
		for i, arg := range args {
			if arg.Interface() != any(x) || method.Name == "String" || method.Name == "Format" {
				continue
			}
			for _, bad := range []*kiln.Tensor{nil, {}} {
				t.Run(fmt.Sprint(method.Name, " ", i), func(t *testing.T) {
					args := slices.Clone(args)
					args[i] = reflect.ValueOf(bad)
					golden.Fails(t, kiln.Try(func() { method.Func.Call(args) }), "nil")
				})
			}
		}
	}
	requireMisuse(t, "add", func() { x.Add((*kiln.Tensor)(nil)) }, "nil")
	requireMisuse(t, "where", func() { kiln.Where(nil, x, x) }, "nil")
	requireMisuse(t, "concat", func() { kiln.Concat(0, x, nil) }, "nil")
	requireMisuse(t, "stack", func() { kiln.Stack(0, nil, x) }, "nil")
	requireMisuse(t, "read", func() { kiln.Values[float32](nil) }, "nil")
	golden.Fails(t, kiln.Eval(new(kiln.Tensor)), "not made by Kiln")
	requireMisuse(t, "normal", func() { new(kiln.Scope).Normal(kiln.F32) }, "NewScope")
}

func TestBadAxesAreMisuse(t *testing.T) {
	x, i := kiln.Ones(kiln.F32, 2, 3), kiln.Zeros(kiln.I32, 1, 1)
	for _, axis := range []int{3, -4, math.MaxInt, math.MinInt} {
		words := []string{fmt.Sprint("axis ", axis), "f32[2 3]"}
		requireMisuse(t, "expanddims", func() { x.ExpandDims(axis) }, words...)
		requireMisuse(t, "squeeze", func() { x.Squeeze(axis) }, words...)
		requireMisuse(t, "permute", func() { x.Permute(0, axis) }, words...)
		requireMisuse(t, "swapaxes", func() { x.SwapAxes(0, axis) }, words...)
		requireMisuse(t, "slice", func() { x.Slice(axis, 0, 1) }, words...)
		requireMisuse(t, "index", func() { x.Index(axis, 0) }, words...)
		requireMisuse(t, "split", func() { x.Split(axis, 1, 1) }, words...)
		requireMisuse(t, "flip", func() { x.Flip(axis) }, words...)
		requireMisuse(t, "pad", func() { x.Pad(axis, 1, 1) }, words...)
		requireMisuse(t, "concat", func() { kiln.Concat(axis, x, x) }, words...)
		requireMisuse(t, "stack", func() { kiln.Stack(axis, x, x) }, words...)
		requireMisuse(t, "sum", func() { x.Sum(axis) }, words...)
		requireMisuse(t, "mean", func() { x.Mean(axis) }, words...)
		requireMisuse(t, "min", func() { x.Min(axis) }, words...)
		requireMisuse(t, "any", func() { x.Any(axis) }, words...)
		requireMisuse(t, "argmax", func() { x.ArgMax(axis) }, words...)
		requireMisuse(t, "cumsum", func() { x.CumSum(axis) }, words...)
		requireMisuse(t, "softmax", func() { x.Softmax(axis) }, words...)
		requireMisuse(t, "take", func() { x.Take(axis, i) }, words...)
		requireMisuse(t, "scatteradd", func() { x.ScatterAdd(axis, i, x) }, words...)
	}
	requireMisuse(t, "sum", func() { x.Sum(1, -1) }, "[1 -1]", "twice")
	requireMisuse(t, "sum", func() { x.Sum().Sum(0) }, "f32[]")
	requireMisuse(t, "permute", func() { x.Permute(1) }, "[1]", "f32[2 3]")
	requireMisuse(t, "transpose", func() { x.Reshape(6).T() }, "f32[6]")
}

func TestBadShapesAreMisuse(t *testing.T) {
	x, y, empty := kiln.Ones(kiln.F32, 2, 3), kiln.Ones(kiln.F32, 4), kiln.Ones(kiln.F32, 0, 3)
	i, both := kiln.Zeros(kiln.I32, 4), []string{"f32[2 3]", "f32[4]"}
	requireMisuse(t, "add", func() { x.Add(y) }, both...)
	requireMisuse(t, "less", func() { x.Less(y) }, both...)
	requireMisuse(t, "muladd", func() { x.MulAdd(1, y) }, both...)
	requireMisuse(t, "clip", func() { x.Clip(0, y) }, both...)
	requireMisuse(t, "where", func() { kiln.Where(kiln.Ones(kiln.Bool), x, y) }, both...)
	requireMisuse(t, "matmul", func() { x.MatMul(y) }, both...)
	requireMisuse(t, "matmul", func() { x.MatMul(x.Sum()) }, "f32[2 3]", "f32[]")
	requireMisuse(t, "matmul", func() { x.BroadcastTo(4, 2, 3).MatMul(kiln.Ones(kiln.F32, 5, 3, 2)) }, "f32[4 2 3]", "f32[5 3 2]")
	requireMisuse(t, "concat", func() { kiln.Concat(0, x, y) }, both...)
	requireMisuse(t, "concat", func() { kiln.Concat(0) }, "at least one")
	requireMisuse(t, "stack", func() { kiln.Stack(0, x, y) }, both...)
	requireMisuse(t, "stack", func() { kiln.Stack(0) }, "at least one")
	requireMisuse(t, "reshape", func() { x.Reshape(4, -1) }, "f32[2 3]", "[4 -1]")
	requireMisuse(t, "reshape", func() { x.Reshape(-1, -1) }, "f32[2 3]", "[-1 -1]")
	requireMisuse(t, "reshape", func() { x.Reshape(-2, -3) }, "f32[2 3]", "[-2 -3]")
	requireMisuse(t, "reshape", func() { empty.Reshape(0, -1) }, "f32[0 3]", "[0 -1]")
	requireMisuse(t, "squeeze", func() { x.Squeeze(0) }, "f32[2 3]")
	requireMisuse(t, "broadcast", func() { x.BroadcastTo(3) }, "f32[2 3]", "[3]")
	requireMisuse(t, "slice", func() { x.Slice(1, 2, 1) }, "2:1", "f32[2 3]")
	requireMisuse(t, "slice", func() { x.Slice(1, math.MinInt, math.MaxInt) }, "f32[2 3]")
	requireMisuse(t, "index", func() { empty.Index(0, 0) }, "f32[0 3]")
	requireMisuse(t, "split", func() { x.Split(1, 4, -1) }, "[4 -1]", "f32[2 3]")
	requireMisuse(t, "split", func() { x.Split(1, math.MaxInt, math.MaxInt, 5) }, "f32[2 3]")
	requireMisuse(t, "pad", func() { x.Pad(0, -1, 0) }, "f32[2 3]", "-1")
	requireMisuse(t, "max", func() { empty.Max() }, "f32[0 3]")
	requireMisuse(t, "argmax", func() { empty.ArgMax(0) }, "f32[0 3]")
	requireMisuse(t, "takealong", func() { x.TakeAlong(0, i) }, "i32[4]", "f32[2 3]")
	requireMisuse(t, "indexadd", func() { x.IndexAdd(0, i, y) }, "f32[4]", "[4 3]")
	requireMisuse(t, "item", func() { x.Item() }, "f32[2 3]")
	requireMisuse(t, "from slice", func() { kiln.FromSlice([]int32{1, 2, 3}, 2, 2) }, "i32[2 2]", "3")
	requireMisuse(t, "from bytes", func() { kiln.FromBytes(kiln.F32, make([]byte, 6), 1) }, "f32[1]", "1.5")
	requireMisuse(t, "zeros", func() { kiln.Zeros(kiln.F32, 2, -1) }, "[2 -1]")
	requireMisuse(t, "arange", func() { kiln.Arange(kiln.F32, -1) }, "[-1]")
	requireMisuse(t, "normal", func() { kiln.NewScope(1).Normal(kiln.F32, -1) }, "[-1]")
}

func TestVastShapesAreMisuse(t *testing.T) {
	const limit = "2^48"
	column, empty := kiln.Ones(kiln.F32, 1<<32, 1), kiln.Ones(kiln.F32, 0)
	requireMisuse(t, "ones", func() { kiln.Ones(kiln.F32, 1<<32, 1<<32) }, limit)
	requireMisuse(t, "from slice", func() { kiln.FromSlice([]float32{}, 1<<32, 1<<32) }, limit)
	requireMisuse(t, "reshape", func() { empty.Reshape(1<<32, 1<<32) }, "[4294967296 4294967296]")
	requireMisuse(t, "broadcast", func() { column.BroadcastTo(1<<32, 1<<32) }, limit)
	requireMisuse(t, "mul", func() { column.Mul(column.T()) }, limit)
	requireMisuse(t, "matmul", func() { column.MatMul(column.T()) }, limit)
	requireMisuse(t, "pad", func() { column.Pad(0, math.MaxInt, math.MaxInt) }, limit)
	golden.Fails(t, kiln.Eval(kiln.Ones(kiln.F64, 1<<48)), "out of memory")
}

func TestBadTypesAreMisuse(t *testing.T) {
	x, i, b := kiln.Ones(kiln.F32, 2), kiln.Ones(kiln.I32, 2), kiln.Ones(kiln.Bool, 2)
	requireMisuse(t, "add", func() { x.Add("1") }, "string")
	requireMisuse(t, "add", func() { x.Add(nil) }, "nil")
	requireMisuse(t, "pow", func() { x.Pow([]float32{2}) }, "[]float32")
	requireMisuse(t, "mul", func() { x.Mul("1") }, "string")
	requireMisuse(t, "add", func() { b.Add(b) }, "bool")
	requireMisuse(t, "matmul", func() { b.MatMul(b) }, "bool")
	requireMisuse(t, "add", func() { i.Add(1 << 40) }, "1099511627776", "i32")
	requireMisuse(t, "add", func() { i.Cast(kiln.I64).Add(uint64(1) << 63) }, "i64")
	requireMisuse(t, "mod", func() { x.Mod(2) }, "f32")
	requireMisuse(t, "and", func() { x.And(b) }, "f32")
	requireMisuse(t, "not", func() { i.Not() }, "i32[2]")
	requireMisuse(t, "where", func() { kiln.Where(x, 1, 0) }, "f32[2]")
	requireMisuse(t, "take", func() { x.Take(0, x) }, "f32[2]")
	requireMisuse(t, "cast", func() { x.Cast(99) }, "dtype(99)")
	requireMisuse(t, "zeros", func() { kiln.Zeros(0) }, "dtype(0)")
	requireMisuse(t, "full", func() { kiln.Full(kiln.U8, 256) }, "256", "u8")
	requireMisuse(t, "scalar", func() { kiln.Scalar(kiln.I64, nan) }, "NaN", "i64")
	requireMisuse(t, "uniform", func() { kiln.NewScope(1).Uniform(kiln.I32) }, "i32")
	requireMisuse(t, "integers", func() { kiln.NewScope(1).Integers(0) }, "not 0")
}

func TestMisuseOfComposites(t *testing.T) {
	x, mask := kiln.Ones(kiln.F32, 2, 3), kiln.Ones(kiln.Bool, 2)
	requireMisuse(t, "topk", func() { x.TopK(1, 4) }, "f32[2 3]", "4 elements")
	requireMisuse(t, "sort", func() { kiln.Ones(kiln.F32, 1<<30).Sort(0, kiln.Ascending) }, "2^29")
	requireMisuse(t, "median", func() { x.Slice(1, 0, 0).Median(1) }, "no elements")
	requireMisuse(t, "quantile", func() { x.Quantile(0, 50) }, "50")
	requireMisuse(t, "searchsorted", func() { x.SearchSorted(x.T()) }, "f32[3 2]")
	requireMisuse(t, "slicestep", func() { x.SliceStep(1, 0, 3, 0) }, "0:3:0")
	requireMisuse(t, "slicestep", func() { x.SliceStep(1, 3, 0, -1) }, "3:0:-1")
	requireMisuse(t, "unfold", func() { x.Unfold(1, 4, 1) }, "size 4")
	requireMisuse(t, "flatten", func() { x.Flatten(1, 0) }, "comes after")
	requireMisuse(t, "unflatten", func() { x.Unflatten(1, 2, -1) }, "[2 -1]")
	requireMisuse(t, "chunk", func() { x.Chunk(0, 0) }, "0 parts")
	requireMisuse(t, "tile", func() { x.Tile(-1) }, "-1 times")
	requireMisuse(t, "pad", func() { x.PadWith(1, 3, 0, kiln.Reflect) }, "too short")
	requireMisuse(t, "tril", func() { mask.Tril(0) }, "bool[2]")
	requireMisuse(t, "norm", func() { x.Norm(-1) }, "negative")
	requireMisuse(t, "glu", func() { x.GLU(1) }, "in half")
	requireMisuse(t, "maskedfill", func() { x.MaskedFill(mask, 0) }, "bool[2]", "f32[2 3]")
	requireMisuse(t, "linspace", func() { kiln.Linspace(kiln.I32, 0, 1, 2) }, "i32")
	requireMisuse(t, "jvp", func() { kiln.JVP(nil, []*kiln.Tensor{x}, []*kiln.Tensor{x.T()}) }, "tangent is f32[3 2]")
	golden.Fails(t, kiln.Eval(kiln.Arange(kiln.I32, 4).OneHot(3)), "out of range for 3 classes")

	positives := kiln.Compile(func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.MaskedSelect(x.Greater(0)) })
	golden.Fails(t, kiln.Try(func() { positives(kiln.NewScope(0), x) }), "maskedselect", "cannot be compiled")
}

func TestNilScopesAreMisuse(t *testing.T) {
	v := kiln.NewVar(kiln.Zeros(kiln.F32))
	for _, s := range []*kiln.Scope{nil, {}} {
		for _, use := range []func(){
			func() { s.Get(v) }, func() { s.Set(v, v.Value()) }, func() { s.Update(func(*kiln.Scope) {}) }, func() { s.On(nil) },
			func() { s.Training() }, func() { s.WithTraining(true) }, func() { s.InPrecision(v.Value()) }, func() { s.WithPrecision(kiln.F16) },
		} {
			requireError(t, use, "the scope is nil")
		}
	}
}

func TestNilFunctionsAreMisuse(t *testing.T) {
	s := kiln.NewScope(0)
	requireMisuse(t, "grad", func() { kiln.Grad(nil) }, "the function is nil")
	requireMisuse(t, "grad", func() { kiln.VJP(nil, nil, nil) }, "the function is nil")
	requireMisuse(t, "jvp", func() { kiln.JVP(nil, nil, nil) }, "the function is nil")
	requireMisuse(t, "grad", func() { s.Grad(nil, nil) }, "the function is nil")
	requireMisuse(t, "update", func() { s.Update(nil) }, "the function is nil")
	requireMisuse(t, "checkpoint", func() { kiln.Checkpoint(nil) }, "the function is nil")
	requireMisuse(t, "compile", func() { kiln.Compile[func(*kiln.Scope) *kiln.Tensor](nil) }, "the function is nil")
	golden.Fails(t, kiln.CheckGradients(1, nil), "the function is nil")
}

func TestALossOfNoVariableIsMisuse(t *testing.T) {
	s, w := kiln.NewScope(0), kiln.NewVar(kiln.Ones(kiln.F32))
	early := s.Get(w).Square()
	for _, loss := range []func(*kiln.Scope) *kiln.Tensor{
		func(*kiln.Scope) *kiln.Tensor { return early },
		func(*kiln.Scope) *kiln.Tensor { return w.Value().Square() },
		func(*kiln.Scope) *kiln.Tensor { return kiln.NewScope(1).Get(w).Square() },
	} {
		requireMisuse(t, "grad", func() { s.Grad([]*kiln.Var{w}, loss) }, "depends on none of the variables")
	}
}
