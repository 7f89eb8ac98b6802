package interp

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

// A sketch is a kernel of four lanes being written, with the memory to run it on.
type sketch struct {
	ir.Kernel
	args []unsafe.Pointer
}

func newSketch() *sketch { return &sketch{Kernel: ir.Kernel{Lanes: 4}} }

func (s *sketch) emit(op ir.Op, t ir.Type, imm int64, args ...*ir.Instr) *ir.Instr {
	in := &ir.Instr{Op: op, Type: t, Imm: imm, Args: args}
	s.Body = append(s.Body, in)
	return in
}

func (s *sketch) int(n int64) *ir.Instr { return s.emit(ir.Const, ir.Int, n) }

func (s *sketch) nest(op ir.Op, t ir.Type, body func(owner *ir.Instr), args ...*ir.Instr) {
	owner := s.emit(op, t, 0, args...)
	outer := s.Body
	s.Body = nil
	body(owner)
	owner.Body, s.Body = s.Body, outer
}

// touch emits a memory operation on data, at the offset.
func touch[E any](s *sketch, op ir.Op, t ir.Type, data []E, offset int64, args ...*ir.Instr) *ir.Instr {
	in := s.emit(op, t, offset-1, append([]*ir.Instr{s.int(1)}, args...)...)
	in.Buffer = len(s.Buffers)
	s.Buffers = append(s.Buffers, ir.Buffer{ElemSize: int(unsafe.Sizeof(data[0])), Arg: len(s.args)})
	s.args = append(s.args, unsafe.Pointer(&data[0]))
	return in
}

func typeOf[T number]() ir.Type {
	return map[any]ir.Type{int32(0): ir.I32, int64(0): ir.I64, float32(0): ir.F32, float64(0): ir.F64}[T(0)]
}

func load[T number](s *sketch, lanes ...T) *ir.Instr { return touch(s, ir.Load, typeOf[T](), lanes, 0) }

func (s *sketch) mask(lanes ...int32) *ir.Instr {
	return s.emit(ir.NotEqual, ir.Mask, 0, load(s, lanes...), s.emit(ir.Const, ir.I32, 0))
}

func (s *sketch) run(t *testing.T, params []int64, lo, hi int) (fault int) {
	t.Helper()
	if s.Number(); s.Verify() != nil {
		t.Fatal(s.Verify())
	}
	code := Compile(&s.Kernel)
	scratch := slices.Repeat([]int64{-1}, code.ScratchBytes()/8)
	if n := testing.AllocsPerRun(1, func() { fault = code.Run(s.args, params, unsafe.Pointer(&scratch[0]), lo, hi) }); n > 0 {
		t.Errorf("Run allocates %v times", n)
	}
	return fault
}

// expect runs the sketch and compares a value, the signs of zeros included.
func expect[T number](t *testing.T, s *sketch, v *ir.Instr, want ...T) {
	t.Helper()
	op := v.Op
	switch v.Type {
	case ir.Int:
		v = s.emit(ir.Splat, typeOf[T](), 0, v)
	case ir.Mask:
		v = s.emit(ir.Select, typeOf[T](), 0, v, load[T](s, 1, 1, 1, 1), load[T](s, 0, 0, 0, 0))
	}
	got := make([]T, 4)
	touch(s, ir.Store, ir.Void, got, 0, v)
	s.run(t, []int64{0, 42}, 2, 5)
	for i, w := range want {
		g, w := float64(got[i]), float64(w)
		if (got[i] != want[i] || math.Signbit(g) != math.Signbit(w)) && (!math.IsNaN(g) || !math.IsNaN(w)) {
			t.Errorf("%v: got %v, want %v", op, got, want)
			return
		}
	}
}

var nan, inf, minusZero = math.NaN(), math.Inf(1), math.Copysign(0, -1)

