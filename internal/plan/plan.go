// Package plan turns a pending graph into kernels and runs them.
//
// Planning has four passes. chooseAnchors decides which values are inlined
// into their consumers. formSteps gathers the others into steps, fusing each
// into the loop that produces its input. lower writes each step in the kernel
// language, and layOut places what passes between steps in one arena.
package plan

import (
	"runtime"
	"slices"
	"time"
	"unsafe"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

// Plan computes the roots of any snapshot with the key that it was made for.
type Plan struct {
	// InPlace says of each root whether it may be given the memory of the leaf
	// that it replaces. If the plan fails, that memory is untouched.
	InPlace []bool

	device     *graph.Device
	steps      []lowered
	arenaBytes int
	mostArgs   int
}

// New plans a snapshot. If root i is a variable's next value, replaces[i] is
// the number of the leaf that is its present one, and otherwise -1 or absent.
func New(s *Snapshot, dev *graph.Device, replaces []int) (*Plan, error) {
	b := &builder{device: dev}
	b.load(s, replaces)
	b.chooseAnchors()
	b.formSteps()
	for _, st := range b.steps {
		if err := st.lower(dev); err != nil {
			return nil, errs.New(st.op, "%v", err)
		}
	}
	p := &Plan{device: dev, InPlace: b.deferWrites()}
	b.steps = slices.DeleteFunc(b.steps, func(st *step) bool { return len(st.phases) == 0 })
	p.arenaBytes = layOut(b.steps)
	for _, st := range b.steps {
		p.steps, p.mostArgs = append(p.steps, st.lowered), max(p.mostArgs, len(st.args))
	}
	planned.Add(1)
	return p, nil
}

// Alloc returns memory for a node's value.
func Alloc(dev *graph.Device, n *graph.Node) (*device.Memory, error) {
	m, err := dev.Alloc(graph.Size(n.Shape) * n.DType.Size())
	if err != nil {
		return nil, errs.New("alloc", "%v%v: %v", n.DType, n.Shape, err)
	}
	return m, nil
}

// Frame is the working memory of one run of a plan at a time.
type Frame struct {
	plan  *Plan
	arena *device.Memory
	args  []unsafe.Pointer
	times []time.Duration // of each step, if it is being profiled
}

// NewFrame allocates what the plan needs beyond its leaves and roots.
func (p *Plan) NewFrame() (f Frame, err error) {
	f = Frame{plan: p, args: make([]unsafe.Pointer, p.mostArgs)}
	if p.arenaBytes > 0 {
		if f.arena, err = p.device.Alloc(p.arenaBytes); err != nil {
			return f, errs.New("alloc", "intermediate values: %v", err)
		}
	}
	return f, nil
}

// Release frees the frame's memory at once.
func (f *Frame) Release() {
	if f.arena != nil {
		f.plan.device.Free(f.arena)
	}
}

// Run computes the roots. It stops at the first step that meets bad data.
func (f *Frame) Run(leaves []*device.Memory, scalars []uint64, roots []*device.Memory) error {
	defer clear(f.args)
	for i := range f.plan.steps {
		st := &f.plan.steps[i]
		args := f.args[:len(st.args)]
		for j, s := range st.args {
			switch s.place {
			case arena:
				args[j] = unsafe.Add(f.arena.Ptr, s.slot)
			case leafMemory:
				args[j] = leaves[s.slot].Ptr
			case scalarTable:
				args[j] = unsafe.Pointer(&scalars[s.slot])
			case rootMemory:
				args[j] = roots[s.slot].Ptr
			}
		}
		var start time.Time
		if f.times != nil {
			start = time.Now()
		}
		if err := st.run(args); err != nil {
			return err
		}
		if f.times != nil {
			f.times[i] = time.Since(start)
		}
	}
	runtime.KeepAlive(leaves)
	runtime.KeepAlive(roots)
	runtime.KeepAlive(f.arena)
	return nil
}

func (st *lowered) run(args []unsafe.Pointer) error {
	for i := range st.phases {
		p := &st.phases[i]
		if p.Host != nil {
			memory := make([][]byte, len(p.HostArgs))
			for j, arg := range p.HostArgs {
				memory[j] = unsafe.Slice((*byte)(args[arg]), st.args[arg].bytes)
			}
			if err := p.Host(memory); err != nil {
				return errs.New(st.op, "%v", err)
			}
		} else if code := p.program.Launch(device.Launch{Args: args, Params: p.Params, Tasks: p.Tasks, Cost: p.Cost}); code != 0 {
			return errs.New(st.faults[code-1].Op, "%s", st.faults[code-1].Message)
		}
	}
	return nil
}
