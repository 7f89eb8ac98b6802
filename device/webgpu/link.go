package webgpu

import (
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/device/webgpu/internal/wgpu"
	"github.com/kiln/kiln/device/webgpu/internal/wgsl"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
)

// launch is a phase of a routine's step.
type launch struct {
	ir.Phase
	step     int
	args     []device.Ref
	shader   *wgsl.Shader // nil for a host call
	pipeline *wgpu.Pipeline
	stride   int // how many tasks one dispatch takes
}

// mostScratchBytes bounds the local buffers of the tasks that run at once.
const mostScratchBytes = 64 << 20

func (g *gpu) Link(steps []device.Step) (device.Routine, error) {
	r := &routine{gpu: g}
	repeats := map[int]int{} // for a launch that repeats one of its step, the number of that one
	for i, st := range steps {
		firsts := map[*ir.Kernel]int{}
		for _, phase := range st.Phases {
			l := launch{Phase: phase, step: i, args: st.Args}
			if first, ok := firsts[phase.Kernel]; ok {
				repeats[len(r.launches)] = first
			} else if phase.Kernel != nil {
				firsts[phase.Kernel] = len(r.launches)
				if err := g.translate(&l); err != nil {
					return nil, fmt.Errorf("%s: %w", st.Name, err)
				}
				r.scratchBytes = max(r.scratchBytes, l.scratchBytes())
			}
			r.launches = append(r.launches, l)
		}
	}
	var compilers errgroup.Group
	compilers.SetLimit(runtime.GOMAXPROCS(0))
	for i, l := range r.launches {
		if l.shader != nil {
			compilers.Go(func() error { return g.compile(&r.launches[i]) })
		}
	}
	err := compilers.Wait()
	for i, first := range repeats {
		l := r.launches[first]
		l.Params = r.launches[i].Params
		r.launches[i] = l
	}
	return r, err
}

// translate gives a launch its shader, if that is within the adapter's limits.
func (g *gpu) translate(l *launch) (err error) {
	isScalar := func(arg int) bool { return l.args[arg].Slot == device.Scalars }
	if l.shader, err = wgsl.Emit(l.Kernel, isScalar, g.machine); err != nil {
		return err
	}
	l.Kernel = nil // only its code is needed now
	if n := len(l.shader.Arrays); n > g.maxArrays() {
		return fmt.Errorf("a kernel uses %d arrays, and %s allows %d", n, g.adapter.Name, g.maxArrays())
	}
	largest := l.shader.ScratchBytes
	for _, arg := range l.shader.Arrays {
		largest = max(largest, l.args[arg].Size)
	}
	if largest > g.maxArrayBytes() {
		return g.tooLarge(largest)
	}
	groups := min(int(g.adapter.Limits.GroupsPerDimension), 1<<24)
	if each := l.shader.ScratchBytes; each > 0 {
		groups = min(groups, max(mostScratchBytes/each, 1))
	}
	l.stride = min(groups*l.shader.TasksPerGroup, l.Tasks)
	return nil
}

func (l *launch) scratchBytes() int { return l.stride * l.shader.ScratchBytes }

// compilation returns a shader's pipeline, which the first call makes.
type compilation = func() (*wgpu.Pipeline, error)

// compile gives a launch its pipeline, from the cache if it can.
func (g *gpu) compile(l *launch) (err error) {
	source, bindings := l.shader.Source, l.shader.Bindings()
	result := sync.OnceValues(func() (*wgpu.Pipeline, error) {
		device.Kernels.Add(1)
		return g.queue.Compile(source, bindings)
	})
	result = g.pipelines.Add(source, result, len(source))
	if l.pipeline, err = result(); err != nil {
		g.pipelines.Remove(source)
		return fmt.Errorf("compiling a kernel: %w", err)
	}
	l.shader.Source = "" // the cache has its own copy
	return nil
}
