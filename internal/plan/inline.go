package plan

import (
	"slices"

	"github.com/kiln/kiln/internal/graph"
)

// uses summarises where a value would be computed if it were inlined.
type uses struct {
	reader   *value // the nearest consumer that is not inlined, or a view on the way to it
	repeated bool   // some element would be computed more than once
	reread   bool   // even for one reader
	// beyondWrites is set unless its readers are all variables' next values. Those
	// share a loop that nothing else may join, so an inlined value is computed there once.
	beyondWrites bool
	depth        int // the most inlined ops between it and a reader
}

const (
	// maxDepth cuts long chains, which keeps kernels small and lets the pieces
	// of an unrolled loop share one.
	maxDepth = 48
	// maxFreeOps is the most ops that are recomputed rather than loaded, if
	// they read no array.
	maxFreeOps = 6
)

// chooseAnchors decides which values are computed once and which are inlined
// into their consumers. Views cost nothing, so they are inlined; other ops are
// if that computes each element once.
func (b *builder) chooseAnchors() {
	free := b.freeValues()
	for _, v := range slices.Backward(b.values) {
		switch {
		case v.storage != nil || v.concat != nil || v.is(graph.Call) || v.is(graph.Concat) || v.uses.depth > maxDepth:
			v.anchored = true
		case !v.isView():
			v.anchored = b.device.Unfused || v.uses.repeated && !free[v] && (v.uses.reread || v.uses.beyondWrites && !v.widensArray())
		case v.uses.repeated && !free[v]:
			base := v.viewed()
			v.anchored = isSliver(v.size, base.size) && (base.is(graph.Pointwise) || base.is(graph.Indexed))
		}
		through := v.uses
		if through.depth++; v.anchored {
			through = uses{reader: v, beyondWrites: v.replaces == nil}
		} else if v.isView() {
			through.reader, through.beyondWrites = v, through.beyondWrites || v.is(graph.View)
		}
		for i, in := range v.inputs {
			use := through
			use.reread = use.reread || v.rereads(i)
			use.repeated = use.repeated || use.reread
			in.uses.merge(use)
		}
	}
}

func (v *value) isView() bool { return v.is(graph.View) || v.is(graph.Reshape) }

// viewed returns the value under a chain of views.
func (v *value) viewed() *value {
	for v.isView() {
		v = v.inputs[0]
	}
	return v
}

// widensArray reports whether v is a wider copy of a leaf or a call's result, such as the
// gradient of a weight under mixed precision. Its readers do better to load that.
func (v *value) widensArray() bool {
	if v.op.Name != "cast" {
		return false
	}
	from := v.inputs[0].viewed()
	return (from.op == nil || from.is(graph.Result)) && v.inputs[0].bytes() < v.bytes()
}

// isSliver reports whether a part of an array is better computed by itself.
func isSliver(part, whole int) bool { return part < whole/64 }

func (u *uses) merge(other uses) {
	u.beyondWrites = u.beyondWrites || other.beyondWrites
	u.repeated = u.repeated || other.repeated || u.reader != nil && u.reader != other.reader
	u.reader, u.reread, u.depth = other.reader, u.reread || other.reread, max(u.depth, other.depth)
}

// rereads reports whether computing all of v may read an element of an input twice.
func (v *value) rereads(input int) bool {
	switch v.op.Kind {
	case graph.Call:
		return v.op.ReadsOnce == nil || !v.op.ReadsOnce(input)
	case graph.Indexed:
		return true
	}
	return v.inputs[input].size < v.size
}

// freeValues finds the short expressions of positions and scalars, such as a
// triangular mask.
func (b *builder) freeValues() map[*value]bool {
	free, ops := map[*value]bool{}, map[*value]int{}
	for _, v := range b.values {
		if v.is(graph.Call) || v.is(graph.Concat) || v.is(graph.Indexed) && len(v.inputs) > 0 {
			continue
		}
		count := 0
		if v.is(graph.Pointwise) {
			count = 1
		}
		readsArray := false
		for _, in := range v.inputs {
			readsArray = readsArray || !free[in] && (in.op != nil || in.storage.place != scalarTable)
			count += ops[in]
		}
		if !readsArray && count <= maxFreeOps {
			free[v], ops[v] = true, count
		}
	}
	return free
}

// source is a value that is not inlined, as something reads it.
type source struct {
	*value
	aligned bool // element n is read only to compute element n
}

// sources returns what computing v loads, and the names of the ops it inlines.
func (v *value) sources() (found []source, names []string) {
	seen := map[source]bool{}
	var visit func(v *value, aligned bool)
	visit = func(v *value, aligned bool) {
		for _, in := range v.inputs {
			s := source{in, aligned && in.size == v.size && (v.is(graph.Pointwise) || v.is(graph.Reshape))}
			if seen[s] {
				continue
			}
			if seen[s] = true; in.anchored || in.op == nil {
				found = append(found, s)
			} else {
				visit(in, s.aligned)
			}
		}
		if !v.isView() {
			names = append(names, v.op.Name)
		}
	}
	visit(v, true)
	return found, names
}
