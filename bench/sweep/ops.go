package main

import "github.com/kiln/kiln"

type tensor = *kiln.Tensor

// ops has a row for each op of the root package. What follows a slash names a variant.
var ops = map[string]function{
	"Add":          binary(func(x, y tensor) tensor { return x.Add(y) }),
	"Sub":          binary(func(x, y tensor) tensor { return x.Sub(y) }),
	"Mul":          binary(func(x, y tensor) tensor { return x.Mul(y) }),
	"Div":          binary(func(x, y tensor) tensor { return x.Div(y) }),
	"Maximum":      binary(func(x, y tensor) tensor { return x.Maximum(y) }),
	"Minimum":      binary(func(x, y tensor) tensor { return x.Minimum(y) }),
	"Mul/number":   unary(func(x tensor) tensor { return x.Mul(0.3) }),
	"MulAdd":       ternary(func(x, y, z tensor) tensor { return x.MulAdd(y, z) }),
	"Lerp":         ternary(func(x, y, z tensor) tensor { return x.Lerp(y, z) }),
	"Neg":          unary(tensor.Neg),
	"Abs":          unary(tensor.Abs),
	"Sign":         unary(tensor.Sign),
	"Square":       unary(tensor.Square),
	"Floor":        unary(tensor.Floor),
	"Ceil":         unary(tensor.Ceil),
	"Trunc":        unary(tensor.Trunc),
	"Round":        unary(tensor.Round),
	"Reciprocal":   unary(tensor.Reciprocal),
	"Clip":         unary(func(x tensor) tensor { return x.Clip(-1, 1) }),
	"FloorDiv":     binary(func(x, y tensor) tensor { return x.FloorDiv(y) }),
	"Mod":          binary(func(x, y tensor) tensor { return x.Mod(y) }),
	"Cast":         unary(func(x tensor) tensor { return x.Cast(otherFloat(x)) }),
	"Cast/integer": unary(func(x tensor) tensor { return x.Cast(kiln.I32) }),

	"Exp":        unary(tensor.Exp),
	"Expm1":      unary(tensor.Expm1),
	"Erf":        unary(tensor.Erf),
	"Sin":        unary(tensor.Sin),
	"Cos":        unary(tensor.Cos),
	"Tan":        unary(tensor.Tan),
	"Sinh":       unary(tensor.Sinh),
	"Cosh":       unary(tensor.Cosh),
	"Tanh":       unary(tensor.Tanh),
	"Atan":       unary(tensor.Atan),
	"Sqrt":       unary(tensor.Sqrt),
	"Rsqrt":      unary(tensor.Rsqrt),
	"Log":        unary(tensor.Log),
	"Log1p":      unary(tensor.Log1p),
	"Log2":       unary(tensor.Log2),
	"Log10":      unary(tensor.Log10),
	"Asin":       unary(tensor.Asin),
	"Acos":       unary(tensor.Acos),
	"Atan2":      binary(func(x, y tensor) tensor { return x.Atan2(y) }),
	"LogAddExp":  binary(func(x, y tensor) tensor { return x.LogAddExp(y) }),
	"Pow":        binary(func(x, y tensor) tensor { return x.Pow(y) }),
	"Pow/cube":   unary(func(x tensor) tensor { return x.Pow(3) }),
	"Pow/number": unary(func(x tensor) tensor { return x.Pow(1.7) }),

	"Sigmoid":     unary(tensor.Sigmoid),
	"LogSigmoid":  unary(tensor.LogSigmoid),
	"Softplus":    unary(tensor.Softplus),
	"Softsign":    unary(tensor.Softsign),
	"SiLU":        unary(tensor.SiLU),
	"Mish":        unary(tensor.Mish),
	"GELU":        unary(tensor.GELU),
	"ReLU":        unary(tensor.ReLU),
	"ReLU6":       unary(tensor.ReLU6),
	"SELU":        unary(tensor.SELU),
	"HardSigmoid": unary(tensor.HardSigmoid),
	"HardSwish":   unary(tensor.HardSwish),
	"GELUTanh":    unary(tensor.GELUTanh),
	"LeakyReLU":   unary(func(x tensor) tensor { return x.LeakyReLU(0.01) }),
	"ELU":         unary(func(x tensor) tensor { return x.ELU(1) }),
	"GLU":         unary(func(x tensor) tensor { return x.GLU(1) }),

	"Equal":        binary(func(x, y tensor) tensor { return x.Equal(y) }),
	"NotEqual":     binary(func(x, y tensor) tensor { return x.NotEqual(y) }),
	"Less":         binary(func(x, y tensor) tensor { return x.Less(y) }),
	"LessEqual":    binary(func(x, y tensor) tensor { return x.LessEqual(y) }),
	"Greater":      binary(func(x, y tensor) tensor { return x.Greater(y) }),
	"GreaterEqual": binary(func(x, y tensor) tensor { return x.GreaterEqual(y) }),
	"IsNaN":        unary(tensor.IsNaN),
	"IsInf":        unary(tensor.IsInf),
	"IsFinite":     unary(tensor.IsFinite),
	"IsClose":      binary(func(x, y tensor) tensor { return x.IsClose(y, 1e-5, 1e-8) }),
	"And":          binary(func(x, y tensor) tensor { return x.And(y) }),
	"Or":           binary(func(x, y tensor) tensor { return x.Or(y) }),
	"Xor":          binary(func(x, y tensor) tensor { return x.Xor(y) }),
	"Not":          unary(tensor.Not),
	"Where":        ternary(func(x, y, z tensor) tensor { return kiln.Where(z, x, y) }),
	"MaskedFill":   binary(func(x, y tensor) tensor { return x.MaskedFill(y, 2) }),
	"NaNToNum":     unary(func(x tensor) tensor { return x.NaNToNum(0, 9, -9) }),
	"Tril":         unary(func(x tensor) tensor { return x.Tril(0) }),
	"Triu":         unary(func(x tensor) tensor { return x.Triu(0) }),

	"Sum":              unary(func(x tensor) tensor { return x.Sum(1) }),
	"Sum/first":        unary(func(x tensor) tensor { return x.Sum(0) }),
	"Sum/all":          unary(func(x tensor) tensor { return x.Sum() }),
	"Mean":             unary(func(x tensor) tensor { return x.Mean(1) }),
	"Mean/first":       unary(func(x tensor) tensor { return x.Mean(0) }),
	"Prod":             unary(func(x tensor) tensor { return x.Prod(1) }),
	"Prod/first":       unary(func(x tensor) tensor { return x.Prod(0) }),
	"Max":              unary(func(x tensor) tensor { return x.Max(1) }),
	"Max/first":        unary(func(x tensor) tensor { return x.Max(0) }),
	"Max/all":          unary(func(x tensor) tensor { return x.Max() }),
	"Min":              unary(func(x tensor) tensor { return x.Min(1) }),
	"ArgMax":           unary(func(x tensor) tensor { return x.ArgMax(1) }),
	"ArgMax/first":     unary(func(x tensor) tensor { return x.ArgMax(0) }),
	"ArgMin":           unary(func(x tensor) tensor { return x.ArgMin(1) }),
	"Any":              unary(func(x tensor) tensor { return x.Any(1) }),
	"Any/first":        unary(func(x tensor) tensor { return x.Any(0) }),
	"All":              unary(func(x tensor) tensor { return x.All(1) }),
	"Var":              unary(func(x tensor) tensor { return x.Var(kiln.Sample, 1) }),
	"Var/first":        unary(func(x tensor) tensor { return x.Var(kiln.Sample, 0) }),
	"Std":              unary(func(x tensor) tensor { return x.Std(kiln.Sample, 1) }),
	"Norm":             unary(func(x tensor) tensor { return x.Norm(2, 1) }),
	"Norm/all":         unary(func(x tensor) tensor { return x.Norm(2) }),
	"Normalize":        unary(func(x tensor) tensor { return x.Normalize(1) }),
	"CosineSimilarity": binary(func(x, y tensor) tensor { return x.CosineSimilarity(y, 1) }),
	"LogSumExp":        unary(func(x tensor) tensor { return x.LogSumExp(1) }),
	"Softmax":          unary(func(x tensor) tensor { return x.Softmax(1) }),
	"Softmax/first":    unary(func(x tensor) tensor { return x.Softmax(0) }),
	"LogSoftmax":       unary(func(x tensor) tensor { return x.LogSoftmax(1) }),
	"LogSoftmax/first": unary(func(x tensor) tensor { return x.LogSoftmax(0) }),
	"CumSum":           unary(func(x tensor) tensor { return x.CumSum(1) }),
	"CumSum/first":     unary(func(x tensor) tensor { return x.CumSum(0) }),
	"CumProd":          unary(func(x tensor) tensor { return x.CumProd(1) }),
	"CumProd/first":    unary(func(x tensor) tensor { return x.CumProd(0) }),
	"Trace":            unary(tensor.Trace),

	"Sort":         unary(func(x tensor) tensor { return first(x.Sort(1, kiln.Ascending)) }),
	"Sort/first":   unary(func(x tensor) tensor { return first(x.Sort(0, kiln.Ascending)) }),
	"ArgSort":      unary(func(x tensor) tensor { return x.ArgSort(1, kiln.Ascending) }),
	"TopK":         unary(func(x tensor) tensor { return first(x.TopK(1, min(8, x.Dim(1)/2))) }),
	"BottomK":      unary(func(x tensor) tensor { return first(x.BottomK(1, min(8, x.Dim(1)/2))) }),
	"Median":       unary(func(x tensor) tensor { return x.Median(1) }),
	"Quantile":     unary(func(x tensor) tensor { return x.Quantile(1, 0.3) }),
	"SearchSorted": binary(func(x, y tensor) tensor { return x.SearchSorted(y) }),

	"Take":            binary(func(x, y tensor) tensor { return x.Take(1, y) }),
	"Take/first":      binary(func(x, y tensor) tensor { return x.Take(0, y) }),
	"TakeAlong":       binary(func(x, y tensor) tensor { return x.TakeAlong(1, y) }),
	"TakeAlong/first": binary(func(x, y tensor) tensor { return x.TakeAlong(0, y) }),
	"IndexAdd":        ternary(func(x, y, z tensor) tensor { return x.IndexAdd(0, z, y) }),
	"IndexCopy":       ternary(func(x, y, z tensor) tensor { return x.IndexCopy(0, z, y) }),
	"ScatterAdd":      ternary(func(x, y, z tensor) tensor { return x.ScatterAdd(1, z, y) }),
	"Scatter":         ternary(func(x, y, z tensor) tensor { return x.Scatter(1, z, y) }),
	"Put":             ternary(func(x, y, z tensor) tensor { return x.Put(0, z, y) }),
	"MaskedSelect":    binary(func(x, y tensor) tensor { return x.MaskedSelect(y) }),
	"NonZero":         unary(tensor.NonZero),
	"OneHot":          unary(func(x tensor) tensor { return x.OneHot(16) }),

	"Reshape":      unary(func(x tensor) tensor { return x.Reshape(x.Dim(1), -1) }),
	"Flatten":      unary(func(x tensor) tensor { return x.Flatten(0, 1) }),
	"Unflatten":    unary(func(x tensor) tensor { return x.Unflatten(1, 1, -1) }),
	"ExpandDims":   unary(func(x tensor) tensor { return x.ExpandDims(1) }),
	"Squeeze":      unary(func(x tensor) tensor { return x.Squeeze(0) }),
	"T":            unary(tensor.T),
	"Permute":      unary(func(x tensor) tensor { return x.Permute(2, 0, 1) }),
	"SwapAxes":     unary(func(x tensor) tensor { return x.SwapAxes(0, 1) }),
	"MoveAxis":     unary(func(x tensor) tensor { return x.MoveAxis(0, 2) }),
	"BroadcastTo":  unary(func(x tensor) tensor { return x.BroadcastTo(2, x.Dim(0), x.Dim(1)) }),
	"Slice":        unary(func(x tensor) tensor { return x.Slice(1, 1, x.Dim(1)) }),
	"SliceStep":    unary(func(x tensor) tensor { return x.SliceStep(1, 0, x.Dim(1), 2) }),
	"Index":        unary(func(x tensor) tensor { return x.Index(1, 1) }),
	"Split":        func(_ *kiln.Scope, in ...tensor) []tensor { return in[0].Split(1, 1, in[0].Dim(1)-1) },
	"Chunk":        func(_ *kiln.Scope, in ...tensor) []tensor { return in[0].Chunk(1, 3) },
	"Unbind":       func(_ *kiln.Scope, in ...tensor) []tensor { return in[0].Unbind(1) },
	"Flip":         unary(func(x tensor) tensor { return x.Flip(1) }),
	"Roll":         unary(func(x tensor) tensor { return x.Roll(1, 1) }),
	"Diff":         unary(func(x tensor) tensor { return x.Diff(1) }),
	"Repeat":       unary(func(x tensor) tensor { return x.Repeat(1, 2) }),
	"Tile":         unary(func(x tensor) tensor { return x.Tile(1, 2) }),
	"Unfold":       unary(func(x tensor) tensor { return x.Unfold(1, 3, 2) }),
	"Concat":       binary(func(x, y tensor) tensor { return kiln.Concat(1, x, y) }),
	"Concat/first": binary(func(x, y tensor) tensor { return kiln.Concat(0, x, y) }),
	"Stack":        binary(func(x, y tensor) tensor { return kiln.Stack(1, x, y) }),
	"Stack/last":   binary(func(x, y tensor) tensor { return kiln.Stack(2, x, y) }),
	"Pad":          unary(func(x tensor) tensor { return x.Pad(1, 1, 2) }),
	"PadConstant":  unary(func(x tensor) tensor { return x.PadConstant(0, 1, 2, 7) }),
	"PadWith":      unary(func(x tensor) tensor { return x.PadWith(1, 1, 2, kiln.Reflect) }),
	"Diagonal":     unary(func(x tensor) tensor { return x.Diagonal(0) }),
	"DiagEmbed":    unary(tensor.DiagEmbed),
	"Meshgrid":     func(_ *kiln.Scope, in ...tensor) []tensor { return kiln.Meshgrid(in[0], in[1]) },

	"Outer":         binary(func(x, y tensor) tensor { return x.Outer(y) }),
	"MatMul":        binary(func(x, y tensor) tensor { return x.MatMul(y) }),
	"MatMul/vector": binary(func(x, y tensor) tensor { return x.MatMul(y) }),
	"MatMulAdd":     ternary(func(x, y, z tensor) tensor { return x.MatMulAdd(y, z) }),
	"Einsum":        binary(func(x, y tensor) tensor { return kiln.Einsum("ij,jk->ki", x, y) }),

	"Complex": binary(func(x, y tensor) tensor { return kiln.Complex(x, y) }),
	"Real":    binary(func(x, y tensor) tensor { return kiln.Complex(x, y).Square().Real() }),
	"Imag":    binary(func(x, y tensor) tensor { return kiln.Complex(x, y).Exp().Imag() }),
	"Conj":    binary(func(x, y tensor) tensor { return kiln.Complex(x, y).Conj() }),
	"Angle":   binary(func(x, y tensor) tensor { return kiln.Complex(x, y).Angle() }),

	"Zeros":    unary(func(x tensor) tensor { return kiln.Zeros(x.DType(), x.Shape()...) }),
	"Ones":     unary(func(x tensor) tensor { return kiln.Ones(x.DType(), x.Shape()...) }),
	"Full":     unary(func(x tensor) tensor { return kiln.Full(x.DType(), 3, x.Shape()...) }),
	"Arange":   unary(func(x tensor) tensor { return kiln.Arange(kiln.I64, x.Size()) }),
	"Linspace": unary(func(x tensor) tensor { return kiln.Linspace(x.DType(), 0, 1, x.Size()) }),
	"Eye":      unary(func(x tensor) tensor { return kiln.Eye(x.DType(), x.Dim(0), x.Dim(1)) }),

	"Uniform":     draw(func(s *kiln.Scope, x tensor) tensor { return s.Uniform(x.DType(), x.Shape()...) }),
	"Normal":      draw(func(s *kiln.Scope, x tensor) tensor { return s.Normal(x.DType(), x.Shape()...) }),
	"Integers":    draw(func(s *kiln.Scope, x tensor) tensor { return s.Integers(1000, x.Shape()...) }),
	"Bernoulli":   draw(func(s *kiln.Scope, x tensor) tensor { return s.Bernoulli(x) }),
	"Categorical": draw(func(s *kiln.Scope, x tensor) tensor { return s.Categorical(x) }),
	"Permutation": draw(func(s *kiln.Scope, x tensor) tensor { return s.Permutation(x.Size()) }),
}

// shapedByData lists the ops that cannot be compiled.
var shapedByData = map[string]bool{"MaskedSelect": true, "NonZero": true}

func init() {
	for name, f := range ops {
		rows[name] = func(*kiln.Scope, []tensor) (function, []*kiln.Var) { return f, nil }
	}
}

func unary(f func(x tensor) tensor) function {
	return func(_ *kiln.Scope, in ...tensor) []tensor { return []tensor{f(in[0])} }
}

func binary(f func(x, y tensor) tensor) function {
	return func(_ *kiln.Scope, in ...tensor) []tensor { return []tensor{f(in[0], in[1])} }
}

func ternary(f func(x, y, z tensor) tensor) function {
	return func(_ *kiln.Scope, in ...tensor) []tensor { return []tensor{f(in[0], in[1], in[2])} }
}

func draw(f func(s *kiln.Scope, x tensor) tensor) function {
	return func(s *kiln.Scope, in ...tensor) []tensor { return []tensor{f(s, in[0])} }
}

// first drops the positions of a sort, which are computed with its values all the same.
func first(values, _ tensor) tensor { return values }

func otherFloat(x tensor) kiln.DType {
	if x.DType() == kiln.F32 {
		return kiln.BF16
	}
	return kiln.F32
}
