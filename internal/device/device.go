// Package device says what Kiln needs of a machine: to allocate, compile and
// launch. A device knows nothing of tensors or their ops.
package device

import (
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

// Device runs kernels. Its methods may be called concurrently.
type Device interface {
	Name() string
	Target() ir.Target
	// Alloc returns uninitialised memory, which is reclaimed once the Memory
	// is unreachable. It fails rather than exceed the memory budget.
	Alloc(bytes int) (*Memory, error)
	// Free reclaims memory at once. Nothing may use it afterwards.
	Free(*Memory)
	// Compile returns a program for the kernel, from a bounded cache if it can.
	Compile(*ir.Kernel) (Program, error)
}

// Memory is an allocation. Ptr is valid only while the Memory is reachable.
type Memory struct {
	Ptr   unsafe.Pointer
	Size  int
	Block any // the allocator's own record
}

// Bytes views memory that the host can address.
func (m *Memory) Bytes() []byte { return unsafe.Slice((*byte)(m.Ptr), m.Size) }

// Program is a compiled kernel. It may be launched concurrently.
type Program interface {
	// Launch runs all tasks and returns the largest code of a Fault that one
	// of them reached, or 0. It keeps nothing of its argument.
	Launch(Launch) (fault int)
}

// Launch holds the arguments of one run of a program.
type Launch struct {
	Args   []unsafe.Pointer
	Params []int64
	Tasks  int
	Cost   int // roughly how many instructions one task executes
}
