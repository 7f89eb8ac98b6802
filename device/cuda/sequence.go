package cuda

import (
	"cmp"
	"runtime"
	"time"
	"unsafe"

	"github.com/kiln/kiln/internal/device"
)

// A command is work with the memory that it is to be done on.
type command struct {
	work
	step      int
	after     []int // the earlier commands of its sequence that it must follow
	refs      []device.Ref
	addresses []uint64 // where the work looks for the address of each ref
	moved     bool     // whether they have changed since its graph was told

	startsEarly, releasesEarly bool // see [cudac.EarlyStartCapability]
}

// work can be added to a stream or to a graph.
type work interface {
	enqueue(stream uintptr) error
	addNode(graph uintptr, after []uintptr) (node uintptr, err error)
	updateNode(executable, node uintptr) error
}

// A sequence is commands that run with no help from the host.
type sequence struct {
	commands []*command
	canFail  bool
	runs     int
	graph    *graph
	order
}

func (g *gpu) newSequence() *sequence {
	s := &sequence{graph: new(graph), order: order{ends: map[int]int{}}}
	runtime.AddCleanup(s, func(gr *graph) {
		if gr.template != 0 {
			g.discard(gr.destroy)
		}
	}, s.graph)
	return s
}

// nextTag returns the tag with which the next command reports faults.
func (s *sequence) nextTag() uint64 { return uint64(len(s.commands)+1) << 32 }

func (s *sequence) run(r *routine, f frame) error {
	g := r.gpu
	defer runtime.KeepAlive(s)
	return g.do(func() error {
		if err := r.uploadScalars(f.scalars); err != nil {
			return err
		}
		s.bind(f)
		device.Launches.Add(int64(len(s.commands)))
		err := s.enqueue(g.stream, f.times)
		if s.canFail {
			err = cmp.Or(err, s.outcome(g))
		}
		return err
	})
}

func (s *sequence) bind(f frame) {
	for _, c := range s.commands {
		for i, ref := range c.refs {
			if address := uint64(f.address(ref)); address != c.addresses[i] {
				c.addresses[i], c.moved = address, true
			}
		}
	}
}

func (s *sequence) enqueue(stream uintptr, times []time.Duration) error {
	if times != nil {
		return s.time(stream, times)
	}
	if s.runs++; s.runs > runsBeforeGraph && len(s.commands) >= minGraphCommands {
		return s.graph.launch(s.commands, stream)
	}
	for _, c := range s.commands {
		if err := c.enqueue(stream); err != nil {
			return err
		}
	}
	return nil
}

// time runs the commands between events, and adds to their steps' times.
func (s *sequence) time(stream uintptr, times []time.Duration) error {
	events := make([]uintptr, len(s.commands)+1)
	for i := range events {
		if err := driver.EventCreate.Create(&events[i], 0); err != nil {
			return err
		}
		defer func() { _ = driver.EventDestroy.Call(events[i]) }()
	}
	err := driver.EventRecord.Call(events[0], stream)
	for i, c := range s.commands {
		if err = cmp.Or(err, c.enqueue(stream), driver.EventRecord.Call(events[i+1], stream)); err != nil {
			return err
		}
	}
	err = driver.StreamSynchronize.Call(stream)
	for i, c := range s.commands {
		var milliseconds float32
		err = cmp.Or(err, driver.EventElapsedTime.Call(uintptr(unsafe.Pointer(&milliseconds)), events[i], events[i+1]))
		times[c.step] += time.Duration(milliseconds * float32(time.Millisecond))
	}
	return err
}

const statusBytes = 8

// outcome waits for the commands, and returns the first fault among them.
func (s *sequence) outcome(g *gpu) error {
	var status [1]uint64
	if err := g.download(bytesOf(status[:]), g.status); err != nil || status[0] == 0 {
		return err
	}
	if err := g.clearStatus(); err != nil {
		return err
	}
	return &device.Failure{Step: s.commands[status[0]>>32-1].step, Code: int(uint32(status[0]))}
}

func (g *gpu) clearStatus() error {
	return driver.MemsetD8Async.Call(g.status, 0, statusBytes, g.stream)
}
