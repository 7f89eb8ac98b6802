// Package bench times standard workloads through Kiln's public API.
package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln"
)

// Options select a measurement.
type Options struct {
	Case     string
	Shape    []int  // the case's default if empty
	Mode     string // "forward", or "train" to add the gradients of all inputs and weights
	DType    kiln.DType
	Plain    bool // record the ops on every call instead of compiling them
	Duration time.Duration

	Instance string // for einsum, a file with the network to contract
	Replan   bool   // search for its path, instead of taking the file's

	Model    string // for generate, the name of a model
	Quantize bool   // for language models, round the weights to int8
}

// A Result is a measurement.
type Result struct {
	Case         string  `json:"case"`
	Shape        []int   `json:"shape"`
	Instance     string  `json:"instance,omitempty"`
	Mode         string  `json:"mode"`
	DType        string  `json:"dtype"`
	Quantize     string  `json:"quantize,omitempty"`
	Device       string  `json:"device"`
	Threads      int     `json:"threads"`
	Runs         int     `json:"runs"`
	MedianMS     float64 `json:"median_ms"`
	MinMS        float64 `json:"min_ms"`
	GFLOPS       float64 `json:"gflops,omitempty"` // at the median, for cases with a standard count
	PeakBytes    int64   `json:"peak_bytes"`       // of all tensors during one call
	WorkingBytes int64   `json:"working_bytes"`    // the same, less inputs and weights
}

// A workload is a function with its arguments.
type workload struct {
	run   func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor
	in    []*kiln.Tensor
	flops float64

	readsResults bool // so it can be neither compiled nor explained
}

// A Benchmark is a case whose inputs and weights are ready.
type Benchmark struct {
	workload
	options Options
	device  *kiln.Device
	scope   *kiln.Scope
}

// New draws the inputs and weights of a case.
func New(device *kiln.Device, o Options) (*Benchmark, error) {
	i := slices.IndexFunc(Cases, func(c Case) bool { return c.Name == o.Case })
	if i < 0 {
		var names []string
		for _, c := range Cases {
			names = append(names, c.Name)
		}
		return nil, fmt.Errorf("unknown case %q; the cases are %s", o.Case, strings.Join(names, ", "))
	}
	c := Cases[i]
	if len(o.Shape) == 0 {
		o.Shape = c.Shape
	}
	switch {
	case len(o.Shape) < len(c.Shape) || len(o.Shape) > len(c.Shape)+c.optional || slices.Min(o.Shape) < 1:
		return nil, fmt.Errorf("the --shape of %s is %s, all positive; got %v", c.Name, c.Axes, o.Shape)
	case o.Mode != "forward" && o.Mode != "train":
		return nil, fmt.Errorf("--mode is %q, but must be forward or train", o.Mode)
	case o.Mode == "train" && c.forwardOnly:
		return nil, fmt.Errorf("%s has no train mode", c.Name)
	case c.Name != "einsum" && (o.Instance != "" || o.Replan):
		return nil, fmt.Errorf("--instance and --replan are for einsum, not %s", c.Name)
	case c.Name != "generate" && o.Model != "":
		return nil, fmt.Errorf("--model is for generate, not %s", c.Name)
	case o.Quantize && !c.quantizable:
		return nil, fmt.Errorf("--quantize is for language models, not %s", c.Name)
	case !o.DType.IsFloat():
		return nil, fmt.Errorf("--dtype is %v, but must be a floating-point type", o.DType)
	}
	b := &Benchmark{options: o, device: device, scope: kiln.NewScope(0).On(device)}
	if err := kiln.Try(func() { b.workload = c.build(setup{b.scope, device, o.Shape, o.DType, o.Mode == "train", o}) }); err != nil {
		return nil, err
	}
	return b, kiln.Eval(b.in...)
}

// Explain runs the workload once and reports its kernels.
func (b *Benchmark) Explain() (*kiln.Report, error) {
	if b.readsResults {
		return nil, fmt.Errorf("%s runs many plans, so it cannot be explained", b.options.Case)
	}
	return b.scope.Explain(b.run, b.in...)
}

// Measure makes two calls to warm up, then times at least five, for at least the duration asked for.
func (b *Benchmark) Measure() (Result, error) {
	const warmups, leastRuns = 2, 5
	o, run := b.options, b.run
	if !o.Plain && !b.readsResults {
		run = kiln.Compile(run)
	}
	result := Result{Case: o.Case, Shape: o.Shape, Mode: o.Mode, DType: o.DType.String(), Device: b.device.Name(), Threads: runtime.GOMAXPROCS(0)}
	if o.Quantize {
		result.Quantize = "int8"
	}
	if o.Instance != "" {
		result.Instance, result.Shape = o.Instance, []int{}
	}

	kiln.ResetPeak()
	resident := kiln.ReadStats().LiveBytes
	var times []time.Duration
	for call, total := 0, time.Duration(0); len(times) < leastRuns || total < o.Duration; call++ {
		var outputs []*kiln.Tensor
		start := time.Now()
		err := kiln.Try(func() { outputs = run(b.scope, b.in...) })
		if err == nil {
			err = kiln.Eval(outputs...)
		}
		if err == nil {
			err = b.device.Wait()
		}
		elapsed := time.Since(start)
		switch {
		case err != nil:
			return Result{}, err
		case call == 0: // later calls would also count results that await collection
			peak := kiln.ReadStats().PeakBytes
			result.PeakBytes, result.WorkingBytes = peak, peak-resident
		case call >= warmups:
			times, total = append(times, elapsed), total+elapsed
		}
	}
	slices.Sort(times)
	median := max(times[len(times)/2], time.Nanosecond)
	result.Runs, result.MedianMS, result.MinMS = len(times), 1e3*median.Seconds(), 1e3*times[0].Seconds()
	result.GFLOPS = b.flops / float64(median.Nanoseconds())
	return result, nil
}
