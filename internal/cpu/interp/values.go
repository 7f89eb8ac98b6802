package interp

import (
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/ir"
)

type (
	integer interface{ int32 | int64 }
	float   interface{ float32 | float64 }
	number  interface{ integer | float }
)

// valueStep translates an instruction that reads and writes only registers.
// Each step does one operation and stores it, so Go has nothing to fuse.
func valueStep(o operands) step {
	switch o.Op {
	case ir.Const, ir.Lane, ir.Splat, ir.Select, ir.Bitcast, ir.Butterfly, ir.ZipLow, ir.ZipHigh, ir.Var, ir.Get:
		return moveOf(o.Type, o)
	case ir.Set:
		o.d, o.a = o.a, o.b
		return moveOf(o.Args[0].Type, o)
	case ir.DotPairs:
		d, a, b, c := o.d, o.a, o.b, o.c
		return func(f frame) {
			dotPairs(vector[float32](f, d), vector[int32](f, a), vector[int32](f, b), vector[float32](f, c))
		}
	case ir.ToPairs:
		return eachPair(o, func(x, y int32) int32 { return halfOfPair(x) | halfOfPair(y)<<16 })
	case ir.HalfToFloat:
		return eachLane(o, func(x int32) float32 { return float16.Frombits(uint16(x)).Float32() })
	case ir.FloatToHalf:
		return eachLane(o, func(x float32) int32 { return int32(float16.Fromfloat32(x).Bits()) })
	}
	switch o.Args[0].Type {
	case ir.I32:
		return integerStep[int32](o)
	case ir.F32:
		return floatStep(o, fma32)
	case ir.F64:
		return floatStep(o, fma64)
	}
	return integerStep[int64](o)
}

