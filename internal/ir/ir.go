// Package ir is the representation that kernels are built in and that every
// target compiles: typed values, mutable variables, counted loops and
// conditionals, with no calls and no jumps.
//
// A value is a scalar (Int) or a vector of Kernel.Lanes lanes. Floats are
// always vectors. The builder in package kernel folds constants, shares common
// subexpressions, hoists invariants and proves or checks every index, so a
// target translates instructions one by one and checks nothing.
package ir

// Target is what a kernel may know of the machine that it is built for.
type Target struct {
	VectorBytes int  // the width of a vector register; on a GPU, 4 bytes for each thread of a subgroup
	Registers   int  // how many vectors can be live at once without spilling
	DotPairs    bool // the op of that name is there and as fast as FMA, and so is ToPairs
	Workers     int  // on a CPU: how many threads share a launch at present

	GPU           bool
	ThreadLanes   int     // on a GPU: how many lanes a thread may hold, a power of two
	SharedBytes   int     // on a GPU: how much memory a task's subgroups may share
	TensorCores   bool    // on a GPU: the ops from Join on are there, but for these:
	Teams         bool    // StoreBlocks, StoreBlocksTransposed and TeamMultiply
	VendorProduct bool    // the device has a routine for products of float matrices
	Library       Library // its routines for convolution and attention, or nil

	// Limits that a plan has to respect, or 0.
	MaxArrays     int // in one kernel, not counting scalars
	MaxAllocation int // in bytes, a power of two
}

// SubgroupSize is how many threads of a GPU run in step.
const SubgroupSize = 32

// Alignment returns the multiple of bytes at which arguments start.
func (t Target) Alignment() int {
	if t.GPU {
		return 256
	}
	return 64
}

// Type is the type of a value.
type Type uint8

// The types. All but Void and Int are vectors.
const (
	Void Type = iota
	Int       // a 64-bit scalar: an index, or a condition that is 0 or 1
	Mask      // a truth value per lane
	I32
	I64
	F32
	F64
	Quad // four parts, each an I32 or F32, for the ops of tensor cores
)

// IsFloat reports whether t is F32 or F64.
func (t Type) IsFloat() bool { return t == F32 || t == F64 }

// IsWide reports whether t is a vector of 64-bit lanes.
func (t Type) IsWide() bool { return t == I64 || t == F64 }

// Op is an operation. Integer arithmetic wraps; float arithmetic is IEEE 754,
// rounded to nearest even, with subnormals.
type Op uint8

