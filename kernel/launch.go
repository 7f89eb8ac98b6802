package kernel

import (
	"slices"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
)

// Parallel launches a task for each position in the grid. Tasks run in any
// order, so no task may write what another reads or writes. Within a task all
// lanes run together, and the task's position is the same in each.
func (k *Builder) Parallel(grid []int, body func(task Index)) {
	k.betweenLaunches("Parallel")
	tasks := ints.Product(grid)
	if tasks == 0 {
		return
	}
	l, cost := k.record(grid, body)
	k.add(l, tasks, cost)
}

func (k *Builder) add(l *launch, tasks, cost int) {
	if !k.OnGPU() && k.lanes*8 > k.target.VectorBytes && l.contains(func(in *ir.Instr) bool { return in.Type.IsWide() }) {
		k.tooWide = true
	}
	if len(l.kernel.Body) > 0 {
		k.program.Phases = append(k.program.Phases, ir.Phase{Kernel: &l.kernel, Params: l.liveParams(), Tasks: tasks, Cost: cost})
	}
}

// liveParams numbers the parameters that are used, so that a size which only
// dead code depended on cannot make a new kernel.
func (l *launch) liveParams() (params []int64) {
	ir.Walk(l.kernel.Body, func(in *ir.Instr) {
		if in.Op == ir.Param {
			params = append(params, l.params[in.Imm])
			in.Imm = int64(len(params) - 1)
		}
	})
	return params
}

// record builds a launch without adding it to the program.
func (k *Builder) record(grid []int, body func(task Index)) (l *launch, cost int) {
	outer := k.launch
	k.launch = newLaunch(k.lanes)
	loop := &ir.Instr{Op: ir.Tasks, Type: ir.Int}
	k.nest(loop, 1, func(*block) {
		body(k.taskAt(k.index(variable(loop, span{0, int64(ints.Product(grid) - 1)})), grid))
	})
	cost = k.finish()
	l, k.launch = k.launch, outer
	return l, cost
}

// taskElements is how much of a row one task of Each takes at most.
const taskElements = 2048

// Each launches body once for every position in the shape, in any order.
func (k *Builder) Each(shape []int, body func(at Index)) {
	k.betweenLaunches("Each")
	if ints.Product(shape) == 0 {
		return
	}
	if !k.OnGPU() {
		k.eachOnCPU(shape, body)
		return
	}
	first := k.firstLaneAxis(shape, body)
	launch := func() { k.Parallel(k.schedule(shape, first, len(shape), body)) }
	if k.target.ThreadLanes > 1 {
		k.withThreadLanes(k.threadLanesFor(shape, first, body), launch)
	} else {
		launch()
	}
}

// eachOnCPU runs the lanes along the last axis. Short rows would leave lanes idle, and
// rows that end within a cache line are slow to stream, so it joins them if that costs less.
func (k *Builder) eachOnCPU(shape []int, body func(at Index)) {
	last := lastLongAxis(shape)
	firsts := []int{last}
	if last > 0 && shape[last]%(lineBytes/4) != 0 && (shape[last] < 8*k.lanes || k.hasCold) {
		firsts = ints.UpTo(last + 1)
	}
	var best *launch
	var tasks, cost, from int
	var least float64
	for _, first := range firsts {
		grid, task := k.schedule(shape, first, len(shape), body)
		l, c := k.record(grid, task)
		// The cost is that of a whole piece and the shorter last one together.
		row := ints.Product(shape[first:])
		if each := float64(c) / float64(min(row, taskElements+row%taskElements)); best == nil || each < least {
			best, tasks, cost, from, least = l, grid[0], c, first, each
		}
		if !l.contains(isLaneByLane) && ints.Product(shape[last:]) < 8*k.lanes {
			break
		}
	}
	if best.contains(isLaneByLane) && last > 0 {
		if t, ok := k.turningFor(shape, body); ok {
			t.launch(body)
			return
		}
	}
	if size := pieceFor(least); tasks < enoughTasks && size < min(taskElements, ints.Product(shape[from:])) {
		k.Parallel(k.scheduleBy(size, shape, from, len(shape), body))
		return
	}
	k.add(best, tasks, cost)
}

// enoughTasks keeps the threads of a large CPU evenly busy.
const enoughTasks = 128

// pieceFor returns how many elements of some cost make a task that is worth a thread.
func pieceFor(cost float64) int {
	const taskCost, fewest = 32_000, 32
	size := taskElements
	for size > fewest && cost*float64(size) > taskCost {
		size /= 2
	}
	return size
}

// lastLongAxis returns the last axis whose extent is not 1, or else 0.
func lastLongAxis(shape []int) int {
	last := max(len(shape)-1, 0)
	for last > 0 && shape[last] == 1 {
		last--
	}
	return last
}

