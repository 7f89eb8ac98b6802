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
	f.times = make([]time.Duration, len(f.plan.steps))
	for _, st := range f.plan.steps {
		steps = append(steps, StepProfile{st.name, st.launches, st.traffic, math.MaxInt64})
	}
	for range profileRuns {
		if err := f.Run(s.Scalars); err != nil {
			return nil, 0, err
		}
		for i, t := range f.times {
			steps[i].Time = min(steps[i].Time, t)
		}
	}
	return steps, f.plan.arenaBytes, nil
}
