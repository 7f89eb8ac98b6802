package kiln_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

// eachPair runs a test between each device and another, which is a CPU.
func eachPair(t *testing.T, test func(t *testing.T, d, host *kiln.Device)) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		name := "cpu:interp"
		if d.Name() == name {
			name = "cpu:simt"
		}
		host, err := kiln.OpenDevice(name)
		golden.Must(t, err)
		test(t, d, host)
	})
}

func TestMovingKeepsEveryBit(t *testing.T) {
	eachPair(t, func(t *testing.T, d, host *kiln.Device) {
		for _, dtype := range allDTypes {
			for _, n := range []int{0, 1, 3, 1001, 300_001} {
				x := tensortest.OnHost(tabulate(small, n).Abs().Cast(dtype))
				there := x.To(host).To(d)
				tensortest.Identical(t, fmt.Sprint(n, " of ", dtype), there, x)
				tensortest.Identical(t, fmt.Sprint(n, " of ", dtype, ", back again"), there.To(host), x)
			}
		}
	})
}

// zigzag returns the sum of 3x² + x, of which each op is on the other device.
func zigzag(x *kiln.Tensor, d, host *kiln.Device) *kiln.Tensor {
	return x.To(d).Square().To(host).Mul(3).To(d).Add(x.To(d)).To(host).Sum()
}

func TestGradientsCrossDevices(t *testing.T) {
	eachPair(t, func(t *testing.T, d, host *kiln.Device) {
		for _, home := range []*kiln.Device{d, host} {
			_, second := kiln.Grad(func(outer []*kiln.Tensor) *kiln.Tensor {
				value, first := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return zigzag(in[0], d, host) }, outer[0])
				requireValues(t, "the value", value, 18)
				// Only a tensor on the input's device can be combined with it.
				requireValues(t, "the gradient plus the input", first[0].Add(outer[0]), 8, 15)
				return first[0].Sum()
			}, vectorOn(home, 1, 2))
			requireValues(t, "the second derivative", second[0], 6, 6)
		}
	})
}

func TestStepsCrossDevices(t *testing.T) {
	eachPair(t, func(t *testing.T, d, host *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			s, w, total := kiln.NewScope(1), kiln.NewVar(vectorOn(d, 1, 2)), kiln.NewVar(vectorOn(host, 0))
			train := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				loss, grads := s.Grad([]*kiln.Var{w}, func(s *kiln.Scope) *kiln.Tensor { return zigzag(s.Get(w), d, host).Mul(x) })
				s.Set(w, s.Get(w).Sub(grads[0]))
				s.Set(total, s.Get(total).Add(loss))
				return loss
			})
			for _, want := range []float32{18, 454, 11354} {
				requireValues(t, "the loss", train(s, vectorOn(host, 1)), want)
			}
			requireValues(t, "the weight", w.Value(), -146, -271)
			requireValues(t, "the total", total.Value(), 11826)
		})
	})
}

func TestVariablesThatLiveElsewhere(t *testing.T) {
	eachPair(t, func(t *testing.T, d, host *kiln.Device) {
		plainAndCompiled(t, d, func(t *testing.T, prepare func(step) step) {
			placed, free := kiln.NewVar(vectorOn(host, 1, 2)), kiln.NewVar(vector(0, 0))
			f := prepare(func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
				s.Set(free, s.Get(free).Add(s.Get(placed)))
				s.Set(placed, s.Get(placed).Mul(x))
				return s.Get(free).Add(s.Get(placed))
			})
			var last *kiln.Tensor
			for _, on := range []*kiln.Device{d, d, host, d} {
				last = f(kiln.NewScope(0).On(on), vector(2))
			}
			requireValues(t, "the result", last.Add(vectorOn(d, 0)), 31, 62)
			requireValues(t, "the placed variable", placed.Value().Add(vectorOn(host, 0)), 16, 32)
			requireValues(t, "the free variable", free.Value(), 15, 30)
		})
	})
}

func TestMixingDevicesIsAnError(t *testing.T) {
	eachPair(t, func(t *testing.T, d, host *kiln.Device) {
		here, there := vectorOn(host, 1, 2), vectorOn(d, 1, 2)
		add := kiln.Compile(func(_ *kiln.Scope, x, y *kiln.Tensor) *kiln.Tensor { return x.Add(y) })
		for _, mix := range []func(){
			func() { here.Add(there) },
			func() { here.MatMul(there) },
			func() { kiln.Concat(0, here, there) },
			func() { there.Take(0, here.Cast(kiln.I32)) },
			func() { kiln.Apply(growth{}, here, there, nil) },
			func() { add(kiln.NewScope(0), here, there) },
		} {
			requireError(t, mix, "different devices", d.Name(), host.Name(), "To")
		}
	})
}
