package native_test

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

const (
	bufferElements = 192 // of each buffer that random accesses go to
	traceBytes     = 1 << 14
	paramCount     = 4
)

// The buffers of a random kernel. Observed values are mixed into the traces.
var randomBuffers = []ir.Buffer{
	{ElemSize: 4, Arg: 0}, {ElemSize: 8, Arg: 1}, // traces
	{ElemSize: 1, Arg: 2}, {ElemSize: 2, Arg: 3}, {ElemSize: 4, Arg: 4}, {ElemSize: 8, Arg: 5},
	{ElemSize: 4, Arg: 4}, // an alias
	{ElemSize: 4, Local: true}, {ElemSize: 8, Local: true, Offset: 4 * bufferElements},
}

const randomLocalBytes = 12 * bufferElements

var (
	specialIntegers = []int64{
		0, 1, -1, 2, 3, 7, 64, 127, 128, -128, -129, 4095, 4096, -4096, 0x7C00, 0xFFFF, 1<<24 + 1, 1<<53 + 1,
		math.MaxInt32, math.MinInt32, 1 << 31, 1 << 32, math.MaxInt64, math.MinInt64,
	}
	specialFloats = []float64{
		0, math.Copysign(0, -1), 1, -1, 0.5, 1.5, -2.5, 65504, 65520, 6e-8, 1e-40, 1e-310, 1 << 31, -(1 << 31), 1 << 63,
		math.MaxFloat32, math.MaxFloat64, math.Inf(1), math.Inf(-1), math.NaN(),
	}
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomBits(r *rand.Rand, t ir.Type) int64 {
	n, x := int64(r.Uint64())>>r.IntN(64), r.NormFloat64()*pick(r, 1, 100, 1e10)
	if r.IntN(3) == 0 {
		n, x = pick(r, specialIntegers...), pick(r, specialFloats...)
	}
	return [...]int64{
		ir.Int: n, ir.Mask: n & 1, ir.I32: int64(int32(n)), ir.I64: n,
		ir.F32: int64(math.Float32bits(float32(x))), ir.F64: int64(math.Float64bits(x)),
	}[t]
}

// generator writes a random valid kernel whose every store is deterministic.
type generator struct {
	dotPairs bool
	sketch
	*rand.Rand
	integers, floats, numbers []ir.Type
	starts                    []*ir.Instr // one for each enclosing scope, from just outside it
	visible, variables        []*ir.Instr
	reach                     int // how far back operands come from, which sets the register pressure
	observed                  int64
	scopesLeft                int
}

func generate(r *rand.Rand, lanes int, target ir.Target) *sketch {
	g := &generator{Rand: r, dotPairs: target.DotPairs, integers: []ir.Type{ir.I32}, floats: []ir.Type{ir.F32}, reach: pick(r, 2, 6, 20, 100)}
	if 8*lanes == target.VectorBytes {
		g.integers, g.floats = append(g.integers, ir.I64), append(g.floats, ir.F64)
	}
	g.scopesLeft = 1 + r.IntN(8)
	g.numbers = slices.Concat(g.integers, g.floats)
	g.Kernel = ir.Kernel{Lanes: lanes, Buffers: randomBuffers, LocalBytes: randomLocalBytes}
	g.statements(g.IntN(30), 0)
	g.scope(ir.Tasks, ir.Int, pick(r, 10, 40, 150), 3)
	g.statements(g.IntN(5), 0)
	g.observeSince(0, 0)
	return &g.sketch
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) number() ir.Type { return pick(g.Rand, g.numbers...) }

func (g *generator) scope(op ir.Op, t ir.Type, size, depth int, args ...*ir.Instr) {
	g.scopesLeft--
	g.starts = append(g.starts, g.small(31))
	values, variables := len(g.visible), len(g.variables)
	g.nest(g.emit(op, t, 0, args...), func(in *ir.Instr) {
		if op != ir.If {
			g.visible = append(g.visible, in)
		}
		g.statements(size, depth)
		g.observeSince(values, variables)
	})
	g.visible, g.variables, g.starts = g.visible[:values], g.variables[:variables], g.starts[:len(g.starts)-1]
}

func (g *generator) statements(count, depth int) {
	for range count {
		switch n := g.IntN(40); {
		case n < 2 && depth > 0 && g.scopesLeft > 0:
			g.scope(ir.Loop, ir.Int, g.IntN(count), depth-1, g.small(3), g.small(7))
		case n < 3 && depth > 0 && g.scopesLeft > 0:
			g.scope(ir.If, ir.Void, g.IntN(count), depth-1, pick(g.Rand, g.truth(), g.operand(ir.Int)))
		case n < 5:
			for range pick(g.Rand, 1, 1, 2, 12) {
				g.variables = append(g.variables, g.op(ir.Var, g.operand(pick(g.Rand, g.number(), g.number(), ir.Mask))))
			}
		case n < 10 && len(g.variables) > 0:
			g.update()
		case n < 13:
			g.store()
		case n < 14:
			g.nest(g.emit(ir.If, ir.Void, 0, g.truth()), func(*ir.Instr) { g.emit(ir.Fault, ir.Void, 1+g.Int64N(300)) })
		default:
			g.visible = append(g.visible, g.compute(pick(g.Rand, g.number(), g.number(), ir.Int, ir.Mask)))
		}
	}
}

// update changes a variable, or rotates the values of all those of its type.
func (g *generator) update() {
	variable := pick(g.Rand, g.variables...)
	old := g.op(ir.Get, variable)
	g.visible = append(g.visible, old)
	if !g.oneIn(4) {
		g.set(variable, pick(g.Rand, g.compute, g.compute, g.operand)(variable.Type))
		return
	}
	for _, other := range g.variables {
		if other.Type == variable.Type && other != variable {
			next := g.op(ir.Get, other)
			g.set(other, old)
			old = next
		}
	}
	g.set(variable, old)
}

func (g *generator) observeSince(values, variables int) {
	for _, x := range g.visible[values:] {
		if !g.oneIn(3) {
			g.observe(x)
		}
	}
	for _, variable := range g.variables[variables:] {
		if !g.oneIn(8) {
			g.observe(g.op(ir.Get, variable))
		}
	}
}

func (g *generator) observe(x *ir.Instr) {
	switch x.Type {
	case ir.Int:
		x = g.emit(ir.Splat, ir.I32, 0, g.op(ir.Add, x, g.emit(ir.ShiftRight, ir.Int, 32, x)))
	case ir.Mask:
		x = g.op(ir.Select, x, g.constant(ir.I32, 1), g.constant(ir.I32, 2))
	case ir.F32, ir.F64:
		x = g.emit(ir.Bitcast, bySize(x.Type, ir.I32, ir.I64), 0, g.withoutNaN(x))
	}
	g.observed = (g.observed + 16) % (traceBytes / 8)
	trace, zero := bySize(x.Type, 0, 1), g.constant(ir.Int, 0)
	old := g.op(ir.Mul, g.access(ir.Load, x.Type, trace, g.observed, zero), g.constant(x.Type, 31))
	g.access(ir.Store, ir.Void, trace, g.observed, zero, g.op(ir.Add, old, x))
}

// withoutNaN hides the payloads of NaNs, which may differ between targets.
func (g *generator) withoutNaN(x *ir.Instr) *ir.Instr {
	if !x.Type.IsFloat() {
		return x
	}
	return g.op(ir.Select, g.emit(ir.Equal, ir.Mask, 0, x, x), x, g.constant(x.Type, 12345))
}

// operand returns an earlier value, or sometimes a fresh constant or load.
func (g *generator) operand(t ir.Type) *ir.Instr {
	if !g.oneIn(4) {
		skip := g.IntN(g.reach)
		var found *ir.Instr
		for i := len(g.visible) - 1; i >= 0 && skip >= 0; i-- {
			if g.visible[i].Type == t {
				found, skip = g.visible[i], skip-1
			}
		}
		if found != nil {
			return found
		}
	}
	if t == ir.Mask || g.oneIn(2) {
		return g.constant(t, randomBits(g.Rand, t))
	}
	return g.load(t)
}

// small returns an Int from 0 to limit, which is one less than a power of two.
func (g *generator) small(limit int64) *ir.Instr {
	if g.oneIn(3) {
		return g.constant(ir.Int, g.Int64N(limit+1))
	}
	return g.op(ir.And, g.operand(ir.Int), g.constant(ir.Int, limit))
}

func (g *generator) truth() *ir.Instr {
	if g.oneIn(4) {
		return g.emit(ir.Any, ir.Int, 0, g.operand(ir.Mask))
	}
	return g.comparison(ir.Int, ir.Int)
}

func (g *generator) comparison(result, t ir.Type) *ir.Instr {
	return g.emit(pick(g.Rand, ir.Equal, ir.NotEqual, ir.Less, ir.LessEqual), result, 0, g.operand(t), g.operand(t))
}

func (g *generator) binary(t ir.Type, ops ...ir.Op) *ir.Instr {
	return g.op(pick(g.Rand, ops...), g.operand(t), g.operand(t))
}

func (g *generator) compute(t ir.Type) *ir.Instr {
	switch {
	case t == ir.Mask && g.oneIn(2):
		return g.comparison(ir.Mask, g.number())
	case t == ir.Mask && g.oneIn(4): // that of a tail
		return g.emit(ir.Less, t, 0, g.emit(ir.Lane, ir.I32, 0), g.constant(ir.I32, g.Int64N(int64(g.Lanes+3))-1))
	case t == ir.Mask && g.oneIn(4):
		return g.emit(ir.Splat, t, 0, g.truth())
	case t == ir.Mask:
		return g.binary(t, ir.And, ir.Or, ir.Xor)
	case g.oneIn(12):
		return g.constant(t, randomBits(g.Rand, t))
	case g.oneIn(4):
		return g.binary(t, ir.Add, ir.Sub, ir.Mul, ir.Min, ir.Max)
	case g.oneIn(8):
		return g.load(t)
	case t != ir.Int && g.oneIn(2):
		return g.rearrange(t)
	case t.IsFloat():
		return g.float(t)
	case g.oneIn(2):
		return g.integer(t)
	case t == ir.Int:
		return g.scalar()
	case t == ir.I32 && g.oneIn(3):
		return g.half()
	case t == ir.I32 && g.oneIn(3):
		return g.emit(ir.ShiftLeft, t, 16, g.load(t))
	case g.oneIn(3):
		return g.emit(ir.Lane, t, 0)
	case g.oneIn(2):
		return g.emit(ir.Bitcast, t, 0, g.withoutNaN(g.operand(bySize(t, ir.F32, ir.F64))))
	}
	return g.emit(ir.Splat, t, 0, g.operand(ir.Int))
}

func (g *generator) half() *ir.Instr {
	return g.emit(ir.FloatToHalf, ir.I32, 0, g.withoutNaN(g.operand(ir.F32)))
}

func (g *generator) scalar() *ir.Instr {
	switch g.IntN(5) {
	case 4:
		return g.op(ir.Add, g.binary(ir.Int, ir.Mul), pick(g.Rand, g.operand, g.integer)(ir.Int))
	case 0:
		return g.emit(ir.Param, ir.Int, g.Int64N(paramCount))
	case 1:
		return g.emit(ir.First, ir.Int, 0, g.operand(pick(g.Rand, g.integers...)))
	case 2:
		return g.op(ir.Select, g.truth(), g.operand(ir.Int), g.operand(ir.Int))
	}
	return g.truth()
}

func (g *generator) integer(t ir.Type) *ir.Instr {
	switch g.IntN(4) {
	case 0:
		width := int64(64)
		if t == ir.I32 {
			width = 32
		}
		return g.emit(pick(g.Rand, ir.ShiftLeft, ir.ShiftRight, ir.ShiftRightSigned), t, g.Int64N(width), g.operand(t))
	case 1:
		divisor := g.operand(t)
		if divisor.Op != ir.Const || divisor.Imm == 0 || divisor.Imm == -1 {
			divisor = g.op(ir.And, g.op(ir.Or, divisor, g.constant(t, 2)), g.constant(t, -2))
		}
		return g.op(ir.Div, g.operand(t), divisor)
	}
	return g.binary(t, ir.And, ir.Or, ir.Xor)
}

func (g *generator) float(t ir.Type) *ir.Instr {
	switch n := g.IntN(8); {
	case n == 0:
		return g.binary(t, ir.Div)
	case n < 3:
		return g.op(pick(g.Rand, ir.Sqrt, ir.Floor, ir.RoundEven), g.operand(t))
	case n == 3:
		return g.emit(ir.Bitcast, t, 0, g.operand(bySize(t, ir.I32, ir.I64)))
	case n == 5 && t == ir.F32 && g.dotPairs:
		return g.op(ir.DotPairs, g.withoutNaN(g.operand(t)), g.load(t), g.operand(t))
	case n == 6 && t == ir.F32 && g.dotPairs:
		return g.op(ir.ToPairs, g.withoutNaN(g.operand(t)), g.load(t))
	case n == 4 && t == ir.F32:
		return g.emit(ir.HalfToFloat, t, 0, pick(g.Rand, g.operand, g.load)(ir.I32))
	}
	return g.op(ir.FMA, g.operand(t), g.operand(t), g.operand(t))
}

func (g *generator) rearrange(t ir.Type) *ir.Instr {
	switch g.IntN(5) {
	case 0:
		return g.emit(ir.Butterfly, t, max(1, int64(g.Lanes)>>(1+g.IntN(4))), g.operand(t))
	case 1:
		return g.emit(ir.ZipLow+ir.Op(g.IntN(2)), t, g.Int64N(2), g.operand(t), g.operand(t))
	case 2:
		return g.op(ir.Select, g.operand(ir.Mask), g.operand(t), g.operand(t))
	}
	return g.emit(ir.Convert, t, 0, g.operand(g.number()))
}

func (g *generator) load(t ir.Type) *ir.Instr {
	if t == ir.Int {
		return g.transfer(ir.LoadOne, t, nil)
	}
	return g.transfer(pick(g.Rand, ir.LoadOne, ir.Load, ir.Load, ir.Gather), t, nil)
}

func (g *generator) store() {
	if g.oneIn(10) {
		g.access(ir.Prefetch, ir.Void, g.IntN(len(g.Buffers)), randomBits(g.Rand, ir.Int), g.operand(ir.Int))
		return
	}
	data := g.withoutNaN(g.operand(g.number()))
	if g.oneIn(6) {
		data = g.half()
	}
	g.transfer(pick(g.Rand, ir.StoreOne, ir.Store, ir.Scatter), ir.Void, data)
}

// transfer emits an access that stays within a buffer of a fitting element size.
func (g *generator) transfer(op ir.Op, t ir.Type, data *ir.Instr) *ir.Instr {
	offset, imm, moved := g.small(63), 32+g.Int64N(64), t
	if g.oneIn(3) { // as the builder writes one, and perhaps with a start from outside the loop
		start := pick(g.Rand, append(g.starts, g.small(31))...)
		offset = g.op(ir.Add, start, g.op(ir.Mul, g.small(7), g.constant(ir.Int, g.Int64N(5))))
	}
	if g.oneIn(10) { // beyond the reach of a displacement
		far := pick[int64](g.Rand, 1001, -1<<12, 1<<29, -1<<31, 1<<40)
		offset, imm = g.op(ir.Sub, offset, g.constant(ir.Int, far)), imm+far
	}
	args := []*ir.Instr{offset}
	if op == ir.Gather || op == ir.Scatter {
		it := pick(g.Rand, g.integers...)
		index := g.op(ir.Sub, g.op(ir.And, g.operand(it), g.constant(it, 63)), g.constant(it, 32))
		if lane := g.emit(ir.Lane, it, 0); g.oneIn(3) { // a constant stride
			index = pick(g.Rand, g.op(ir.Mul, lane, g.constant(it, g.Int64N(5)-2)), g.emit(ir.ShiftLeft, it, 1, lane))
		}
		args = append(args, index)
	}
	if data != nil {
		args, moved = append(args, data), data.Type
	}
	if op != ir.LoadOne && op != ir.StoreOne && g.oneIn(2) {
		args = append(args, g.operand(ir.Mask))
	}
	buffers := [...][]int{ir.Int: {2, 3, 4, 5, 7}, ir.I32: {2, 3, 4, 7}, ir.F32: {4, 6, 7}, ir.I64: {5, 8}, ir.F64: {5, 8}}
	return g.access(op, t, pick(g.Rand, buffers[moved]...), imm, args...)
}
