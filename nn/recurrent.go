package nn

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln"
)

// RecurrentConfig configure an [LSTM] or a [GRU]. The zero value has PyTorch's defaults.
type RecurrentConfig struct {
	Layers        int     // how many are stacked; 0 means 1
	Bidirectional bool    // each layer also runs from the end, and puts those outputs after the others
	Dropout       Dropout // of the output of each layer but the last
	BatchFirst    bool    // sequences are [B, T, ...] and not [T, B, ...]; states are not affected
	NoBias        bool
}

// RecurrentWeights are the parameters of a recurrent layer under PyTorch's names: weight_ih_l0,
// weight_hh_l0, bias_ih_l0 and bias_hh_l0 for layer 0, with _reverse appended for the second direction.
type RecurrentWeights map[string]*kiln.Var

// recurrent is a stack of layers of any cell.
type recurrent struct {
	RecurrentWeights

	cell          cellKind
	input, hidden int
	options       RecurrentConfig
}

// LSTM is a stack of long short-term memory layers. The gates lie in its weights in the order input,
// forget, cell, output.
type LSTM struct{ recurrent }

// LSTMState is the output H and the cell C of every layer and direction, both [layers·directions, B,
// hidden]. Nil stands for zeros.
type LSTMState struct{ H, C *kiln.Tensor }

// NewLSTM returns randomly initialised layers that map inputs of one width to outputs of another.
func NewLSTM(s *kiln.Scope, input, hidden int, o RecurrentConfig) *LSTM {
	return &LSTM{newRecurrent(s, lstmKind, input, hidden, o)}
}

// Forward maps x [T, B, input] to the last layer's outputs [T, B, directions·hidden] and the state
// after them, which is in f32 or wider.
//
// Tokens may be nil. It is either the length [B] of each sequence, or a mask laid out like x, [T, B],
// that is false or zero at padding. Padding leaves the state as it is, and its outputs are zero.
func (l *LSTM) Forward(s *kiln.Scope, x *kiln.Tensor, state LSTMState, tokens *kiln.Tensor) (*kiln.Tensor, LSTMState) {
	y, last := l.forward(s, x, tokens, state.H, state.C)
	return y, LSTMState{last[0], last[1]}
}

// GRU is a stack of gated recurrent units. The gates lie in its weights in the order reset, update, new.
type GRU struct{ recurrent }

// NewGRU returns randomly initialised layers that map inputs of one width to outputs of another.
func NewGRU(s *kiln.Scope, input, hidden int, o RecurrentConfig) *GRU {
	return &GRU{newRecurrent(s, gruKind, input, hidden, o)}
}

// Forward is [LSTM.Forward] with a state of one tensor, [layers·directions, B, hidden].
func (g *GRU) Forward(s *kiln.Scope, x, state, tokens *kiln.Tensor) (y, last *kiln.Tensor) {
	y, states := g.forward(s, x, tokens, state)
	return y, states[0]
}

func newRecurrent(s *kiln.Scope, cell cellKind, input, hidden int, o RecurrentConfig) recurrent {
	switch op := "nn.New" + cell.name; {
	case input < 1 || hidden < 1:
		panic(kiln.Errorf(op, "the widths of the input and the state must be positive, not %d and %d", input, hidden))
	case o.Layers < 0:
		panic(kiln.Errorf(op, "there cannot be %d layers", o.Layers))
	case !(o.Dropout >= 0 && o.Dropout <= 1):
		panic(kiln.Errorf(op, "the dropout probability %v is not from 0 to 1", o.Dropout))
	}
	o.Layers = max(o.Layers, 1)
	r := recurrent{RecurrentWeights{}, cell, input, hidden, o}
	for layer := range o.Layers {
		for direction := range r.directions() {
			draw := func(name string, shape ...int) {
				r.RecurrentWeights[recurrentName(name, layer, direction)] = kiln.NewVar(FanInUniform(s, hidden, shape...))
			}
			draw("weight_ih", cell.gates*hidden, input)
			draw("weight_hh", cell.gates*hidden, hidden)
			if !o.NoBias {
				draw("bias_ih", cell.gates*hidden)
				draw("bias_hh", cell.gates*hidden)
			}
		}
		input = r.directions() * hidden
	}
	return r
}

func recurrentName(name string, layer, direction int) string {
	return fmt.Sprint(name, "_l", layer, [...]string{"", "_reverse"}[direction])
}

func (r *recurrent) directions() int {
	if r.options.Bidirectional {
		return 2
	}
	return 1
}

// swapped maps between the user's order of the first two axes and time first.
func (r *recurrent) swapped(t *kiln.Tensor) *kiln.Tensor {
	if r.options.BatchFirst {
		return t.SwapAxes(0, 1)
	}
	return t
}

