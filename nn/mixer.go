package nn

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln"
)

// A Mixer is a layer in which each token sees those before it: a state-space block, attention or a
// recurrent cell. A sequence gives the same results in one call as in any pieces.
type Mixer interface {
	// Forward maps u [B, T, D] to an output of the same shape and the state after it.
	Forward(s *kiln.Scope, u *kiln.Tensor, state State, layout Layout) (*kiln.Tensor, State)
	// ZeroState returns the state at the start of batch sequences.
	ZeroState(batch int) State
}

// mixerIn returns a mixer that a composition cannot do without.
func mixerIn(composition, field string, m Mixer) Mixer {
	if m == nil {
		panic(kiln.Errorf(composition, "%s is nil", field))
	}
	return m
}

// State is all that a [Mixer] remembers of the tokens it has seen, by name. The first axis of each
// tensor is the batch. Zeros stand for the start of a sequence, and so does a nil State.
//
// No pass changes the state that it is given, so one state may be continued in many ways.
type State map[string]*kiln.Tensor

// Check panics, blaming op, unless the state is nil or has the names and shapes of like. Its
// attention caches may be shorter: see [State.WithCapacity].
func (s State) Check(op string, like State) {
	if s == nil {
		return
	}
	if problem := s.differenceFrom(like); problem != "" {
		panic(kiln.Errorf(op, "%s: it comes from another model or batch size", problem))
	}
}

func (s State) differenceFrom(like State) string {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if like[name] == nil {
			return fmt.Sprintf("the state has an unexpected %q", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(like)) {
		switch t, want := s[name], like[name]; {
		case t == nil:
			return fmt.Sprintf("the state lacks %q", name)
		case !slices.Equal(t.Shape(), want.Shape()) && (!isCache(like, name) || !isShorterCache(t, want)):
			return fmt.Sprintf("the state's %q has shape %v, want %v", name, t.Shape(), want.Shape())
		case t.DType().IsFloat() != want.DType().IsFloat():
			return fmt.Sprintf("the state's %q has dtype %v, want %v", name, t.DType(), want.DType())
		}
	}
	return ""
}

// Map returns the state with f applied to each tensor, as in Map((*kiln.Tensor).StopGradient).
func (s State) Map(f func(*kiln.Tensor) *kiln.Tensor) State {
	mapped := maps.Clone(s)
	for _, name := range slices.Sorted(maps.Keys(s)) {
		mapped[name] = f(s[name])
	}
	return mapped
}

// Rows returns the state of some of the batch's sequences, which may be repeated.
func (s State) Rows(rows ...int) State {
	indices := kiln.FromSlice(rows, len(rows))
	return s.Map(func(t *kiln.Tensor) *kiln.Tensor { return t.Take(0, indices) })
}

// StateVars keeps a [State] in variables: to carry it from one compiled step to the next, which then
// updates it in place, or to learn it as the parameters of a module.
type StateVars map[string]*kiln.Var

// NewStateVars returns variables that hold a state.
func NewStateVars(state State) StateVars {
	vars := make(StateVars, len(state))
	for _, name := range slices.Sorted(maps.Keys(state)) {
		vars[name] = kiln.NewVar(state[name])
	}
	return vars
}

// Get returns the state that the variables hold.
func (v StateVars) Get(s *kiln.Scope) State {
	state := make(State, len(v))
	for _, name := range slices.Sorted(maps.Keys(v)) {
		state[name] = s.Get(v[name])
	}
	return state
}

// Set writes a state to the variables, in their dtypes. A nil state writes zeros.
func (v StateVars) Set(s *kiln.Scope, state State) {
	zeros := make(State, len(v))
	for name, held := range v {
		zeros[name] = kiln.Zeros(held.DType(), held.Shape()...)
	}
	if state.Check("StateVars.Set", zeros); state == nil {
		state = zeros
	}
	s.Update(func(s *kiln.Scope) {
		for _, name := range slices.Sorted(maps.Keys(v)) {
			s.Set(v[name], state[name].Cast(v[name].DType()))
		}
	})
}

// Restart gives the rows that are true in rows [B] to new sequences. Unlike setting them to zeros, it
// leaves the keys and values in attention's caches, which count for nothing once their length is 0.
func (v StateVars) Restart(s *kiln.Scope, rows *kiln.Tensor) {
	s.Update(func(s *kiln.Scope) {
		for _, name := range slices.Sorted(maps.Keys(v)) {
			t := s.Get(v[name])
			if want := []int{t.Dim(0)}; !slices.Equal(rows.Shape(), want) {
				panic(kiln.Errorf("StateVars.Restart", "the rows have shape %v, want [B] = %v", rows.Shape(), want))
			}
			if !isCache(v, name) {
				s.Set(v[name], t.MaskedFill(withTrailingAxes(rows, t.Rank()-1), 0))
			}
		}
	})
}
