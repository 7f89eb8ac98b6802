package graph

import (
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/kernel"
)

// Kind says how an op reads its inputs, which is all that planning needs.
type Kind uint8

// The kinds of op.
const (
	Scalar    Kind = iota // one number, passed at run time
	Pointwise             // Compute of the inputs' elements at the same place, with broadcasting
	Reshape               // its input's elements, in the same order
	View                  // Element is one element of its input
	Indexed               // Element reads its inputs anywhere
	Concat                // its inputs, joined along the axis Params[0]
	Call                  // Kernel makes its Results
	Result                // result number Params[0] of Call
)

// Op is how a node is computed. Two ops with equal Name, Params, Identity and
// types must compute the same thing: that is what plans are cached by. Which
// of the other fields are set depends on Kind.
type Op struct {
	Name     string
	Kind     Kind
	Linear   bool // in its float inputs together, and so applies to the parts of complex ones
	Params   []int
	Identity uint64 // a hash of a custom op's type and fields
	Inputs   []*Node

	// Offsets reach kernels at run time, as I32 scalars, so that other ones need no new plan or
	// code. A View's Element gets its one as a last input. A Concat has none, or each input's start.
	Offsets []int32

	Bits      uint64 // a Scalar's value
	Compute   func(k *kernel.Builder, x []kernel.Value) kernel.Value
	Element   func(k *kernel.Builder, in []*kernel.Buffer, at kernel.Index) kernel.Value
	Kernel    func(k *kernel.Builder, in, out []*kernel.Buffer)
	ReadsOnce func(input int) bool // nil if Kernel may read any input many times
	Results   []*Node

	// Overwrites returns the input whose memory Kernel can store a result in, or -1.
	Overwrites func(result int) (input int)
	// Patch, if set, stands in for Kernel when the one result overwrites the
	// first input. It stores only the elements that change.
	Patch func(k *kernel.Builder, in, out []*kernel.Buffer)

	// Peers, if set, exchange a Concat in place, by the device.Collective Params[1].
	Peers device.Peers

	// Call is the node that this one is a result of, and that gradients flow
	// to. If the call has no kernel, this node is a Reshape of its definition.
	Call *Node
	// Siblings are evaluated together with the node, which is among them.
	Siblings []*Node
	// Gradient is the derivative rule, whose type is up to package kiln.
	Gradient any
	// ReplayFrom is set for a checkpoint, whose gradient flows into a Replay of
	// its inputs from this serial.
	ReplayFrom uint64
}
