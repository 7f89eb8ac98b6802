package plan

import (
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
	var s Snapshot
	for _, n := range nodes {
		s.addPending(n)
	}
	_, err = s.run(dev, func(f *Frame, run func() error) error {
		arenaBytes, f.times = f.plan.arenaBytes, make([]time.Duration, len(f.plan.steps))
		for _, st := range f.plan.steps {
			steps = append(steps, StepProfile{st.name, len(st.phases), st.traffic, time.Duration(1 << 62)})
		}
		for range profileRuns {
			if err := run(); err != nil {
				return err
			}
			for i, t := range f.times {
				steps[i].Time = min(steps[i].Time, t)
			}
		}
		return nil
	})
	return steps, arenaBytes, err
}
