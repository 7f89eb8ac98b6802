// Package plan turns a pending graph into kernels and runs them.
//
// Planning has five passes. chooseAnchors decides which values are inlined
// into their consumers. formSteps gathers the others into steps, fusing each
// into the loop that produces its input. lower writes each step in the kernel
// language, placeWrites lets steps overwrite variables, and layOut places what
// passes between steps in one arena. A plan that exchanges arrays with other
// processes starts each exchange early, and waits for it late.
package plan

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
)

// Plan computes the roots of any snapshot with the key that it was made for.
type Plan struct {
	Placements []Placement // of each root
	Bytes      int         // roughly what the plan keeps alive

	device        *graph.Device
	routine       device.Routine // its slots are the leaves, the roots and the arena's pieces
	peers         device.Peers   // nil unless it exchanges something
	steps         []lowered
	leaves, roots int
	arenaBytes    int
	pieceBytes    int // the most of the arena that one allocation holds
}

// bytesPerLaunch is about what a linked launch takes, with its arguments and name.
const bytesPerLaunch = 512

// New plans a snapshot. If root i is a variable's next value, replaces[i] is
// the number of the leaf that is its present one, and otherwise -1 or absent.
func New(s *Snapshot, replaces []int) (*Plan, error) {
	dev := s.Device
	b := &builder{device: dev}
	b.load(s, replaces)
	b.chooseAnchors()
	b.limitReads()
	b.formSteps()
	bytes := b.lower(slices.DeleteFunc(slices.Clone(b.steps), func(st *step) bool { return st.exchange != nil }))
	p := &Plan{device: dev, peers: b.peers, Placements: b.placeWrites(), leaves: len(s.Leaves), roots: len(s.Roots)}
	b.lower(slices.DeleteFunc(slices.Clone(b.steps), func(st *step) bool { return len(st.overwrites) == 0 }))
	b.steps = slices.DeleteFunc(b.steps, func(st *step) bool { return len(st.phases) == 0 })
	b.awaitExchanges()
	p.pieceBytes = cmp.Or(dev.Target().MaxAllocation, math.MaxInt)
	p.arenaBytes = layOut(b.steps, dev.Target().Alignment(), p.pieceBytes)
	linked := make([]device.Step, len(b.steps))
	for i, st := range b.steps {
		p.steps = append(p.steps, st.lowered)
		linked[i] = device.Step{Name: st.name, Phases: st.phases, Faults: len(st.faults) > 0}
		for _, arg := range st.args {
			linked[i].Args = append(linked[i].Args, p.refTo(arg))
		}
		bytes += bytesPerLaunch * len(st.phases)
	}
	p.Bytes = bytes
	if dev.Target().GPU {
		for i, after := range b.precedence() {
			linked[i].After = after
		}
	}
	var err error
	if p.routine, err = dev.Link(linked); err != nil {
		return nil, errs.New(dev.Name(), "%v", err)
	}
	planned.Add(1)
	return p, nil
}

func (p *Plan) refTo(s *storage) device.Ref {
	switch s.place {
	case leafMemory:
		return device.Ref{Slot: s.slot, Size: s.bytes}
	case rootMemory:
		return device.Ref{Slot: p.leaves + s.slot, Size: s.bytes}
	case scalarTable:
		return device.Ref{Slot: device.Scalars, Offset: 8 * s.slot, Size: s.bytes}
	}
	return device.Ref{Slot: p.leaves + p.roots + s.slot/p.pieceBytes, Offset: s.slot % p.pieceBytes, Size: s.bytes}
}

// Alloc returns memory for a node's value.
func Alloc(dev *graph.Device, n *graph.Node) (*device.Memory, error) {
	m, err := dev.Alloc(graph.Size(n.Shape) * n.DType.Size())
	if err != nil {
		return nil, errs.New("alloc", "%v%v: %v", n.DType, n.Shape, err)
	}
	return m, nil
}

// Frame is the memory of one run of a plan at a time.
type Frame struct {
	// The caller sets these before each run. A leaf may lie on any device.
	Leaves, Roots []*device.Memory

	plan   *Plan
	slots  []*device.Memory
	copies []*device.Memory // of the leaves that lie elsewhere
	times  []time.Duration  // of each step, if it is being profiled
}

// NewFrame returns a frame with no leaves or roots yet.
func (p *Plan) NewFrame() Frame {
	slots := make([]*device.Memory, p.leaves+p.roots+p.arenaBytes/p.pieceBytes+1)
	return Frame{Leaves: slots[:p.leaves], Roots: slots[p.leaves:][:p.roots], plan: p, slots: slots}
}

// Release frees the frame's own memory at once.
func (f *Frame) Release() {
	for _, m := range f.copies {
		if m != nil {
			f.plan.device.Free(m)
		}
	}
}

// Run computes the roots. It stops at the first step that meets bad data.
func (f *Frame) Run(scalars []uint64) error {
	// The arena is borrowed for each run, so that idle plans hold no memory.
	defer f.freeArena()
	err := f.run(scalars)
	if err != nil && f.plan.peers != nil {
		f.plan.peers.Fail(err)
	}
	return err
}

func (f *Frame) run(scalars []uint64) error {
	p := f.plan
	for i, left := p.leaves+p.roots, p.arenaBytes; left > 0; i, left = i+1, left-p.pieceBytes {
		piece, err := p.device.Alloc(min(left, p.pieceBytes))
		if err != nil {
			return errs.New("alloc", "intermediate values: %v", err)
		}
		f.slots[i] = piece
	}
	err := f.fetchLeaves()
	if err == nil {
		err = p.routine.Run(f.slots, scalars, f.times)
	}
	if err == nil {
		return nil
	}
	failure, ok := errors.AsType[*device.Failure](err)
	switch {
	case !ok:
		return errs.New(p.device.Name(), "%v", err)
	case failure.Err != nil:
		return errs.New(p.steps[failure.Step].op, "%v", failure.Err)
	}
	fault := p.steps[failure.Step].faults[failure.Code-1]
	return errs.New(fault.Op, "%s", fault.Message)
}

func (f *Frame) freeArena() {
	pieces := f.slots[f.plan.leaves+f.plan.roots:]
	for _, piece := range pieces {
		if piece != nil {
			f.plan.device.Free(piece)
		}
	}
	clear(pieces)
}

// fetchLeaves replaces the leaves that lie elsewhere by copies.
func (f *Frame) fetchLeaves() (err error) {
	dev := f.plan.device
	here := dev.Remote()
	for i, m := range f.Leaves {
		if m.Remote == here {
			continue
		}
		if f.copies == nil {
			f.copies = make([]*device.Memory, len(f.Leaves))
		}
		if f.copies[i] == nil {
			if f.copies[i], err = dev.Alloc(m.Size); err != nil {
				return err
			}
		}
		if err := device.Copy(f.copies[i], m); err != nil {
			return err
		}
		f.Leaves[i] = f.copies[i]
	}
	return nil
}

// Move returns m if it lies on the device, and otherwise a copy there.
func Move(dev *graph.Device, m *device.Memory) (*device.Memory, error) {
	if m.Remote == dev.Remote() {
		return m, nil
	}
	moved, err := dev.Alloc(m.Size)
	if err == nil {
		err = device.Copy(moved, m)
	}
	if err != nil {
		return nil, errs.New("to", "%s: %v", dev.Name(), err)
	}
	return moved, nil
}
