package kiln

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/plan"
)

// Var is a tensor that can be replaced: a parameter, an optimiser's moment, a
// cache. It is read and written through a Scope, and keeps its dtype and shape.
// Many goroutines may use one Var.
//
// It stays on the device of its first value, or the one that Move gives it. If
// it has neither, it follows the tensors that it is combined with, and its
// memory moves to where it was last written or read by a compiled function.
type Var struct {
	like *Tensor // stands for its dtype and shape

	mu     sync.RWMutex
	home   atomic.Pointer[graph.Device] // nil until it is placed
	moves  atomic.Uint64                // how often home has changed
	writes atomic.Uint64                // how often the value has
	memory *device.Memory               // nil while it is blank
	shared atomic.Bool                  // a tensor has memory too, so it must not be overwritten
	spare  *device.Memory               // where a compiled step writes when it cannot do so in place
}

// NewVar evaluates t and returns a variable that holds it.
func NewVar(t *Tensor) *Var {
	v := &Var{like: tensorOf(graph.Input(t.given("var").DType(), t.shape(), nil))}
	v.home.Store(t.n.Device)
	if !t.n.Blank {
		must(Eval(t))
		v.hold(t)
	}
	return v
}

// hold makes an evaluated tensor the value of a locked variable.
func (v *Var) hold(t *Tensor) {
	v.writes.Add(1)
	if v.memory = t.n.Memory(); v.shared.Swap(true) {
		graph.NoteReplaced(v.memory.Size)
	}
}

// Value returns what the variable holds now. Later writes do not change it.
// Model code uses Scope.Get instead, which gradients and Compile can follow.
func (v *Var) Value() *Tensor {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.memory == nil {
		return blankTensor(v.DType(), v.like.shape(), v.home.Load())
	}
	v.shared.Store(true)
	return tensorOf(graph.Resident(v.memory, v.DType(), v.like.shape(), v.home.Load()))
}

// DType returns the type of the variable's elements.
func (v *Var) DType() DType { return v.like.DType() }

// Shape returns the variable's shape.
func (v *Var) Shape() []int { return v.like.Shape() }

// Device returns the device that the variable is placed on, or nil if it has none.
func (v *Var) Device() *Device {
	if home := v.placement().home; home != nil {
		return intern(*home)
	}
	return nil
}

// Move places variables on a device: all of them together or, after an error,
// none. Functions that were compiled with them follow at their next call, even
// if other goroutines are calling them meanwhile.
func Move(d *Device, vars ...*Var) (err error) {
	if d == nil || slices.ContainsFunc(vars, func(v *Var) bool { return v == nil || v.like == nil }) {
		return errs.New("move", "the device or a variable is nil")
	}
	vars = slices.Compact(slices.SortedFunc(slices.Values(vars), lockOrder))
	moved := make([]*device.Memory, len(vars))
	for i, v := range vars {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.memory == nil {
			continue
		}
		if moved[i], err = plan.Move(&d.config, v.memory); err != nil {
			return err
		}
	}
	for i, v := range vars {
		v.relocate(moved[i])
		if v.home.Swap(&d.config) != &d.config {
			v.moves.Add(1)
		}
	}
	return nil
}

// relocate gives a locked variable its own memory, or a new copy of it.
func (v *Var) relocate(m *device.Memory) {
	if m != v.memory {
		v.memory, v.spare = m, nil
		v.shared.Store(false)
	}
}

// unshare finds those of some locked variables whose memory no tensor has any more.
// Otherwise the step after a model is made, loaded or saved would hold all of it twice.
func unshare(vars []*Var) {
	var shared []*Var
	var memories []**device.Memory
	for _, v := range vars {
		if v.shared.Load() {
			shared, memories = append(shared, v), append(memories, &v.memory)
		}
	}
	for i, sole := range alloc.Sole(memories) {
		shared[i].shared.Store(!sole)
	}
}

// straysFrom reports whether a locked variable's memory is not on a device,
// although it may be.
func (v *Var) straysFrom(remote device.Remote) bool {
	if v.memory.Remote == remote {
		return false
	}
	home := v.home.Load()
	return home == nil || home.Remote() == remote
}

// follow moves the variable's memory to a device if it strays from it.
func (v *Var) follow(d *graph.Device) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.straysFrom(d.Remote()) {
		moved, err := plan.Move(d, v.memory)
		must(err)
		v.relocate(moved)
	}
}

// placement is the device that a variable had at some time.
type placement struct {
	variable *Var
	home     *graph.Device
	moves    uint64
}

// placement waits for a Move that is under way, and so never sees half of one.
func (v *Var) placement() placement {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return placement{v, v.home.Load(), v.moves.Load()}
}

func (p placement) outdated() bool { return p.variable.moves.Load() != p.moves }

// lockOrder is the order in which variables are locked together.
func lockOrder(a, b *Var) int { return cmp.Compare(a.like.n.Serial, b.like.n.Serial) }
