package plan

import (
	"math"
	"time"

	"github.com/kiln/kiln/internal/graph"
)

// StepProfile describes one step of a plan.
type StepProfile struct {
	Name     string        // the ops fused into the step, and the shape of its first result
	Launches int           // kernels and host calls
	Tasks    int           // into how many the costliest launch is divided
	Bytes    int           // the size of the arrays that it reads and writes
	Time     time.Duration // the least of several runs
}

const profileRuns = 5

// Profile runs the plan that computes the nodes, and keeps none of the results.
func Profile(dev *graph.Device, nodes []*graph.Node) (steps []StepProfile, arenaBytes int, err error) {
	s := Snapshot{Device: dev}
	for _, n := range nodes {
		s.addPending(n)
	}
	f, err := s.frame()
	if err != nil {
		return nil, 0, err
	}
	defer f.Release()
	steps, err = f.Profile(s.Scalars, func() error { return nil })
	return steps, f.plan.arenaBytes, err
}

// Profile runs the frame a few times, each after a call of prepare.
func (f *Frame) Profile(scalars []uint64, prepare func() error) (steps []StepProfile, err error) {
	f.times = make([]time.Duration, len(f.plan.steps))
	defer func() { f.times = nil }()
	for _, st := range f.plan.steps {
		steps = append(steps, StepProfile{st.name, st.launches, st.tasks, st.traffic, math.MaxInt64})
	}
	for range profileRuns {
		if err := prepare(); err != nil {
			return nil, err
		}
		if err := f.Run(scalars); err != nil {
			return nil, err
		}
		for i, t := range f.times {
			steps[i].Time = min(steps[i].Time, t)
		}
	}
	return steps, nil
}

// ArenaBytes returns the size of the memory that holds all intermediate values.
func (p *Plan) ArenaBytes() int { return p.arenaBytes }
