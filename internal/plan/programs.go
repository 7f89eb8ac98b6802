package plan

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/cache"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ir"
)

// programs holds those of recent steps. An unrolled loop or a stack of layers repeats a few steps
// many times, and a plan for a new shape shares all that do not depend on it with the last one.
var programs = cache.New[cacheKey, *ir.Program](8192, 128<<20)

// A recipe makes the program of some steps that have one key.
type recipe struct {
	key     cacheKey
	name    string
	build   func() *ir.Program
	program *ir.Program // nil until it is made
}

// lower gives the steps their programs, and returns roughly the bytes of those.
func (b *builder) lower(steps []*step) (bytes int) {
	byKey, ofStep := map[string]*recipe{}, make([]*recipe, len(steps))
	target := b.device.Target()
	var missing []*recipe
	for i, st := range steps {
		key, build := st.prepare(target)
		if byKey[key] == nil {
			r := &recipe{key: cacheKey{b.device, key, target.Workers}, name: st.name, build: build}
			if r.program, _ = programs.Get(r.key); r.program == nil {
				missing = append(missing, r)
			}
			byKey[key] = r
		}
		ofStep[i] = byKey[key]
	}
	makeAll(b.device, missing)
	for i, st := range steps {
		st.adopt(ofStep[i].program)
	}
	for _, r := range byKey {
		bytes += r.program.Bytes()
	}
	return bytes
}

// makeAll uses all cores. A recipe that panics on another goroutine is made again on this one, so
// that the panic reaches the caller, with the caller's line.
func makeAll(dev *graph.Device, recipes []*recipe) {
	if workers := min(runtime.GOMAXPROCS(0), len(recipes)); workers > 1 {
		var taken atomic.Int64
		var helpers sync.WaitGroup
		work := func() {
			defer func() { _ = recover() }()
			for i := taken.Add(1); int(i) <= len(recipes); i = taken.Add(1) {
				recipes[i-1].make(dev)
			}
		}
		for range workers - 1 {
			helpers.Go(work)
		}
		work()
		helpers.Wait()
	}
	for _, r := range recipes {
		if r.program == nil {
			r.make(dev)
		}
	}
}

func (r *recipe) make(dev *graph.Device) {
	program := r.build()
	if launcher, ok := dev.Device.(device.Launcher); ok {
		if err := device.Precompile(launcher, program.Phases); err != nil {
			panic(errs.New(dev.Name(), "%s: %v", r.name, err))
		}
	}
	r.program = programs.Add(r.key, program, len(r.key.graph)+program.Bytes())
}
