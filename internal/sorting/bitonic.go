package sorting

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// A task sorts a block of entries that fits in a GPU's shared memory, or in the
// first cache of a CPU.
const (
	blockBytes = 16 << 10
	subgroups  = 8
)

// network is Batcher's bitonic sort, which does the same in all lanes whatever
// the data. Rows are padded to a power of two and laid end to end. Phase p
// leaves runs of 2^p entries that rise and fall in turn, by ordering the pairs
// that are 2^(p-1), ..., 2, 1 apart. In the last phase every run rises.
//
// The entries of a falling run are kept complemented, so every pair is ordered
// the same way.
type network struct {
	k      *kernel.Builder
	all    entries
	length int // of a row
	block  int
}

// sorted returns rows of the first n entries in order, followed by padding.
func (s sorter) sorted(n int, at source) source {
	k, length := s.k, powerOfTwo(n)
	rows, block := s.rows[0]*s.rows[1], blockBytes/8/s.words
	if !k.OnGPU() {
		block = min(block, max(powerOfTwo(rows*length), 2*k.Lanes()))
	} else if length > block && 2*blockBytes <= k.SharedBytes() {
		block *= 2
	}
	total := ints.RoundUp(rows*length, block) // rows that nobody reads fill the last block
	net := network{k, newEntries(k.Temp, s.words, total), length, block}
	place := func(row kernel.Index, i kernel.Value) kernel.Value {
		return k.Ravel(kernel.Index{row[0], row[1], i}, s.rows[0], s.rows[1], length)
	}
	k.Each([]int{s.rows[0], s.rows[1], length}, func(i kernel.Index) {
		net.all.store(at(i[:2], i[2]).complemented(net.falls(i[2], k.Const(kernel.I32, 2))), place(i[:2], i[2]))
	})
	net.withinBlocks(1, log2(min(length, block)))
	for phase := log2(block) + 1; phase <= log2(length); phase++ {
		for distance := 1 << (phase - 1); distance >= block; distance /= 2 {
			net.betweenBlocks(distance)
		}
		net.withinBlocks(phase, phase)
	}
	return func(row kernel.Index, i kernel.Value) entry { return net.all.load(place(row, i)) }
}

// falls reports whether entry i is in a falling run, when runs have the given length.
func (n network) falls(i, run kernel.Value) kernel.Value {
	return i.Cast(kernel.I32).And(run.And(n.k.Param(n.length - 1).Cast(kernel.I32))).NotEqual(0)
}

func orderPair(l entries, low, high kernel.Index) {
	first, second := ordered(l.load(low...), l.load(high...))
	l.store(first, low...)
	l.store(second, high...)
}

func (n network) betweenBlocks(distance int) {
	k, spans := n.k, n.all[0].Dim(0)/(2*distance)
	halves := n.all.reshape(spans, 2, distance)
	k.Each([]int{spans, distance}, func(at kernel.Index) {
		orderPair(halves, kernel.Index{at[0], k.Int(0), at[1]}, kernel.Index{at[0], k.Int(1), at[1]})
	})
}

// withinBlocks runs the steps of some phases whose pairs lie in one block.
func (n network) withinBlocks(firstPhase, lastPhase int) {
	k, blocks := n.k, []int{n.all[0].Dim(0) / n.block}
	if !k.OnGPU() {
		k.Parallel(blocks, func(task kernel.Index) {
			n.sortBlock(task[0], firstPhase, lastPhase, func(vectors int, body func(v kernel.Value)) { k.For(0, vectors, body) })
		})
		return
	}
	k.Groups(kernel.Group{Grid: blocks, Subgroups: subgroups}, func(task kernel.Index, subgroup kernel.Value) {
		n.sortBlock(task[0], firstPhase, lastPhase, func(vectors int, body func(v kernel.Value)) {
			k.For(0, vectors/subgroups, func(round kernel.Value) { body(round.Mul(subgroups).Add(subgroup)) })
			k.Barrier()
		})
	})
}

// sortBlock is a task of withinBlocks. Its pass runs a body for some number of
// vectors, and waits until all are done.
func (n network) sortBlock(number kernel.Value, firstPhase, lastPhase int, pass func(vectors int, body func(v kernel.Value))) {
	k, lanes, start := n.k, n.k.Lanes(), number.Mul(n.block)
	local := newEntries(k.Local, len(n.all), n.block)
	eachEntry := func(body func(i kernel.Value)) {
		pass(n.block/lanes, func(v kernel.Value) { body(v.Mul(lanes).Add(k.Lane())) })
	}
	eachEntry(func(i kernel.Value) { local.store(n.all.load(start.Add(i)), i) })
	run := k.Var(k.Param(1 << firstPhase).Cast(kernel.I32))
	k.For(k.Param(firstPhase), k.Param(lastPhase+1), func(phase kernel.Value) {
		for distance := n.block / 2; distance >= lanes; distance /= 2 {
			k.If(phase.Greater(log2(distance)), func() {
				pass(n.block/lanes/2, func(v kernel.Value) {
					i := v.Add(v.Div(distance / lanes).Mul(distance / lanes)).Mul(lanes)
					i = i.Min(n.block - distance - lanes).Max(0).Add(k.Lane())
					orderPair(local, kernel.Index{i}, kernel.Index{i.Add(distance)})
				})
			})
		}
		now, next := run.Get(), run.Get().ShiftLeft(1)
		eachEntry(func(i kernel.Value) {
			turns := n.falls(start.Add(i), now).Xor(n.falls(start.Add(i), next))
			local.store(n.orderLanes(local.load(i), phase).complemented(turns), i)
		})
		run.Set(next)
	})
	eachEntry(func(i kernel.Value) { n.all.store(local.load(i), start.Add(i)) })
}

// orderLanes runs the steps of a phase whose pairs lie in one vector.
func (n network) orderLanes(e entry, phase kernel.Value) entry {
	k, own := n.k, newVariable(n.k, e)
	for distance := k.Lanes() / 2; distance >= 1; distance /= 2 {
		k.If(phase.Greater(log2(distance)), func() {
			first, second := ordered(own.get(), own.get().exchange(distance))
			own.set(choose(k.Lane().Cast(kernel.I32).And(distance).Equal(0), first, second))
		})
	}
	return own.get()
}