func (r *recurrent) forward(s *kiln.Scope, x, tokens *kiln.Tensor, first ...*kiln.Tensor) (y *kiln.Tensor, last []*kiln.Tensor) {
	op := r.cell.name + ".Forward"
	switch {
	case x == nil:
		panic(kiln.Errorf(op, "the input is nil"))
	case x.Rank() != 3 || x.Dim(2) != r.input || !x.DType().IsFloat():
		panic(kiln.Errorf(op, "the input is %v%v, want floats with axes for time, the batch and a width of %d", x.DType(), x.Shape(), r.input))
	}
	mask := r.mask(op, x, tokens)
	if x = r.swapped(x); mask != nil {
		x = kiln.Where(mask.ExpandDims(2), x, 0) // a NaN there would reach the weights' gradients
	}
	states := r.firstStates(op, x, first).Unbind(1)
	for layer := range r.options.Layers {
		if layer > 0 {
			x = r.options.Dropout.Forward(s, x)
		}
		outputs := make([]*kiln.Tensor, r.directions())
		for direction := range outputs {
			state := &states[layer*len(outputs)+direction]
			outputs[direction], *state = r.run(s, layer, direction, x, *state, mask)
		}
		x = kiln.Concat(2, outputs...)
	}
	return r.swapped(x), kiln.Stack(1, states...).Unbind(0)
}

// mask returns where the tokens of x are, as bools [T, B], or nil if they are everywhere.
func (r *recurrent) mask(op string, x, tokens *kiln.Tensor) *kiln.Tensor {
	steps, batch := r.swapped(x).Dim(0), r.swapped(x).Dim(1)
	switch {
	case tokens == nil:
		return nil
	case slices.Equal(tokens.Shape(), x.Shape()[:2]):
		return r.swapped(tokens.Cast(kiln.Bool))
	case !slices.Equal(tokens.Shape(), []int{batch}) || !tokens.DType().IsInteger():
		panic(kiln.Errorf(op, "tokens is %v%v, want integer lengths [%d] or a mask %v", tokens.DType(), tokens.Shape(), batch, x.Shape()[:2]))
	}
	lengths := tokens.Cast(max(tokens.DType(), kiln.I32))
	lengths = lengths.Require(lengths.GreaterEqual(0).And(lengths.LessEqual(steps)), op+": a length is negative, or greater than the input's")
	return kiln.Arange(kiln.I32, steps).ExpandDims(1).Less(lengths)
}

// firstStates returns the parts of a state as one tensor [S, layers·directions, B, hidden].
func (r *recurrent) firstStates(op string, x *kiln.Tensor, parts []*kiln.Tensor) *kiln.Tensor {
	shape := []int{r.options.Layers * r.directions(), x.Dim(1), r.hidden}
	dtype := max(x.DType(), r.RecurrentWeights[recurrentName("weight_hh", 0, 0)].DType()).Computed()
	for i, part := range parts {
		switch {
		case part == nil:
			parts[i] = kiln.Zeros(dtype, shape...)
		case !slices.Equal(part.Shape(), shape) || !part.DType().IsFloat():
			panic(kiln.Errorf(op, "the state is %v%v, want floats [layers·directions, B, hidden] = %v", part.DType(), part.Shape(), shape))
		}
	}
	return kiln.Stack(0, parts...).Cast(dtype)
}

// run takes x [T, B, width] through one direction of one layer, from a state [S, B, hidden].
func (r *recurrent) run(s *kiln.Scope, layer, direction int, x, state, mask *kiln.Tensor) (y, last *kiln.Tensor) {
	variable := func(name string) *kiln.Var { return r.RecurrentWeights[recurrentName(name, layer, direction)] }
	steps, batch := x.Dim(0), x.Dim(1)
	projection := Linear{Weight: variable("weight_ih")}
	input := projection.Forward(s, x)
	var hiddenBias *kiln.Tensor
	switch {
	case r.options.NoBias:
	case r.cell == lstmKind: // which only adds the two, so one sum gives both gradients
		input = input.Add(s.InPrecision(s.Get(variable("bias_ih")).Add(s.Get(variable("bias_hh")))))
	default:
		input = input.Add(s.InPrecision(s.Get(variable("bias_ih"))))
		hiddenBias = s.Get(variable("bias_hh")).Reshape(r.cell.gates, r.hidden)
	}
	if input = input.Reshape(steps, batch, r.cell.gates, r.hidden); input.Size() == 0 {
		return input.Index(2, 0), state
	}
	in := []*kiln.Tensor{input, s.InPrecision(s.Get(variable("weight_hh"))), hiddenBias, state, mask}
	var out []*kiln.Tensor
	if op := (recurrenceOp{r.cell, direction == 1}); steps == 1 {
		out = op.Define(in) // a single step does not repay the packing of the weight
	} else {
		out = kiln.Apply(op, in...)
	}
	return out[0], out[1]
}
