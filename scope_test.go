package kiln_test

import (
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestConcurrentUpdatesLoseNoWrite(t *testing.T) {
	count := kiln.NewVar(vector(0))
	add := func(s *kiln.Scope) *kiln.Tensor {
		s.Set(count, s.Get(count).Add(1))
		return s.Get(count)
	}
	compiled := kiln.Compile(add)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			s := kiln.NewScope(0)
			for range 200 {
				s.Update(func(s *kiln.Scope) { add(s) })
				compiled(s)
			}
		})
	}
	all.Wait()
	requireValues(t, "the count", count.Value(), 1600)
}

func TestAnOvertakenUpdateRunsAgainWithItsDraws(t *testing.T) {
	s, other, v := kiln.NewScope(1), kiln.NewScope(2), kiln.NewVar(vector(0))
	attempts := 0
	s.Update(func(s *kiln.Scope) {
		s.Set(v, s.Get(v).Add(s.Uniform(kiln.F32, 1)))
		if attempts++; attempts == 1 {
			other.Set(v, vector(10))
		}
	})
	tensortest.Identical(t, "the sum", v.Value(), kiln.NewScope(1).Uniform(kiln.F32, 1).Add(10))

	golden.Fails(t, kiln.Try(func() {
		s.Update(func(s *kiln.Scope) {
			s.Set(v, s.Get(v))
			other.Set(v, vector(1))
		})
	}), "another scope changed a variable")
}

func TestCompileTakesThreeTensors(t *testing.T) {
	f := kiln.Compile(func(_ *kiln.Scope, x, y, z *kiln.Tensor) *kiln.Tensor { return x.Sub(y).Div(z) })
	requireValues(t, "the result", f(kiln.NewScope(0), vector(7), vector(1), vector(2)), 3)
}
