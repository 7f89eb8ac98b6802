package cuda

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/cudac"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/nvidia"
)

// Slots of refs, beyond those of package device.
const (
	scratchSlot = device.Scalars - 1 - iota // the locals that shared memory cannot hold
	noSlot
)

// A routine is sequences of commands, with host calls between them.
type routine struct {
	gpu          *gpu
	parts        []part
	scratchBytes int

	table    *device.Memory // of scalars
	uploaded []uint64       // what the table holds; used within do
}

type part interface {
	run(*routine, frame) error
}

// A frame holds the arguments of one run.
type frame struct {
	slots          []*device.Memory
	scratch, table *device.Memory
	scalars        []uint64
	times          []time.Duration
}

func (f *frame) address(ref device.Ref) uintptr {
	var m *device.Memory
	switch ref.Slot {
	case noSlot:
		return 0
	case scratchSlot:
		m = f.scratch
	case device.Scalars:
		m = f.table
	default:
		m = f.slots[ref.Slot]
	}
	return alloc.Handle(m) + uintptr(ref.Offset)
}

func (g *gpu) Link(steps []device.Step) (_ device.Routine, err error) {
	l := linker{routine: &routine{gpu: g}, kernels: map[*ir.Kernel]func() (*kernel, error){}}
	scalars := 0
	for _, st := range steps {
		for _, p := range st.Phases {
			if p.Kernel != nil && l.kernels[p.Kernel] == nil {
				l.kernels[p.Kernel] = g.compile(p.Kernel)
			}
		}
		for _, ref := range st.Args {
			if ref.Slot == device.Scalars {
				scalars = max(scalars, ref.Offset/8+1)
			}
		}
	}
	for i, st := range steps {
		for _, p := range st.Phases {
			if err := l.add(i, st, p); err != nil {
				return nil, fmt.Errorf("%s: %w", st.Name, err)
			}
		}
	}
	if scalars > 0 {
		l.table, err = g.Alloc(8 * scalars)
	}
	return l.routine, err
}

type linker struct {
	*routine
	kernels map[*ir.Kernel]func() (*kernel, error)
	open    *sequence // the last part, if commands may join it
}

func (l *linker) add(step int, st device.Step, p ir.Phase) error {
	if p.Host != nil {
		l.parts, l.open = append(l.parts, &hostCall{step, p, st.Args}), nil
		return nil
	}
	if p.Direct != nil {
		l.parts, l.open = append(l.parts, &directCall{step, p, st.Args}), nil
		return nil
	}
	if l.open == nil {
		l.open = l.gpu.newSequence()
		l.parts = append(l.parts, l.open)
	}
	commands, err := l.commandsFor(st, p)
	for _, c := range commands {
		l.open.add(c, step, st, p)
		if c.refs[0].Slot == scratchSlot {
			l.scratchBytes = max(l.scratchBytes, c.refs[0].Size)
		}
	}
	return err
}

func (l *linker) commandsFor(st device.Step, p ir.Phase) ([]*command, error) {
	if p.Product != nil {
		return l.gpu.newProducts(*p.Product, st.Args)
	}
	if p.Call != nil {
		return l.gpu.library.newCall(p.Call, st.Args)
	}
	k, err := l.kernels[p.Kernel]()
	if err != nil {
		return nil, err
	}
	var status uintptr
	if l.open.canFail = l.open.canFail || st.Faults; l.open.canFail {
		status = l.gpu.status
	}
	c := l.gpu.newLaunch(k, p, st.Args, status, l.open.nextTag())
	c.startsEarly = l.gpu.capability >= cudac.EarlyStartCapability && nvidia.HasEarlyEdges()
	c.releasesEarly = c.startsEarly && !st.Faults
	return []*command{c}, nil
}

func (r *routine) Run(slots []*device.Memory, scalars []uint64, times []time.Duration) (err error) {
	defer runtime.KeepAlive(slots)
	defer runtime.KeepAlive(r)
	f := frame{slots: slots, table: r.table, scalars: scalars, times: times}
	if r.scratchBytes > 0 {
		if f.scratch, err = r.gpu.Alloc(r.scratchBytes); err != nil {
			return err
		}
		defer r.gpu.Free(f.scratch)
	}
	clear(times)
	for _, p := range r.parts {
		if err := p.run(r, f); err != nil {
			return err
		}
	}
	return nil
}

// uploadScalars brings the table up to date for the work that is enqueued next.
func (r *routine) uploadScalars(scalars []uint64) error {
	if r.table == nil {
		return nil
	}
	if scalars = scalars[:r.table.Size/8]; slices.Equal(scalars, r.uploaded) {
		return nil
	}
	r.uploaded = r.uploaded[:0]
	if err := r.gpu.upload(alloc.Handle(r.table), bytesOf(scalars)); err != nil {
		return err
	}
	r.uploaded = append(r.uploaded, scalars...)
	return nil
}

// A hostCall runs on copies of its arguments, and leaves the device to others meanwhile.
type hostCall struct {
	step  int
	phase ir.Phase
	args  []device.Ref
}

func (h *hostCall) run(r *routine, f frame) error {
	g, start, memory := r.gpu, time.Now(), make([][]byte, len(h.phase.HostArgs))
	err := g.do(func() error {
		err := r.uploadScalars(f.scalars)
		for i := 0; i < len(memory) && err == nil; i++ {
			ref := h.args[h.phase.HostArgs[i]]
			memory[i] = bytesOf(make([]uint64, ints.CeilDiv(ref.Size, 8)))[:ref.Size]
			err = g.download(memory[i], f.address(ref))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := h.phase.Host(memory); err != nil {
		return &device.Failure{Step: h.step, Err: err}
	}
	err = g.do(func() (err error) {
		for i := h.phase.HostReads; i < len(memory) && err == nil; i++ {
			err = g.upload(f.address(h.args[h.phase.HostArgs[i]]), memory[i])
		}
		return err
	})
	if f.times != nil {
		f.times[h.step] += time.Since(start)
	}
	return err
}
