package optim

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// A number is a tensor or a kernel's value, so that a rule's definition and its kernel are one text.
type number[T any] interface {
	Add(y any) T
	Sub(y any) T
	Mul(y any) T
	Div(y any) T
	MulAdd(y, z any) T
	Neg() T
	Sqrt() T
	Less(y any) T
	Cast(kiln.DType) T
}

// An element is all that an elementwise rule knows of one number in a parameter.
type element[T number[T]] struct {
	value, grad T
	moments     []T // which the rule replaces
	factors     []T // that it has computed once for the step
	where       func(condition T, a, b any) T
}

func (e element[T]) greater(a T, b any) T { return e.where(a.Less(b), b, a) }

// penalised returns the gradient with weight decay added, as the slope of a penalty on squares.
func (e element[T]) penalised(decay float64) T {
	if decay == 0 {
		return e.grad
	}
	return e.value.MulAdd(decay, e.grad)
}

// averaged returns a moving average after one more term.
func averaged[T number[T]](average, term T, decay float64) T {
	return average.MulAdd(decay, term.Mul(1-decay))
}

// elementwise is embedded in a rule that is a [kiln.Op], and so one node for each parameter. Its inputs are
// the gradient, the step's clip and optional check, the state, and its own factors. Its results are the state.
type elementwise struct{}

const (
	gradInput = iota
	clipInput
	finiteInput
	stateInputs
)

func (elementwise) ReadsOnce(input int) bool  { return input == gradInput }
func (elementwise) Overwrites(result int) int { return stateInputs + result }

func (s step) applying(op kiln.Op, factors ...*kiln.Tensor) update {
	return func(state []*kiln.Tensor, grad *kiln.Tensor) []*kiln.Tensor {
		return kiln.Apply(op, slices.Concat([]*kiln.Tensor{grad, s.clip, s.finite}, state, factors)...)
	}
}

// advanced returns the state after a rule, which is given as the function for the next value.
func advanced[T number[T]](in []T, moments int, dtype kiln.DType, where func(T, any, any) T, next func(element[T]) T) []T {
	state := slices.Clone(in[stateInputs:][:1+moments])
	state[0] = next(element[T]{state[0].Cast(dtype), in[gradInput].Cast(dtype).Mul(in[clipInput]), state[1:], in[stateInputs+1+moments:], where})
	return state
}

func define(r rule, in []*kiln.Tensor, next func(element[*kiln.Tensor]) *kiln.Tensor) []*kiln.Tensor {
	state := advanced(in, len(r.moments()), in[clipInput].DType(), kiln.Where, next)
	for i, t := range state {
		old := in[stateInputs+i]
		state[i] = ifFinite(in[finiteInput], t.Cast(old.DType()), old)
	}
	return state
}

// readAhead is in elements. A CPU's own prefetcher starts anew at each page of each of a step's arrays.
const readAhead = 2048

func launch(k *kernel.Builder, in, out []*kernel.Buffer, next func(element[kernel.Value]) kernel.Value) {
	size := volume(out[0].Shape())
	k.Each([]int{size}, func(at kernel.Index) {
		values := make([]kernel.Value, len(in))
		for i, b := range in {
			if i == gradInput || i >= stateInputs && i < stateInputs+len(out) {
				values[i] = b.Reshape(size).Load(at...)
				b.Reshape(size).Prefetch(at[0].Add(readAhead))
			} else if b != nil {
				values[i] = b.Load()
			}
		}
		for i, v := range advanced(values, len(out)-1, in[clipInput].DType(), kernel.Value.Select, next) {
			if in[finiteInput] != nil {
				v = values[finiteInput].Select(v, values[stateInputs+i].Cast(v.DType()))
			}
			out[i].Reshape(size).Store(v, at...)
		}
	})
}

func volume(shape []int) int {
	n := 1
	for _, extent := range shape {
		n *= extent
	}
	return n
}
