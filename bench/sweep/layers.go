package main

import (
	"maps"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// layers has a row for each layer.
var layers = map[string]row{
	"Linear": module(func(s *kiln.Scope, x tensor) *nn.Linear { return nn.NewLinear(s, x.Dim(1), x.Dim(1)) }),
}

func init() { maps.Copy(rows, layers) }

// module is the row of a layer that takes one input, in whose dtype it gets its weights.
func module[M interface {
	Forward(s *kiln.Scope, x tensor) tensor
}](build func(s *kiln.Scope, x tensor) M) row {
	return func(s *kiln.Scope, in []tensor) (function, []*kiln.Var) {
		m := build(s, in[0])
		nn.Cast(m, in[0].DType())
		return func(s *kiln.Scope, in ...tensor) []tensor { return []tensor{m.Forward(s, in[0])} }, nn.Params(m).Vars()
	}
}