// threadBytes is the most that a GPU's thread moves in one instruction.
const threadBytes = 16

// threadInstructions bounds the code of a thread's lanes together. A long body
// does not wait for memory, and copies of it only take long to compile.
const threadInstructions = 2400

// threadLanesFor gives a thread enough lanes to move the narrowest vectors at
// full width, unless short rows would then leave threads idle.
func (k *Builder) threadLanesFor(shape []int, first int, body func(at Index)) int {
	l, lanes := k.sketch(k.schedule(shape, first, len(shape), body)), 1
	ir.Walk(l.kernel.Body, func(in *ir.Instr) {
		if in.Op == ir.Load || in.Op == ir.Store {
			lanes = max(lanes, threadBytes/l.kernel.Buffers[in.Buffer].ElemSize)
		}
	})
	for lanes > 1 && lanes*l.kernel.Count > threadInstructions {
		lanes /= 2
	}
	for ints.Product(shape[:first]) > 1 && lanes > 1 && lanes*ir.SubgroupSize/2 >= ints.Product(shape[first:]) {
		lanes /= 2
	}
	return lanes
}

// firstLaneAxis chooses the trailing axes that a GPU's lanes run along. Short rows
// would leave lanes idle, so they are joined if memory is contiguous over them.
func (k *Builder) firstLaneAxis(shape []int, body func(at Index)) int {
	last := lastLongAxis(shape)
	for axis := range last {
		if !k.gathers(k.schedule(shape, axis, len(shape), body)) {
			return axis
		}
	}
	if last > 0 && shape[last] < k.lanes {
		return 0
	}
	return last
}

// schedule returns a grid and a task that visit each position of the shape,
// with the lanes running along the axes from first up to end.
func (k *Builder) schedule(shape []int, first, end int, body func(at Index)) ([]int, func(Index)) {
	if k.OnGPU() {
		return k.scheduleBy(k.lanes, shape, first, end, body)
	}
	return k.scheduleBy(taskElements, shape, first, end, body)
}

// scheduleBy is schedule with so many elements to a task.
func (k *Builder) scheduleBy(size int, shape []int, first, end int, body func(at Index)) ([]int, func(Index)) {
	row := ints.Product(shape[first:end])
	grid := slices.Concat(shape[:first], shape[end:], []int{ints.CeilDiv(row, size)})
	return []int{ints.Product(grid)}, func(number Index) {
		k.perElement, k.kernel.AnyOrder = true, k.OnGPU()
		task := k.taskAt(number[0], grid)
		others, piece := task[:len(task)-1], task[len(task)-1]
		visit := func(i Value) {
			body(slices.Concat(others[:first], i.Unravel(shape[first:end]...), others[first:]))
		}
		switch {
		case row == 1:
			k.spread("Each", func() { visit(k.Int(0)) })
		case k.OnGPU():
			i := piece.Mul(size).Add(k.Lane())
			k.spread("Each", func() { k.If(i.Less(k.Param(row)), func() { visit(k.index(k.refine(i.sum))) }) })
		default:
			k.Block(row, size, piece, func(start Value, extent int) {
				k.stream(extent, func(i Value) { visit(start.Add(i)) })
			})
		}
	}
}

// gathers reports whether a launch would touch memory one lane at a time.
func (k *Builder) gathers(grid []int, task func(Index)) bool {
	return k.wouldContain(grid, task, isLaneByLane)
}

func (k *Builder) wouldContain(grid []int, task func(Index), match func(*ir.Instr) bool) bool {
	return k.sketch(grid, task).contains(match)
}

// sketch builds a launch only to look at it.
func (k *Builder) sketch(grid []int, task func(Index)) *launch {
	faults := len(k.program.Faults)
	l, _ := k.record(grid, task)
	k.program.Faults = k.program.Faults[:faults]
	return l
}

// Unravel returns the position of element number v in a row-major shape.
func (v Value) Unravel(shape ...int) Index {
	at := make(Index, len(shape))
	for axis := len(shape) - 1; axis > 0; axis-- {
		v, at[axis] = v.divMod(v.k.Int(shape[axis]))
	}
	if len(at) > 0 {
		at[0] = v
	}
	return at
}

// Ravel returns the number of the element at a position in a row-major shape.
func (k *Builder) Ravel(at Index, shape ...int) Value {
	// Two buffers take turns to hold the running sum.
	var scratch [2][12]term
	flat, stride := *number(0), int64(1)
	for axis, i := range slices.Backward(at) {
		flat = flat.plusInto(scratch[axis%2][:0], i.visible().Cast(I64).sum, stride)
		stride *= int64(shape[axis])
	}
	return k.index(flat.kept())
}
