package wgsl

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// waits says where threads wait for one another. The lanes of a subgroup do not
// run in step here, and the only way to wait is for the whole workgroup.
type waits struct {
	kernel *ir.Kernel

	before, afterRound []bool // by ID: a barrier orders the lanes' accesses to memory
	inside             []bool // the instruction waits, or one in its body does
	voted              []bool // an Any whose value is needed
	diverges           []bool // an Int, or control flow, that may differ between subgroups
	varies             []bool // a vector that was made from the lanes' numbers
	anywhere           bool
	ordersArguments    bool // some barrier is there for an argument's sake

	byLane  map[*ir.Instr]bool // the Ifs that each lane takes by itself
	written []bool             // by buffer
}

func findWaits(k *ir.Kernel) *waits {
	flags := func() []bool { return make([]bool, k.Count) }
	w := &waits{
		kernel: k, written: make([]bool, len(k.Buffers)),
		before: flags(), afterRound: flags(), inside: flags(), voted: flags(), diverges: flags(), varies: flags(),
	}
	ir.Walk(k.Body, func(in *ir.Instr) {
		w.varies[in.ID] = in.Op == ir.Lane || in.Op == ir.Load ||
			in.Type != ir.Int && slices.ContainsFunc(in.Args, func(arg *ir.Instr) bool { return w.varies[arg.ID] })
		if isStore(in) {
			w.written[in.Buffer] = true
		}
	})
	arguments := slices.DeleteFunc(w.accesses(k.Body...), func(in *ir.Instr) bool { return k.Buffers[in.Buffer].Local })
	w.ordersArguments = w.conflict(arguments, arguments)
	w.order(k.Body)
	w.byLane = k.Divergent(func(in *ir.Instr) bool {
		return w.before[in.ID] || w.afterRound[in.ID] || w.isOrderedScatter(in)
	})
	w.anywhere = w.mark(k.Body)
	if k.Subgroups > 1 {
		ir.Walk(k.Body, func(in *ir.Instr) {
			w.diverges[in.ID] = in.Op == ir.Subgroup || in.Type > ir.Int || in.Op == ir.LoadOne && w.written[in.Buffer] ||
				slices.ContainsFunc(in.Args, func(arg *ir.Instr) bool { return w.diverges[arg.ID] })
		})
	}
	return w
}

func isStore(in *ir.Instr) bool {
	return in.Op == ir.StoreOne || in.Op == ir.Store || in.Op == ir.Scatter
}

func (w *waits) isOrderedScatter(in *ir.Instr) bool {
	return in.Op == ir.Scatter && w.kernel.OrdersScatters()
}

// order puts barriers, as far out as it can, between the accesses in body that
// conflict. It returns those that follow the last barrier.
func (w *waits) order(body []*ir.Instr) (pending []*ir.Instr) {
	for _, in := range body {
		accesses := w.accesses(in)
		if w.before[in.ID] = w.conflict(pending, accesses); w.before[in.ID] || in.Op == ir.Barrier {
			pending = nil
		}
		last := accesses
		if in.Op.HasBody() {
			last = w.order(in.Body)
		}
		if w.afterRound[in.ID] = in.Op == ir.Loop && w.conflict(last, accesses); !w.afterRound[in.ID] {
			pending = append(pending, last...)
		}
	}
	return pending
}

// accesses lists the loads and stores whose order can matter.
func (w *waits) accesses(body ...*ir.Instr) (found []*ir.Instr) {
	ir.Walk(body, func(in *ir.Instr) {
		if in.Op.AccessesMemory() && in.Op != ir.Prefetch && w.written[in.Buffer] {
			found = append(found, in)
		}
	})
	return found
}

// conflict reports whether a lane's later access may depend on another lane's
// earlier one. In an argument that is so only of what all lanes address at once,
// and of ordered scatters. Other stores do not wait for their own earlier rounds.
func (w *waits) conflict(earlier, later []*ir.Instr) bool {
	common := func(in *ir.Instr) bool {
		indexed := in.Op == ir.Gather || in.Op == ir.Scatter
		return in.Op == ir.LoadOne || in.Op == ir.StoreOne || indexed && !w.varies[in.Args[1].ID] || w.isOrderedScatter(in)
	}
	return slices.ContainsFunc(later, func(b *ir.Instr) bool {
		return slices.ContainsFunc(earlier, func(a *ir.Instr) bool {
			if a == b && !w.isOrderedScatter(a) || a.Buffer != b.Buffer || !isStore(a) && !isStore(b) || a.Op == ir.StoreOne && b.Op == ir.StoreOne {
				return false
			}
			return w.kernel.Buffers[a.Buffer].Local && !w.kernel.AreOneScatter(a, b) || common(a) || common(b)
		})
	})
}

var alwaysWait = []ir.Op{ir.First, ir.Butterfly, ir.ZipLow, ir.ZipHigh, ir.Barrier}

// mark fills in inside and voted, and reports whether anything in body waits.
// It goes backwards, so as to know the uses of an Any when it gets there.
func (w *waits) mark(body []*ir.Instr) (found bool) {
	for _, in := range slices.Backward(body) {
		w.inside[in.ID] = w.mark(in.Body) || w.afterRound[in.ID] || w.voted[in.ID] || slices.Contains(alwaysWait, in.Op) || w.isOrderedScatter(in)
		found = found || w.inside[in.ID] || w.before[in.ID]
		for _, arg := range in.Args {
			if arg.Op == ir.Any && !w.byLane[in] {
				w.voted[arg.ID] = true
			}
		}
	}
	return found
}
