// Classifier trains a small convolutional network to tell five shapes apart. It ends in adaptive
// pooling, so it also takes images of a size that it never saw.
package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

const steps, batch, side = 300, 32, 20

func newNetwork(s *kiln.Scope) nn.Sequential {
	block := func(in, out int) nn.Layer {
		conv := nn.NewConv(s, in, out, []int{3, 3}, nn.ConvConfig{Same: true, NoBias: true})
		return nn.Sequential{conv, nn.NewBatchNorm(out), nn.ReLU{}}
	}
	halve := nn.MaxPooling{Size: []int{2, 2}}
	summarise := nn.Func(func(x *kiln.Tensor) *kiln.Tensor { return nn.AdaptiveMaxPool(x, 1, 1).Reshape(x.Dim(0), -1) })
	return nn.Sequential{
		block(1, 16), halve, block(16, 32), halve, block(32, 32),
		summarise, nn.Dropout(0.1), nn.NewLinear(s, 32, len(shapes)),
	}
}

func train(s *kiln.Scope, r *rand.Rand) nn.Layer {
	net := newNetwork(s)
	opt := optim.NewAdamW(nn.Params(net), optim.Options{Rate: 0.01, Schedule: optim.WarmupCosine(20, steps, 0)})
	step := kiln.Compile(func(s *kiln.Scope, images, labels *kiln.Tensor) *kiln.Tensor {
		loss, _ := opt.Minimize(s, func(s *kiln.Scope) *kiln.Tensor { return nn.CrossEntropy(net.Forward(s, images), labels).Mean() })
		return loss
	})
	for i := range steps {
		images, labels := draw(r, batch, side)
		if loss := step(s, images, labels); i%50 == 0 {
			fmt.Printf("step %3d: loss %.3f\n", i, loss.Item())
		}
	}
	return net
}

// accuracy returns the share of new images that the network gets right.
func accuracy(s *kiln.Scope, r *rand.Rand, net nn.Layer, side int) float64 {
	images, labels := draw(r, 500, side)
	return net.Forward(s, images).ArgMax(1).Equal(labels).Cast(kiln.F32).Mean().Item()
}

func main() {
	s, r := kiln.NewScope(1), rand.New(rand.NewPCG(1, 2))
	net := train(s, r)
	for _, side := range []int{side, 32} {
		fmt.Printf("%.1f%% right on new images of %d by %d\n", 100*accuracy(s, r, net, side), side, side)
	}
}
