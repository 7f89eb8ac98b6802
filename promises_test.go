package kiln_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

func vector(values ...float32) *kiln.Tensor { return kiln.FromSlice(values) }

func vectorOn(d *kiln.Device, values ...float32) *kiln.Tensor { return vector(values...).To(d) }

func requireValues(t *testing.T, what string, got *kiln.Tensor, want ...float32) {
	t.Helper()
	if values := kiln.Values[float32](tensortest.OnHost(got)); !slices.Equal(values, want) {
		t.Errorf("%s is %v, want %v", what, values, want)
	}
}

// requireError checks that f fails with an *Error whose text has all the parts.
func requireError(t *testing.T, f func(), parts ...string) {
	t.Helper()
	var failure *kiln.Error
	if err := kiln.Try(f); !errors.As(err, &failure) {
		t.Fatalf("got %v, want an error about %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(failure.Error(), part) {
			t.Errorf("%q does not mention %q", failure, part)
		}
	}
}

type step = func(*kiln.Scope, *kiln.Tensor) *kiln.Tensor

// plainAndCompiled runs a test with a function as it is, and compiled.
func plainAndCompiled(t *testing.T, d *kiln.Device, test func(t *testing.T, prepare func(step) step)) {
	plain := func(f step) step {
		return func(s *kiln.Scope, x *kiln.Tensor) (y *kiln.Tensor) {
			s.Update(func(s *kiln.Scope) { y = f(s, x) })
			return y
		}
	}
	t.Run("plain", func(t *testing.T) { tensortest.Run(t, d, func() { test(t, plain) }) })
	t.Run("compiled", func(t *testing.T) { tensortest.Run(t, d, func() { test(t, kiln.Compile[step]) }) })
}

func liveHeap() int64 {
	kiln.ResetPeak()
	runtime.GC()
	runtime.GC() // the second empties the pools of scratch memory
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc) + kiln.ReadStats().LiveBytes
}

func TestValuesNeverChange(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		data := []float32{1, 2}
		x := kiln.FromSlice(data).To(d)
		data[0] = 9
		kiln.Values[float32](x)[1] = 9
		x.Bytes()[0], x.Shape()[0] = 9, 9
		requireValues(t, "a tensor whose sources were overwritten", x, 1, 2)

		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			s, w := kiln.NewScope(1), kiln.NewVar(x)
			train := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				before := s.Get(w)
				s.Set(w, before.Add(x))
				return before
			})
			for range 3 { // so that the variable owns its memory
				train(s, x)
			}
			snapshot, prediction := w.Value(), s.Get(w).Mul(10)
			returned := train(s, x)
			train(s, x)
			train(s, w.Value())
			requireValues(t, "the first value", x, 1, 2)
			requireValues(t, "a snapshot", snapshot, 4, 8)
			requireValues(t, "an unread prediction", prediction, 40, 80)
			requireValues(t, "a returned value", returned, 4, 8)
			requireValues(t, "the variable", w.Value(), 12, 24)
		})
	})
}

func TestCarriedStateTakesLinearTime(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		w := kiln.FromSlice([]float32{0, 1, 1, 0}, 2, 2).To(d)
		h := vectorOn(d, 1, 0)
		launches := func(steps int) int64 {
			before := kiln.ReadStats().Launches
			for range steps {
				h = h.MatMul(w).Add(1)
				h.Sum().Item() // h itself is never read
			}
			return kiln.ReadStats().Launches - before
		}
		launches(10)
		if early, late := launches(100), launches(100); late != early {
			t.Errorf("100 steps took %d launches at first and %d later", early, late)
		}
		requireValues(t, "the state", h, 211, 210)
	})
}

func TestUnreadCounterTakesFlatMemory(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		counter, total := kiln.Scalar(kiln.I32, 0).To(d), kiln.Scalar(kiln.I32, 0).To(d)
		run := func(from, to int) {
			for i := from; i < to; i++ {
				counter, total = counter.Add(1), total.Add(i)
			}
		}
		run(0, 20_000)
		heap, stats := liveHeap(), kiln.ReadStats()
		run(20_000, 50_000)
		if grown := liveHeap() - heap; grown > 8<<20 {
			t.Errorf("live memory grew by %d bytes", grown)
		}
		if now := kiln.ReadStats(); now.Kernels != stats.Kernels || now.Plans != stats.Plans {
			t.Errorf("new kernels or plans were made: %+v, then %+v", stats, now)
		}
		if counter.Item() != 50_000 || total.Item() != 50_000*49_999/2 {
			t.Errorf("got %v and %v", counter, total)
		}
	})
}

