package kiln

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/plan"
)

// Report describes a plan.
type Report struct {
	Steps      []Step
	ArenaBytes int // the memory that holds all intermediate values
}

// Step is one op of a plan with all that is fused into it. Its fields are Name,
// the ops and the shape that they run over; Launches; Tasks, how many threads could
// share the costliest of those; Bytes, the size of the arrays that it reads and
// writes; and Time, the least of several runs.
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

// Explain times the plan that Compile makes for f and these arguments, and commits nothing.
func (s *Scope) Explain(f func(s *Scope, in ...*Tensor) []*Tensor, in ...*Tensor) (report *Report, err error) {
	err = Try(func() {
		requireFunction("explain", f == nil)
		must(Eval(in...))
		t := newTrace(s, f, in)
		if t.spread {
			panic(errs.New("explain", "the function spans devices with different memory, so it is no single plan"))
		}
		report = newProgram(t).profile(s, in)
	})
	return report, err
}

// profile runs the program on copies of the variables that it writes, in place wherever a call would be.
func (p *program) profile(s *Scope, in []*Tensor) *Report {
	t, w := p.trace, p.borrow()
	defer w.Release()
	w.key = s.key
	for i, like := range t.graph.Roots {
		w.Roots[i] = p.alloc(like)
	}
	p.lock()
	defer p.unlock()
	steps, err := w.Profile(t.graph.Scalars, func() error {
		p.bind(w, in)
		for leaf, source := range t.sources {
			i := slices.Index(t.written, source.variable)
			if root := p.results + i; i >= 0 && p.plan.Placements[root] != plan.Apart {
				if err := device.Copy(w.Roots[root], w.Leaves[leaf]); err != nil {
					return err
				}
				w.Leaves[leaf] = w.Roots[root]
			}
		}
		return nil
	})
	must(err)
	return &Report{steps, p.plan.ArenaBytes()}
}

// WriteTrace writes the steps end to end in the Trace Event format, which ui.perfetto.dev opens.
func (r *Report) WriteTrace(w io.Writer) error {
	events := []map[string]any{{"ph": "M", "pid": 1, "tid": 1, "name": "thread_name", "args": map[string]string{"name": "kernels"}}}
	var start time.Duration
	for _, s := range r.Steps {
		events = append(events, map[string]any{
			"ph": "X", "pid": 1, "tid": 1, "name": s.Name, "ts": microseconds(start), "dur": microseconds(s.Time),
			"args": map[string]int{"bytes": s.Bytes, "launches": s.Launches, "tasks": s.Tasks},
		})
		start += s.Time + time.Nanosecond // so that rounding cannot make two overlap
	}
	return json.NewEncoder(w).Encode(map[string]any{"traceEvents": events})
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// String lists the steps in order, and their total.
func (r *Report) String() string {
	var out strings.Builder
	row := func(s Step) {
		fmt.Fprintf(&out, "%10.1f %12d %8d %8d  %s\n", microseconds(s.Time), s.Bytes, s.Launches, s.Tasks, s.Name)
	}
	fmt.Fprintf(&out, "%10s %12s %8s %8s  %s\n", "time (us)", "bytes", "launches", "tasks", "step")
	total := Step{Name: fmt.Sprintf("in all, with an arena of %d bytes", r.ArenaBytes)}
	for _, s := range r.Steps {
		row(s)
		total.Time, total.Bytes, total.Launches = total.Time+s.Time, total.Bytes+s.Bytes, total.Launches+s.Launches
		total.Tasks += s.Tasks
	}
	row(total)
	return out.String()
}
