package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// Lane returns the index that is 0, 1, 2, ... across the lanes. Adding it to
// the last index of a load or store makes that a whole vector.
func (k *Builder) Lane() Value {
	return k.index(variable(k.emit(ir.Lane, ir.I32), span{0, int64(k.lanes - 1)}))
}

// Uniform returns what the index v is in the first lane, as one that is known to
// be the same in all. An index that a hook computed may need it to bound a loop.
func (v Value) Uniform() Value {
	if v.require("Uniform", v.dtype == I64); !v.sum.varies() {
		return v
	}
	first := v.k.emit(ir.First, ir.Int, v.k.materialise(v.sum, v.sum.narrowestType()))
	return v.k.index(variable(first, v.sum.span))
}

// Exchange returns in lane i what v holds in lane i^distance, for a power of
// two below Lanes.
func (v Value) Exchange(distance int) Value {
	if distance <= 0 || distance >= v.k.lanes || distance&(distance-1) != 0 {
		panic(v.k.misuse("Exchange needs a power of two below %d, not %d", v.k.lanes, distance))
	}
	if v.dtype == Bool {
		return v.Cast(I32).Exchange(distance).Cast(Bool)
	}
	return v.apply(ir.Butterfly, int64(distance))
}

// FoldLanes combines all lanes of v, idle ones too, and returns the result in
// each. The function must be commutative.
func (v Value) FoldLanes(combine func(a, b Value) Value) Value {
	if v.k.lanes > ir.SubgroupSize { // a GPU's thread folds its own lanes first, and has less to exchange
		for distance := 1; distance < v.k.lanes; distance *= 2 {
			v = combine(v, v.Exchange(distance))
		}
		return v
	}
	for distance := v.k.lanes / 2; distance > 0; distance /= 2 {
		v = combine(v, v.Exchange(distance))
	}
	return v
}

// FoldWidth is how many running results Fold keeps, unless there are more lanes. Term i goes to
// number i mod FoldWidth. At the end the upper half of them is combined into the lower, until one is left.
const FoldWidth = 32

// Fold combines term(0), ..., term(n-1), a vector at a time, and returns the
// result in every lane. The order of combination depends on n alone, so the
// result has the same bits on every CPU. In Rows, a GPU has an order of its own.
func (k *Builder) Fold(n Operand, identity Value, combine func(a, b Value) Value, term func(i Value) Value) Value {
	return k.fold(n, folding{[]Value{identity}, combine, func(i Value) []Value { return []Value{term(i)} }})[0]
}

// Sums is Fold for several sums of one type, in one loop. Terms returns count values.
func (k *Builder) Sums(n Operand, t DType, count int, terms func(i Value) []Value) []Value {
	add := func(a, b Value) Value { return a.Add(b) }
	return k.fold(n, folding{slices.Repeat([]Value{k.Const(t, 0)}, count), add, terms})
}

// A folding is one or more folds that share a loop.
type folding struct {
	identities []Value
	combine    func(a, b Value) Value
	terms      func(i Value) []Value
}

func (f folding) start(k *Builder) []*Var {
	running := make([]*Var, len(f.identities))
	for n, identity := range f.identities {
		running[n] = k.Var(identity)
	}
	return running
}

func (f folding) step(running []*Var, i Value) {
	terms := f.terms(i)
	if len(terms) != len(running) {
		panic(i.k.misuse("%d terms for %d sums", len(terms), len(running)))
	}
	for n, r := range running {
		r.Set(f.combine(r.Get(), terms[n]))
	}
}

func (k *Builder) fold(n Operand, f folding) []Value {
	count := k.Const(I64, n)
	if count.sum.varies() {
		panic(k.misuse("the count of Fold must be the same in all lanes"))
	}
	if k.current(); k.inRows {
		return k.foldShared(count, f)
	}
	width := max(FoldWidth, k.lanes)
	partial := make([][]*Var, width/k.lanes)
	for j := range partial {
		partial[j] = f.start(k)
	}
	k.spread("Fold", func() {
		block := func(start, extent Value) {
			for j, running := range partial {
				k.Vector(start.Add(j*k.lanes), extent.Sub(j*k.lanes), func(i Value) {
					f.step(running, k.index(i.sum.knowing(span{0, count.sum.span.hi - 1})))
				})
			}
		}
		whole := count.Max(0).Div(width)
		k.For(0, whole, func(i Value) { block(i.Mul(width), k.Int(width)) })
		block(whole.Mul(width), count.Sub(whole.Mul(width)))
	})
	results, parts := make([]Value, len(f.identities)), make([]Value, len(partial))
	for n := range results {
		for j, running := range partial {
			parts[j] = running[n].Get()
		}
		results[n] = foldPairwise(parts, f.combine).FoldLanes(f.combine)
	}
	return results
}

// Transpose treats Lanes vectors as the rows of a square and returns its columns.
func (k *Builder) Transpose(rows []Value) []Value {
	if len(rows) != k.lanes {
		panic(k.misuse("Transpose needs %d vectors, not %d", k.lanes, len(rows)))
	}
	if rows[0].dtype == Bool {
		return castAll(k.Transpose(castAll(rows, I32)), Bool)
	}
	// The first rounds stay within groups of lanes, which leaves the columns in another order.
	group := ir.ZipBytes / rows[0].dtype.Size()
	if k.OnGPU() || group >= k.lanes {
		group = 1
	}
	for round := 1; round < k.lanes; round *= 2 {
		from, grouped := rows, int64(0)
		if round < group {
			grouped = 1
		}
		rows = slices.Clone(rows)
		for i, a := range from[:k.lanes/2] {
			b := k.Const(a.dtype, from[i+k.lanes/2])
			rows[2*i], rows[2*i+1] = a.apply(ir.ZipLow, grouped, b), a.apply(ir.ZipHigh, grouped, b)
		}
	}
	columns := make([]Value, k.lanes)
	for i := range columns {
		columns[i] = rows[i%group*(k.lanes/group)+i/group]
	}
	return columns
}

func castAll(values []Value, t DType) []Value {
	cast := make([]Value, len(values))
	for i, v := range values {
		cast[i] = v.Cast(t)
	}
	return cast
}
