// Custom-kernel runs an op and its gradient, written once in pool.go, on any device:
//
//	go run ./examples/custom-kernel -device cuda
package main

import (
	"flag"
	"fmt"
	"log"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/device/cuda"
	_ "github.com/kiln/kiln/device/webgpu"
)

var deviceName = flag.String("device", "auto", "auto, cpu, cuda[:N] or webgpu")

func main() {
	log.SetFlags(0)
	flag.Parse()
	device, err := kiln.OpenDevice(*deviceName)
	if err != nil {
		log.Fatal(err)
	}
	x := kiln.FromSlice([]float32{1, 2, 3, 4, 5}, 1, 1, 1, 5).To(device)
	y, dx := poolWithGradient(adaptivePool{Rows: 1, Columns: 3}, x, kiln.Ones(kiln.F32, 1, 1, 1, 3))
	if err := kiln.Eval(y, dx); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("pooled:   %.3f\ngradient: %.3f\n", kiln.Values[float32](y), kiln.Values[float32](dx))
}

func poolWithGradient(op adaptivePool, x, dy *kiln.Tensor) (y, dx *kiln.Tensor) {
	pool := func(in []*kiln.Tensor) []*kiln.Tensor { return kiln.Apply(op, in...) }
	outputs, grads := kiln.VJP(pool, []*kiln.Tensor{x}, []*kiln.Tensor{dy})
	return outputs[0], grads[0]
}
