// Package optim updates parameters from their gradients.
//
// A step makes one pass over each parameter and its moments. The step count and the learning rate are
// variables as those are, so a step means the same inside [kiln.Compile].
package optim

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// An Optimizer trains parameters by the rule of the function that made it, such as [NewAdamW]. Its
// state is tied to no device, and so follows the parameters when they move.
type Optimizer struct {
	name        string
	options     Options
	dtype       kiln.DType // of the arithmetic and the moments: f32, unless a parameter is f64
	steps, rate *kiln.Var
	slots       []slot
	scale       lossScale
	accumulator func() accumulator // which takes memory only if it is used

	compiledStep func(*kiln.Scope, ...*kiln.Tensor) []*kiln.Tensor
}

// A slot is what the optimiser keeps for one parameter.
type slot struct {
	nn.Param
	group *Group
	parts []part
}

// newOptimizer makes the state for the parts that divide returns for each parameter.
func newOptimizer(op, name string, params nn.ParamList, options Options, divide func(nn.Param, *Group) []part) *Optimizer {
	groups := options.groupOf(op, params)
	params = params.Filter(func(p nn.Param) bool { return !groups[p.Var].Frozen })
	if len(params) == 0 {
		panic(kiln.Errorf(op, "there are no parameters to optimise"))
	}
	o := &Optimizer{name: name, options: options, dtype: kiln.F32, steps: kiln.NewVar(kiln.Zeros(kiln.I32)), scale: newLossScale()}
	if slices.ContainsFunc(params, func(p nn.Param) bool { return p.Var.DType() == kiln.F64 }) {
		o.dtype = kiln.F64
	}
	o.rate = kiln.NewVar(kiln.Scalar(o.dtype, cmp.Or(options.Rate, 1e-3)))
	for _, p := range params {
		if !p.Var.DType().IsFloat() {
			panic(kiln.Errorf(op, "%s is %v, and only floats can be trained", p.Name, p.Var.DType()))
		}
		parts := divide(p, groups[p.Var])
		for i := range parts {
			parts[i].allocate(o.dtype)
		}
		o.slots = append(o.slots, slot{p, groups[p.Var], parts})
	}
	o.accumulator, o.compiledStep = sync.OnceValue(o.newAccumulator), kiln.Compile(o.step)
	return o
}

// Params lists the parameters that are not frozen, in the order of their gradients.
func (o *Optimizer) Params() nn.ParamList {
	params := make(nn.ParamList, len(o.slots))
	for i, p := range o.slots {
		params[i] = p.Param
	}
	return params
}

// Minimize takes one step down the gradient of f: it is [Optimizer.Gradients] and then
// [Optimizer.Step], in one transaction. It returns f's value and the gradients' norm.
func (o *Optimizer) Minimize(s *kiln.Scope, f func(s *kiln.Scope) *kiln.Tensor) (loss, norm *kiln.Tensor) {
	s.Update(func(s *kiln.Scope) {
		var grads []*kiln.Tensor
		loss, grads = o.Gradients(s, f)
		norm = o.Step(s, grads)
	})
	return loss, norm
}

// Gradients runs f in training mode, and returns its value and its gradient for each of
// [Optimizer.Params]. If the scope's precision is F16, the backward pass runs on scaled values, so
// that small gradients survive.
func (o *Optimizer) Gradients(s *kiln.Scope, f func(s *kiln.Scope) *kiln.Tensor) (loss *kiln.Tensor, grads []*kiln.Tensor) {
	if s = s.WithTraining(true); s.Precision() == kiln.F16 {
		return o.scale.grad(s, o.Params().Vars(), f)
	}
	return s.Grad(o.Params().Vars(), f)
}

// Step updates the parameters from their gradients, and returns the gradients' norm before clipping.
// If that is not finite, nothing is updated. This is an error in the data, unless the scope's
// precision is F16: then it is expected now and again, and halves the scale of the loss.
func (o *Optimizer) Step(s *kiln.Scope, grads []*kiln.Tensor) (norm *kiln.Tensor) {
	o.checkGrads(grads)
	return o.compiledStep(s, append([]*kiln.Tensor{o.Rate(s)}, grads...)...)[0]
}

// step takes the rate and then the gradients, and returns their norm. It is compiled, and so overwrites the
// moments, even where its caller is not. The schedule stays outside, since that may depend on anything.
func (o *Optimizer) step(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
	rate, grads := in[0], in[1:]
	norm := globalNorm(grads, o.dtype)
	if finite := norm.IsFinite(); s.Precision() == kiln.F16 {
		o.update(s, rate, grads, norm, finite)
		o.scale.adapt(s, finite)
	} else {
		o.update(s, rate, grads, norm.Require(finite, "the gradients are not finite"), nil)
	}
	return []*kiln.Tensor{norm}
}

