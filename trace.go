package kiln

import (
	"bytes"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/plan"
)

// trace is what a function records when its arguments, variables and random
// key are stand-ins.
type trace struct {
	args       []*Tensor
	key        *Tensor // stands for the scope's key on entry
	firstKey   uint64  // the key that it stood for
	draws      uint64
	standIns   map[*Var]*Tensor
	placements []placement // of those variables

	returned []returned
	written  []*Var // in lock order
	graph    plan.Snapshot
	sources  []source // of each of the graph's leaves
	bytes    int      // roughly, of the graph and the constants that the function made
	hasty    bool     // it met captured tensors that were pending
	spread   bool     // over devices with different memory, so that it is no single plan
}

// returned is one of a trace's results. Unless it is nil or an argument's memory, it is the next root.
type returned struct {
	like *graph.Node
	arg  int // counted from 1, if the result only reshapes that
}

func (r returned) equals(other returned) bool {
	return r.arg == other.arg && (r.like == nil) == (other.like == nil) && (r.arg == 0 || slices.Equal(r.like.Shape, other.like.Shape))
}

// source says where a leaf of a trace gets its memory. If no field is set, the
// leaf is a constant.
type source struct {
	arg      int // counted from 1
	variable *Var
	isKey    bool
}

func (t *trace) read(v *Var) *Tensor {
	if t.standIns[v] == nil {
		p := v.placement()
		t.standIns[v] = tensorOf(graph.Input(v.DType(), v.like.shape(), p.home))
		t.placements = append(t.placements, p)
	}
	return t.standIns[v]
}

// outdated reports whether a variable has moved since the trace met it.
func (t *trace) outdated() bool { return slices.ContainsFunc(t.placements, placement.outdated) }

// newTrace runs f, and leaves the scope as it was. The roots of the trace's
// graph are the results that f computes, and then its writes.
func newTrace(s *Scope, f func(*Scope, ...*Tensor) []*Tensor, in []*Tensor) *trace {
	for repeated := false; ; {
		t := &trace{firstKey: s.key, standIns: map[*Var]*Tensor{}}
		if !t.record(s, f, in) {
			continue
		}
		// Views of a pending tensor record differently once it has been evaluated,
		// which later traces would take for a change in f.
		if !t.hasty || repeated {
			return t
		}
		repeated = true
	}
}

// record returns false if f failed while its variables were being moved, which
// showed it some of them on one device and some on another.
func (t *trace) record(s *Scope, f func(*Scope, ...*Tensor) []*Tensor, in []*Tensor) bool {
	defer func() {
		if t.outdated() {
			_ = recover()
		}
	}()
	start := graph.NextSerial()
	t.key = tensorOf(graph.Input(I64, nil, nil))
	for _, arg := range in {
		t.args = append(t.args, standIn(arg))
	}
	s.trace = t
	defer func() { s.trace, s.key = nil, t.firstKey }()
	var results, values []*Tensor
	t.written, values = writes(s.attempt(func() { results = f(s, slices.Clone(t.args)...) }))
	t.draws = s.key - t.firstKey
	t.freeze(append(t.computed(results), values...), start)
	t.findSources()
	t.weigh(start)
	t.spread = t.spread || slices.ContainsFunc(t.graph.Roots, t.graph.IsForeign)
	return true
}

// computed notes the results, and returns those that take a kernel.
func (t *trace) computed(results []*Tensor) (roots []*Tensor) {
	t.returned = make([]returned, len(results))
	for i, y := range results {
		if y == nil {
			continue
		}
		base := tensorOf(y.node().Unreshaped())
		if arg := slices.Index(t.args, base); arg >= 0 && base.n.Device == y.n.Device {
			t.returned[i] = returned{y.node(), arg + 1}
		} else {
			t.returned[i], roots = returned{like: y.node()}, append(roots, y)
		}
	}
	return roots
}

// freeze takes the snapshot. Pending tensors that the function captured are
// evaluated first, rather than again on each call.
func (t *trace) freeze(roots []*Tensor, start uint64) {
	snapshot := func() {
		t.graph = plan.Snapshot{Device: commonDevice(nodesOf(roots))}
		for _, root := range roots {
			t.graph.Add(root.node())
		}
	}
	snapshot()
	used := slices.Clone(t.graph.Roots)
	for n, op := range t.graph.Pending {
		if n.Serial > start {
			used = append(used, op.Inputs...)
		}
	}
	if slices.ContainsFunc(used, (*graph.Node).Taped) {
		panic(errs.New("compile", "the function captures a tensor whose gradient is being taken; pass it as an argument"))
	}
	captured := slices.DeleteFunc(used, func(n *graph.Node) bool { return n.Serial > start || n.Memory() != nil })
	if t.hasty = len(captured) > 0; t.hasty {
		must(Eval(tensorsOf(captured)...))
		snapshot()
	}
}

func (t *trace) findSources() {
	known := map[*graph.Node]source{t.key.node(): {isKey: true}}
	for i, arg := range t.args {
		if arg != nil {
			known[arg.node()] = source{arg: i + 1}
		}
	}
	for v, in := range t.standIns {
		known[in.node()] = source{variable: v}
	}
	for i, leaf := range t.graph.Leaves {
		t.sources = append(t.sources, known[leaf])
		if t.sources[i] != (source{}) || t.graph.Memory[i] != nil {
			continue
		}
		if t.spread = true; leaf.Op() == nil && leaf.Memory() == nil {
			panic(errs.New("compile", "the function uses a tensor that belongs to another compiled function's trace"))
		}
	}
}

func (t *trace) weigh(start uint64) {
	const bytesPerOp = 640 // a node, its op and their closures
	for range t.graph.Pending {
		t.bytes += bytesPerOp
	}
	for i, m := range t.graph.Memory {
		if m != nil && t.graph.Leaves[i].Serial > start {
			t.bytes += m.Size
		}
	}
}

// difference says how two traces of one function differ, or returns "".
func (t *trace) difference(other *trace) string {
	switch {
	case t.graph.Key() != other.graph.Key() || t.draws != other.draws || !slices.EqualFunc(t.returned, other.returned, returned.equals):
		return "the ops changed"
	case !slices.Equal(t.sources, other.sources) || !slices.Equal(t.written, other.written):
		return "the variables changed"
	case !slices.Equal(t.graph.Scalars, other.graph.Scalars):
		return "a number changed"
	}
	for i, m := range t.graph.Memory {
		mine, theirs := tensorOf(t.graph.Leaves[i]), tensorOf(other.graph.Leaves[i])
		if m != other.graph.Memory[i] && !bytes.Equal(mine.Bytes(), theirs.Bytes()) {
			return "a captured " + mine.describe() + " changed"
		}
	}
	return ""
}
