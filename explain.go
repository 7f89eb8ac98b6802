package kiln

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/internal/plan"
)

// Report describes a plan.
type Report struct {
	Steps      []Step
	ArenaBytes int // the memory that holds all intermediate values
}

// Step is one op of a plan with all that is fused into it. Its fields are Name,
// the ops and the shape that they run over; Launches; Bytes, the size of the
// arrays that it reads and writes; and Time, the least of several runs.
type Step = plan.StepProfile

// Explain plans and times what is pending of the tensors, and leaves it pending.
func Explain(tensors ...*Tensor) (*Report, error) {
	var report Report
	err := Try(func() {
		nodes := nodesOf(compact(tensors))
		var err error
		report.Steps, report.ArenaBytes, err = plan.Profile(commonDevice(nodes), nodes)
		must(err)
	})
	if err != nil {
		return nil, err
	}
	return &report, nil
}

// Explain plans and times the results and writes of f, and commits nothing.
func (s *Scope) Explain(f func(s *Scope) []*Tensor) (*Report, error) {
	defer func(key uint64) { s.key = key }(s.key)
	var results, values []*Tensor
	if err := Try(func() { _, values = writes(s.attempt(func() { results = f(s) })) }); err != nil {
		return nil, err
	}
	return Explain(slices.Concat(results, values)...)
}

// String lists the steps in order, and their total.
func (r *Report) String() string {
	var out strings.Builder
	row := func(s Step) {
		fmt.Fprintf(&out, "%10.1f %12d %8d  %s\n", float64(s.Time)/float64(time.Microsecond), s.Bytes, s.Launches, s.Name)
	}
	fmt.Fprintf(&out, "%10s %12s %8s  %s\n", "time (us)", "bytes", "launches", "step")
	total := Step{Name: fmt.Sprintf("in all, with an arena of %d bytes", r.ArenaBytes)}
	for _, s := range r.Steps {
		row(s)
		total.Time, total.Bytes, total.Launches = total.Time+s.Time, total.Bytes+s.Bytes, total.Launches+s.Launches
	}
	row(total)
	return out.String()
}
