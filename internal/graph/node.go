// Package graph holds the nodes that tensors are, and the record of how each
// is computed. It is safe to read and evaluate nodes from many goroutines.
package graph

import (
	"sync/atomic"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/errs"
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

	// Backlog measures the costliest chain of pending work and of otherwise
	// dead memory that the node keeps alive.
	Backlog int32

	computed atomic.Bool // it has been an intermediate of some plan
	tapes    []*Tape
	op       atomic.Pointer[Op]
	memory   atomic.Pointer[device.Memory]
}

var serials atomic.Uint64

// NextSerial returns a number between those of all past and all future nodes.
func NextSerial() uint64 { return serials.Add(1) }

// bytesPerBacklog is how much memory counts as one pending op.
const bytesPerBacklog = 32 << 10

// New returns a pending node. A node that only groups results has no dtype.
func New(op *Op, t dtype.DType, shape []int) *Node {
	n := &Node{DType: t, Shape: shape, Serial: NextSerial()}
	for _, in := range op.Inputs {
		n.inherit(in, op.Name)
	}
	if op.Call != nil {
		n.inherit(op.Call, op.Name)
	}
	if t != 0 && !t.IsFloat() {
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
	backlog := in.Backlog
	if m := in.Memory(); m != nil && backlog >= 0 {
		backlog = int32(min(m.Size/bytesPerBacklog, 1<<11))
	}
	n.Backlog = max(n.Backlog, min(backlog, 1<<30)+1)
	n.Traced = n.Traced || in.Traced
	n.tapes = mergeTapes(n.tapes, in.tapes)
}

// Leaf returns a node whose value is in memory.
func Leaf(m *device.Memory, t dtype.DType, shape []int, on *Device) *Node {
	n := &Node{DType: t, Shape: shape, Device: on, Serial: NextSerial()}
	n.memory.Store(m)
	return n
}

// Resident returns a leaf whose memory has another owner, so that keeping the
// node costs nothing.
func Resident(m *device.Memory, t dtype.DType, shape []int, on *Device) *Node {
	n := Leaf(m, t, shape, on)
	n.Backlog = -1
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

// MarkComputed records that a plan computed the node and kept nothing.
func (n *Node) MarkComputed() { n.computed.Store(true) }

// WasComputed reports whether MarkComputed was called.
func (n *Node) WasComputed() bool { return n.computed.Load() }

// Size returns the number of elements in a shape.
func Size(shape []int) int {
	n := 1
	for _, extent := range shape {
		n *= extent
	}
	return n
}
