package kiln

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

// Backward is what an op's derivative rule works from.
type Backward struct {
	Inputs  []*Tensor
	Outputs []*Tensor
	Saved   []*Tensor // what the op saved for this
	Grads   []*Tensor // the gradient of each output; nil if it is absent, as if zero
	Wanted  []bool    // whether each input's gradient is needed
}

// rule returns the gradient of each input, or nil for zero. Ops are lazy, so a
// rule that is written with them may ignore Wanted at no cost.
type rule = func(b *Backward) []*Tensor

// Grad returns f(inputs), which must have one element, and its gradient with
// respect to each input. Gradients are ordinary tensors, and have gradients too.
func Grad(f func(in []*Tensor) *Tensor, inputs ...*Tensor) (value *Tensor, grads []*Tensor) {
	requireFunction("grad", f == nil)
	var seed [1]*Tensor
	outputs, grads := VJP(func(in []*Tensor) []*Tensor {
		y := f(in).given("grad")
		if y.Size() != 1 || !y.DType().IsFloat() {
			panic(errs.New("grad", "the function must return one float, not %s; use Sum or Mean", y.describe()))
		}
		seed[0] = Ones(y.DType(), y.shape()...).placed(y.n.Device)
		return []*Tensor{y}
	}, inputs, seed[:])
	return outputs[0], grads
}

// VJP returns f(inputs), and the gradient of each input given those of the
// outputs, among which nil stands for zeros. All of these are evaluated together.
func VJP(f func(in []*Tensor) []*Tensor, inputs, outputGrads []*Tensor) (outputs, grads []*Tensor) {
	requireFunction("grad", f == nil)
	for i, in := range inputs {
		requireDifferentiable("grad", i, in)
	}
	return together(differentiate(f, inputs, presence(inputs), outputGrads))
}

// JVP returns f(inputs), and how fast each output changes as the inputs move
// along their tangents. An input whose tangent is nil stays still, and need not
// be a float. It calls f once, and all the results are evaluated together.
func JVP(f func(in []*Tensor) []*Tensor, inputs, tangents []*Tensor) (outputs, outputTangents []*Tensor) {
	if len(tangents) != len(inputs) {
		panic(errs.New("jvp", "there are %d inputs, but %d tangents", len(inputs), len(tangents)))
	}
	for i, v := range tangents {
		if v == nil {
			continue
		}
		if requireDifferentiable("jvp", i, inputs[i]); !slices.Equal(v.shape(), inputs[i].shape()) {
			panic(errs.New("jvp", "input %d is %s, but its tangent is %s", i, inputs[i].describe(), v.describe()))
		}
	}
	requireFunction("jvp", f == nil)
	p := newBackprop(inputs, presence(tangents))
	defer p.tape.Close()
	outputs = f(slices.Clone(p.watched))
	seeds := make([]*Tensor, len(outputs))
	for i, y := range outputs {
		seeds[i] = zerosLike(y.given("jvp"))
	}
	// The backward pass is linear in the outputs' gradients, so its own backward
	// pass is its transpose, whatever values they have.
	_, outputTangents = differentiate(func(seeds []*Tensor) []*Tensor { return p.gradients(outputs, seeds) }, seeds, presence(seeds), tangents)
	return together(outputs, outputTangents)
}

func requireDifferentiable(op string, i int, in *Tensor) {
	if !in.given(op).DType().Part().IsFloat() {
		panic(errs.New(op, "input %d is %s, and only floats and complex numbers have gradients", i, in.describe()))
	}
}

// together returns both lists of tensors as siblings.
func together(outputs, derivatives []*Tensor) (_, _ []*Tensor) {
	tensors := slices.Concat(outputs, derivatives)
	siblings := make([]*graph.Node, len(tensors))
	for i, t := range tensors {
		op := &graph.Op{Name: "sibling", Kind: graph.Reshape, Inputs: []*graph.Node{t.node()}, Siblings: siblings, Gradient: passGradient}
		siblings[i] = graph.New(op, t.DType(), t.shape())
	}
	return tensorsOf(siblings[:len(outputs)]), tensorsOf(siblings[len(outputs):])
}

// differentiate is VJP for the wanted inputs; the others' gradients are nil.
func differentiate(f func([]*Tensor) []*Tensor, inputs []*Tensor, wanted []bool, outputGrads []*Tensor) (outputs, grads []*Tensor) {
	p := newBackprop(inputs, wanted)
	defer p.tape.Close()
	outputs = f(slices.Clone(p.watched))
	return outputs, p.gradients(outputs, outputGrads)
}

// backprop is one reverse pass.
type backprop struct {
	tape     graph.Tape
	watched  []*Tensor // the inputs, as the function is to see them
	wanted   []bool
	lastSeed uint64                    // the serial of the last watched node
	terms    map[*graph.Node][]*Tensor // of the gradient of each node that has been reached
	queue    []*graph.Node             // reached and not yet visited, by serial
}

