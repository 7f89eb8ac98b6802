package nn

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
)

// Residual is the usual layer of a language model, and itself a [Mixer] with the state of its own:
//
//	x += Mixer(Norm(x))
//	x += MLP(MLPNorm(x))
//
// The sums have the dtype of x, so a stream in F32 stays so whatever the precision of the branches.
// When such a stream trains in BF16, an [RMSNorm] gives its branch BF16, and the stream is not kept for the gradient.
type Residual struct {
	Norm    Layer // or nil
	Mixer   Mixer
	MLPNorm Layer `kiln:"norm2"` // or nil
	MLP     Layer // or nil
}

// Forward maps x [B, T, D] to an output of the same shape and the state after it.
func (r *Residual) Forward(s *kiln.Scope, x *kiln.Tensor, state State, layout Layout) (*kiln.Tensor, State) {
	x, layout, restore := layout.Compact("Residual.Forward", x)
	st, next := r.advance(s, stream{x: x}, state, layout)
	return restore(st.sum()), next
}

func (r *Residual) advance(s *kiln.Scope, st stream, state State, layout Layout) (stream, State) {
	normed, x := st.through(s, r.Norm)
	mixed, next := r.mixer().Forward(s, normed, state, layout)
	if st = (stream{x, mixed.Cast(x.DType())}); r.MLP != nil {
		normed, x = st.through(s, r.MLPNorm)
		st = stream{x, r.MLP.Forward(s, normed).Cast(x.DType())}
	}
	return st, next
}

// ZeroState returns the state at the start of batch sequences.
func (r *Residual) ZeroState(batch int) State { return r.mixer().ZeroState(batch) }

func (r *Residual) mixer() Mixer { return mixerIn("nn.Residual", "the Mixer", r.Mixer) }

// through applies a layer that may be nil.
func through(s *kiln.Scope, l Layer, x *kiln.Tensor) *kiln.Tensor {
	if l == nil {
		return x
	}
	return l.Forward(s, x)
}

// A Stack applies mixers of any kinds in turn, and is itself a [Mixer]. Its state holds theirs, named
// by position as their parameters are: "0.conv", "0.ssm", "1.conv" and so on.
type Stack []Mixer

// Forward maps x [B, T, D] to an output of the same shape and the state after it.
func (layers Stack) Forward(s *kiln.Scope, x *kiln.Tensor, state State, layout Layout) (*kiln.Tensor, State) {
	const op = "Stack.Forward"
	x, layout, restore := layout.Compact(op, x)
	st, states, next := stream{x: x}, layers.deal(op, state), State{}
	for i, layer := range layers {
		if r, ok := mixerIn("nn.Stack", "a layer", layer).(*Residual); ok && layout.Mask == nil {
			st, states[i] = r.advance(s, st, states[i], layout)
		} else {
			x, states[i] = layer.Forward(s, st.sum(), states[i], layout)
			st = stream{x: x}
		}
		next.include(i, states[i])
	}
	return restore(st.sum()), next
}

// ZeroState returns the state at the start of batch sequences.
func (layers Stack) ZeroState(batch int) State {
	state := State{}
	for i, layer := range layers {
		state.include(i, mixerIn("nn.Stack", "a layer", layer).ZeroState(batch))
	}
	return state
}

func (s State) include(layer int, own State) {
	for name, t := range own {
		s[strconv.Itoa(layer)+"."+name] = t
	}
}

// deal gives each layer its part of a state. The layers themselves check their parts.
func (layers Stack) deal(op string, state State) []State {
	states := make([]State, len(layers))
	if state == nil {
		return states
	}
	for i := range states {
		states[i] = State{}
	}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		number, own, _ := strings.Cut(name, ".")
		i, err := strconv.Atoi(number)
		if err != nil || i < 0 || i >= len(layers) {
			panic(kiln.Errorf(op, "the state's %q belongs to none of the %d layers: it comes from another model", name, len(layers)))
		}
		states[i][own] = state[name]
	}
	return states
}

// VirtualStack is deeper than its weights: pass i uses layer Order[i], with a state of its own. Its
// parameters have the names of a [Stack]'s, so it loads the checkpoints of one.
type VirtualStack struct {
	Stack
	Order []int
}

// Cyclic returns a stack that makes depth passes by going round the layers: 0, 1, 2, 0, 1, 2.
func (layers Stack) Cyclic(depth int) *VirtualStack {
	return layers.virtual(depth, func(pass int) int { return pass % len(layers) })
}

// Stretched returns a stack that makes depth passes by repeating each layer: 0, 0, 1, 1, 2, 2.
func (layers Stack) Stretched(depth int) *VirtualStack {
	return layers.virtual(depth, func(pass int) int { return pass * len(layers) / depth })
}

func (layers Stack) virtual(depth int, layerOf func(pass int) int) *VirtualStack {
	if len(layers) == 0 || depth < len(layers) {
		panic(kiln.Errorf("nn.VirtualStack", "%d passes cannot be shared among %d layers", depth, len(layers)))
	}
	v := &VirtualStack{Stack: layers}
	for pass := range depth {
		v.Order = append(v.Order, layerOf(pass))
	}
	return v
}

// Forward maps x [B, T, D] to an output of the same shape and the state after it.
func (v *VirtualStack) Forward(s *kiln.Scope, x *kiln.Tensor, state State, layout Layout) (*kiln.Tensor, State) {
	return v.passes().Forward(s, x, state, layout)
}

// ZeroState returns the state at the start of batch sequences.
func (v *VirtualStack) ZeroState(batch int) State { return v.passes().ZeroState(batch) }

func (v *VirtualStack) passes() (passes Stack) {
	for pass, layer := range v.Order {
		if layer < 0 || layer >= len(v.Stack) {
			panic(kiln.Errorf("nn.VirtualStack", "pass %d uses layer %d of %d", pass, layer, len(v.Stack)))
		}
		passes = append(passes, v.Stack[layer])
	}
	return passes
}
