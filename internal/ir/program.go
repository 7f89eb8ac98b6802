package ir

import "github.com/kiln/kiln/internal/dtype"

// Arg describes a dense, row-major array that a Program is given.
type Arg struct {
	DType    dtype.DType
	Shape    []int
	ReadOnly bool
}

// Program is what one op runs: kernels and host calls, in order. They all
// share one list of arguments: the program's own, then its temporaries.
type Program struct {
	Temps  []int // the bytes of each temporary
	Phases []Phase
	Faults []FaultInfo // what fault code i+1 means
}

// FaultInfo explains a fault code.
type FaultInfo struct{ Op, Message string }

// Phase is a launch of Kernel or, if that is nil, a call of Host.
type Phase struct {
	Kernel *Kernel
	Params []int64 // values that the code does not depend on
	Tasks  int
	Cost   int // roughly how many instructions one task executes

	Host     func(memory [][]byte) error
	HostArgs []int // the arguments whose memory Host is given
}