// The operations. Unless stated, arguments and result have the same type.
const (
	Const Op = iota // Imm in every lane: an integer, a float's bits, or 0 or 1 for a Mask
	Param           // Int: the launch's parameter number Imm
	Lane            // I32 or I64: each lane's own number
	Splat           // (Int) to I32 (truncated), I64, or Mask (from 0 or 1)
	First           // (I32 or I64) to Int: lane 0, sign-extended
	Any             // (Mask) to Int: 1 if any lane is set

	Add
	Sub
	Mul
	Div // integers truncate; the divisor is never 0, nor -1 under the least integer
	Min // a if a < b, else b
	Max // a if a > b, else b
	FMA // floats: a*b + c, rounded once
	// DotPairs is two FMAs onto the F32 c: of the bf16 numbers in the upper halves
	// of a and b, and then of those in the lower. Each takes subnormal operands
	// for zero, and gives zero if its result would be below 2^-126 even with all
	// 24 bits; those zeros keep their signs. It needs Target.DotPairs.
	DotPairs
	Sqrt
	Floor
	RoundEven
	And // integers and masks, as are Or and Xor
	Or
	Xor
	ShiftLeft        // integers, by Imm bits, fewer than their width
	ShiftRight       // filling with zeros
	ShiftRightSigned // filling with the sign
	Equal            // numbers to Mask, or Ints to Int, as are the next three
	NotEqual         // the only comparison that is true of a NaN
	Less
	LessEqual
	Select // (condition, a, b): a Mask chooses among numeric vectors, an Int among Ints

	Convert     // among I32, I64, F32 and F64; a float truncates, and gives the least integer if NaN or out of range
	Bitcast     // between I32 and F32, or I64 and F64
	HalfToFloat // (I32 that holds f16 bits) to F32
	FloatToHalf // (F32) to I32 that holds f16 bits
	// ToPairs makes an operand of DotPairs, which it comes with: the F32s a and b
	// rounded to bf16, in the lower and upper half. Subnormals become zero first,
	// and a NaN keeps its upper bits but turns quiet.
	ToPairs

	Butterfly // numeric vectors: lane i takes lane i^Imm, for a power of two below Lanes
	// ZipLow interleaves the lower halves of two numeric vectors: a0 b0 a1 b1 ... If Imm
	// is 1, which only a CPU allows, it treats each ZipBytes of them as vectors of their own.
	ZipLow
	ZipHigh // likewise from the upper halves

	// Memory operations address Kernel.Buffers[Buffer] at element offset+Imm,
	// where offset is an Int. Elements of 1 or 2 bytes are zero-extended to
	// I32 by loads and truncated by stores. A mask is optional; lanes that it
	// clears touch no memory, and load as zero.
	LoadOne  // (offset): one element, in every lane; as an Int, 4 bytes are sign-extended
	Load     // (offset, mask): consecutive elements
	Gather   // (offset, index, mask): each lane adds its signed I32 or I64 index
	StoreOne // (offset, vector): lane 0
	Store    // (offset, vector, mask)
	Scatter  // (offset, index, vector, mask): lanes are written in rising order, if Kernel.OrdersScatters
	Prefetch // (offset): a hint, harmless at any address

	Var // (vector): declares a variable with this first value
	Get // (Var): its value now, unaffected by later Sets
	Set // (Var, vector)

	Loop  // (from, to): runs Body with itself as the Int counter from, from+1, ... below to
	Tasks // a Loop over the tasks that this worker was given; one per kernel, outermost
	If    // (Int): runs Body unless the argument is 0
	Fault // makes the launch report the positive code Imm, and carries on

	Subgroup // Int: which of the task's subgroups this is
	Barrier  // waits for all of the task's subgroups, which then see one another's stores to shared buffers

	// The rest need Target.TensorCores and, unless they work lane by lane,
	// Subgroups and one lane to a thread.
	//
	// A block is an 8×8 matrix of which lane l has columns 2*(l%4) and the next
	// of row l/4: in one I32 if they have 16 bits, the first in the low half.
	// The blocks of a 16×16 square are numbered down its left half, then its right.

	Join         // (four I32 or F32) to Quad
	Part         // (Quad) to I32 or F32: part number Imm
	PackBF16     // (F32, F32) to I32: both rounded, the first in the low half
	PackF16      // likewise
	RoughExp2    // F32: 2 to that power within 2 ULP, or zero if it is subnormal
	RoughInverse // F32: 1/x within 1 ULP, where subnormal numbers count as zero
	RoughSin     // F32: the sine, within 2^-20 from -π to π and less closely beyond
	RoughCos     // likewise
	// MultiplyBF16 (a Quad, b0, b1 I32, c Quad) gives the Quad a·b + c, summed in
	// any order. The square a has a block in each part, b0 and b1 are the left and
	// right block of bᵀ, and c is an upper and a lower block of two F32s each.
	MultiplyBF16
	MultiplyF16
	// MultiplyTF32 is like them for F32s, whose low 13 bits it ignores. Its a is an
	// upper and a lower block, as c is, and b0 and b1 are a lane's two of the block bᵀ.
	MultiplyTF32
	// TeamMultiply (address Int, a Quad, sums ...Var) adds a·b to F32 variables: two
	// for each block, down and then across. The 16 rows of b lie in local memory as
	// the TeamFactor in Imm says, and may be read at any time before the next Barrier.
	// All subgroups of a team must reach it, with the same address.
	TeamMultiply

	// These memory operations are like Gather and Scatter, but each lane moves
	// whole 4-byte words, from an address that is a multiple of their total size.
	GatherQuad           // (offset, index, mask) to Quad
	ScatterWords         // (offset, index, I32 or Quad, mask)
	ScatterPair          // (offset, index, Quad, mask): only its first two parts
	LoadBlocks           // (offset, index) to Quad: lane l addresses row l%8 of block l/8, in a local buffer
	LoadBlocksTransposed // likewise, and then transposes each block
	StoreBlocks          // (offset, index, Quad): the reverse of LoadBlocks
	StoreBlocksTransposed
	// Fetch (offset, index, to I32, present Mask, mask) begins to copy 16 bytes, or
	// zeros where present is clear, to that byte of the task's local memory, which
	// is undefined until the lane has awaited them.
	Fetch
	Commit // makes a batch of the Fetches since the last one
	Await  // waits for all but the latest Imm batches

	opCount
)

