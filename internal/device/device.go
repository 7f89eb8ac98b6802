// Package device says what Kiln needs of a machine: to allocate, copy, compile
// and launch. A device knows nothing of tensors or their ops.
package device

import (
	"time"
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

// Device runs kernels. Its methods may be called concurrently, from any thread.
// It does its work in the order of the calls, and may return before it is done.
type Device interface {
	Name() string
	Target() ir.Target
	// Remote returns the way to the device's memory, or nil if that is the host's.
	Remote() Remote
	// Alloc returns uninitialised memory, which is reclaimed once the Memory
	// is unreachable. It fails rather than exceed the memory budget.
	Alloc(bytes int) (*Memory, error)
	// Free reclaims memory at once. No later call may use it.
	Free(*Memory)
	// Link compiles the steps' kernels, or finds them in a bounded cache.
	Link(steps []Step) (Routine, error)
}

// Remote is memory that the host cannot address.
type Remote interface {
	// Read waits for earlier work, and copies the start of m into data.
	Read(m *Memory, data []byte) error
	// Write copies data, which it does not keep, to the start of m.
	Write(m *Memory, data []byte) error
	// Wait returns when all earlier work is done.
	Wait() error
}

// Memory is an allocation, valid only while the Memory is reachable.
type Memory struct {
	Ptr    unsafe.Pointer // nil if it is remote
	Size   int
	Remote Remote
	Block  any // the allocator's own record
}

// Bytes views memory that the host can address.
func (m *Memory) Bytes() []byte { return unsafe.Slice((*byte)(m.Ptr), m.Size) }

// Step is one op's program with its arguments, temporaries included.
type Step struct {
	Name   string
	Phases []ir.Phase
	Args   []Ref
	Faults bool // whether any of its kernels has a Fault
	// After lists, for a GPU, the earlier steps whose memory it shares. It may run beside
	// the others, unless either can fail.
	After []int
}

// Ref is a range of bytes in one of the memories that a routine is run on.
// Ranges are the same or apart, and start at a multiple of the target's Alignment.
type Ref struct {
	Slot         int // which memory, or Scalars
	Offset, Size int
}

// Scalars is the Slot of a routine's table of scalars, whose Offsets are
// multiples of 8. Kernels only read it.
const Scalars = -1

// Routine is a compiled sequence of steps. It may be run concurrently.
type Routine interface {
	// Run runs the steps in order, and keeps none of its arguments. After a step
	// has failed, no later one has any effect, and Run returns a *Failure; so
	// it waits for the device if some step can fail. Two slots may hold one
	// memory. If times is not nil, it is set to how long each step took.
	Run(slots []*Memory, scalars []uint64, times []time.Duration) error
}

// Failure says which step met bad data.
type Failure struct {
	Step int
	Code int   // the largest that a kernel's Fault reported, or 0
	Err  error // otherwise, what a host call returned
}

func (f *Failure) Error() string { return "a step failed" }
