package plan

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/graph"
)

// value is the planner's record of a node.
type value struct {
	op      *graph.Op // nil for a leaf or a scalar
	dtype   dtype.DType
	shape   []int
	size    int
	inputs  []*value
	results []*value // of a call
	order   [2]uint64

	concat   *value // the concatenation that this value is a piece of
	start    int    // where in it, unless its second input says
	replaces *value // the leaf whose variable this root is written to

	uses     uses
	anchored bool     // it is computed once, in its loop, rather than wherever it is used
	loop     *loop    // if it is anchored; nil for a concatenation
	step     *step    // the step that completes it
	storage  *storage // nil if it never reaches memory
}

func (v *value) is(kind graph.Kind) bool { return v.op != nil && v.op.Kind == kind }

func (v *value) bytes() int { return v.size * v.dtype.Size() }

var copyOp = &graph.Op{Name: "copy", Kind: graph.Reshape}

// builder turns a snapshot into a plan.
type builder struct {
	device *graph.Device
	values []*value // in the order of computation
	roots  []*value
	steps  []*step
	peers  device.Peers // nil unless something is exchanged
}

// load copies a snapshot into values. Afterwards each root is a value of its
// own, and each input of a concatenation is a piece that is stored in place.
func (b *builder) load(s *Snapshot, replaces []int) {
	byEntry := make([]*value, len(s.entries))
	for i, e := range s.entries {
		v := &value{op: e.op, dtype: e.node.DType.Part(), shape: e.node.Shape}
		if e.node.DType.IsComplex() {
			v.shape = append([]int{2}, v.shape...) // a plane for each part
		}
		v.size = graph.Size(v.shape)
		switch {
		case e.op == nil:
			v.storage = &storage{place: leafMemory, slot: e.slot, bytes: v.bytes()}
		case e.op.Kind == graph.Scalar:
			v.op, v.storage = nil, &storage{place: scalarTable, slot: e.slot, bytes: v.bytes()}
		default:
			for _, in := range operands(e.op) {
				v.inputs = append(v.inputs, byEntry[s.find(in)])
			}
			v = b.add(v, e.node.Serial)
			v.addOffsets(e)
		}
		byEntry[i] = v
	}
	for i, root := range s.Roots {
		v := byEntry[s.find(root)]
		for v.storage == nil && v.is(graph.Reshape) {
			v = v.inputs[0] // memory has no shape
		}
		if v.storage != nil {
			v = b.copyOf(v)
		}
		if i < len(replaces) && replaces[i] >= 0 {
			v.replaces = byEntry[s.find(s.Leaves[replaces[i]])]
		}
		v.storage = &storage{place: rootMemory, slot: i, bytes: v.bytes()}
		b.roots = append(b.roots, v)
	}
	b.hastenExchanges()
	slices.SortStableFunc(b.values, func(x, y *value) int {
		return cmp.Or(cmp.Compare(x.order[0], y.order[0]), cmp.Compare(x.order[1], y.order[1]))
	})
}

// add schedules a value. The order in which the user wrote the ops keeps few
// values alive at once. Single numbers go first, so as not to part the loops
// that use them.
func (b *builder) add(v *value, serial uint64) *value {
	v.order = [2]uint64{serial, serial}
	switch {
	case v.is(graph.Result):
		return v.inputs[0].results[v.op.Params[0]]
	case v.is(graph.Call):
		for _, r := range v.op.Results {
			v.results = append(v.results, &value{
				op: &graph.Op{Name: v.op.Name, Kind: graph.Result}, order: v.order,
				dtype: r.DType, shape: r.Shape, size: graph.Size(r.Shape), anchored: true,
			})
		}
	case v.is(graph.Concat):
		start := 0
		for i, in := range v.inputs {
			piece := b.copyOf(in)
			piece.concat, piece.start, piece.order = v, start, v.order
			v.inputs[i], start = piece, start+in.shape[v.op.Params[0]]
		}
	case v.size == 1:
		v.order[0] = 0
		for _, in := range v.inputs {
			v.order[0] = max(v.order[0], in.order[0])
		}
	}
	b.values = append(b.values, v)
	return v
}

// addOffsets makes each of an op's Offsets the last input of the value that it places.
func (v *value) addOffsets(e entry) {
	for i := range e.op.Offsets {
		placed := v
		if v.is(graph.Concat) {
			placed = v.inputs[i]
		}
		offset := &storage{place: scalarTable, slot: e.slot + i, bytes: dtype.I32.Size()}
		placed.start, placed.inputs = 0, append(placed.inputs, &value{dtype: dtype.I32, size: 1, storage: offset})
	}
}

func (b *builder) copyOf(v *value) *value {
	c := &value{op: copyOp, dtype: v.dtype, shape: v.shape, size: v.size, inputs: []*value{v}, order: v.order}
	b.values = append(b.values, c)
	return c
}