// Instr is an instruction and the value that it yields. A value is visible
// from its definition to the end of the body that holds it.
type Instr struct {
	Op     Op
	Type   Type
	ID     int // its position in a walk of the finished kernel
	Buffer int
	Imm    int64
	Args   []*Instr
	Body   []*Instr
}

// Buffer describes memory that a kernel addresses.
type Buffer struct {
	ElemSize int // 1, 2, 4 or 8 bytes
	// A local buffer is private to a task and lies Offset bytes into its scratch
	// memory. Any other is argument number Arg of the launch.
	Local  bool
	Offset int
	Arg    int
	// Streamed is a hint that whole vectors stored here will not be loaded soon.
	Streamed bool
	Written  bool // the kernel stores to it, so a Prefetch should take a line from other cores
}

// Kernel is one parallel loop over tasks. Tasks are independent, so a device
// may deal them to its workers in any way.
//
// On a GPU a task is run by subgroups of SubgroupSize threads. Each thread holds
// Lanes/SubgroupSize lanes of a vector, and its own copy of each
// Int, so control flow is the same throughout a subgroup. A lane sees its own
// stores. In local buffers it also sees those of its subgroup, in program
// order, and those of other subgroups after a Barrier.
type Kernel struct {
	// On a CPU, Lanes is the target's vector width in 4-byte lanes, or half of
	// that, and only in the second case may there be I64 and F64 values.
	Lanes int
	// Subgroups is how many run each task of a kernel that was scheduled for a
	// GPU, whose local buffers are then shared memory. Otherwise it is 0: one
	// subgroup runs each task, and local buffers may be of any size.
	Subgroups  int
	AnyOrder   bool // its lanes are positions of Each, which promises no order
	Buffers    []Buffer
	LocalBytes int // the scratch memory that the local buffers need, aligned to 64
	Body       []*Instr
	Count      int // the number of instructions; IDs are below it
}

// OrdersScatters reports whether the highest of the lanes that scatter to one
// element wins. Otherwise any may: that is, in a kernel that was scheduled for a
// GPU or by Each, where finding it would cost too much.
func (k *Kernel) OrdersScatters() bool {
	return k.Subgroups == 0 && !k.AnyOrder && k.Lanes <= SubgroupSize
}

// AreOneScatter reports whether two instructions count as parts of one Scatter
// whose lanes are in no order, because they differ only in Imm, value and mask.
func (k *Kernel) AreOneScatter(a, b *Instr) bool {
	return a.Op == Scatter && b.Op == Scatter && !k.OrdersScatters() && a.Args[0] == b.Args[0] && a.Args[1] == b.Args[1]
}

// HasEffect reports whether an instruction matters even if its value is unused.
func (op Op) HasEffect() bool {
	switch op {
	case StoreOne, Store, Scatter, Prefetch, Fault, Barrier, TeamMultiply, ScatterWords, ScatterPair, StoreBlocks, StoreBlocksTransposed, Fetch, Commit, Await:
		return true
	}
	return false
}

// AccessesMemory reports whether the instruction's Buffer is meaningful.
func (op Op) AccessesMemory() bool {
	return op >= LoadOne && op <= Prefetch || op >= GatherQuad && op <= Fetch
}

// NeedsTensorCores reports whether only a target with TensorCores has the op.
func (op Op) NeedsTensorCores() bool { return op >= Join }

// NeedsTeams reports whether only a target with Teams has the op.
func (op Op) NeedsTeams() bool {
	return op == TeamMultiply || op == StoreBlocks || op == StoreBlocksTransposed
}

// HasBody reports whether the instruction encloses others.
func (op Op) HasBody() bool { return op == Loop || op == Tasks || op == If }

// Walk visits each instruction of body in order, a loop before its own body.
func Walk(body []*Instr, visit func(*Instr)) {
	for _, in := range body {
		visit(in)
		Walk(in.Body, visit)
	}
}

// Number assigns the IDs and Count of a kernel whose body is complete.
func (k *Kernel) Number() {
	k.Count = 0
	Walk(k.Body, func(in *Instr) {
		in.ID = k.Count
		k.Count++
	})
}

// ZipBytes is the width within which a CPU interleaves vectors fastest.
const ZipBytes = 16
