// Package cudac translates kernels to CUDA C that needs no headers. A subgroup
// is a warp, and each thread has a variable for each of its lanes of a vector.
// Compiled with Options, the code gives the interpreter's bits.
package cudac

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/ir"
)

// Options are those that NVRTC needs to keep to IEEE 754.
var Options = []string{"--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--std=c++17", "--disable-warnings"}

// Target describes a card by its compute capability, as in 90 for 9.0, and the
// shared memory that a block may have.
func Target(capability, sharedBytes int) ir.Target {
	return ir.Target{
		VectorBytes: 4 * ir.SubgroupSize, Registers: 64,
		GPU: true, ThreadLanes: 8, SharedBytes: sharedBytes, TensorCores: capability >= 80, Teams: capability == 90,
	}
}

//go:embed prelude.cuh
var prelude string

// The names of a source's entry points.
const (
	General = "general"
	// Aligned exists if Source.Multiples is not empty. It does the same as
	// General, and moves each thread's lanes at once wherever that is then safe.
	Aligned = "aligned"
)

// The 64-bit words that an entry point takes first. Source.Args and
// Source.Params follow.
const (
	// StatusWord is null, or the address of a word that is zero until a Fault
	// raises it to Tag|code. A launch does nothing if it finds a lower tag there.
	StatusWord = iota
	TagWord    // a positive multiple of 1<<32
	TasksWord
	ScratchWord // the address of LocalBytes for each warp of the grid, if Source.Scratch
	FixedWords
)

// EarlyStartCapability is the compute capability from which a kernel may be started
// as soon as the one before it has. It reads the status word before it waits, so that
// one must be unable to fault.
const EarlyStartCapability = 90

const (
	// MaxWarps is how many warps a block may have, if the kernel does not say.
	MaxWarps = 8
	// maxSharedLocals is the most that a warp keeps in shared memory, if the
	// kernel was not scheduled for that. More would leave few warps resident.
	maxSharedLocals = 16 << 10
	// With more shared memory than this, so few blocks are resident that the
	// compiler would gain nothing by sparing registers.
	crowdingSharedBytes = 80 << 10
)

// Source is a translated kernel.
//
// A kernel with Subgroups takes a block of that many warps for each task, on a
// grid of one or two dimensions. Any other takes any one-dimensional grid, and
// deals its tasks to the warps. Local buffers are in dynamic shared memory,
// LocalBytes for each task that a block runs at once, unless Scratch is set.
type Source struct {
	Text         string
	Args, Params []int // those of the launch that are passed
	Multiples    []int // the parameters that Aligned needs to be multiples of a thread's lanes
	Scratch      bool
}

// Emit translates a kernel that is valid for a GPU.
func Emit(k *ir.Kernel) *Source {
	s := &Source{Scratch: k.Subgroups == 0 && k.LocalBytes > maxSharedLocals}
	inTeams := false
	ir.Walk(k.Body, func(in *ir.Instr) {
		inTeams = inTeams || in.Op == ir.TeamMultiply
		if in.Op == ir.Param && !slices.Contains(s.Params, int(in.Imm)) {
			s.Params = append(s.Params, int(in.Imm))
		}
	})
	for _, b := range k.Buffers {
		if !b.Local && !slices.Contains(s.Args, b.Arg) {
			s.Args = append(s.Args, b.Arg)
		}
	}
	e := &emitter{Kernel: k, source: s, width: k.Lanes / ir.SubgroupSize, inTeams: inTeams}
	e.divergent = k.Divergent(func(in *ir.Instr) bool {
		return in.Op.AccessesMemory() && k.Buffers[in.Buffer].Local || in.Op == ir.Scatter && k.OrdersScatters()
	})
	e.findPolls()
	e.out.WriteString(prelude + tensorCorePrelude)
	forAddresses, forMasks := e.helpfulMultiples()
	if s.Multiples = union(forAddresses, forMasks); len(s.Multiples) > 0 {
		e.function(Aligned, s.Multiples)
	}
	// Where addresses are odd, elements move singly. That is fast only if the
	// threads of a warp take neighbouring ones.
	e.interleaved = len(forAddresses) > 0
	e.function(General, nil)
	s.Text = e.out.String()
	return s
}

type emitter struct {
	*ir.Kernel
	source    *Source
	width     int // the lanes of one thread
	divergent map[*ir.Instr]bool
	polled    map[*ir.Instr]bool // the votes that are really taken

	inTeams     bool // whether it has a TeamMultiply
	interleaved bool // whether a thread's lanes lie a warp apart, rather than side by side

	out      strings.Builder
	depth    int
	patterns []pattern     // by instruction ID
	diverged bool          // whether some threads of the warp may be elsewhere
	unsynced []access      // the accesses that other threads may not have caught up with
	batches  [][]*ir.Instr // the sums of the teams' products that may still be running, oldest first
}

func (e *emitter) function(name string, multiples []int) {
	e.findPatterns(multiples)
	e.unsynced = nil
	params := []string{"u64* status", "u64 tag", "i64 tasks", "char* scratch"}
	for i := range e.source.Args {
		params = append(params, fmt.Sprint("char* a", i))
	}
	for i := range e.source.Params {
		params = append(params, fmt.Sprint("i64 p", i))
	}
	warps := e.Subgroups
	if warps == 0 {
		warps = MaxWarps
	}
	bounds := fmt.Sprint(warps * ir.SubgroupSize)
	if e.Subgroups > 0 && e.LocalBytes > crowdingSharedBytes {
		bounds += ", 1"
	}
	e.line("")
	e.nest(fmt.Sprintf(`extern "C" __global__ void __launch_bounds__(%s) %s(%s)`, bounds, name, strings.Join(params, ", ")), func() {
		e.line("if (!begin(status, tag)) return;")
		e.line("const u32 thread = threadIdx.x %% 32, warps = blockDim.x / 32;")
		e.line("const u32 warp = __shfl_sync(everyone, threadIdx.x / 32, 0);") // so that the compiler knows it is uniform
		e.declareBuffers()
		e.body(e.Body)
	})
}