func TestIntegers(t *testing.T) {
	s := newSketch()
	a, b := load[int32](s, math.MaxInt32, -7, 6, 3), load[int32](s, 2, 2, -4, 3)
	for op, want := range map[ir.Op][]int32{
		ir.Add: {math.MinInt32 + 1, -5, 2, 6}, ir.Sub: {math.MaxInt32 - 2, -9, 10, 0},
		ir.Mul: {-2, -14, -24, 9}, ir.Div: {1<<30 - 1, -3, -1, 1},
		ir.Min: {2, -7, -4, 3}, ir.Max: {math.MaxInt32, 2, 6, 3},
		ir.And: {2, 0, 4, 3}, ir.Or: {math.MaxInt32, -5, -2, 3}, ir.Xor: {math.MaxInt32 - 2, -5, -6, 0},
		ir.ZipLow: {math.MaxInt32, 2, -7, 2}, ir.ZipHigh: {6, -4, 3, 3},
	} {
		expect(t, s, s.emit(op, ir.I32, 0, a, b), want...)
	}
	for op, want := range map[ir.Op][]int32{
		ir.ShiftLeft: {-4, -28, 24, 12}, ir.ShiftRight: {1<<29 - 1, 1<<30 - 2, 1, 0},
		ir.ShiftRightSigned: {1<<29 - 1, -2, 1, 0}, ir.Butterfly: {6, 3, math.MaxInt32, -7},
	} {
		expect(t, s, s.emit(op, ir.I32, 2, a), want...)
	}
	expect[int32](t, s, s.emit(ir.ShiftRight, ir.I32, 0, b), 2, 2, -4, 3)
	expect[int64](t, s, s.emit(ir.Lane, ir.I64, 0), 0, 1, 2, 3)
}

func TestScalarsAndMasks(t *testing.T) {
	s := newSketch()
	less := s.emit(ir.Less, ir.Int, 0, s.int(-1), s.emit(ir.Param, ir.Int, 1))
	expect[int64](t, s, s.emit(ir.Select, ir.Int, 0, less, s.int(7), s.int(8)), 7)
	expect[int64](t, s, s.emit(ir.ShiftRight, ir.Int, 60, s.int(-1)), 15)
	expect[int64](t, s, s.emit(ir.First, ir.Int, 0, load[int32](s, -3, 1, 1, 1)), -3)
	expect[int32](t, s, s.int(1<<32+5), 5, 5, 5, 5)
	all := s.emit(ir.Splat, ir.Mask, 0, less)
	expect[int32](t, s, s.emit(ir.Xor, ir.Mask, 0, s.mask(1, 0, 0, 1), all), 0, 1, 1, 0)
	expect[int32](t, s, s.emit(ir.Any, ir.Int, 0, s.mask(0, 0, 0, 1)), 1)
	none := s.emit(ir.Xor, ir.Mask, 0, s.mask(1, 1, 1, 1), s.emit(ir.Const, ir.Mask, 1))
	expect[int32](t, s, s.emit(ir.Any, ir.Int, 0, none), 0)
}

func TestFloats(t *testing.T) {
	s := newSketch()
	a, b := load(s, nan, 1, minusZero, -2.5), load(s, 1, nan, 0, 4)
	for op, want := range map[ir.Op][]float64{
		ir.Min: {1, nan, 0, -2.5}, ir.Max: {1, nan, 0, 4}, ir.Div: {nan, nan, nan, -0.625},
	} {
		expect(t, s, s.emit(op, ir.F64, 0, a, b), want...)
	}
	for op, want := range map[ir.Op][]float64{
		ir.Floor: {nan, 1, minusZero, -3}, ir.RoundEven: {nan, 1, minusZero, -2}, ir.Sqrt: {nan, 1, minusZero, nan},
	} {
		expect(t, s, s.emit(op, ir.F64, 0, a), want...)
	}
	for op, want := range map[ir.Op][]int32{
		ir.Equal: {0, 0, 1, 0}, ir.NotEqual: {1, 1, 0, 1}, ir.Less: {0, 0, 0, 1}, ir.LessEqual: {0, 0, 1, 1},
	} {
		expect(t, s, s.emit(op, ir.Mask, 0, a, b), want...)
	}
	x, minusOne := load(s, 1+0x1p-30, 0, 0, 0), load[float64](s, -1, 0, 0, 0)
	expect(t, s, s.emit(ir.FMA, ir.F64, 0, x, x, minusOne), 0x1p-29+0x1p-60)
	expect(t, s, s.emit(ir.Add, ir.F64, 0, s.emit(ir.Mul, ir.F64, 0, x, x), minusOne), 0x1p-29)
}

