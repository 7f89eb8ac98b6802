package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/kernel"
)

// lowered is what a plan keeps of a step. It refers to no node.
type lowered struct {
	name     string
	op       string // what errors of the step itself are blamed on
	traffic  int    // the bytes of the arrays that it reads and writes
	launches int
	tasks    int // of the costliest launch
	faults   []ir.FaultInfo
}

// prepare lists a step's arguments, and returns the key of its program and a function that builds that.
func (st *step) prepare(target ir.Target) (key string, build func() *ir.Program) {
	st.describe()
	st.args, st.traffic = nil, 0
	var arrays []*value
	var args []ir.Arg
	pass := func(v *value, readOnly bool) {
		if v.storage != nil && !slices.Contains(arrays, v) {
			arrays, st.args = append(arrays, v), append(st.args, v.storage)
			args = append(args, ir.Arg{DType: v.dtype, Shape: v.shape, ReadOnly: readOnly, Cold: !readOnly && v.isCold()})
		}
	}
	for _, s := range st.sources {
		if !slices.ContainsFunc(st.overwrites, func(v *value) bool { return v.replaces == s.value }) {
			pass(s.value, true)
		}
	}
	for _, v := range arrays {
		st.traffic += v.bytes()
	}
	for _, l := range st.loops {
		for _, v := range l.values() {
			if pass(v, false); v.concat != nil {
				pass(v.concat, false)
			}
			if v.storage != nil || v.concat != nil {
				st.traffic += v.bytes()
			}
		}
	}

	return st.key(arrays), func() *ir.Program {
		return kernel.Build(st.op, target, args, func(k *kernel.Builder, buffers []*kernel.Buffer) {
			e := &emitter{k: k, arrays: map[*value]*kernel.Buffer{}}
			for i, v := range arrays {
				e.arrays[v] = buffers[i]
			}
			for _, v := range st.overwrites {
				e.arrays[v.replaces] = e.arrays[v].Reshape(v.replaces.shape...)
			}
			e.emit(st)
		})
	}
}

func (st *step) adopt(program *ir.Program) {
	st.phases, st.launches, st.faults = program.Phases, len(program.Phases), program.Faults
	work := 0.0
	for _, p := range program.Phases {
		if w := float64(p.Tasks) * float64(p.Cost); w > work {
			work, st.tasks = w, p.Tasks
		}
	}
	for _, bytes := range program.Temps {
		st.args = append(st.args, &storage{place: arena, bytes: bytes})
	}
}

// A result's memory was last used before a collection, which left time to fill the caches
// many times over. The arena is used again at once, so only what no cache holds is cold there.
const coldResultBytes, coldArenaBytes = 128 << 10, 16 << 20

// isCold reports whether v is stored in memory that is unlikely to be in a CPU's caches.
func (v *value) isCold() bool {
	return v.replaces == nil && (v.bytes() >= coldArenaBytes || v.storage.place == rootMemory && v.bytes() >= coldResultBytes)
}

func (st *step) describe() {
	var names []string
	for _, name := range st.names {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		names = []string{"copy"}
	}
	if st.op = names[len(names)-1]; st.call != nil {
		st.op = st.call.op.Name
	}
	st.name = fmt.Sprint(strings.Join(names, "+"), " ", st.loops[0].first().shape)
}

func (l *loop) values() []*value {
	if l.result == nil {
		return l.members
	}
	return append([]*value{l.result}, l.members...)
}

// emitter writes a step in the kernel language. Inlined values become load
// hooks, and the loops on a call's results become store hooks.
type emitter struct {
	k      *kernel.Builder
	arrays map[*value]*kernel.Buffer // the values that are in memory
}

// scope holds the buffer that each value is read through.
type scope map[*value]*kernel.Buffer

func (e *emitter) emit(st *step) {
	if st.call == nil {
		l := st.loops[0]
		e.k.Each(l.first().shape, func(at kernel.Index) { e.runLoop(l, kernel.Value{}, at) })
		return
	}
	var out []*kernel.Buffer
	empty := true
	for _, l := range st.loops {
		out = append(out, e.k.Sink(st.op, l.result.dtype, l.result.shape, func(x kernel.Value, at kernel.Index) { e.runLoop(l, x, at) }))
		empty = empty && l.result.size == 0
	}
	write := st.call.op.Kernel
	if len(st.overwrites) > 0 && st.call.op.Patch != nil {
		write = st.call.op.Patch
	}
	if !empty {
		write(e.k, e.inputs(st.call, maps.Clone(e.arrays)), out)
	}
}

// runLoop computes and stores a loop's values at one position. All loads come
// before all stores, since a store may overwrite a variable's old value.
func (e *emitter) runLoop(l *loop, result kernel.Value, at kernel.Index) {
	known, values, shape := scope(maps.Clone(e.arrays)), l.values(), l.first().shape
	elements := make([]kernel.Value, len(values))
	for i, v := range values {
		if elements[i] = result; v != l.result {
			elements[i] = e.define(v, known).Reshape(shape...).Load(at...)
		}
		known[v] = e.k.Source(v.op.Name, v.dtype, v.shape, func(kernel.Index) kernel.Value { return elements[i] })
	}
	for i, v := range values {
		if to := e.destination(v); to != nil {
			to.Reshape(shape...).Store(elements[i], at...)
		}
	}
}

func (e *emitter) destination(v *value) *kernel.Buffer {
	if v.concat == nil {
		return e.arrays[v]
	}
	axis := v.concat.op.Params[0]
	return e.k.Sink(v.concat.op.Name, v.dtype, v.shape, func(x kernel.Value, at kernel.Index) {
		start := e.k.Int(v.start)
		if len(v.inputs) > 1 {
			start = LoadOffset(e.arrays[v.inputs[1]], v.concat.shape[axis]-v.shape[axis])
		}
		at[axis] = at[axis].Add(start)
		e.arrays[v.concat].Store(x, at...)
	})
}

func (e *emitter) inputs(v *value, known scope) []*kernel.Buffer {
	in := make([]*kernel.Buffer, len(v.inputs))
	for i, input := range v.inputs {
		if known[input] == nil {
			known[input] = e.define(input, known)
		}
		in[i] = known[input]
	}
	return in
}

// define returns a buffer that computes v as it is loaded.
func (e *emitter) define(v *value, known scope) *kernel.Buffer {
	k, in := e.k, e.inputs(v, known)
	if v.is(graph.Reshape) {
		return in[0].Reshape(v.shape...)
	}
	return k.Source(v.op.Name, v.dtype, v.shape, func(at kernel.Index) kernel.Value {
		if !v.is(graph.Pointwise) {
			return v.op.Element(k, in, at)
		}
		x := make([]kernel.Value, len(in))
		for i, b := range in {
			x[i] = b.Load(Broadcast(k, at, v.inputs[i].shape)...)
		}
		return v.op.Compute(k, x)
	})
}

// LoadOffset returns one of an op's Offsets, which is known to be from 0 to most.
func LoadOffset(offset *kernel.Buffer, most int) kernel.Value {
	return offset.Load().Cast(kernel.I64).Min(most).Max(0)
}

// Broadcast returns the position in an array of the given shape that is
// broadcast to the position at.
func Broadcast(k *kernel.Builder, at kernel.Index, shape []int) kernel.Index {
	at = slices.Clone(at[len(at)-len(shape):])
	for axis, extent := range shape {
		if extent == 1 {
			at[axis] = k.Int(0)
		}
	}
	return at
}
