package scatter

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/sorting"
	"github.com/kiln/kiln/kernel"
)

// pairs are lists [a, b, m] of I32 keys, each with a value.
type pairs struct{ keys, values *kernel.Buffer }

func newPairs(k *kernel.Builder, lists [2]int, m int) pairs {
	return pairs{k.Temp(kernel.I32, lists[0], lists[1], m), k.Temp(kernel.I32, lists[0], lists[1], m)}
}

// mergeWays is how many sorted runs one launch merges.
const mergeWays = 64

// sorted sorts each list by its keys, stably, and overwrites p.
func (p pairs) sorted(k *kernel.Builder) pairs {
	m := p.keys.Dim(2)
	spare := newPairs(k, [2]int(p.keys.Shape()), m)
	for run := 1; run < m; run *= mergeWays {
		p.merge(k, spare, run)
		p, spare = spare, p
	}
	return p
}

// merge joins sorted runs of the given length. The place of a pair is the
// number of those that go before it, which a search of each run finds.
func (p pairs) merge(k *kernel.Builder, to pairs, run int) {
	m := p.keys.Dim(2)
	first := func(at kernel.Index) kernel.Value { return at[2].Sub(at[2].Mod(run * mergeWays)) }
	k.EachFold(kernel.Folds{
		Shape: p.keys.Shape(), N: min(mergeWays, ints.CeilDiv(m, run)), DType: kernel.I32,
		Term: func(at kernel.Index, way kernel.Value) kernel.Value {
			start, key := first(at).Add(way.Mul(k.Param(run))), p.keys.Load(at...)
			before := at[2].Sub(start)
			// Equal keys go before it if they are in an earlier run.
			count := p.countBelow(k, at[:2], start, run, before.Greater(0).Select(key.Add(1), key))
			return before.GreaterEqual(0).And(before.Less(k.Param(run))).Select(before.Cast(kernel.I32), count)
		},
		Store: func(rank kernel.Value, at kernel.Index) {
			place := sorting.Clamp(k, first(at).Add(rank.Cast(kernel.I64)), m)
			to.keys.Store(p.keys.Load(at...), at[0], at[1], place)
			to.values.Store(p.values.Load(at...), at[0], at[1], place)
		},
	})
}

// countBelow returns how many keys are below limit in a sorted run, which may
// go past the end of its list.
func (p pairs) countBelow(k *kernel.Builder, list kernel.Index, start kernel.Value, run int, limit kernel.Value) kernel.Value {
	m := p.keys.Dim(2)
	return sorting.Search(k, run, func(i kernel.Value) kernel.Value {
		return start.Add(i).Less(k.Param(m)).And(p.keys.Load(list[0], list[1], sorting.Clamp(k, start.Add(i), m)).Less(limit))
	})
}
