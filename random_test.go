package kiln_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

// requireMoments compares the first powers' means with those of a distribution
// whose higher moments are known too, allowing five standard errors.
func requireMoments(t *testing.T, name string, x *kiln.Tensor, moment func(power int) float64) {
	t.Helper()
	values := kiln.Values[float64](x)
	n := float64(len(values))
	for power := 1; power <= 4; power++ {
		var mean float64
		for _, v := range values {
			mean += math.Pow(v, float64(power)) / n
		}
		want := moment(power)
		if spread := math.Sqrt((moment(2*power) - want*want) / n); !(math.Abs(mean-want) <= 5*spread) {
			t.Errorf("%s: moment %d is %v, want %v within %.2g", name, power, mean, want, 5*spread)
		}
	}
}

func uniformMoment(power int) float64 { return 1 / float64(power+1) }

func normalMoment(power int) float64 {
	if power < 2 {
		return float64(1 - power)
	}
	return float64(power-1) * normalMoment(power-2)
}

func TestRandomFloats(t *testing.T) {
	const n = 50_000
	for dtype := range roundoff {
		s := kiln.NewScope(uint64(dtype))
		uniform, normal := s.Uniform(dtype, n), s.Normal(dtype, n)
		if uniform.DType() != dtype || normal.DType() != dtype {
			t.Errorf("asked for %v, got %v and %v", dtype, uniform.DType(), normal.DType())
		}
		if least, most := uniform.Min().Item(), uniform.Max().Item(); least < 0 || least > 0.001 || most < 0.99 || most >= 1 {
			t.Errorf("uniform %v runs from %v to %v", dtype, least, most)
		}
		requireMoments(t, "uniform "+dtype.String(), uniform, uniformMoment)
		requireMoments(t, "normal "+dtype.String(), normal, normalMoment)
	}
}

func TestRandomIntegers(t *testing.T) {
	const n = 70_000
	s := kiln.NewScope(2)
	counts := kiln.Zeros(kiln.I32, 7).IndexAdd(0, s.Integers(7, n), kiln.Ones(kiln.I32))
	tensortest.Close(t, "counts", counts, kiln.Full(kiln.I32, n/7, 7), 0.05) // five standard errors
	tensortest.Identical(t, "below 1", s.Integers(1, 9), kiln.Zeros(kiln.I32, 9))
	large := s.Integers(math.MaxInt32, n)
	requireMoments(t, "large", large.Div(math.MaxInt32), uniformMoment)
	tensortest.Close(t, "odd ones", large.And(1).Mean(), kiln.Scalar(kiln.F32, 0.5), 0.02)
}

func TestDrawsDependOnSeedAndPositionAlone(t *testing.T) {
	draws := func(s *kiln.Scope, shape ...int) (all []*kiln.Tensor) {
		for _, dtype := range allDTypes[4:] {
			all = append(all, s.Uniform(dtype, shape...), s.Normal(dtype, shape...))
		}
		return append(all, s.Integers(1000, shape...))
	}
	want := draws(kiln.NewScope(3), 1000)
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for i, got := range draws(kiln.NewScope(3).On(d), 7, 19) {
			tensortest.Identical(t, fmt.Sprint("draw ", i), got.T(), want[i].Slice(0, 0, 7*19).Reshape(7, 19).T())
		}
	})
}

func TestDrawsAreUncorrelated(t *testing.T) {
	const n = 10_000
	s, other := kiln.NewScope(4), kiln.NewScope(5)
	first := s.Normal(kiln.F32, n)
	draws := kiln.Stack(0, first, first.Slice(0, 1, n).Pad(0, 0, 1), s.Normal(kiln.F32, n), other.Normal(kiln.F32, n), other.Normal(kiln.F32, n))
	identity := kiln.Arange(kiln.I32, 5).Equal(kiln.Arange(kiln.I32, 5).ExpandDims(1))
	tensortest.Close(t, "covariance", draws.MatMul(draws.T()).Div(n), identity, 0.05)
}

func TestDrawsDoNotRepeatAfter32Bits(t *testing.T) {
	eachFusingDevice(t, func(t *testing.T, d *kiln.Device) {
		vast := kiln.NewScope(6).On(d).Uniform(kiln.F64, 2, 1<<32).Slice(1, 0, 16)
		if values := kiln.Values[float64](vast); len(slices.Compact(slices.Sorted(slices.Values(values)))) != 32 {
			t.Errorf("some elements are equal: %v", values)
		}
	})
}

func TestDrawsFromGivenDistributions(t *testing.T) {
	s, p := kiln.NewScope(1), vectorOf[float32](0.1, 0, 0.6, 0.3)
	many := p.BroadcastTo(20000, 4)
	tensortest.Close(t, "classes", s.Categorical(many.Log()).OneHot(4).Mean(0), p, 0.02)
	tensortest.Close(t, "coins", s.Bernoulli(many).Mean(0), p, 0.02)
	order := s.Permutation(1000)
	sorted, _ := order.Sort(0, kiln.Ascending)
	tensortest.Identical(t, "a sorted permutation", sorted, kiln.Arange(kiln.I64, 1000))
	tensortest.Close(t, "the share of rises", order.Diff(0).Greater(0).Mean(), kiln.Scalar(kiln.F32, 0.5), 0.08)
}

func TestCategoricalNeverDrawsAClassThatIsRuledOut(t *testing.T) {
	const seed, row = 3521, 11100 // where the allowed class draws exactly 0
	requireValues(t, "the draw", kiln.NewScope(seed).Uniform(kiln.F32, row+1, 2).Index(0, row).Slice(0, 1, 2), 0)
	logits := vectorOf[float32](0, 1).Log().BroadcastTo(row+1, 2)
	requireValues(t, "the least class", kiln.NewScope(seed).Categorical(logits).Min().Reshape(1), 1)
}

func TestCategoricalRefusesRowsWithNoDistribution(t *testing.T) {
	for _, row := range []*kiln.Tensor{vector(0, 0).Log(), vector(1, -1).Log()} {
		golden.Fails(t, kiln.Eval(kiln.NewScope(0).Categorical(kiln.Stack(0, vector(1, 2), row))), "has a NaN, or rules out every class")
	}
}
