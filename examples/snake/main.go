// Snake fits a wave with a small network whose activation is a custom op.
package main

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// A model is a struct. Its parameters are found by their fields.
type Net struct{ In, Out *nn.Linear }

func (n *Net) Forward(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
	h := kiln.Apply(snake{}, n.In.Forward(s, x))[0]
	return n.Out.Forward(s, h)
}

// A custom op is a definition, which gives its gradient, and a kernel.
type snake struct{}

func (snake) Define(in []*kiln.Tensor) []*kiln.Tensor {
	return []*kiln.Tensor{in[0].Sin().Square().Add(in[0])}
}

func (snake) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(in[0].Shape(), func(at kernel.Index) {
		x := in[0].Load(at...)
		sin := x.Sin()
		out[0].Store(sin.MulAdd(sin, x), at...)
	})
}

func main() {
	s := kiln.NewScope(1)
	net := &Net{In: nn.NewLinear(s, 1, 64), Out: nn.NewLinear(s, 64, 1)}
	opt := optim.NewAdamW(nn.Params(net), optim.Options{Rate: 0.03, Schedule: optim.WarmupCosine(50, 2000, 0)})

	step := kiln.Compile(func(s *kiln.Scope, x, y *kiln.Tensor) *kiln.Tensor {
		loss, _ := opt.Minimize(s, func(s *kiln.Scope) *kiln.Tensor {
			return net.Forward(s, x).Sub(y).Square().Mean()
		})
		return loss
	})
	for range 2000 {
		x := s.Normal(kiln.F32, 256, 1)
		step(s, x, x.Mul(3).Sin())
	}
	fmt.Printf("sin(1.5) is about %.1f\n", net.Forward(s, kiln.Full(kiln.F32, 0.5, 1, 1)).Item())
}