func TestDotPairs(t *testing.T) {
	s := newSketch()
	pair := func(lower, upper float32) float32 {
		return math.Float32frombits(math.Float32bits(lower)>>16 | math.Float32bits(upper))
	}
	// The lanes show the order, a subnormal factor, a subnormal result, and one that rounds to normal.
	a := load(s, pair(1, -0x1p12), pair(0x1p-127, 0), pair(0x1p-70, 0), pair(-0x1p-75, 0))
	b := load(s, pair(0.5, 0x1p12), pair(0x1p127, 0), pair(0x1p-70, 0), pair(0x1p-76, 0))
	expect[float32](t, s, s.emit(ir.DotPairs, ir.F32, 0, a, b, load[float32](s, 0x1p24, 3, 0, 0x1p-126)), 0.5, 3, 0, 0x1p-126)
	rounded := s.emit(ir.ToPairs, ir.F32, 0, load[float32](s, 1+0x1p-8, 1+0x3p-8, -0x1p-127, math.MaxFloat32), load[float32](s, 2, -2, 2, 2))
	expect[int32](t, s, s.emit(ir.Bitcast, ir.I32, 0, rounded), 0x4000_3f80, 0xc000_3f82-1<<32, 0x4000_8000, 0x4000_7f80)
}

func TestConversions(t *testing.T) {
	s := newSketch()
	convert := func(to ir.Type, x *ir.Instr) *ir.Instr { return s.emit(ir.Convert, to, 0, x) }
	x := load(s, nan, 0x1p31, 0x1p31-0.5, -1.9)
	expect[int32](t, s, convert(ir.I32, x), math.MinInt32, math.MinInt32, math.MaxInt32, -1)
	expect[int64](t, s, convert(ir.I64, x), math.MinInt64, 1<<31, math.MaxInt32, -1)
	expect(t, s, convert(ir.F32, load(s, 1e300, 0x1p-149, 0x1p-150, 1+0x1p-24)), float32(inf), 0x1p-149, 0, 1)
	// By way of float64 the first lane would round to a tie, and then down.
	wide := load[int64](s, 1<<60+1<<36+1, -1, 0, 0)
	expect[float32](t, s, convert(ir.F32, wide), 0x1p60+0x1p37, -1)
	expect[int32](t, s, convert(ir.I32, wide), 1, -1)
	expect[int32](t, s, s.emit(ir.Bitcast, ir.I32, 0, load[float32](s, 1, 2, 0, 0)), 0x3f800000, 0x40000000)
	halves := s.emit(ir.FloatToHalf, ir.I32, 0, load[float32](s, 65520, -0x1p-24, 0x1p-25, 1+0x3p-11))
	expect[int32](t, s, halves, 0x7c00, 0x8001, 0, 0x3c02)
	expect(t, s, s.emit(ir.HalfToFloat, ir.F32, 0, halves), float32(inf), -0x1p-24, 0, 1+0x1p-9)
}

// The products lie just off half a unit in the addend's last place, where
// rounding to float64 first gives a false tie.
func TestFMA32RoundsOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	wrongTwice := 0
	for range 20_000 {
		z := math.Float32frombits(random.Uint32N(1<<23) | random.Uint32N(3)*60<<23 | random.Uint32N(2)<<31)
		halfUnit := float64(math.Nextafter32(z, 2*z)-z) / 2
		nudge := float64(random.IntN(400)) * 0x1p-23
		x, y := float32(0x1p-20*(1+nudge)), float32(0x1p20*halfUnit*(1-nudge))
		exact := new(big.Float).SetPrec(400).SetFloat64(float64(x) * float64(y))
		want, _ := exact.Add(exact, big.NewFloat(float64(z))).Float32()
		got := []float32{0}
		if fma32(got, []float32{x}, []float32{y}, []float32{z}); got[0] != want {
			t.Fatalf("%x * %x + %x = %x, want %x", x, y, z, got[0], want)
		}
		if float32(math.FMA(float64(x), float64(y), float64(z))) != want {
			wrongTwice++
		}
	}
	if wrongTwice == 0 {
		t.Error("no case tells rounding once from rounding twice")
	}
}

