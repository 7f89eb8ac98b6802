package kernel

import "github.com/kiln/kiln/internal/ir"

// If runs body where the condition is true. If that differs between lanes,
// body's loads, stores and Sets act only in the lanes where it holds.
func (k *Builder) If(condition Value, body func()) {
	condition.require("If", condition.dtype == Bool)
	if value, ok := condition.decided(); ok {
		if value {
			body()
		}
		return
	}
	test, mask := condition.in, k.block.mask
	if test.Type == ir.Mask {
		mask = k.active(test)
		test = k.emit(ir.Any, ir.Int, mask)
	}
	k.nest(&ir.Instr{Op: ir.If, Args: []*ir.Instr{test}}, 1, func(b *block) {
		b.mask, b.facts = mask, append(b.facts, condition.facts...)
		body()
	})
}

// active returns the lanes of mask that are running.
func (k *Builder) active(mask *ir.Instr) *ir.Instr {
	if k.block.mask == nil {
		return mask
	}
	return k.emit(ir.And, ir.Mask, k.block.mask, mask)
}

// For runs body for i = from, from+1, ..., to-1. The bounds are indices, and
// may differ between lanes.
func (k *Builder) For(from, to Operand, body func(i Value)) {
	first, end := k.Const(I64, from), k.Const(I64, to)
	trips := end.Sub(first)
	switch {
	case trips.sum.isConstant() && trips.sum.offset == 1:
		body(first)
	case trips.sum.varies():
		k.forEachLane(first, end, body)
	case first.sum.varies():
		k.For(0, trips, func(i Value) { body(first.Add(i)) })
	default:
		// What body assumes of its indices may hold only if it runs at all,
		// so the If keeps its loads from being hoisted out of an empty loop.
		k.If(first.Less(end), func() { k.loop(first, end, body) })
	}
}

func (k *Builder) loop(first, end Value, body func(i Value)) {
	loop := &ir.Instr{Op: ir.Loop, Type: ir.Int}
	loop.Args = []*ir.Instr{k.materialise(first.sum, ir.Int), k.materialise(end.sum, ir.Int)}
	trips := end.Sub(first).sum.span
	k.nest(loop, int(min(max(trips.lo, 0)/2+trips.hi/2+1, 1<<24)), func(b *block) {
		i := variable(loop, span{k.refine(first.sum).span.lo, k.refine(end.sum).span.hi - 1})
		if i.span.bounded() && first.sum.span.bounded() && end.sum.span.bounded() {
			b.learnBelow(i.shifted(1), end, 1)
			b.learnBelow(i, first, -1)
		}
		body(k.index(i))
	})
}

// learnBelow records that sign*i <= sign*limit. If the limit is a Min or Max,
// the same follows for its operands.
func (b *block) learnBelow(i *affine, limit Value, sign int64) {
	if limit.sum.isConstant() {
		return
	}
	fact := i.plus(limit.sum, -1).scaled(sign)
	b.facts = append(b.facts, fact)
	for _, operand := range limit.facts {
		b.facts = append(b.facts, fact.plus(operand, 1))
	}
}

// forEachLane loops as long as the lane with the most to do, idling the others.
func (k *Builder) forEachLane(first, end Value, body func(i Value)) {
	trips := end.Sub(first).Max(0)
	mayWrap := !first.sum.span.bounded() || !end.sum.span.bounded()
	if mayWrap {
		trips = first.Less(end).Select(trips, 0)
	}
	most := trips
	if mask := k.block.mask; mask != nil {
		most = k.wrap(Bool, mask).Select(trips, 0)
	}
	typ := max(most.sum.narrowestType(), ir.I32)
	across := k.materialise(most.sum, typ)
	for distance := k.lanes / 2; distance > 0; distance /= 2 {
		across = k.emit(ir.Max, typ, across, k.emitImm(ir.Butterfly, typ, int64(distance), across))
	}
	longest := k.index(variable(k.emit(ir.First, ir.Int, across), span{0, trips.sum.span.hi}))
	k.For(0, longest, func(step Value) {
		i := first.Add(step)
		runs := i.Less(end)
		if mayWrap {
			runs = step.Less(trips)
		}
		k.If(runs, func() { body(i) })
	})
}

// Across runs body for i = 0, 1, ..., n-1, a vector of consecutive i at a
// time. The index n must be the same in all lanes.
func (k *Builder) Across(n Operand, body func(i Value)) {
	k.spread("Across", func() {
		count := k.Const(I64, n)
		if count.sum.varies() {
			panic(k.misuse("the count of Across must be the same in all lanes"))
		}
		if k.inRows {
			k.dealVectors(count, body)
			return
		}
		whole := count.Max(0).Div(k.lanes)
		inRange := func(i Value) { body(k.index(i.sum.knowing(span{0, count.sum.span.hi - 1}))) }
		k.For(0, whole, func(vector Value) { k.Vector(vector.Mul(k.lanes), k.lanes, inRange) })
		k.Vector(whole.Mul(k.lanes), count.Sub(whole.Mul(k.lanes)), inRange)
	})
}

// Vector runs body once, with i = start, start+1, ... in the first count lanes
// and the others idle. Both are indices that are the same in all lanes.
func (k *Builder) Vector(start, count Operand, body func(i Value)) {
	n, i := k.Const(I64, count), k.Lane().Add(start)
	inside := k.Lane().Less(n)
	if _, ok := inside.decided(); ok || !n.sum.isConstant() || k.block.mask != nil {
		k.If(inside, func() { body(i) })
		return
	}
	// Lane 0 is known to run, so the block needs a mask but no test.
	k.nest(nil, 1, func(b *block) {
		b.mask, b.facts = inside.in, append(b.facts, inside.facts...)
		body(k.index(k.refine(i.sum)))
	})
}

// spread marks the lanes as taken while body runs.
func (k *Builder) spread(call string, body func()) {
	if k.current(); k.inLanes {
		panic(k.misuse("%s cannot be called inside Each, Across or Fold, whose lanes are taken; use For", call))
	}
	k.inLanes = true
	body()
	k.inLanes = false
}

// Block cuts 0..n into blocks of the given size and runs body for block number
// i. Body is built once for whole blocks and once for a shorter last one, so
// it always knows its extent.
func (k *Builder) Block(n, size int, i Value, body func(start Value, extent int)) {
	whole := n / size
	k.If(i.Less(whole), func() {
		body(k.index(k.refine(i.sum)).Mul(size), size)
	})
	if rest := n % size; rest > 0 {
		k.If(i.Equal(whole), func() { body(k.Int(whole*size), rest) })
	}
}

// Blocks runs body for each block of the given size in 0..n, in order.
func (k *Builder) Blocks(n, size int, body func(start Value, extent int)) {
	k.For(0, n/size, func(i Value) { body(i.Mul(size), size) })
	if rest := n % size; rest > 0 {
		body(k.Int(n-rest), rest)
	}
}
