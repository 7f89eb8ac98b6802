package kernel

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// affine is an I64 held as a constant plus multiples of instructions. Keeping
// indices in this form is what lets a reshape's divisions cancel against the
// strides, tells consecutive lanes from scattered ones, and proves bounds.
type affine struct {
	terms  []term // in order of ID
	offset int64
	span   span // of the whole, in the active lanes
}

// term is a multiple of an Int, or of an I32 or I64 vector.
type term struct {
	in    *ir.Instr
	times int64
	span  span // of in
}

func number(n int64) *affine {
	if n >= 0 && n < int64(len(smallNumbers)) {
		return &smallNumbers[n]
	}
	return &affine{offset: n, span: point(n)}
}

var smallNumbers = func() (all [129]affine) {
	for n := range int64(len(all)) {
		all[n] = affine{offset: n, span: point(n)}
	}
	return all
}()

func variable(in *ir.Instr, s span) *affine {
	if s.lo == s.hi {
		return number(s.lo)
	}
	return affine{terms: []term{{in, 1, s}}, span: s}.kept()
}

// kept returns a copy on the heap, in one allocation if it is short.
func (a affine) kept() *affine {
	var kept *affine
	switch {
	case len(a.terms) <= 1:
		both := new(struct {
			affine
			room [1]term
		})
		kept, both.terms = &both.affine, both.room[:0]
	case len(a.terms) <= 3:
		both := new(struct {
			affine
			room [3]term
		})
		kept, both.terms = &both.affine, both.room[:0]
	default:
		kept = new(affine)
	}
	kept.terms, kept.offset, kept.span = append(kept.terms, a.terms...), a.offset, a.span
	return kept
}

func sumOf(terms []term, offset int64) *affine { return &affine{terms, offset, spanOf(terms, offset)} }

func spanOf(terms []term, offset int64) span {
	s := point(offset)
	for _, t := range terms {
		s = s.plus(t.span.times(point(t.times)))
	}
	return s
}

// plus returns a + times*b.
func (a *affine) plus(b *affine, times int64) *affine {
	if b.isConstant() {
		return a.shifted(times * b.offset)
	}
	var scratch [8]term
	return a.plusInto(scratch[:0], b, times).kept()
}

// plusInto is plus, with the terms appended to an empty slice.
func (a *affine) plusInto(terms []term, b *affine, times int64) affine {
	left := a.terms
	for _, t := range b.terms {
		for len(left) > 0 && left[0].in.ID < t.in.ID {
			terms, left = append(terms, left[0]), left[1:]
		}
		if t.times *= times; len(left) > 0 && left[0].in == t.in {
			t, left = term{t.in, t.times + left[0].times, t.span.meet(left[0].span)}, left[1:]
		}
		if t.times != 0 {
			terms = append(terms, t)
		}
	}
	terms = append(terms, left...)
	offset := a.offset + times*b.offset
	return affine{terms, offset, spanOf(terms, offset).meet(a.span.plus(b.span.times(point(times))))}
}

func (a *affine) shifted(by int64) *affine {
	switch {
	case by == 0:
		return a
	case a.isConstant():
		return number(a.offset + by)
	}
	return &affine{a.terms, a.offset + by, a.span.plus(point(by))}
}

func (a *affine) scaled(by int64) *affine {
	if by == 1 {
		return a
	}
	return number(0).plus(a, by)
}

func (a *affine) knowing(s span) *affine {
	if a.span.within(s) {
		return a
	}
	return &affine{a.terms, a.offset, a.span.meet(s)}
}

func (a *affine) isConstant() bool { return len(a.terms) == 0 }

func (a *affine) varies() bool { return slices.ContainsFunc(a.terms, term.varies) }

func (t term) varies() bool { return t.in.Type != ir.Int }

func (a *affine) equals(b *affine) bool {
	return a.offset == b.offset &&
		slices.EqualFunc(a.terms, b.terms, func(x, y term) bool { return x.in == y.in && x.times == y.times })
}

