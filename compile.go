package kiln

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

// Func is a function that can be compiled.
type Func interface {
	func(*Scope) *Tensor |
		func(*Scope, *Tensor) *Tensor |
		func(*Scope, *Tensor, *Tensor) *Tensor |
		func(*Scope, *Tensor, *Tensor, *Tensor) *Tensor |
		func(*Scope, ...*Tensor) []*Tensor
}

// Compile returns a function that means the same as f, but records and plans
// its ops only once for each combination of input shapes and dtypes. A call is
// a transaction, as Scope.Update is; it updates variables in place and
// allocates only what it returns. It may be made from many goroutines.
//
// The function must depend only on its arguments and on what it gets through
// the scope, so anything that changes, such as a learning rate, belongs in a
// Var. It cannot read tensors. It is run again on calls 2, 4, 8 and so on, and
// if it records anything different, the call fails.
func Compile[F Func](f F) F {
	requireFunction("compile", f == nil)
	c := &compiled{}
	var replay any
	switch f := any(f).(type) {
	case func(*Scope) *Tensor:
		c.f = func(s *Scope, _ ...*Tensor) []*Tensor { return []*Tensor{f(s)} }
		replay = func(s *Scope) *Tensor { return c.call(s, make([]*Tensor, 0, 1))[0] }
	case func(*Scope, *Tensor) *Tensor:
		c.f = func(s *Scope, in ...*Tensor) []*Tensor { return []*Tensor{f(s, in[0])} }
		replay = func(s *Scope, x *Tensor) *Tensor { return c.call(s, make([]*Tensor, 0, 1), x)[0] }
	case func(*Scope, *Tensor, *Tensor) *Tensor:
		c.f = func(s *Scope, in ...*Tensor) []*Tensor { return []*Tensor{f(s, in[0], in[1])} }
		replay = func(s *Scope, x, y *Tensor) *Tensor { return c.call(s, make([]*Tensor, 0, 1), x, y)[0] }
	case func(*Scope, *Tensor, *Tensor, *Tensor) *Tensor:
		c.f = func(s *Scope, in ...*Tensor) []*Tensor { return []*Tensor{f(s, in[0], in[1], in[2])} }
		replay = func(s *Scope, x, y, z *Tensor) *Tensor { return c.call(s, make([]*Tensor, 0, 1), x, y, z)[0] }
	case func(*Scope, ...*Tensor) []*Tensor:
		c.f = f
		replay = func(s *Scope, in ...*Tensor) []*Tensor { return c.call(s, nil, in...) }
	}
	return replay.(F)
}

// What a compiled function keeps of its plans at most, although it always keeps the latest.
const (
	maxSignatures     = 256
	maxSignatureBytes = 256 << 20
)

type compiled struct {
	f          func(*Scope, ...*Tensor) []*Tensor
	tracing    sync.Mutex // held to add a signature, which calls of the others do not wait for
	mu         sync.Mutex
	signatures []*signature // the most recently used last
}

// signature is a compiled function for one combination of inputs.
type signature struct {
	*program
	options scopeOptions
	calls   atomic.Uint64
	failure atomic.Pointer[Error] // set once the function is caught changing
}

// call appends the function's results to out.
func (c *compiled) call(s *Scope, out []*Tensor, in ...*Tensor) []*Tensor {
	if s == nil {
		panic(errs.New("compile", "the scope is nil; make one with NewScope"))
	}
	if s.bindings != nil || slices.ContainsFunc(in, func(t *Tensor) bool { return t != nil && (t.n.Traced || t.n.Taped()) }) {
		// The ops become part of the enclosing transaction, trace or gradient.
		return append(out, c.inline(s, slices.Clone(in))...)
	}
	must(Eval(in...))
	sig := c.signatureFor(s, in)
	if sig.trace.spread {
		return append(out, c.inline(s, slices.Clone(in))...)
	}
	if calls := sig.calls.Add(1); calls > 1 && calls&(calls-1) == 0 {
		if difference := sig.trace.difference(newTrace(s, c.f, in)); difference != "" && !sig.trace.outdated() {
			sig.failure.Store(errs.New("compile", "%s between calls, so the function depends on more than its arguments and variables; pass what changes as an argument, or keep it in a Var", difference))
		}
	}
	if err := sig.failure.Load(); err != nil {
		panic(err)
	}
	return sig.run(s, out, in)
}

func (c *compiled) inline(s *Scope, in []*Tensor) (results []*Tensor) {
	s.Update(func(s *Scope) { results = c.f(s, in...) })
	return results
}

func (c *compiled) signatureFor(s *Scope, in []*Tensor) *signature {
	if sig := c.find(s, in); sig != nil {
		return sig
	}
	c.tracing.Lock()
	defer c.tracing.Unlock()
	sig := c.find(s, in)
	if sig == nil {
		sig = &signature{program: newProgram(newTrace(s, c.f, in)), options: s.scopeOptions}
		c.add(sig)
	}
	return sig
}

func (c *compiled) find(s *Scope, in []*Tensor) *signature {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, sig := range slices.Backward(c.signatures) {
		if sig.options == s.scopeOptions && slices.EqualFunc(sig.trace.args, in, standsFor) {
			if c.signatures = slices.Delete(c.signatures, i, i+1); sig.trace.outdated() {
				break
			}
			c.signatures = append(c.signatures, sig)
			return sig
		}
	}
	return nil
}

func (c *compiled) add(latest *signature) {
	c.mu.Lock()
	defer c.mu.Unlock()
	bytes := latest.bytes
	for i, sig := range slices.Backward(c.signatures) {
		if bytes += sig.bytes; bytes > maxSignatureBytes || len(c.signatures)-i == maxSignatures {
			c.signatures = slices.Delete(c.signatures, 0, i+1)
			break
		}
	}
	c.signatures = append(c.signatures, latest)
}

func standIn(t *Tensor) *Tensor {
	if t == nil {
		return nil
	}
	return tensorOf(graph.Input(t.DType(), t.shape(), t.n.Device))
}

func standsFor(standIn, t *Tensor) bool {
	if standIn == nil || t == nil {
		return standIn == t
	}
	return standIn.sameType(t) && standIn.n.Device == t.n.Device
}
