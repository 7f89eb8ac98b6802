package optim

import "github.com/kiln/kiln"

// accumulator holds the sums of the gradients of some micro-batches.
type accumulator struct {
	count *kiln.Var
	sums  []*kiln.Var // stale while the count is zero, which spares a pass to clear them
}

func (o *Optimizer) newAccumulator() accumulator {
	a := accumulator{count: kiln.NewVar(kiln.Zeros(kiln.I32))}
	for _, p := range o.slots {
		a.sums = append(a.sums, kiln.NewVar(kiln.Zeros(o.dtype, p.Var.Shape()...)))
	}
	return a
}

// Accumulate adds the [Optimizer.Gradients] of f to sums that the optimiser keeps, and returns f's
// value. A batch that is too large for memory is trained on in parts:
//
//	for _, loss := range parts {
//		opt.Accumulate(s, loss)
//	}
//	opt.Step(s, opt.Accumulated(s))
//
// Either statement can be compiled.
func (o *Optimizer) Accumulate(s *kiln.Scope, f func(s *kiln.Scope) *kiln.Tensor) (loss *kiln.Tensor) {
	a := o.accumulator()
	s.Update(func(s *kiln.Scope) {
		var grads []*kiln.Tensor
		loss, grads = o.Gradients(s, f)
		count := s.Get(a.count)
		for i, sum := range a.sums {
			s.Set(sum, kiln.Where(count.Equal(0), 0, s.Get(sum)).Add(grads[i]))
		}
		s.Set(a.count, count.Add(1))
	})
	return loss
}

// Accumulated returns the mean of the gradients that have been accumulated, and forgets them. If
// there are none, using them is an error.
func (o *Optimizer) Accumulated(s *kiln.Scope) []*kiln.Tensor {
	a := o.accumulator()
	means := make([]*kiln.Tensor, len(a.sums))
	s.Update(func(s *kiln.Scope) {
		count := s.Get(a.count)
		share := count.Require(count.Greater(0), "no gradients have been accumulated").Cast(o.dtype).Reciprocal()
		for i, sum := range a.sums {
			means[i] = s.Get(sum).Mul(share)
		}
		s.Set(a.count, kiln.Zeros(kiln.I32))
	})
	return means
}
