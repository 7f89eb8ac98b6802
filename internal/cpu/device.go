// Package cpu is the device that runs kernels on the host's processors. Its
// instruction sets share one pool of workers and one allocator, so memory from
// any of them serves all.
package cpu

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/cache"
	"github.com/kiln/kiln/internal/cpu/arm64"
	"github.com/kiln/kiln/internal/cpu/interp"
	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/cpu/x86"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
)

// code is a kernel as an emitter or the interpreter compiled it.
type code interface {
	ScratchBytes() int
	Run(args []unsafe.Pointer, params []int64, scratch unsafe.Pointer, lo, hi int) (fault int)
}

// A backend is the device for one instruction set.
type backend struct {
	isa      string
	target   ir.Target
	usable   func() error
	emit     func(*ir.Kernel) (code, error)
	slowdown int // how many machine instructions one of the IR's takes
}

var (
	// The best comes first. The last imitates a GPU, for testing the schedules of those.
	backends = []*backend{
		compiler(x86.AVX512), compiler(x86.AVX2), compiler(arm64.NEON),
		interpreter("interp", interp.Target), interpreter("simt", interp.GPU),
	}
	workers  pool
	programs = cache.New[programKey, *program](4096, 64<<20)
)

func compiler(isa native.ISA) *backend {
	return &backend{
		isa:    isa.String(),
		target: isa.Target(),
		usable: sync.OnceValue(func() error {
			if !isa.Supported() {
				return errors.New("this processor or operating system does not support it")
			}
			// Even an empty kernel fails where executable memory is refused.
			_, err := native.Compile(&ir.Kernel{Lanes: isa.Target().VectorBytes / 4}, isa)
			return err
		}),
		emit:     func(k *ir.Kernel) (code, error) { return native.Compile(k, isa) },
		slowdown: 1,
	}
}

func interpreter(isa string, target ir.Target) *backend {
	return &backend{
		isa:      isa,
		target:   target,
		usable:   func() error { return nil },
		emit:     func(k *ir.Kernel) (code, error) { return interp.Compile(k), nil },
		slowdown: 32,
	}
}

// ISAs lists the instruction sets that Open knows, the fastest first. A machine
// need not support them all.
func ISAs() []string {
	names := make([]string, len(backends))
	for i, b := range backends {
		names[i] = b.isa
	}
	return names
}

// Open returns the one device for an instruction set, or for the fastest that
// works here if isa is empty.
func Open(isa string) (device.Launcher, error) {
	for _, b := range backends {
		if isa != "" && isa != b.isa {
			continue
		}
		err := b.usable()
		if err == nil {
			return b, nil
		}
		if isa != "" {
			return nil, fmt.Errorf("%s is not available: %w", b.Name(), err)
		}
	}
	return nil, fmt.Errorf("unknown instruction set %q: choose from %s", isa, strings.Join(ISAs(), ", "))
}

func (b *backend) Name() string                            { return "cpu:" + b.isa }
func (b *backend) Alloc(bytes int) (*device.Memory, error) { return allocate(bytes) }
func (b *backend) Free(m *device.Memory)                   { free(m) }

func (b *backend) Target() ir.Target {
	t := b.target
	if !t.GPU {
		t.Workers = runtime.GOMAXPROCS(0)
	}
	return t
}

func (b *backend) Remote() device.Remote { return nil }

func (b *backend) Link(steps []device.Step) (device.Routine, error) {
	return device.LinkLaunches(b, steps)
}

func (b *backend) Compile(k *ir.Kernel) (device.Program, error) {
	key := programKey{b, k.Key()}
	if p, ok := programs.Get(key); ok {
		return p, nil
	}
	c, err := b.emit(k)
	if err != nil {
		return nil, fmt.Errorf("compiling for %s: %w", b.Name(), err)
	}
	device.Kernels.Add(1)
	const bytesPerInstruction = 8
	p := &program{code: c, scratchBytes: c.ScratchBytes(), slowdown: b.slowdown, bytes: page + bytesPerInstruction*b.slowdown*k.Count}
	return programs.Add(key, p, len(key.kernel)+p.bytes), nil
}

type programKey struct {
	backend *backend
	kernel  string
}

type program struct {
	code
	scratchBytes int
	slowdown     int
	bytes        int
}

func (p *program) Bytes() int { return p.bytes }

func (p *program) Launch(l device.Launch) (fault int) {
	device.Launches.Add(1)
	return workers.launch(&job{program: p, Launch: l})
}
