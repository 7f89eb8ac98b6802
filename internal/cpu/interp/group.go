package interp

import (
	"iter"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/ir"
)

// GPU is the machine that the interpreter presents to test schedules for GPUs.
// It has the limits of an H100.
var GPU = ir.Target{VectorBytes: 4 * ir.SubgroupSize, Registers: 64, GPU: true, ThreadLanes: 4, SharedBytes: 227 << 10, TensorCores: true, Teams: true}

// A subgroup is a coroutine that runs from one barrier to the next.
type subgroup struct {
	number  int
	pause   func(struct{}) bool
	fetches []fetch // those not yet awaited, oldest first
	batches int
}

// runGroup runs one task's subgroups in turn. Whether a missing barrier does
// harm depends on their order, so that keeps reversing, and never periodically.
func (c *Code) runGroup(f frame, params []int64, task int) (fault int) {
	poison(f.locals, c.localBytes)
	resume := make([]func() (struct{}, bool), c.subgroups)
	for i := range resume {
		own := f
		own.scratch = unsafe.Add(f.scratch, i*c.registerBytes)
		var stop func()
		resume[i], stop = iter.Pull(func(pause func(struct{}) bool) {
			own.subgroup = &subgroup{number: i, pause: pause}
			code := c.runTasks(own, params, task, task+1)
			fault = max(fault, code)
		})
		defer stop()
	}
	for round, running := uint(task), true; running; round++ {
		order := slices.Backward(resume)
		if bits.OnesCount(round)%2 == 1 {
			order = slices.All(resume)
		}
		running = false
		for _, next := range order {
			_, paused := next()
			running = running || paused
		}
	}
	return fault
}

func groupStep(o operands) step {
	if o.Op == ir.Barrier {
		return func(f frame) { f.subgroup.pause(struct{}{}) }
	}
	d := o.d
	return func(f frame) { *scalar(f, d) = int64(f.subgroup.number) }
}

// taskStart returns what a lone subgroup does before each task.
func (c *compiler) taskStart() []step {
	size := c.localBytes
	if c.kernel.Lanes < ir.SubgroupSize || c.subgroups > 0 || size == 0 {
		return nil
	}
	return []step{func(f frame) { poison(f.locals, size) }}
}

// poison fills memory with what is NaN in every float type.
func poison(memory unsafe.Pointer, bytes int) { fill(unsafe.Slice((*int64)(memory), bytes/8), -1) }
