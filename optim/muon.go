package optim

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// NewMuon returns an optimiser that gives Muon to each hidden matrix, as the parameters'
// [nn.Segment] lists name them, and AdamW to everything else. Muon's updates are scaled to about the
// size of AdamW's, so that one rate and one weight decay suit both.
//
// Its steps are those of torch.optim.Muon with adjust_lr_fn="match_rms_adamw", except that it
// orthogonalises in the scope's precision rather than always in bf16.
func NewMuon(params nn.ParamList, options Options) *Optimizer {
	const op = "optim.NewMuon"
	options.check(op, "Betas", "Epsilon", "Momentum", "Nesterov")
	rules, found := map[bool]rule{true: muon{cmp.Or(options.Momentum, 0.95)}, false: newAdam(options, true)}, false
	o := newOptimizer(op, "muon", params, options, func(p nn.Param, g *Group) (parts []part) {
		if g.NoMuon || !slices.ContainsFunc(p.Segments, func(s nn.Segment) bool { return s.Hidden }) {
			return whole(rules[false])(p, g)
		}
		found = true
		row := 0
		for i, segment := range checkedSegments(op, p) {
			shape := slices.Concat([]int{segment.Rows}, p.Var.Shape()[1:])
			parts = append(parts, part{name: fmt.Sprint(p.Name, ".", i), firstRow: row, shape: shape, rule: rules[segment.Hidden]})
			row += segment.Rows
		}
		return parts
	})
	if !found {
		panic(kiln.Errorf(op, "no parameter is a hidden matrix: use nn.Linear, or make the module an nn.Segmenter"))
	}
	return o
}

// checkedSegments returns those of a parameter's segments that have rows.
func checkedSegments(op string, p nn.Param) []nn.Segment {
	shape, rows := p.Var.Shape(), 0
	for _, segment := range p.Segments {
		rows += segment.Rows
	}
	if len(shape) < 2 || rows != shape[0] || rows == 0 || slices.ContainsFunc(p.Segments, func(s nn.Segment) bool { return s.Rows < 0 }) {
		panic(kiln.Errorf(op, "the segments %v do not divide the rows of %s, which has shape %v", p.Segments, p.Name, shape))
	}
	return slices.DeleteFunc(slices.Clone(p.Segments), func(s nn.Segment) bool { return s.Rows == 0 })
}

type muon struct{ momentum float64 }

func (muon) moments() []string { return []string{momentumBuffer} }

func (r muon) at(s step) update {
	shrinkage := s.rate.Mul(-s.decay)
	return func(state []*kiln.Tensor, grad *kiln.Tensor) []*kiln.Tensor {
		// The write records the momentum anew: one that the direction read could not be stored in place.
		average := func(old *kiln.Tensor) *kiln.Tensor {
			return averaged(old, grad.Cast(old.DType()).Mul(s.clip), r.momentum)
		}
		value, ahead := state[0].Cast(s.rate.DType()), average(average(state[1])).Flatten(1, -1)
		if s.decay != 0 {
			value = value.MulAdd(shrinkage, value)
		}
		// The elements of an orthogonal matrix have a mean square of one over its longer side.
		size := 0.2 * math.Sqrt(float64(slices.Max(ahead.Shape())))
		direction := orthogonalised(s.scope, ahead).Cast(value.DType()).Reshape(value.Shape()...)
		value = direction.Mul(-size).MulAdd(s.rate, value).Cast(state[0].DType())
		return []*kiln.Tensor{ifFinite(s.finite, value, state[0]), ifFinite(s.finite, average(state[1]), state[1])}
	}
}

// orthogonalised brings the singular values of a matrix near 1, with five rounds of the quintic
// Newton-Schulz iteration of Jordan and others (2024).
func orthogonalised(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	const a, b, c = 3.4445, -4.775, 2.0315
	tall := x.Dim(0) > x.Dim(1)
	x = s.InPrecision(x.Div(x.Norm(2).Maximum(1e-7)))
	for range 5 {
		gram := x.MatMul(x.T())
		if tall {
			gram = x.T().MatMul(x)
		}
		polynomial := gram.MatMul(gram).MulAdd(c, gram.Mul(b))
		if tall {
			x = x.MulAdd(a, x.MatMul(polynomial))
		} else {
			x = x.MulAdd(a, polynomial.MatMul(x))
		}
	}
	return x
}