func TestUnreadSumDoesNotKeepItsTerms(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		const size = 1 << 20
		data, sum := slices.Repeat([]float32{1}, size), kiln.Zeros(kiln.F32, 8).To(d)
		kiln.ResetPeak()
		start := kiln.ReadStats().LiveBytes
		for range 400 {
			sum = sum.Add(kiln.FromSlice(data).To(d).Slice(0, 0, 8).Mul(2))
		}
		if peak := kiln.ReadStats().PeakBytes - start; peak > 400<<20 {
			t.Errorf("summing from 1600 MiB took %d MiB", peak>>20)
		}
		requireValues(t, "the sum", sum.Slice(0, 0, 1), 800)
	})
}

func TestDroppedResultsAreReclaimed(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		s, w := kiln.NewScope(1), kiln.NewVar(kiln.Ones(kiln.F32, 8, 8).To(d))
		x := kiln.Ones(kiln.F32, 8, 8).To(d)
		passes := func(n int) {
			for i := range n {
				s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor {
					loss := x.MatMul(s.Get(w)).Sum()
					if i%2 == 0 {
						loss.Item()
					}
					return loss
				})
			}
		}
		passes(10)
		before := liveHeap()
		passes(tensortest.Scaled(d, 10_000, 1000))
		if grown := liveHeap() - before; grown > 200<<10 {
			t.Errorf("live memory grew by %d bytes", grown)
		}

		kiln.ResetPeak()
		start := kiln.ReadStats().LiveBytes
		for range 500 {
			tensortest.Eval(kiln.Apply(marginOp{1 << 20}, x.Slice(0, 0, 1))[0])
		}
		if peak := kiln.ReadStats().PeakBytes - start; peak > 200<<20 {
			t.Errorf("dropping 2000 MiB of results took %d MiB", peak>>20)
		}
	})
}

func TestPlanCacheIsBounded(t *testing.T) {
	plansFor := func(size int) int64 {
		before := kiln.ReadStats().Plans
		kiln.Arange(kiln.U8, size).Xor(77).Bytes()
		return kiln.ReadStats().Plans - before
	}
	if first, second := plansFor(1), plansFor(1); first != 1 || second != 0 {
		t.Errorf("one graph took %d plans and then %d", first, second)
	}
	for size := range 600 {
		plansFor(size + 2)
	}
	if plansFor(1) != 1 {
		t.Error("a plan outlived 600 others")
	}
}

func TestReadingNeverChangesAGradient(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		_, second := kiln.Grad(func(outer []*kiln.Tensor) *kiln.Tensor {
			_, first := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor {
				square := in[0].Square()
				loss := square.Mul(in[0]).Sum()
				_ = fmt.Sprint(in[0], square, loss)
				return loss
			}, outer[0])
			requireValues(t, "the gradient", first[0], 3, 12)
			return first[0].Sum()
		}, vectorOn(d, 1, 2))
		requireValues(t, "the second derivative", second[0], 6, 12)
	})
}

func TestCompiledMeansTheSame(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		var runs [][]float32
		plainAndCompiled(t, d, func(_ *testing.T, prepare func(step) step) {
			s, w, rate := kiln.NewScope(7).On(d), kiln.NewVar(vectorOn(d, 1, 2, 3, 4)), kiln.NewVar(kiln.Scalar(kiln.F32, 0))
			train := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				loss, grads := s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor {
					return kiln.Where(s.Uniform(kiln.F32, 4).Less(0.5), s.Get(w).Mul(x), 0).Square().Sum()
				})
				s.Set(w, s.Get(w).Sub(grads[0].Mul(s.Get(rate))))
				return loss
			})
			var losses []float32
			for i := range 20 {
				s.Set(rate, kiln.Scalar(kiln.F32, 0.1/float64(i+1)))
				losses = append(losses, float32(train(s, s.Normal(kiln.F32, 1+i%2, 4)).Item()))
			}
			runs = append(runs, append(losses, kiln.Values[float32](w.Value())...))
		})
		if len(runs) == 2 && !slices.Equal(runs[0], runs[1]) {
			t.Errorf("plain gave\n%v\ncompiled gave\n%v", runs[0], runs[1])
		}
	})
}

func TestCompileRefusesOtherDependencies(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		s, x := kiln.NewScope(1), vectorOn(d, 1, 2)
		a, b := kiln.NewVar(x), kiln.NewVar(x)
		calls := 0
		for message, f := range map[string]step{
			"a number changed":      func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Mul(calls) },
			"the ops changed":       func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Pad(0, 0, calls) },
			"a captured f32[1]":     func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Mul(vectorOn(d, float32(calls))) },
			"the variables changed": func(s *kiln.Scope, _ *kiln.Tensor) *kiln.Tensor { return s.Get([]*kiln.Var{a, b}[calls%2]) },
			"return it instead":     func(_ *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.Mul(x.Sum().Item()) },
		} {
			compiled := kiln.Compile(f)
			requireError(t, func() {
				for calls = 1; calls <= 2; calls++ {
					compiled(s, x)
				}
			}, message)
			requireError(t, func() { compiled(s, x) }, message)
		}
	})
}

