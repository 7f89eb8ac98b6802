package kiln

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

// Scope is how model code reads and writes variables and draws random numbers.
// Pass it first, as a context is passed. A scope serves one goroutine; many
// scopes may share variables.
type Scope struct {
	*scopeState
	scopeOptions
}

// scopeOptions change what model code records, so Compile traces once for each.
type scopeOptions struct {
	device    *Device
	precision DType
	training  bool
}

type scopeState struct {
	key      uint64           // of the latest random draw
	bindings map[*Var]binding // nil outside a transaction
	trace    *trace           // nil unless Compile is tracing
	blank    bool             // it was made by BlankScope
}

// binding is a variable's value within a transaction.
type binding struct {
	value   *Tensor
	written bool
	read    bool   // the transaction began by reading the variable
	writes  uint64 // how many it had had by then
}

// NewScope returns a scope whose random numbers follow from the seed.
func NewScope(seed uint64) *Scope { return &Scope{scopeState: &scopeState{key: firstKey(seed)}} }

// given returns s, which must not be nil.
func (s *Scope) given(op string) *Scope {
	if s == nil || s.scopeState == nil {
		panic(errs.New(op, "the scope is nil, or was not made by NewScope"))
	}
	return s
}

// On returns the same scope, but with what it reads and draws placed on a device.
func (s *Scope) On(d *Device) *Scope {
	on := *s.given("on")
	on.device = d
	return &on
}

// WithPrecision returns the same scope, but with layers computing their matrix
// products and scans in a float dtype. With BF16 or F16 this is mixed
// precision: weights, their gradients, sums and recurrent state stay in F32.
func (s *Scope) WithPrecision(t DType) *Scope {
	if !t.Valid() || !t.IsFloat() {
		panic(errs.New("precision", "needs a float dtype, not %v", t))
	}
	with := *s.given("precision")
	with.precision = t
	return &with
}

// WithTraining returns the same scope in or out of training mode, in which dropout drops and batch
// norm uses and records the batch's statistics. A new scope is out of it, and an optimiser's
// Minimize enters it.
func (s *Scope) WithTraining(on bool) *Scope {
	with := *s.given("training")
	with.training = on
	return &with
}

// Training reports whether the scope is in training mode.
func (s *Scope) Training() bool { return s.given("training").training }

// Precision returns the dtype given to WithPrecision, or 0 if there was none.
func (s *Scope) Precision() DType { return s.given("precision").precision }

// InPrecision casts t to the scope's precision, if it has one. A layer calls it
// on the operands of its products.
func (s *Scope) InPrecision(t *Tensor) *Tensor {
	if s.Precision() == 0 {
		return t
	}
	return t.Cast(s.precision)
}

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
	b, ok := s.given("get").bindings[v]
	switch {
	case ok:
	case s.trace != nil && v.isBlank():
		panic(errs.New("get", blankMessage))
	case s.trace != nil:
		b.value = s.trace.read(v)
	default:
		b.read, b.writes = true, v.writes.Load() // first, so that a write in between is noticed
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
	if s.given("set"); v == nil || v.like == nil {
		panic(errs.New("set", "a variable is nil, or was not made by NewVar"))
	}
	if !t.given("set").sameType(v.like) {
		panic(errs.New("set", "the variable is %s, but the value is %s", v.like.describe(), t.describe()))
	}
	if blank := v.isBlank(); blank && t.n.Blank {
		return
	} else if blank && s.trace != nil {
		panic(errs.New("set", blankMessage))
	}
	if s.bindings == nil {
		s.Update(func(s *Scope) { s.Set(v, t) })
		return
	}
	if home := s.homeOf(v); home != nil && home.Remote() != deviceOf(t.node()).Remote() {
		t = t.placed(home)
	}
	b := s.bindings[v]
	b.value, b.written = t, true
	s.bindings[v] = b
}

func (s *Scope) homeOf(v *Var) *graph.Device {
	if s.trace != nil {
		return s.trace.read(v).n.Device
	}
	return v.home.Load()
}

// maxAttempts ends a transaction that other writers would never let through.
const maxAttempts = 10_000

// Update runs f as a transaction: its writes are evaluated in one plan when it
// returns, and take effect together or, after an error, not at all. Within
// another transaction they join that one.
//
// No write is lost: if another goroutine meanwhile changes a variable that f
// both reads and writes, f runs again, with the same random draws.
func (s *Scope) Update(f func(s *Scope)) {
	requireFunction("update", f == nil)
	if s.given("update").bindings != nil {
		s.bindings = s.attempt(func() { f(s) })
		return
	}
	key := s.key
	for range maxAttempts {
		if s.key = key; commit(s.attempt(func() { f(s) })) {
			return
		}
	}
	panic(errs.New("update", "another scope changed a variable during each of %d attempts to update it; use Compile, which locks it", maxAttempts))
}

// commit makes a transaction's writes, unless a variable has changed under one.
func commit(bindings map[*Var]binding) bool {
	vars, values := writes(bindings)
	must(Eval(values...))
	for _, v := range vars {
		v.mu.Lock()
		defer v.mu.Unlock()
		if b := bindings[v]; b.read && b.writes != v.writes.Load() {
			return false
		}
	}
	for i, v := range vars {
		v.hold(values[i])
	}
	return true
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
// to each of the variables, which is zero for one that f does not use. It is an
// error if f uses none. Like Update, it is a transaction.
func (s *Scope) Grad(vars []*Var, f func(s *Scope) *Tensor) (value *Tensor, grads []*Tensor) {
	requireFunction("grad", f == nil)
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
				b := s.bindings[v]
				b.value = watched[i]
				s.bindings[v] = b
			}
			y := f(s).given("grad")
			if len(vars) > 0 && !y.n.Taped() {
				panic(errs.New("grad", "the result depends on none of the variables; compute it inside the function, from what that function's scope gets of them"))
			}
			return y
		}, values...)
	})
	return value, grads
}
