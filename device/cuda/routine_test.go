package cuda_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// accumulator returns a compiled step of enough launches for a graph. Products
// read its argument and write one of its results, and it updates total in place.
func accumulator(d *kiln.Device) (step func(s *kiln.Scope, in ...*tensor) []*tensor, total *kiln.Var) {
	w := smallIntegers(1, kiln.F32, 48, 48).To(d)
	total = kiln.NewVar(kiln.Zeros(kiln.F32, 48).To(d))
	return kiln.Compile(func(s *kiln.Scope, in ...*tensor) []*tensor {
		h := in[0].MatMul(w).Take(0, in[1])
		sums := h.Sum(0)
		s.Set(total, s.Get(total).Add(sums))
		return []*tensor{h.Sub(sums).MatMul(w), sums.Max()}
	}), total
}

func TestReplayFollowsMovingArguments(t *testing.T) {
	d := card(t)
	cpu, err := kiln.OpenDevice("cpu")
	must(t, err)
	step, total := accumulator(d)
	reference, wantTotal := accumulator(cpu)
	var all sync.WaitGroup
	var got, want [4][]*tensor // kept, so that every call's memory is new
	for user := range got {
		all.Go(func() {
			for call := range 12 {
				x, rows := smallIntegers(uint64(100*user+call), kiln.F32, 16, 48), kiln.FromSlice([]int32{int32(call), 3, 0}, 3)
				got[user] = append(got[user], step(kiln.NewScope(0), x.To(d), rows)...)
				want[user] = append(want[user], reference(kiln.NewScope(0), x, rows)...)
			}
		})
	}
	all.Wait()
	for user := range got {
		for i := range got[user] {
			requireEqual(t, got[user][i], want[user][i])
		}
	}
	requireEqual(t, total.Value(), wantTotal.Value())
}

func TestAFaultLeavesVariablesUntouched(t *testing.T) {
	d, s := card(t), kiln.NewScope(0)
	step, total := accumulator(d)
	x := smallIntegers(2, kiln.F32, 16, 48).To(d)
	call := func(row int32) error { return kiln.Try(func() { step(s, x, kiln.FromSlice([]int32{1, row}, 2)) }) }
	const rounds = 6 // both before and after there is a graph
	for range rounds {
		if err := call(16); err == nil || !strings.Contains(err.Error(), "take") {
			t.Fatalf("a bad index gave %v", err)
		}
		must(t, call(2))
	}
	requireEqual(t, total.Value(), x.Slice(0, 1, 3).MatMul(smallIntegers(1, kiln.F32, 48, 48)).Sum(0).Mul(rounds))
}

func TestScalarsChangeBetweenReplays(t *testing.T) {
	x := smallIntegers(1, kiln.F32, 20, 20)
	f := func(x *tensor, by int) *tensor { return x.Add(by).MatMul(x).Sum(0).Mul(by + 2).MatMul(x).Max() }
	placed := x.To(card(t))
	for _, by := range []int{3, 3, 4, 5, 5, 3, 6} {
		requireEqual(t, f(placed, by), f(x, by))
	}
}

func TestHostCallsRunBetweenKernels(t *testing.T) {
	d, refusal := underlying(t, card(t)), errors.New("refused")
	for _, result := range []error{nil, refusal} {
		out := make([]uint8, 3)
		err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
			doubled, reversed := k.Temp(kernel.U8, 3), k.Temp(kernel.U8, 3)
			k.Each([]int{3}, func(at kernel.Index) { doubled.Store(x[0].Load(at...).Mul(2), at...) })
			k.Host([]*kernel.Buffer{doubled}, []*kernel.Buffer{reversed}, func(memory [][]byte) error {
				copy(memory[1], memory[0])
				slices.Reverse(memory[1])
				return errors.Join(result, d.Remote().Wait()) // the device is free meanwhile
			})
			k.Each([]int{3}, func(at kernel.Index) { x[1].Store(reversed.Load(at...).Add(1), at...) })
		}, kerneltest.In(kernel.U8, []uint8{1, 2, 3}, 3), kerneltest.Out(kernel.U8, out, 3))
		want := []uint8{7, 5, 3}
		if result != nil {
			clear(want)
		}
		if !errors.Is(err, result) || !slices.Equal(out, want) {
			t.Errorf("got %v and %v, want %v and %v", out, err, want, result)
		}
	}
}

func TestEachStepIsTimed(t *testing.T) {
	x := smallIntegers(1, kiln.F32, 200, 200).To(card(t))
	report, err := kiln.Explain(x.MatMul(x).Sum(0))
	must(t, err)
	if len(report.Steps) < 2 || slices.ContainsFunc(report.Steps, func(s kiln.Step) bool { return s.Time <= 0 }) {
		t.Errorf("some step has no time:\n%v", report)
	}
}