func maskStep(o operands, allLanes int64) step {
	d, a, imm := o.d, o.a, o.Imm
	switch o.Op {
	case ir.Const:
		return func(f frame) { fill(vector[int64](f, d), imm*allLanes) }
	case ir.Splat:
		return func(f frame) { fill(vector[int64](f, d), *scalar(f, a)*allLanes) }
	}
	return func(f frame) {
		*scalar(f, d) = bit(slices.ContainsFunc(vector[int64](f, a), func(word int64) bool { return word != 0 }))
	}
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

func moveOf(t ir.Type, o operands) step {
	if laneBytes(t) == 4 {
		return move[int32](o)
	}
	return move[int64](o)
}

// move translates the instructions that place bits without interpreting them.
func move[T integer](o operands) step {
	d, a, b, c, imm := o.d, o.a, o.b, o.c, o.Imm
	switch o.Op {
	case ir.Const:
		return func(f frame) { fill(vector[T](f, d), T(imm)) }
	case ir.Splat:
		return func(f frame) { fill(vector[T](f, d), T(*scalar(f, a))) }
	case ir.Lane:
		return func(f frame) {
			out := vector[T](f, d)
			for i := range out {
				out[i] = T(i)
			}
		}
	case ir.Select:
		return func(f frame) {
			out, mask, x, y := vector[T](f, d), vector[int64](f, a), vector[T](f, b), vector[T](f, c)
			for i := range out {
				out[i] = y[i] ^ (x[i]^y[i])&-T(isSet(mask, i))
			}
		}
	case ir.Butterfly:
		return func(f frame) {
			out, x := vector[T](f, d), vector[T](f, a)
			for i := range out {
				out[i] = x[i^int(imm)]
			}
		}
	case ir.ZipLow:
		return zip[T](o, 0)
	case ir.ZipHigh:
		return zip[T](o, 1)
	}
	return func(f frame) { copy(vector[T](f, d), vector[T](f, a)) }
}

func fill[T integer](out []T, x T) {
	for i := range out {
		out[i] = x
	}
}

func zip[T integer](o operands, half int) step {
	group := o.d.lanes
	if o.Imm == 1 {
		group = min(group, ir.ZipBytes/int(unsafe.Sizeof(T(0))))
	}
	return binary(o, func(out, x, y []T) {
		for first := 0; first < len(out); first += group {
			for i := range group / 2 {
				from := first + half*group/2 + i
				out[first+2*i], out[first+2*i+1] = x[from], y[from]
			}
		}
	})
}

func integerStep[T integer](o operands) step {
	d, a, shift := o.d, o.a, uint(o.Imm)
	switch o.Op {
	case ir.First:
		return func(f frame) { *scalar(f, d) = int64(vector[T](f, a)[0]) }
	case ir.And:
		return eachPair(o, func(x, y T) T { return x & y })
	case ir.Or:
		return eachPair(o, func(x, y T) T { return x | y })
	case ir.Xor:
		return eachPair(o, func(x, y T) T { return x ^ y })
	case ir.ShiftLeft:
		return eachLane(o, func(x T) T { return x << shift })
	case ir.ShiftRightSigned:
		return eachLane(o, func(x T) T { return x >> shift })
	case ir.ShiftRight:
		kept := T(1)<<(8*uint(laneBytes(o.Type))-shift) - 1
		return eachLane(o, func(x T) T { return x >> shift & kept })
	}
	return numberStep[T](o)
}

// floatStep works through float64 where that is exact, or, as for the square
// root, where rounding twice is known to be harmless.
func floatStep[T float](o operands, fma func(out, x, y, z []T)) step {
	d, a, b, c := o.d, o.a, o.b, o.c
	switch {
	case o.Op == ir.FMA:
		return func(f frame) { fma(vector[T](f, d), vector[T](f, a), vector[T](f, b), vector[T](f, c)) }
	case o.Op == ir.Sqrt:
		return eachLane(o, func(x T) T { return T(math.Sqrt(float64(x))) })
	case o.Op == ir.Floor:
		return eachLane(o, func(x T) T { return T(math.Floor(float64(x))) })
	case o.Op == ir.RoundEven:
		return eachLane(o, func(x T) T { return T(math.RoundToEven(float64(x))) })
	case o.Op == ir.Convert && o.Type == ir.I32:
		return truncate[T, int32](o, math.MinInt32)
	case o.Op == ir.Convert && o.Type == ir.I64:
		return truncate[T, int64](o, math.MinInt64)
	}
	return numberStep[T](o)
}

// truncate spells out the cases that Go leaves to the platform.
func truncate[T float, U integer](o operands, least U) step {
	return eachLane(o, func(x T) U {
		if x > T(least) && x < -T(least) {
			return U(x)
		}
		return least
	})
}

func numberStep[T number](o operands) step {
	switch o.Op {
	case ir.Add: // Add, Sub and Mul are common enough to spare them a call per lane.
		return binary(o, func(out, x, y []T) {
			for i := range out {
				out[i] = x[i] + y[i]
			}
		})
	case ir.Sub:
		return binary(o, func(out, x, y []T) {
			for i := range out {
				out[i] = x[i] - y[i]
			}
		})
	case ir.Mul:
		return binary(o, func(out, x, y []T) {
			for i := range out {
				out[i] = x[i] * y[i]
			}
		})
	case ir.Div:
		return eachPair(o, func(x, y T) T { return x / y })
	case ir.Min:
		return eachPair(o, func(x, y T) T { return choose(x < y, x, y) })
	case ir.Max:
		return eachPair(o, func(x, y T) T { return choose(x > y, x, y) })
	case ir.Equal:
		return compare(o, func(x, y T) bool { return x == y })
	case ir.NotEqual:
		return compare(o, func(x, y T) bool { return x != y })
	case ir.Less:
		return compare(o, func(x, y T) bool { return x < y })
	case ir.LessEqual:
		return compare(o, func(x, y T) bool { return x <= y })
	case ir.Convert:
		return convert[T](o)
	}
	panic(fmt.Sprintf("interp: cannot apply %v to %v", o.Op, o.Args[0].Type))
}

func choose[T number](first bool, x, y T) T {
	if first {
		return x
	}
	return y
}

func convert[T number](o operands) step {
	switch o.Type {
	case ir.I32:
		return eachLane(o, func(x T) int32 { return int32(x) })
	case ir.I64:
		return eachLane(o, func(x T) int64 { return int64(x) })
	case ir.F32:
		return eachLane(o, func(x T) float32 { return float32(x) })
	}
	return eachLane(o, func(x T) float64 { return float64(x) })
}

func binary[T number](o operands, apply func(out, x, y []T)) step {
	d, a, b := o.d, o.a, o.b
	return func(f frame) { apply(vector[T](f, d), vector[T](f, a), vector[T](f, b)) }
}

func eachLane[T, U number](o operands, apply func(T) U) step {
	d, a := o.d, o.a
	return func(f frame) {
		out := vector[U](f, d)
		for i, x := range vector[T](f, a) {
			out[i] = apply(x)
		}
	}
}

func eachPair[T number](o operands, apply func(x, y T) T) step {
	return binary(o, func(out, x, y []T) {
		for i := range out {
			out[i] = apply(x[i], y[i])
		}
	})
}

func compare[T number](o operands, holds func(x, y T) bool) step {
	d, a, b := o.d, o.a, o.b
	return func(f frame) {
		x, y, mask := vector[T](f, a), vector[T](f, b), vector[int64](f, d)
		clear(mask)
		for i := range x {
			mask[i>>6] |= bit(holds(x[i], y[i])) << (i & 63)
		}
	}
}