func TestOneModelServesManyGoroutines(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			n := tensortest.Scaled(d, 300, 40)
			w, shared := kiln.NewVar(kiln.Ones(kiln.F32, n, n).To(d)), kiln.Arange(kiln.F32, n).To(d).Mul(0)
			serve := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor { return x.MatMul(s.Get(w)).Add(shared) })
			train := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				s.Set(w, s.Get(w).Add(x))
				return nil
			})
			var group sync.WaitGroup
			group.Go(func() {
				for range 50 {
					train(kiln.NewScope(0), vectorOn(d, 1))
				}
			})
			for g := range 8 {
				group.Go(func() {
					for range 50 {
						y := serve(kiln.NewScope(0), kiln.Full(kiln.F32, float64(g+1), 1+g%2, n))
						// Each call sees the weights of one step, whichever that is.
						if least, most := y.Min().Item(), y.Max().Item(); least != most || math.Mod(most, float64(n*(g+1))) != 0 {
							t.Errorf("goroutine %d got values from %v to %v", g, least, most)
						}
					}
				})
			}
			group.Wait()
			requireValues(t, "the trained weight", w.Value().Max(), 51)
		})
	})
}

func TestSameBitsAtAnyThreadCount(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		var want []*kiln.Tensor
		tensortest.AtThreadCounts(d, []int{1, 2, 7}, func(threads int) {
			s, n := kiln.NewScope(3).On(d), tensortest.Scaled(d, 200, 24)
			ids, w := s.Integers(50, 3000), s.Normal(kiln.F32, n, n)
			loss, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor {
				return in[0].Take(0, ids).MatMul(in[1]).Add(in[2]).Tanh().Mean()
			}, s.Normal(kiln.F32, 50, n), w, s.Normal(kiln.F32, n))
			got := append(grads, loss)
			if want == nil {
				want = got
			}
			requireIdentical(t, fmt.Sprint(threads, " threads"), got, want)
		})
	})
}

func TestSixteenBitSumsAccumulateInF32(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, dt := range []kiln.DType{kiln.BF16, kiln.F16} {
			ones := kiln.Ones(dt, 2, 4096).To(d)
			requireValues(t, "a sum", ones.Sum(1), 4096, 4096)
			requireValues(t, "a running sum", ones.CumSum(1).Index(1, -1), 4096, 4096)
			requireValues(t, "a product", ones.MatMul(ones.T()).Index(0, 0), 4096, 4096)
		}
	})
}

func TestBadDataLeavesVariablesUntouched(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			s, count, table := kiln.NewScope(1), kiln.NewVar(vectorOn(d, 0)), kiln.NewVar(vectorOn(d, 1, 2, 4))
			train := prepare(func(s *kiln.Scope, ids *kiln.Tensor) *kiln.Tensor {
				s.Set(count, s.Get(count).Add(1))
				picked := s.Get(table).Take(0, kiln.Scalar(kiln.I32, 2).FloorDiv(ids))
				s.Set(table, s.Get(table).Add(picked))
				return picked
			})
			ids := func(id int32) *kiln.Tensor { return kiln.FromSlice([]int32{id, id, id}) }
			train(s, ids(2))
			train(s, ids(2))
			requireError(t, func() { train(s, ids(-1)) }, "take", "out of range", "size 3")
			requireError(t, func() { train(s, ids(0)) }, "floordiv", "division by zero")
			requireValues(t, "the count", count.Value(), 2)
			requireValues(t, "the table", table.Value(), 7, 8, 10)
			requireValues(t, "the next step", train(s, ids(1)), 10, 10, 10)
		})
	})
}

func TestImpossibleAllocationIsAnError(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		vast := kiln.Ones(kiln.F32, 1<<22, 1<<22).To(d)
		requireError(t, func() { vast.Exp().Bytes() }, "out of memory", "4194304")
		requireError(t, func() { vast.CumSum(0).Slice(0, 0, 1).Slice(1, 0, 1).Item() }, "out of memory")
		corner := kiln.Arange(kiln.F32, 1<<44).Add(1).Slice(0, 0, 2)
		requireValues(t, "a corner that is used twice", corner.Add(corner.Flip(0)), 3, 3)
		requireValues(t, "and in a second plan", corner.Neg(), -1, -2)
		requireValues(t, "a corner of it", vast.Slice(0, 0, 1).Slice(1, 0, 2), 1, 1)
	})
}