// update sets each variable to its next value, unless finite is given and false.
func (o *Optimizer) update(s *kiln.Scope, rate *kiln.Tensor, grads []*kiln.Tensor, norm, finite *kiln.Tensor) {
	// Without a limit the factor is 1, but still makes every update wait for the check of the norm.
	clip := norm.Add(1e-6).Reciprocal().Mul(cmp.Or(o.options.MaxGradNorm, math.Inf(1))).Minimum(1)
	number := s.Get(o.steps).Add(1)
	s.Set(o.steps, ifFinite(finite, number, s.Get(o.steps)))

	// Parts that are treated alike share their scalars.
	type treatment struct {
		rule  rule
		group *Group
	}
	updates := map[treatment]update{}
	for i, p := range o.slots {
		values := make([]*kiln.Tensor, len(p.parts))
		for j, part := range p.parts {
			how := treatment{part.rule, p.group}
			if updates[how] == nil {
				updates[how] = part.rule.at(step{s, number.Cast(o.dtype), rate.Mul(cmp.Or(p.group.RateScale, 1)), clip, finite, p.group.WeightDecay})
			}
			state := []*kiln.Tensor{part.of(s.Get(p.Var))}
			for _, v := range part.moments {
				state = append(state, s.Get(v))
			}
			state = updates[how](state, part.of(grads[i]))
			for n, v := range part.moments {
				s.Set(v, state[1+n])
			}
			values[j] = state[0]
		}
		s.Set(p.Var, joined(values))
	}
}

func (o *Optimizer) checkGrads(grads []*kiln.Tensor) {
	const op = "Optimizer.Step"
	if len(grads) != len(o.slots) {
		panic(kiln.Errorf(op, "got %d gradients for %d parameters that are not frozen", len(grads), len(o.slots)))
	}
	for i, p := range o.slots {
		if grads[i] == nil {
			panic(kiln.Errorf(op, "the gradient of %s is nil", p.Name))
		}
		if !slices.Equal(grads[i].Shape(), p.Var.Shape()) {
			panic(kiln.Errorf(op, "%s has shape %v but its gradient has shape %v", p.Name, p.Var.Shape(), grads[i].Shape()))
		}
	}
}

// globalNorm sums the rows of wide gradients apart, which takes one launch for each and not two.
func globalNorm(grads []*kiln.Tensor, dtype kiln.DType) *kiln.Tensor {
	const shortRow = 256
	sums := make([]*kiln.Tensor, len(grads))
	for i, grad := range grads {
		squares := grad.Cast(dtype).Square()
		if grad.Rank() > 1 && grad.Size() >= shortRow*grad.Dim(0) {
			sums[i] = squares.Flatten(1, -1).Sum(1)
		} else {
			sums[i] = squares.Sum().Reshape(1)
		}
	}
	return kiln.Concat(0, sums...).Sum().Sqrt()
}

// Rate returns the learning rate of the next step, as the schedule has scaled it.
func (o *Optimizer) Rate(s *kiln.Scope) *kiln.Tensor {
	if o.options.Schedule == nil {
		return s.Get(o.rate)
	}
	return s.Get(o.rate).Mul(o.options.Schedule(s.Get(o.steps).Cast(o.dtype)))
}

// SetRate changes the learning rate that the schedule scales, also for steps that are already compiled.
func (o *Optimizer) SetRate(s *kiln.Scope, rate float64) {
	requireBelow("Optimizer.SetRate", "the rate", rate, math.Inf(1))
	s.Set(o.rate, kiln.Scalar(o.dtype, rate))
}

// State lists the optimiser's own variables, with names such as "adamw.exp_avg.embedding.weight".
// Saving them with the parameters after a step, and restoring both, resumes training exactly.
func (o *Optimizer) State() nn.ParamList {
	var state nn.ParamList
	add := func(name string, v *kiln.Var) { state = append(state, nn.Param{Name: o.name + "." + name, Var: v}) }
	add("step", o.steps)
	add("rate", o.rate)
	add("loss_scale", o.scale.factor)
	add("loss_scale_streak", o.scale.streak)
	for _, p := range o.slots {
		for _, part := range p.parts {
			for i, moment := range part.rule.moments() {
				add(moment+"."+part.name, part.moments[i])
			}
		}
	}
	return state
}