func (a *affine) partition(first func(term) bool) (chosen, others []term) {
	all := make([]term, 0, len(a.terms))
	for _, t := range a.terms {
		if first(t) {
			all = append(all, t)
		}
	}
	n := len(all)
	for _, t := range a.terms {
		if !first(t) {
			all = append(all, t)
		}
	}
	return all[:n:n], all[n:]
}

// refine narrows the span of a by what the enclosing loops and conditions say.
func (k *Builder) refine(a *affine) *affine {
	if a.isConstant() || !a.span.bounded() && len(a.terms) != 1 {
		return a
	}
	var scratch [16]term
	for _, fact := range k.current().facts {
		if above := a.plusInto(scratch[:0], fact, -1).span; above.bounded() {
			a = a.knowing(span{anyInt64.lo, above.hi})
		}
		if below := a.plusInto(scratch[:0], fact, 1).span; below.bounded() {
			a = a.knowing(span{below.lo, anyInt64.hi})
		}
	}
	return a
}

// quotient returns a/d for a >= 0 and d > 0, emitting a division only for the
// terms that need one.
func (k *Builder) quotient(a *affine, d int64) *affine {
	result := span{a.span.lo / d, a.span.hi / d}
	if d == 1 {
		return a
	} else if result.lo == result.hi {
		return number(result.lo)
	}
	// A sum that may have wrapped says nothing of its parts.
	var factors []int64
	if spanOf(a.terms, a.offset).bounded() {
		factors = append([]int64{d}, commonFactors(a, d)...)
	}
	// If a = g*high + low, where g divides d and 0 <= low < g, low cannot
	// matter. This is what keeps a row number uniform across the lanes.
	for _, g := range factors {
		highTerms, lowTerms := a.partition(func(t term) bool { return t.times%g == 0 })
		low := k.refine(sumOf(lowTerms, 0))
		if !low.span.bounded() {
			continue
		}
		carry := floorDiv(low.span.lo+a.offset, g)
		if floorDiv(low.span.hi+a.offset, g) != carry || g == 1 {
			continue
		}
		for i := range highTerms {
			highTerms[i].times /= g
		}
		high := sumOf(highTerms, carry).knowing(span{a.span.lo / g, a.span.hi / g})
		if g == d {
			return high
		}
		return k.quotient(high, d/g)
	}
	if q := k.quotientInParts(a, d); q != nil {
		return q.knowing(result)
	}
	typ := a.narrowestType()
	return variable(k.divideByConstant(k.materialise(a, typ), a.span.hi, d), result)
}

// exactInF32 bounds the integers that divideByConstant divides as floats.
const exactInF32 = 1 << 21

// quotientInParts spares a CPU dividing large numbers lane by lane, or small ones in every
// round of a loop: it divides what all lanes share, and leaves them the remainder.
// It returns nil where that does not help.
func (k *Builder) quotientInParts(a *affine, d int64) *affine {
	if k.OnGPU() || !a.varies() {
		return nil
	}
	varying, uniform := a.partition(term.varies)
	own, shared := sumOf(varying, 0), sumOf(uniform, a.offset)
	if own.span.lo < 0 || !own.span.bounded() || own.span.hi+d >= exactInF32 || shared.span.lo < 0 || !shared.span.bounded() {
		return nil
	}
	if shared.isMultipleOf(d) && (a.offset != 0 || len(uniform) > 0) {
		return k.quotient(shared, d).plus(k.quotient(own, d), 1)
	}
	if a.span.hi < exactInF32 || d&(d-1) == 0 {
		return nil
	}
	q := k.quotient(shared, d)
	rest := variable(k.materialise(shared.plus(q, -d), ir.Int), span{0, d - 1})
	return q.plus(k.quotient(rest.plus(own, 1), d), 1)
}

func commonFactors(a *affine, d int64) (factors []int64) {
	for _, t := range a.terms {
		g, r := d, t.times%d
		for r != 0 {
			g, r = r, g%r
		}
		factors = append(factors, max(g, -g))
	}
	slices.SortFunc(factors, func(x, y int64) int { return cmp.Compare(y, x) })
	return slices.Compact(factors)
}