func newBackprop(inputs []*Tensor, wanted []bool) *backprop {
	p := &backprop{watched: slices.Clone(inputs), wanted: wanted, terms: map[*graph.Node][]*Tensor{}}
	for i, in := range inputs {
		if wanted[i] {
			p.watched[i] = p.watch(in)
		}
	}
	return p
}

// gradients runs the pass, and returns the gradient of each wanted input.
func (p *backprop) gradients(outputs, outputGrads []*Tensor) []*Tensor {
	if len(outputs) != len(outputGrads) {
		panic(errs.New("grad", "the function has %d outputs, but %d gradients were given", len(outputs), len(outputGrads)))
	}
	for i, y := range outputs {
		if g := outputGrads[i]; g != nil {
			if !slices.Equal(g.shape(), y.given("grad").shape()) {
				panic(errs.New("grad", "output %d is %s, but its gradient is %s", i, y.describe(), g.describe()))
			}
			p.contribute(y.node(), g)
		}
	}
	p.run()
	grads := make([]*Tensor, len(p.watched))
	for i, in := range p.watched {
		if p.wanted[i] {
			if grads[i] = p.total(in.node()); grads[i] == nil {
				grads[i] = zerosLike(in)
			}
		}
	}
	return grads
}

func (p *backprop) watch(t *Tensor) *Tensor {
	w := graph.New(&graph.Op{Name: "watch", Kind: graph.Reshape, Inputs: []*graph.Node{t.node()}, Gradient: passGradient}, t.DType(), t.shape())
	p.tape.Watch(w)
	p.lastSeed = w.Serial
	return tensorOf(w)
}

// contribute adds a term to the gradient of a node.
func (p *backprop) contribute(n *graph.Node, g *Tensor) {
	if !p.tape.Has(n) {
		return
	}
	if op := n.Op(); op.Call != nil {
		p.reach(op.Call)
	} else if n.Serial > p.lastSeed {
		p.reach(n)
	}
	if !n.DType.IsComplex() {
		g = g.Real()
	}
	p.terms[n] = append(p.terms[n], g.sumTo(n.Shape).Cast(n.DType))
}

func (p *backprop) reach(n *graph.Node) {
	i, found := slices.BinarySearchFunc(p.queue, n, func(a, b *graph.Node) int { return cmp.Compare(a.Serial, b.Serial) })
	if !found {
		p.queue = slices.Insert(p.queue, i, n)
	}
}

// total returns a node's whole gradient, or nil if it has none.
func (p *backprop) total(n *graph.Node) (sum *Tensor) {
	for _, term := range joinPaddings(p.terms[n]) {
		if sum != nil {
			term = sum.Add(term)
		}
		sum = term
	}
	delete(p.terms, n)
	return sum
}

// run visits nodes from the newest, so that each has all its terms by then.
func (p *backprop) run() {
	for len(p.queue) > 0 {
		n := p.queue[len(p.queue)-1]
		p.queue = p.queue[:len(p.queue)-1]
		op := n.Op()
		gradient, _ := op.Gradient.(rule)
		if gradient == nil {
			panic(errs.New(op.Name, "has no gradient"))
		}
		b := &Backward{Inputs: tensorsOf(op.Inputs), Outputs: []*Tensor{tensorOf(n)}}
		if op.ReplayFrom != 0 {
			b.Inputs = tensorsOf(graph.Replay(op.Inputs, op.ReplayFrom, passGradient))
		}
		if op.Kind == graph.Call {
			b.Outputs = tensorsOf(op.Results)
		}
		for _, y := range b.Outputs {
			b.Grads = append(b.Grads, p.total(y.node()))
		}
		for _, in := range op.Inputs {
			b.Wanted = append(b.Wanted, p.tape.Has(in))
		}
		for i, g := range gradient(b) {
			if g != nil {
				p.contribute(b.Inputs[i].node(), g)
			}
		}
	}
}

// StopGradient returns t as a constant, through which no gradient flows.
func (t *Tensor) StopGradient() *Tensor {
	if !t.given("stopgradient").n.Taped() {
		return t
	}
	constant := t.alias("stopgradient", t.shape(), t.n.Device, nil)
	constant.n.Untape()
	return constant
}

// withGradient returns y, which was computed from x, with slope(g, x, y) as the
// gradient of x in place of the rules of the ops between them.
func withGradient(name string, x, y *Tensor, slope func(g, x, y *Tensor) *Tensor) *Tensor {
	if !x.n.Taped() {
		return y
	}
	return recordCall(&graph.Op{
		Name: name, Inputs: []*graph.Node{x.node()},
		Gradient: func(b *Backward) []*Tensor { return []*Tensor{slope(b.Grads[0], b.Inputs[0], b.Outputs[0])} },
	}, []*graph.Node{y.node()}, 0)[0]
}
