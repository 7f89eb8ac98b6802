// Package wgsl translates kernels into WebGPU's shading language.
//
// An invocation holds one lane, and 32 of them act as a subgroup whatever the
// hardware's own width. All memory is addressed as 32-bit words.
package wgsl

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"text/template"

	"github.com/kiln/kiln/internal/ir"
)

// Machine is what a shader may rely on, and what it has to make up for.
type Machine struct {
	F64            bool
	WorkgroupBytes int
	Invocations    int // the most in a workgroup

	UnfusedF32, UnfusedF64 bool // fma rounds twice
	RoughDiv, RoughSqrt    bool // they are not correctly rounded

	// A software driver compiles slowly, and ends an invocation's loops early once
	// they have run for long.
	Software bool
}

// SharedBytes returns the memory that is left for the local buffers of a
// kernel of up to 16 subgroups.
func (m Machine) SharedBytes() int { return m.WorkgroupBytes - exchangeBytes(16*ir.SubgroupSize) }

func exchangeBytes(invocations int) int { return 2 * 4 * invocations }

// The bindings of every shader. Its Arrays follow, and then its scratch memory.
const (
	ConstantsBinding = iota // a uniform buffer; see AppendConstants
	StatusBinding           // a storage buffer that holds a Status
	FirstArrayBinding
)

// Status records the first step that failed. Until it is cleared, the shaders
// of later launches return at once.
type Status struct {
	Launch uint32 // its Number, or 0 if none has failed
	Code   uint32 // the largest that a Fault reported
	Cut    uint32 // 1 if the driver ended a loop early
}

// Shader is a translated kernel, whose entry point is main.
type Shader struct {
	Source        string
	Arrays        []int // the argument behind each binding
	TasksPerGroup int
	ScratchBytes  int  // for each task of a dispatch, if local buffers do not fit on the chip
	CanFail       bool // it may set the Status

	params  []int64 // the numbers of those that it reads
	scalars []int   // likewise of arguments
}

// Bindings returns how many the shader has.
func (s *Shader) Bindings() int { return FirstArrayBinding + len(s.Arrays) + min(s.ScratchBytes, 1) }

// Dispatch is a run of consecutive tasks of a launch.
type Dispatch struct {
	Number     int // of the launch, from 1
	First, End int
	Params     []int64
	Scalar     func(arg int) uint64
}

// AppendConstants appends what the shader expects in its uniform buffer.
func (s *Shader) AppendConstants(b []byte, d Dispatch) []byte {
	order := binary.LittleEndian
	for _, n := range [...]int{0, d.First, d.End, d.Number} {
		b = order.AppendUint64(b, uint64(n))
	}
	for _, p := range s.params {
		b = order.AppendUint64(b, uint64(d.Params[p]))
	}
	for _, arg := range s.scalars {
		b = order.AppendUint64(b, d.Scalar(arg))
	}
	return b
}

//go:embed shader.wgsl.tmpl
var shaderText string

var shaderTemplate = template.Must(template.New("shader").Parse(shaderText))

// floatType describes a float type to the template.
type floatType struct {
	Name, Bits, Suffix string // its own name, and the type and literal suffix of its bits
	Sign, Infinity     uint64
	HalfDigit          uint64 // the bit below the upper half of the significand
	Unfused            bool
}

const (
	tasksPerGroup = 8 // where their lanes never wait for one another
	// With more local memory than this for 32 threads, few would fit on the chip.
	mostLocalBytes = 8 << 10
)

// Emit translates a kernel of 32 lanes. The arguments for which isScalar is
// true are passed by value.
func Emit(k *ir.Kernel, isScalar func(arg int) bool, m Machine) (*Shader, error) {
	e := &emitter{kernel: k, isScalar: isScalar, software: m.Software, waits: findWaits(k), Shader: Shader{TasksPerGroup: 1}}
	e.survey()
	onChip := 0
	switch {
	case k.Subgroups > 0 || k.LocalBytes > 0 && k.LocalBytes <= mostLocalBytes:
		onChip = k.LocalBytes
	case k.LocalBytes > 0:
		e.ScratchBytes = k.LocalBytes
	case !e.waits.anywhere:
		e.TasksPerGroup = tasksPerGroup
	}
	invocations := ir.SubgroupSize * e.TasksPerGroup * max(k.Subgroups, 1)
	switch shared := onChip + exchangeBytes(invocations); {
	case e.usesF64 && !m.F64:
		return nil, errors.New("this adapter has no f64; cast to f32, or use another device")
	case invocations > m.Invocations || shared > m.WorkgroupBytes:
		return nil, fmt.Errorf("a group needs %d threads and %d bytes of shared memory, and this adapter allows %d and %d",
			invocations, shared, m.Invocations, m.WorkgroupBytes)
	}
	e.body(k.Body, "")
	if e.err != nil {
		return nil, e.err
	}

	floats := []floatType{{"f32", "u32", "u", 1 << 31, 0xff << 23, 1 << 11, m.UnfusedF32}}
	// The best stand-in for a fused f32 multiply-add computes in f64.
	throughF64 := m.UnfusedF32 && m.F64
	if e.usesF64 || throughF64 {
		floats = append(floats, floatType{"f64", "u64", "lu", 1 << 63, 0x7ff << 52, 1 << 26, m.UnfusedF64})
	}
	checksLoops := m.Software && e.loops
	e.CanFail = e.CanFail || checksLoops
	var source strings.Builder
	err := shaderTemplate.Execute(&source, map[string]any{
		"Machine": m, "Floats": floats, "ThroughF64": throughF64, "ChecksLoops": checksLoops,
		"Params": len(e.params), "Scalars": len(e.scalars), "Storage": e.storage(), "Locals": e.locals(onChip),
		"Invocations": invocations, "ExchangeWords": exchangeBytes(invocations) / 4, "Body": e.code.String(),
	})
	shader := e.Shader
	shader.Source = source.String()
	return &shader, err
}