func (e *emitter) declareBuffers() {
	switch {
	case e.source.Scratch:
		e.line("char* const local = scratch + ((u64)blockIdx.x * warps + warp) * %d;", e.LocalBytes)
	case e.Subgroups == 0:
		e.line("char* const local = shared + warp * %d;", e.LocalBytes)
	default:
		e.line("char* const local = shared;")
	}
	for i, b := range e.Buffers {
		start := fmt.Sprint("local + ", b.Offset)
		if !b.Local {
			start = fmt.Sprint("a", slices.Index(e.source.Args, b.Arg))
		}
		e.line("%s* const b%d = (%[1]s*)(%[3]s);", unsigned(b.ElemSize), i, start)
	}
}

func (e *emitter) body(body []*ir.Instr) {
	for len(body) > 0 {
		in, count := body[0], 1
		if in.Op != ir.TeamMultiply {
			e.awaitProducts(in)
		}
		switch expression := expressions[in.Op]; {
		case expression != nil:
			e.define(in, func(lane int) string { return expression(in, e.operands(in, lane)) })
		case in.Op == ir.TeamMultiply:
			for count < len(body) && body[count].Op == in.Op {
				count++
			}
			e.multiplyInTeam(body[:count])
		default:
			e.statement(in)
		}
		body = body[count:]
	}
	e.awaitBatches(len(e.batches))
}

// statement translates an instruction that is not in the table of expressions.
func (e *emitter) statement(in *ir.Instr) {
	switch in.Op {
	case ir.Param:
		e.defineAs(in, fmt.Sprint("p", slices.Index(e.source.Params, int(in.Imm))))
	case ir.Lane:
		perThread, perLane := e.strides()
		e.define(in, func(lane int) string { return fmt.Sprintf("thread * %d + %d", perThread, lane*perLane) })
	case ir.First:
		e.defineAs(in, fmt.Sprintf("__shfl_sync(everyone, %s, 0)", e.value(in.Args[0], 0)))
	case ir.Any:
		e.vote(in)
	case ir.Butterfly:
		e.butterfly(in)
	case ir.ZipLow, ir.ZipHigh:
		e.zip(in)
	case ir.LoadOne, ir.Load, ir.Gather:
		e.load(in)
	case ir.StoreOne, ir.Store, ir.Scatter:
		e.store(in)
	case ir.GatherQuad, ir.ScatterWords, ir.ScatterPair, ir.LoadBlocks, ir.LoadBlocksTransposed, ir.StoreBlocks, ir.StoreBlocksTransposed, ir.Fetch:
		e.moveWords(in)
	case ir.Commit:
		e.line("commit();")
	case ir.Await:
		e.line("await<%d>();", in.Imm)
	case ir.Prefetch:
		e.prefetch(in)
	case ir.Set:
		for lane := range e.width {
			e.line("%s = %s;", e.value(in.Args[0], lane), e.value(in.Args[1], lane))
		}
	case ir.Loop:
		e.loop(in, e.value(in.Args[0], 0), e.value(in.Args[1], 0), "1")
	case ir.Tasks:
		e.tasks(in)
	case ir.If:
		e.conditional(in)
	case ir.Fault:
		e.line("atomicMax(status, tag | %d);", in.Imm)
	case ir.Barrier:
		if e.inTeams {
			e.line("publish_to_teams();")
		}
		e.line("__syncthreads();")
		e.unsynced = nil
	default:
		panic(fmt.Sprint("cudac: cannot translate ", in.Op))
	}
}

// strides returns how far apart in a vector the lanes of neighbouring threads
// are, and the lanes of one thread.
func (e *emitter) strides() (perThread, perLane int) {
	if e.interleaved {
		return 1, ir.SubgroupSize
	}
	return e.width, 1
}

// value names a lane of a value, counted within the thread.
func (e *emitter) value(in *ir.Instr, lane int) string {
	if e.isUniform(in) {
		return fmt.Sprint("v", in.ID)
	}
	return fmt.Sprint("v", in.ID, "_", lane)
}

// values names each of the thread's variables for a value.
func (e *emitter) values(in *ir.Instr) []string {
	names := []string{e.value(in, 0)}
	for lane := 1; lane < e.width && !e.isUniform(in); lane++ {
		names = append(names, e.value(in, lane))
	}
	return names
}

func (e *emitter) operands(in *ir.Instr, lane int) []any {
	names := make([]any, len(in.Args))
	for i, arg := range in.Args {
		names[i] = e.value(arg, lane)
	}
	return names
}

func (e *emitter) define(in *ir.Instr, expression func(lane int) string) {
	for lane, name := range e.values(in) {
		e.line("%s %s = %s;", typeNames[in.Type], name, expression(lane))
	}
}

func (e *emitter) defineAs(in *ir.Instr, expression string) {
	e.define(in, func(int) string { return expression })
}

func (e *emitter) line(format string, args ...any) {
	e.out.WriteString(strings.Repeat(" ", e.depth))
	fmt.Fprintf(&e.out, format+"\n", args...)
}

func (e *emitter) nest(header string, body func()) {
	e.line("%s {", header)
	e.depth++
	body()
	e.depth--
	e.line("}")
}
