package kiln

import (
	"slices"
	"sync"

	"github.com/kiln/kiln/einsum"
	"github.com/kiln/kiln/internal/cache"
	"github.com/kiln/kiln/internal/contract"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// network is a plan as it is recorded in one dtype.
type network struct {
	dtype    DType
	operands []einsum.Term
	result   einsum.Term
	steps    []einsum.Step
	slices   []einsum.Slice
	sizes    []int // by label
	largest  []int // the shape of the largest intermediate
	whole    func() *lowering
}

type networkKey struct {
	plan  *einsum.Plan
	dtype DType
}

var networks = cache.New[networkKey, *network](256, 64<<20)

// bytesPerStep is about what a network keeps for each step of its plan.
const bytesPerStep = 2048

func networkOf(plan *einsum.Plan, dt DType) *network {
	if n, ok := networks.Get(networkKey{plan, dt}); ok {
		return n
	}
	n := &network{dtype: dt, operands: plan.Operands(), result: plan.Result(), steps: plan.Steps(), slices: plan.Slices(), sizes: plan.Sizes()}
	for _, step := range n.steps {
		if elementsIn(step.Result.Shape) >= elementsIn(n.largest) {
			n.largest = step.Result.Shape
		}
	}
	n.whole = sync.OnceValue(func() *lowering { return n.lower(n.sizes) })
	return networks.Add(networkKey{plan, dt}, n, bytesPerStep*len(n.steps))
}

func (n *network) check(operands []*Tensor) {
	if len(operands) != len(n.operands) || len(operands) == 0 {
		panic(errs.New("einsum", "the plan has %d operands, but %d were given", len(n.operands), len(operands)))
	}
	for i, t := range operands {
		if want := n.operands[i].Shape; !slices.Equal(t.shape(), want) {
			panic(errs.New("einsum", "operand %d is %s, but the plan is for the shape %v", i, t.describe(), want))
		}
	}
	requireRoom(n.dtype, n.result.Shape, operands)
	if !slices.Contains(n.sizes, 0) {
		requireRoom(n.dtype, n.largest, operands)
	}
}

func (n *network) contract(operands []*Tensor) *Tensor {
	switch {
	case slices.Contains(n.sizes, 0):
		return Zeros(n.dtype, n.result.Shape...).placed(placementOf(operands))
	case len(n.slices) > 0:
		return n.inSlices(operands)
	}
	return n.whole().record(operands)
}

// lowering is the nodes of a network whose labels have certain sizes.
type lowering struct {
	dtype  DType
	inputs []reduction
	pairs  []pair
	shape  []int
}

// reduction takes an array's diagonals, and sums the labels that no other has.
type reduction struct {
	axes   []int // the axis that each of the array's becomes, or -1 if it has extent 1; nil if none repeats
	shape  []int // after that
	summed []int
	order  []int // of the axes that are left, if this is all there is to do
}

type pair struct {
	a, b  int // which arrays: the inputs, and then the results of the pairs
	nest  contract.Nest
	shape []int
}

func (n *network) lower(sizes []int) *lowering {
	l := &lowering{dtype: n.dtype, inputs: make([]reduction, len(n.operands)), shape: extentsOf(n.result.Labels, sizes)}
	matters := func(labels []int) []int {
		return slices.DeleteFunc(slices.Clone(labels), func(label int) bool { return n.sizes[label] == 1 })
	}
	// The plan's steps of one operand become part of reading that.
	arrays, kept := ints.UpTo(len(n.operands)), make([][]int, len(n.operands))
	var pairs []contract.Pair
	for _, step := range n.steps {
		if first := arrays[step.Operands[0]]; len(step.Operands) == 1 {
			arrays, kept[first] = append(arrays, first), append([]int{}, matters(step.Result.Labels)...)
		} else {
			arrays = append(arrays, len(n.operands)+len(pairs))
			pairs = append(pairs, contract.Pair{A: first, B: arrays[step.Operands[1]], Result: matters(step.Result.Labels)})
		}
	}
	labels := make([][]int, len(n.operands))
	for i, term := range n.operands {
		l.inputs[i], labels[i] = newReduction(term, kept[i], sizes)
	}
	if len(pairs) == 0 {
		for _, label := range kept[0] {
			l.inputs[0].order = append(l.inputs[0].order, slices.Index(labels[0], label))
		}
		return l
	}
	if n.dtype.IsComplex() {
		labels, pairs, sizes = overPlanes(labels, pairs, sizes)
	}
	inputs := len(labels)
	labels = contract.Layouts(labels, pairs, sizes, n.dtype.Part().Computed().Size())
	for i, p := range pairs {
		result := labels[inputs+i]
		nest := contract.NewNest(labels[p.A], labels[p.B], result, sizes)
		l.pairs = append(l.pairs, pair{p.A, p.B, nest, []int{graph.Size(extentsOf(result, sizes))}})
	}
	if !n.dtype.IsComplex() {
		l.pairs[len(pairs)-1].shape = l.shape
	}
	return l
}

// newReduction returns how to reduce a term to the kept labels, or to all that
// it has if those are nil, and the order in which it then has them.
func newReduction(term einsum.Term, kept, sizes []int) (r reduction, labels []int) {
	axes, repeats := make([]int, len(term.Labels)), false
	for axis, label := range term.Labels {
		switch axes[axis] = slices.Index(labels, label); {
		case axes[axis] >= 0:
			repeats = true
		case term.Shape[axis] != 1:
			axes[axis], labels = len(labels), append(labels, label)
		}
	}
	if r.shape = extentsOf(labels, sizes); repeats {
		r.axes = axes
	}
	summed := func(label int) bool { return kept != nil && !slices.Contains(kept, label) }
	for axis, label := range labels {
		if summed(label) {
			r.summed = append(r.summed, axis)
		}
	}
	return r, slices.DeleteFunc(labels, summed)
}

func extentsOf(labels, sizes []int) []int {
	shape := make([]int, len(labels))
	for i, label := range labels {
		shape[i] = sizes[label]
	}
	return shape
}

func (l *lowering) record(operands []*Tensor) *Tensor {
	arrays := make([]*Tensor, len(operands), len(operands)+len(l.pairs))
	for i, t := range operands {
		arrays[i] = reduceOne(l.inputs[i], t.Cast(l.dtype))
	}
	if l.dtype.IsComplex() && len(l.pairs) > 0 {
		return l.contractPlanes(arrays)
	}
	return l.contractAll(arrays).Reshape(l.shape...)
}

func (l *lowering) contractAll(arrays []*Tensor) *Tensor {
	for _, p := range l.pairs {
		arrays = append(arrays, contractPair(p.nest, arrays[p.a], arrays[p.b], p.shape))
		arrays[p.a], arrays[p.b] = nil, nil // a long network may be evaluated as it is recorded
	}
	return arrays[len(arrays)-1]
}

// reduceOne returns what is left of an operand, in the right order but in any shape.
func reduceOne(r reduction, t *Tensor) *Tensor {
	if r.axes != nil {
		t = t.diagonals(r.axes, r.shape)
	} else if r.summed != nil || r.order != nil {
		t = t.Reshape(r.shape...)
	}
	if r.summed != nil {
		t = t.Sum(r.summed...).Cast(t.DType())
	}
	if r.order != nil {
		t = t.Permute(r.order...)
	}
	return t
}

// contractPair records one step. Its gradients are steps too, each with the layout of its operand.
func contractPair(nest contract.Nest, a, b *Tensor, shape []int) *Tensor {
	if a.DType() == Bool {
		return contractPair(nest, a.Cast(F32), b.Cast(F32), shape).Cast(Bool)
	}
	return recordKernel(&graph.Op{
		Name: "einsum", Params: nest.Params(), Inputs: []*graph.Node{a.node(), b.node()},
		Kernel: func(k *kernel.Builder, in, out []*kernel.Buffer) { contract.Kernel(k, nest, in[0], in[1], out[0]) },
		Gradient: func(back *Backward) []*Tensor {
			a, b, g, grads := back.Inputs[0], back.Inputs[1], back.Grads[0], make([]*Tensor, 2)
			if back.Wanted[0] {
				grads[0] = contractPair(nest.Gradient(contract.A), g, b, a.shape())
			}
			if back.Wanted[1] {
				grads[1] = contractPair(nest.Gradient(contract.B), a, g, b.shape())
			}
			return grads
		},
	}, a.DType(), shape...)
}

// diagonals returns the view in which axis i of t has become axes[i], or is gone if that is -1.
func (t *Tensor) diagonals(axes, shape []int) *Tensor {
	from := t.shape()
	return t.view("diagonals", shape, axes, func(k *kernel.Builder, at kernel.Index) kernel.Index {
		source := make(kernel.Index, len(axes))
		for i, axis := range axes {
			if source[i] = k.Int(0); axis >= 0 {
				source[i] = at[axis]
			}
		}
		return source
	}, func(g *Tensor) *Tensor {
		// The gradient takes the place of the first of each set of equal axes.
		spread := slices.Repeat([]int{1}, len(from))
		for axis, extent := range shape {
			spread[slices.Index(axes, axis)] = extent
		}
		positions := func(i int) *Tensor { return Arange(I32, from[i]).withTrailingAxes(len(from) - 1 - i) }
		g = g.Reshape(spread...)
		for i, axis := range axes {
			if first := slices.Index(axes, axis); axis >= 0 && first < i {
				g = Where(positions(first).Equal(positions(i)), g, 0)
			}
		}
		return g
	})
}
