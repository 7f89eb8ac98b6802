// Package graph holds the nodes that tensors are, and the record of how each
// is computed. It is safe to read and evaluate nodes from many goroutines.
package graph

import (
	"sync/atomic"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/ints"
)

// Device is a device together with how to plan for it.
type Device struct {
	device.Device
	Unfused    bool // every op is a kernel of its own
	Unkerneled bool // custom ops run their definitions
}

// Node is an immutable array. It is pending while it has only an op, and a
// leaf once it has memory. With neither, it stands for an input of a trace.
type Node struct {
	Shape  []int
	Device *Device // nil until the node, or one that it depends on, is placed
	Serial uint64  // rises with creation, so inputs always have lower ones
	DType  dtype.DType
	Traced bool // it depends on an input of a trace
	Blank  bool // it depends on a variable or a draw that has no value

	resident bool        // its memory has another owner, so keeping the node costs nothing
	computed atomic.Bool // it has been an intermediate of some plan
	counted  atomic.Bool // it is in the backlog of some consumer
	backlog  backlog
	tapes    []*Tape
	op       atomic.Pointer[Op]
	memory   atomic.Pointer[device.Memory]
}

var serials atomic.Uint64

// NextSerial returns a number between those of all past and all future nodes.
func NextSerial() uint64 { return serials.Add(1) }

// New returns a pending node. A node that only groups results has no dtype.
func New(op *Op, t dtype.DType, shape []int) *Node {
	n := &Node{DType: t, Shape: shape, Serial: NextSerial()}
	for _, in := range op.Inputs {
		n.inherit(in, op.Name)
	}
	if op.Call != nil {
		n.inherit(op.Call, op.Name)
	}
	if t != 0 && !t.Part().IsFloat() {
		n.tapes = nil
	}
	n.op.Store(op)
	return n
}

func (n *Node) inherit(in *Node, op string) {
	if n.Device == nil {
		n.Device = in.Device
	} else if in.Device != nil && in.Device != n.Device {
		panic(errs.New(op, "operands are on different devices, %s and %s; move one with To", n.Device.Name(), in.Device.Name()))
	}
	n.backlog.include(in)
	n.Traced = n.Traced || in.Traced
	n.Blank = n.Blank || in.Blank
	n.tapes = mergeTapes(n.tapes, in.tapes)
}

// Leaf returns a node whose value is in memory.
func Leaf(m *device.Memory, t dtype.DType, shape []int, on *Device) *Node {
	n := &Node{DType: t, Shape: shape, Device: on, Serial: NextSerial()}
	n.memory.Store(m)
	return n
}

// Resident returns a leaf whose memory belongs to a variable.
func Resident(m *device.Memory, t dtype.DType, shape []int, on *Device) *Node {
	n := Leaf(m, t, shape, on)
	n.resident = true
	return n
}

// Alias returns a node on a device that an op makes of its input's elements, in
// the same order. It shares the input's memory if that is there.
func Alias(op *Op, t dtype.DType, shape []int, on *Device) *Node {
	in := op.Inputs[0]
	n := New(op, t, shape)
	n.Device = on
	if m := in.Memory(); m != nil && (on == nil || on.Remote() == m.Remote) {
		n.resident = in.resident
		n.Settle(m)
	}
	return n
}

// Input returns a node that stands for an input of a trace.
func Input(t dtype.DType, shape []int, on *Device) *Node {
	return &Node{DType: t, Shape: shape, Device: on, Serial: NextSerial(), Traced: true}
}

// Op returns how the node is computed, or nil if that is no longer needed.
// Load it before Memory: if it is nil, the memory is already there.
func (n *Node) Op() *Op { return n.op.Load() }

// Memory returns the node's value, or nil if it has none yet.
func (n *Node) Memory() *device.Memory { return n.memory.Load() }

// Settle gives the node its value and lets go of its inputs, unless a gradient
// may still need them. If goroutines race to settle a node, the first wins.
func (n *Node) Settle(m *device.Memory) {
	n.memory.CompareAndSwap(nil, m)
	n.release()
}

// Unreshaped returns the node whose elements n has, in the same order: the first that
// is not a pending Reshape.
func (n *Node) Unreshaped() *Node {
	for op := n.Op(); op != nil && op.Kind == Reshape && n.Memory() == nil; op = n.Op() {
		n = op.Inputs[0]
	}
	return n
}

// Share settles a node with the memory of another, and reports whether it could: if
// it only reshapes one that lies on the device.
func (n *Node) Share(on *Device) bool {
	m := n.Unreshaped().Memory()
	if m == nil || m.Remote != on.Remote() {
		return false
	}
	n.Settle(m)
	return true
}

// MarkComputed records that a plan computed the node and kept nothing.
func (n *Node) MarkComputed() { n.computed.Store(true) }

// WasComputed reports whether MarkComputed was called.
func (n *Node) WasComputed() bool { return n.computed.Load() }

// Size returns the number of elements in a shape.
func Size(shape []int) int { return ints.Product(shape) }
