package cudac

import (
	"fmt"

	"github.com/kiln/kiln/internal/ir"
)

// locate returns which thread holds a vector's lane, and as which of its own.
func (e *emitter) locate(number int) (thread, lane int) {
	perThread, perLane := e.strides()
	return number / perThread % ir.SubgroupSize, number / perLane % e.width
}

func (e *emitter) butterfly(in *ir.Instr) {
	threads, lanes := e.locate(int(in.Imm))
	e.define(in, func(lane int) string {
		x := e.value(in.Args[0], lane^lanes)
		if threads == 0 {
			return x
		}
		return fmt.Sprintf("__shfl_xor_sync(everyone, %s, %d)", x, threads)
	})
}

// zip has each pair of threads read one thread. What the first pair reads is
// worked out here, and the others follow it.
func (e *emitter) zip(in *ir.Instr) {
	first := 0
	if in.Op == ir.ZipHigh {
		first = e.Lanes / 2
	}
	fetch := func(number int) string {
		thread, lane := e.locate(first + number/2)
		return fmt.Sprintf("__shfl_sync(everyone, %s, %d + thread / 2)", e.value(in.Args[number%2], lane), thread)
	}
	perThread, perLane := e.strides()
	e.define(in, func(lane int) string {
		return fmt.Sprintf("pick(thread %% 2 == 0, %s, %s)", fetch(lane*perLane), fetch(lane*perLane+perThread))
	})
}
