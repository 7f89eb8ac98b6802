package ssm

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestAnglesMatchTheirDefinition(t *testing.T) {
	type angleCase struct{ length, heads, pairs, period int }
	// On a GPU the second has so many runs that their totals are swept in turn.
	tensortest.EachCase(t, []angleCase{{75, 2, 35, 41}, {1100, 4, 1, 700}}, func(t *testing.T, d *kiln.Device, c angleCase) {
		r := rand.New(rand.NewPCG(1, 2))
		normal := func(shape ...int) *kiln.Tensor { return tensortest.Normal(r, shape...).Cast(kiln.F32) }
		starts := kiln.Arange(kiln.I32, c.length).Mod(c.period).Equal(20).ExpandDims(0)
		definedResults(t, func(in []*kiln.Tensor) []*kiln.Tensor {
			return []*kiln.Tensor{sumAngles(in[0], in[1], in[2], in[3])}
		}, []*kiln.Tensor{normal(1, c.length, c.pairs), normal(1, c.length, c.heads), starts, normal(1, c.heads, c.pairs)},
			[]string{"speed", "dt", "", "first"})(t, d, 1e-5)
	})
}

func TestAnglesCompileOnce(t *testing.T) {
	inputs := func(batch, length int) []*kiln.Tensor {
		return []*kiln.Tensor{kiln.Ones(kiln.F32, batch, length, 8), kiln.Ones(kiln.F32, batch, length, 4)}
	}
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		tensortest.CompilesOnce(t, d, func(in []*kiln.Tensor) []*kiln.Tensor {
			return []*kiln.Tensor{sumAngles(in[0], in[1], nil, nil)}
		}, inputs(3, 70), inputs(5, 101), inputs(2, 1000))
	})
}

// A running sum in f32 would miss these angles by many turns.
func TestAnglesStayAccurateOverAMillionTokens(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		length, speeds := tensortest.Scaled(d, 1<<20, 1<<10), []float32{0.7, -0.1234567, 0.9999999}
		speed := kiln.FromSlice(speeds).To(d).BroadcastTo(1, length, len(speeds))
		angles := sumAngles(speed, kiln.Full(kiln.F32, 0.0625, 1, length, 1), nil, nil)
		for i, got := range tensortest.Values(angles.Index(1, -1)) {
			if gap := math.Remainder(got-float64(speeds[i])*0.0625*float64(length), 2); math.Abs(gap) > 1e-6 {
				t.Errorf("at speed %v the last angle is off by %vπ", speeds[i], gap)
			}
		}
	})
}

func TestMamba3DecayRateIsClampedBeforeItIsNegated(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for activation, c := range map[AActivation]struct{ raw, a, slope []float32 }{
			Softplus:  {[]float32{0, -20}, []float32{-0.693147, -1e-4}, []float32{-0.5, 0}},
			HeavyTail: {[]float32{0, 1, -1, -1e5}, []float32{-1, -2, -0.5, -1e-4}, []float32{-1, -1, -0.25, 0}},
		} {
			config, raw := Mamba3Config{AFloor: 1e-4, AActivation: activation}, kiln.FromSlice(c.raw).To(d)
			_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return config.decayRate(in[0]).Neg().Sum() }, raw)
			tensortest.CloseEach(t, string(activation), config.decayRate(raw).Neg(), kiln.FromSlice(c.a), 1e-6, 0)
			tensortest.CloseEach(t, string(activation)+"'s gradient", grads[0], kiln.FromSlice(c.slope), 1e-6, 0)
		}
	})
}
