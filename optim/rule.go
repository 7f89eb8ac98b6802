package optim

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// A rule is what sets one optimiser apart from another. It is a comparable value.
type rule interface {
	// moments names what the rule keeps for each element, as PyTorch does. They start at zero.
	moments() []string
	at(step) update
}

// An update returns the next state, which is a parameter's value and then its moments.
type update func(state []*kiln.Tensor, grad *kiln.Tensor) []*kiln.Tensor

// A step is what a group's parameters have in common when they are updated.
type step struct {
	scope        *kiln.Scope
	number, rate *kiln.Tensor // the first has number 1
	clip         *kiln.Tensor // scales the gradients
	finite       *kiln.Tensor // if not nil, the step is skipped where this is false
	decay        float64
}

func ifFinite(finite, next, old *kiln.Tensor) *kiln.Tensor {
	if finite == nil {
		return next
	}
	return kiln.Where(finite, next, old)
}

// A part is a parameter, or a run of its rows, that one rule updates.
type part struct {
	name     string
	firstRow int
	shape    []int
	rule     rule
	moments  []*kiln.Var
}

// whole gives each parameter to a rule undivided.
func whole(r rule) func(nn.Param, *Group) []part {
	return func(p nn.Param, _ *Group) []part { return []part{{name: p.Name, shape: p.Var.Shape(), rule: r}} }
}

func (p *part) allocate(dtype kiln.DType) {
	for range p.rule.moments() {
		p.moments = append(p.moments, kiln.NewVar(kiln.Zeros(dtype, p.shape...)))
	}
}

// of returns the part's rows of a parameter or its gradient.
func (p *part) of(t *kiln.Tensor) *kiln.Tensor {
	if t.Rank() == 0 || t.Dim(0) == p.shape[0] {
		return t
	}
	return t.Slice(0, p.firstRow, p.firstRow+p.shape[0])
}

func joined(parts []*kiln.Tensor) *kiln.Tensor {
	if len(parts) == 1 {
		return parts[0]
	}
	return kiln.Concat(0, parts...)
}
