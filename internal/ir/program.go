package ir

import "github.com/kiln/kiln/internal/dtype"

// Arg describes a dense, row-major array that a Program is given.
type Arg struct {
	DType    dtype.DType
	Shape    []int
	ReadOnly bool
	Cold     bool // it is only written, and is unlikely to be in a cache beforehand
}

// Program is what one op runs: kernels and host calls, in order. They all
// share one list of arguments: the program's own, then its temporaries.
type Program struct {
	Temps  []int // the bytes of each temporary
	Phases []Phase
	Faults []FaultInfo // what fault code i+1 means
}

// Code is a compiled kernel.
type Code interface {
	Bytes() int // roughly what it keeps alive
}

// Bytes returns roughly what the program keeps alive.
func (p *Program) Bytes() int {
	const perPhase = 160
	bytes, kernels := perPhase*len(p.Phases), map[any]int{}
	for _, phase := range p.Phases {
		if phase.Kernel != nil {
			kernels[phase.Kernel] = phase.Kernel.Bytes()
		} else if phase.Code != nil {
			kernels[phase.Code] = phase.Code.Bytes()
		}
	}
	for _, n := range kernels {
		bytes += n
	}
	return bytes
}

// Bytes returns roughly how much memory the kernel's instructions take.
func (k *Kernel) Bytes() int { return 128 * k.Count }

// FaultInfo explains a fault code.
type FaultInfo struct{ Op, Message string }

// Phase is a launch of Kernel, a vendor's Product or Call, or a call of Host or Direct.
type Phase struct {
	Kernel *Kernel
	Code   Code    // stands in for Kernel, if a device has compiled that ahead of linking
	Params []int64 // values that the code does not depend on
	Tasks  int
	Cost   int // roughly how many instructions one task executes

	Product *Product
	Call    *Call

	Host      func(memory [][]byte) error
	HostArgs  []int // the arguments whose memory Host is given
	HostReads int   // how many of them, from the first, it only reads

	// Direct is given the addresses of HostArgs, on a device that has a link to other processes.
	Direct func(addresses []uintptr) error
}

// Product is C = A·B for a batch of M×K and K×N matrices, summed in the type
// that DType is computed in.
type Product struct {
	DType          dtype.DType
	Batch, M, N, K int
	A, B, C        Matrix
	Bias           *Matrix // nil, or a dense row that is added to those of a C that lies by rows
}

// Matrix locates a batch of matrices in an argument. All counts are of elements.
// ColumnStride is 1, or else RowStride is, and the other spans a whole row or column.
type Matrix struct {
	Arg                                  int
	Offset                               int
	BatchStride, RowStride, ColumnStride int
}
