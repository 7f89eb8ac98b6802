package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tensorio"
)

type function = func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor

// A row makes the function to time, for inputs of the types given, and returns it with its weights.
type row func(s *kiln.Scope, in []*kiln.Tensor) (f function, weights []*kiln.Var)

// rows holds every table. Its names are those of the tables in Python.
var rows = map[string]row{}

// A setup describes a case.
type setup struct {
	Name  string
	File  string // safetensors, with "input0", ... and, to train, "seed0", ... for the results that are floats
	Views []view // of each input
	Train bool
}

// A view makes an input of what is stored. It is part of what is timed.
type view struct {
	Transposed bool
	Broadcast  []int
}

func (v view) of(t *kiln.Tensor) *kiln.Tensor {
	switch {
	case v.Transposed:
		return t.T()
	case v.Broadcast != nil:
		return t.BroadcastTo(v.Broadcast...)
	}
	return t
}

// A trial is a case that is ready to run.
type trial struct {
	scope           *kiln.Scope
	in              []*kiln.Tensor
	plain, compiled function
}

func newTrial(c setup) *trial {
	build, ok := rows[c.Name]
	if !ok {
		panic(kiln.Errorf("sweep", "no row is named %s", c.Name))
	}
	file, err := tensorio.ReadSafetensors(c.File)
	must(err)
	t := &trial{scope: kiln.NewScope(0).WithTraining(c.Train)}
	for i := range c.Views {
		t.in = append(t.in, file.Tensors[fmt.Sprint("input", i)])
	}
	viewed := func(stored []*kiln.Tensor) []*kiln.Tensor {
		in := make([]*kiln.Tensor, len(stored))
		for i, v := range c.Views {
			in[i] = v.of(stored[i])
		}
		return in
	}
	f, weights := build(t.scope, viewed(t.in))
	t.plain = func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor { return f(s, viewed(in)...) }
	if c.Train {
		t.plain = withGradients(t.plain, t.in, weights)
		for i := range len(file.Tensors) - len(c.Views) {
			t.in = append(t.in, file.Tensors[fmt.Sprint("seed", i)])
		}
	}
	if t.compiled = kiln.Compile(t.plain); shapedByData[c.Name] {
		t.compiled = nil
	}
	return t
}

// withGradients adds to f's results the gradients of its weights and of its inputs that are floats.
// Those inputs and the results that are floats come first. The seeds follow the inputs.
func withGradients(f function, inputs []*kiln.Tensor, weights []*kiln.Var) function {
	floats := 0
	for floats < len(inputs) && inputs[floats].DType().IsFloat() {
		floats++
	}
	if len(weights) == 0 {
		return func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
			in, seeds := in[:len(inputs)], in[len(inputs):]
			return slices.Concat(kiln.VJP(func(watched []*kiln.Tensor) []*kiln.Tensor {
				return f(s, append(watched, in[floats:]...)...)[:len(seeds)]
			}, in[:floats], seeds))
		}
	}
	// The gradient of a variable is that of one number, so Kiln also pays for the products with the seeds.
	var vars []*kiln.Var
	for _, x := range inputs[:floats] {
		vars = append(vars, kiln.NewVar(x))
	}
	vars = append(vars, weights...)
	return func(s *kiln.Scope, in ...*kiln.Tensor) (out []*kiln.Tensor) {
		_, grads := s.Grad(vars, func(s *kiln.Scope) *kiln.Tensor {
			in, seeds := slices.Clone(in[:len(inputs)]), in[len(inputs):]
			for i := range floats {
				in[i] = s.Get(vars[i])
			}
			out = f(s, in...)[:len(seeds)]
			total := out[0].Mul(seeds[0]).Sum()
			for i := 1; i < len(seeds); i++ {
				total = total.Add(out[i].Mul(seeds[i]).Sum())
			}
			return total
		})
		return slices.Concat(out, grads)
	}
}

// A result summarises a tensor, so that both sides can be seen to do the same work.
type result struct {
	Shape     []int  `json:"shape"`
	Magnitude string `json:"magnitude"` // the sum of the absolute values, which JSON's numbers may not hold
}

func (t *trial) results() (list []result) {
	out := t.plain(t.scope, t.in...)
	must(kiln.Eval(out...))
	warmMemory(out)
	for _, y := range out {
		if y.DType().IsComplex() {
			y = y.Abs()
		}
		list = append(list, result{y.Shape(), fmt.Sprint(y.Cast(kiln.F64).Abs().Sum().Item())})
	}
	return list
}

// warmMemory brings the allocator to where a long loop with such results would, sooner than
// a slow op could. A result's memory comes back with a collection, and until the first one
// every call gets new pages from the system. PyTorch is spared those by its own tuning.
func warmMemory(results []*kiln.Tensor) {
	for range 2 { // the first collection may come at once
		for live := int64(0); kiln.ReadStats().LiveBytes > live; {
			live = kiln.ReadStats().LiveBytes
			for _, y := range results {
				must(kiln.Eval(kiln.Zeros(y.DType(), y.Shape()...)))
			}
		}
	}
}

func (t *trial) explain() string {
	report, err := t.scope.Explain(t.plain, t.in...)
	must(err)
	return report.String()
}

// time is seconds_per_call of sweep_cases.py.
func (t *trial) time(f function, seconds float64) float64 {
	if f == nil {
		return 0
	}
	batch := func(calls int) float64 {
		start := time.Now()
		for range calls {
			must(kiln.Eval(f(t.scope, t.in...)...))
		}
		return time.Since(start).Seconds()
	}
	batch(1)
	var times []float64
	for calls, total := 1, 0.0; total < seconds || len(times) < 2 && total < 8*seconds; {
		elapsed := batch(calls)
		if total += elapsed; elapsed < seconds/16 && len(times) == 0 {
			calls *= 2
		} else {
			times = append(times, elapsed/float64(calls))
		}
	}
	slices.Sort(times)
	return times[(len(times)-1)/2]
}

func must(err error) {
	if err != nil {
		panic(kiln.Errorf("sweep", "%v", err))
	}
}