func floorDiv(a, d int64) int64 {
	if a < 0 {
		a -= d - 1
	}
	return a / d
}

// divideByConstant returns x/d for 0 <= x <= most.
func (k *Builder) divideByConstant(x *ir.Instr, most, d int64) *ir.Instr {
	log := int64(bits.Len64(uint64(d - 1)))
	switch {
	case k.lifts(d) && max(most, d) <= anyInt32.hi:
		return k.divideByLifted(x, d)
	case k.lifts(d):
	case d == 1<<log:
		return k.emitImm(ir.ShiftRight, x.Type, log, x)
	case x.Type == ir.Int && most <= anyInt32.hi:
		reciprocal := k.constant(ir.Int, 1<<(31+log)/d+1)
		return k.emitImm(ir.ShiftRight, ir.Int, 31+log, k.emit(ir.Mul, ir.Int, x, reciprocal))
	case x.Type == ir.I32 && most < exactInF32:
		// Vectors have no integer division, and f32 is exact this far.
		return k.wrap(I32, x).Cast(F32).Add(0.5).Mul(1 / float64(d)).Cast(I32).in
	}
	return k.emit(ir.Div, x.Type, x, k.literal(x.Type, literal{d, true}))
}

// narrowestType returns the cheapest type that holds a.
func (a *affine) narrowestType() ir.Type {
	switch {
	case !a.varies():
		return ir.Int
	case a.span.within(anyInt32):
		return ir.I32
	}
	return ir.I64
}

// commonType returns the cheapest type that holds both a and b.
func commonType(a, b *affine) ir.Type {
	if !a.varies() {
		a, b = b, a
	}
	both := affine{terms: a.terms, span: a.span.join(b.span)}
	return both.narrowestType()
}

// materialise emits a as an Int, if it does not vary, or as a vector.
func (k *Builder) materialise(a *affine, typ ir.Type) *ir.Instr {
	varying, uniform := a.partition(term.varies)
	sum := k.accumulate(uniform, ir.Int)
	switch {
	case sum == nil && (a.offset != 0 || len(varying) == 0):
		sum = k.literal(typ, literal{n: a.offset})
	case a.offset != 0:
		sum = k.emit(ir.Add, ir.Int, sum, k.literal(ir.Int, literal{n: a.offset}))
	}
	if sum == nil {
		return k.accumulate(varying, typ)
	}
	if sum = k.convert(sum, typ); len(varying) == 0 {
		return sum
	}
	return k.emit(ir.Add, typ, k.accumulate(varying, typ), sum)
}

// accumulate adds terms from the outermost loop inwards, so that partial sums
// are hoisted. It returns nil if there are none.
func (k *Builder) accumulate(terms []term, typ ir.Type) (sum *ir.Instr) {
	slices.SortStableFunc(terms, func(x, y term) int { return k.homes[x.in.ID].depth - k.homes[y.in.ID].depth })
	for _, t := range terms {
		x := k.convert(t.in, typ)
		if log := int64(bits.TrailingZeros64(uint64(t.times))); t.times != 1<<log || log > 30 || k.lifts(t.times) && t.times != int64(k.lanes) {
			x = k.emit(ir.Mul, typ, x, k.literal(typ, literal{t.times, true}))
		} else if log > 0 {
			x = k.emitImm(ir.ShiftLeft, typ, log, x)
		}
		if sum != nil {
			x = k.emit(ir.Add, typ, sum, x)
		}
		sum = x
	}
	return sum
}

// convert changes the type of a number or truth value, splatting an Int.
func (k *Builder) convert(x *ir.Instr, typ ir.Type) *ir.Instr {
	switch {
	case x.Type == typ:
		return x
	case x.Type == ir.Int && x.Op == ir.Const:
		return k.constant(typ, x.Imm)
	case x.Type == ir.Int:
		return k.emit(ir.Splat, typ, x)
	}
	return k.emit(ir.Convert, typ, x)
}
