package kiln

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kiln/kiln/internal/errs"
)

// CheckOp compares an op's kernels and backward rule with its definition, on
// the device of the inputs, and returns the first difference beyond rounding.
// It checks the outputs and the gradients of the float inputs: all together,
// with each wanted alone, and with each output's gradient alone present.
func CheckOp(op Op, inputs ...*Tensor) (err error) {
	if misuse := Try(func() { err = checkOp(op, inputs) }); misuse != nil {
		return misuse
	}
	return err
}

func checkOp(op Op, inputs []*Tensor) error {
	c := newCustom(op, inputs)
	apply := func(in []*Tensor) []*Tensor { return Apply(op, in...) }
	define := func(in []*Tensor) []*Tensor {
		results := c.define(in)
		return results[:len(results)-c.saved]
	}
	outputs := define(inputs)
	if err := compareResults(c.name+": output", apply(inputs), outputs); err != nil {
		return err
	}
	seeds := (&checker{random: rand.New(rand.NewPCG(1, 2))}).directions(outputs)
	gradients := func(wanted, present []bool) error {
		given := spread(chosen(seeds, present), present)
		_, got := differentiate(apply, inputs, wanted, given)
		_, want := differentiate(define, inputs, wanted, given)
		return compareResults(c.name+": the gradient of input", got, want)
	}
	for _, present := range allAndEach(presence(seeds)) {
		for _, wanted := range allAndEach(floatsAmong(inputs)) {
			if err := gradients(wanted, present); err != nil {
				return err
			}
		}
	}
	return nil
}

// allAndEach returns the flags and, if several are set, each of those alone.
func allAndEach(flags []bool) [][]bool {
	sets := [][]bool{flags}
	for i, flag := range flags {
		if flag {
			sets = append(sets, make([]bool, len(flags)))
			sets[len(sets)-1][i] = true
		}
	}
	if len(sets) <= 2 {
		return sets[1:]
	}
	return sets
}

// opTolerance, times a result's greatest magnitude, allows for sums in another
// order, and for a definition that rounds to 16 bits at every op.
var opTolerance = map[DType]float64{F64: 1e-10, F32: 1e-4, F16: 1e-2, BF16: 5e-2}

func compareResults(what string, got, want []*Tensor) error {
	must(Eval(slices.Concat(got, want)...))
	for i, y := range got {
		if y == nil {
			continue
		}
		x := want[i]
		if !y.sameType(x) {
			panic(errs.New("checkop", "%s %d is %s, but Define gives %s", what, i, y.describe(), x.describe()))
		}
		if y.DType().IsComplex() {
			x, y = x.planes(), y.planes()
		}
		a, b, scale := Values[float64](y), Values[float64](x), 0.0
		for _, value := range b {
			if magnitude := math.Abs(value); magnitude > scale && !math.IsInf(value, 0) {
				scale = magnitude
			}
		}
		for j := range a {
			if a[j] != b[j] && !(math.Abs(a[j]-b[j]) <= opTolerance[y.DType()]*scale) && (!math.IsNaN(a[j]) || !math.IsNaN(b[j])) {
				return fmt.Errorf("%s %d, %s, has %.6g at element %d, but Define gives %.6g", what, i, got[i].describe(), a[j], j, b[j])
			}
		}
	}
	return nil
}
