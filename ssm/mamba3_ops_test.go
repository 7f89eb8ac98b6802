package ssm

import (
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestMamba3OpsWithMIMOVectorsMatchTheirDefinitions(t *testing.T) {
	const batch, length, rank, width = 2, 67, 3, 133
	r := rand.New(rand.NewPCG(1, 2))
	normal := func(shape ...int) *kiln.Tensor { return tensortest.Normal(r, shape...).Cast(kiln.F32) }
	in := []*kiln.Tensor{normal(batch, length, rank, width), normal(batch, length, width), normal(rank, width), normal(rank, width)}
	check := definedResults(t, func(in []*kiln.Tensor) []*kiln.Tensor {
		return append(kiln.Apply(gateOp{}, in...), kiln.Apply(spreadOp{}, in[1], in[2])[0], zipOp{}.apply(in[2]))
	}, in, []string{"y", "z", "inner", "outer"})
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) { check(t, d, 1e-5) })
}

func TestMamba3StepKernelsMatchTheirDefinitions(t *testing.T) {
	step := func(d *kiln.Device) (y, state *kiln.Tensor) {
		in := callCase{2, 1, 3, 4, 19, 2, 37, 11, kiln.F32}.inputs()
		for i, x := range in {
			in[i] = tensortest.OnHost(x).To(d)
		}
		keys := headKeys{in[4], in[5], in[6], in[7], in[8], true}.spelledOut()
		return ssdCall{x: in[0], dt: in[1], logDecay: in[2], keys: keys, d: in[9], state: in[10]}.run()
	}
	wantY, wantState := step(fastestScanRunner(t).device.Unkerneled())
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		y, state := step(d)
		tensortest.Close(t, "y", y, wantY, 1e-5)
		tensortest.Close(t, "the state", state, wantState, 1e-5)
	})
}
