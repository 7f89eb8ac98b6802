package device

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

// Launcher is a device that runs one kernel at a time, in the host's memory.
type Launcher interface {
	Device
	// Compile returns a program for the kernel, from a bounded cache if it can.
	Compile(*ir.Kernel) (Program, error)
}

// Program is a compiled kernel. It may be launched concurrently.
type Program interface {
	ir.Code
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

// Precompile replaces the phases' kernels by their code.
func Precompile(d Launcher, phases []ir.Phase) (err error) {
	programs := map[*ir.Kernel]Program{}
	for i, p := range phases {
		if p.Kernel == nil {
			continue
		}
		if programs[p.Kernel] == nil {
			if programs[p.Kernel], err = d.Compile(p.Kernel); err != nil {
				return err
			}
		}
		phases[i].Kernel, phases[i].Code = nil, programs[p.Kernel]
	}
	return nil
}

// LinkLaunches is Link for a Launcher.
func LinkLaunches(d Launcher, steps []Step) (Routine, error) {
	r := &launches{steps: make([]linkedStep, len(steps))}
	for i, st := range steps {
		r.steps[i], r.mostArgs = linkedStep{st.Args, slices.Clone(st.Phases)}, max(r.mostArgs, len(st.Args))
		if err := Precompile(d, r.steps[i].phases); err != nil {
			return nil, fmt.Errorf("%s: %w", st.Name, err)
		}
	}
	return r, nil
}

type launches struct {
	steps    []linkedStep
	mostArgs int
}

type linkedStep struct {
	args   []Ref
	phases []ir.Phase
}

var argLists = sync.Pool{New: func() any { return new([]unsafe.Pointer) }}

func (r *launches) Run(slots []*Memory, scalars []uint64, times []time.Duration) error {
	list := argLists.Get().(*[]unsafe.Pointer)
	if len(*list) < r.mostArgs {
		*list = make([]unsafe.Pointer, r.mostArgs)
	}
	defer func() {
		clear((*list)[:r.mostArgs])
		argLists.Put(list)
		runtime.KeepAlive(slots)
	}()
	for i := range r.steps {
		st := &r.steps[i]
		args := (*list)[:len(st.args)]
		for j, ref := range st.args {
			if ref.Slot == Scalars {
				args[j] = unsafe.Pointer(&scalars[ref.Offset/8])
			} else {
				args[j] = unsafe.Add(slots[ref.Slot].Ptr, ref.Offset)
			}
		}
		var start time.Time
		if times != nil {
			start = time.Now()
		}
		if code, err := st.run(args); code != 0 || err != nil {
			return &Failure{Step: i, Code: code, Err: err}
		}
		if times != nil {
			times[i] = time.Since(start)
		}
	}
	return nil
}

func (st *linkedStep) run(args []unsafe.Pointer) (code int, err error) {
	for i := 0; i < len(st.phases) && code == 0 && err == nil; i++ {
		p := &st.phases[i]
		if p.Host == nil {
			code = p.Code.(Program).Launch(Launch{Args: args, Params: p.Params, Tasks: p.Tasks, Cost: p.Cost})
			continue
		}
		memory := make([][]byte, len(p.HostArgs))
		for j, arg := range p.HostArgs {
			memory[j] = unsafe.Slice((*byte)(args[arg]), st.args[arg].Size)
		}
		err = p.Host(memory)
	}
	return code, err
}
