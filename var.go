package kiln

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
)

// Var is a tensor that can be replaced: a parameter, an optimiser's moment, a
// cache. It is read and written through a Scope, and keeps its dtype and shape.
// Many goroutines may use one Var.
type Var struct {
	like *Tensor // stands for its dtype, shape and device

	mu     sync.RWMutex
	memory *device.Memory
	shared atomic.Bool    // a tensor has memory too, so it must not be overwritten
	spare  *device.Memory // where a compiled step writes when it cannot do so in place
}

// NewVar evaluates t and returns a variable that holds it.
func NewVar(t *Tensor) *Var {
	must(Eval(t.given("var")))
	v := &Var{like: tensorOf(graph.Input(t.DType(), t.shape(), t.n.Device))}
	v.hold(t)
	return v
}

// hold makes an evaluated tensor the value of a locked variable.
func (v *Var) hold(t *Tensor) {
	v.memory = t.n.Memory()
	v.shared.Store(true)
}

// Value returns what the variable holds now. Later writes do not change it.
// Model code uses Scope.Get instead, which gradients and Compile can follow.
func (v *Var) Value() *Tensor {
	v.mu.RLock()
	defer v.mu.RUnlock()
	v.shared.Store(true)
	return tensorOf(graph.Resident(v.memory, v.DType(), v.like.shape(), v.like.n.Device))
}

// DType returns the type of the variable's elements.
func (v *Var) DType() DType { return v.like.DType() }

// Shape returns the variable's shape.
func (v *Var) Shape() []int { return v.like.Shape() }

// lockOrder is the order in which variables are locked together.
func lockOrder(a, b *Var) int { return cmp.Compare(a.like.n.Serial, b.like.n.Serial) }
