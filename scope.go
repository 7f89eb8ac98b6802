package kiln

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/internal/errs"
)

// Scope is how model code reads and writes variables and draws random numbers.
// Pass it first, as a context is passed. A scope serves one goroutine; many
// scopes may share variables.
type Scope struct {
	*scopeState
	device *Device
}

type scopeState struct {
	key      uint64           // of the latest random draw
	bindings map[*Var]binding // nil outside a transaction
	trace    *trace           // nil unless Compile is tracing
}

// binding is a variable's value within a transaction.
type binding struct {
	value   *Tensor
	written bool
}

// NewScope returns a scope whose random numbers follow from the seed.
func NewScope(seed uint64) *Scope { return &Scope{scopeState: &scopeState{key: firstKey(seed)}} }

// On returns the same scope, but with what it reads and draws placed on a device.
func (s *Scope) On(d *Device) *Scope { return &Scope{s.scopeState, d} }

func (s *Scope) placed(t *Tensor) *Tensor {
	if s.device == nil {
		return t
	}
	return t.To(s.device)
}

// Get returns a variable's value.
func (s *Scope) Get(v *Var) *Tensor {
	if v == nil || v.like == nil {
		panic(errs.New("get", "a variable is nil, or was not made by NewVar"))
	}
	b, ok := s.bindings[v]
	switch {
	case ok:
	case s.trace != nil:
		b.value = s.trace.read(v)
	default:
		b.value = v.Value()
	}
	if s.bindings != nil {
		s.bindings[v] = b
	}
	return s.placed(b.value)
}

// Set replaces a variable's value with one of the same dtype and shape. Within
// Update, Grad or a compiled function it takes effect for others when that
// returns; elsewhere t is evaluated and written at once.
func (s *Scope) Set(v *Var, t *Tensor) {
	if v == nil || v.like == nil {
		panic(errs.New("set", "a variable is nil, or was not made by NewVar"))
	}
	if !t.given("set").sameType(v.like) {
		panic(errs.New("set", "the variable is %s, but the value is %s", v.like.describe(), t.describe()))
	}
	if s.bindings == nil {
		s.Update(func(s *Scope) { s.Set(v, t) })
		return
	}
	s.bindings[v] = binding{t, true}
}

// Update runs f as a transaction: its writes are evaluated in one plan when it
// returns, and take effect together or, after an error, not at all. Within
// another transaction they join that one.
func (s *Scope) Update(f func(s *Scope)) {
	outermost := s.bindings == nil
	bindings := s.attempt(func() { f(s) })
	if !outermost {
		s.bindings = bindings
		return
	}
	vars, values := writes(bindings)
	must(Eval(values...))
	for _, v := range vars {
		v.mu.Lock()
		defer v.mu.Unlock()
	}
	for i, v := range vars {
		v.hold(values[i])
	}
}

// attempt runs f and returns the bindings that it leaves, without keeping them.
func (s *Scope) attempt(f func()) map[*Var]binding {
	before := s.bindings
	defer func() { s.bindings = before }()
	s.bindings = make(map[*Var]binding, len(before))
	maps.Copy(s.bindings, before)
	f()
	return s.bindings
}

// writes returns the written variables, in lock order, and their values.
func writes(bindings map[*Var]binding) (vars []*Var, values []*Tensor) {
	for _, v := range slices.SortedFunc(maps.Keys(bindings), lockOrder) {
		if b := bindings[v]; b.written {
			vars, values = append(vars, v), append(values, b.value)
		}
	}
	return vars, values
}

// Grad returns f(s), which must have one element, and its gradient with respect
// to each of the variables, which is zero for one that f does not use. Like
// Update, it is a transaction.
func (s *Scope) Grad(vars []*Var, f func(s *Scope) *Tensor) (value *Tensor, grads []*Tensor) {
	s.Update(func(s *Scope) {
		values, seen := make([]*Tensor, len(vars)), make(map[*Var]bool, len(vars))
		for i, v := range vars {
			if values[i] = s.Get(v); seen[v] {
				panic(errs.New("grad", "variable %d is listed twice", i))
			}
			seen[v] = true
		}
		value, grads = Grad(func(watched []*Tensor) *Tensor {
			for i, v := range vars {
				s.bindings[v] = binding{watched[i], s.bindings[v].written}
			}
			return f(s)
		}, values...)
	})
	return value, grads
}