func TestLoads(t *testing.T) {
	s := newSketch()
	expect[int32](t, s, touch(s, ir.Load, ir.I32, []uint8{255, 7}, -1, s.mask(0, 1, 1, 0)), 0, 255, 7, 0)
	expect[int32](t, s, touch(s, ir.LoadOne, ir.I32, []uint16{1, 65535}, 1), 65535, 65535, 65535, 65535)
	expect[int64](t, s, touch(s, ir.LoadOne, ir.Int, []int32{-5}, 0), -5)
	data := []float32{10, 11, 12}
	touch(s, ir.Prefetch, ir.Void, data, 1<<50)
	expect[float32](t, s, touch(s, ir.Gather, ir.F32, data, 1, load[int32](s, 1, -1, 0, 1)), 12, 10, 11, 12)
	expect[float32](t, s, touch(s, ir.Gather, ir.F32, data, 0, load[int64](s, 1<<50, 2, 0, -9), s.mask(0, 1, 1, 0)), 0, 12, 10, 0)
}

func TestStores(t *testing.T) {
	s := newSketch()
	x, got := load[int32](s, 0x101, 2, 3, 4), make([]uint8, 7)
	touch(s, ir.StoreOne, ir.Void, got, 0, x)
	touch(s, ir.Scatter, ir.Void, got, 2, load[int32](s, -1, 0, 0, 1<<30), x, s.mask(1, 1, 1, 0))
	touch(s, ir.Store, ir.Void, got, 4, x, s.mask(1, 0, 1, 0))
	if s.run(t, nil, 0, 1); !slices.Equal(got, []uint8{1, 1, 3, 0, 1, 0, 3}) {
		t.Errorf("got %v", got)
	}
}

func TestLocalsAreApartFromRegisters(t *testing.T) {
	s := newSketch()
	s.Buffers, s.LocalBytes = []ir.Buffer{{ElemSize: 8, Local: true, Offset: 64}}, 128
	x := load[int64](s, 1, 2, 3, 4)
	s.emit(ir.Store, ir.Void, 0, s.int(0), x)
	s.emit(ir.Store, ir.Void, 0, s.int(4), x)
	expect[int64](t, s, s.emit(ir.Load, ir.I64, 0, s.int(3)), 4, 1, 2, 3)
}

func TestControlFlow(t *testing.T) {
	s := newSketch()
	digits := s.emit(ir.Var, ir.I64, 0, s.emit(ir.Const, ir.I64, 9))
	before := s.emit(ir.Get, ir.I64, 0, digits)
	s.nest(ir.Tasks, ir.Int, func(task *ir.Instr) {
		s.nest(ir.Loop, ir.Int, func(i *ir.Instr) {
			shifted := s.emit(ir.Mul, ir.I64, 0, s.emit(ir.Get, ir.I64, 0, digits), s.emit(ir.Const, ir.I64, 10))
			s.emit(ir.Set, ir.Void, 0, digits, s.emit(ir.Add, ir.I64, 0, shifted, s.emit(ir.Splat, ir.I64, 0, i)))
		}, s.int(2), task)
		s.nest(ir.If, ir.Void, func(*ir.Instr) { s.emit(ir.Fault, ir.Void, 6) }, s.emit(ir.Equal, ir.Int, 0, task, s.int(3)))
		s.emit(ir.Fault, ir.Void, 1)
	})
	expect[int64](t, s, s.emit(ir.Get, ir.I64, 0, digits), 9223) // tasks 2, 3 and 4
	expect[int64](t, s, before, 9)
	for _, c := range [][3]int{{0, 0, 0}, {0, 3, 1}, {0, 9, 6}} {
		if got := s.run(t, nil, c[0], c[1]); got != c[2] {
			t.Errorf("tasks %d to %d: fault %d, want %d", c[0], c[1], got, c[2])
		}
	}
}
