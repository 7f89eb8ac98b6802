package nn_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/nn"
)

func ExampleBatchNorm() {
	norm, s := nn.NewBatchNorm(1), kiln.NewScope(0)
	y := norm.Forward(s.WithTraining(true), kiln.FromSlice([]float32{9, 11}, 2, 1))
	fmt.Printf("%.2f %.2f\n", kiln.Values[float32](y), norm.RunningMean.Value().Item())
	for _, v := range nn.Variables(norm) {
		fmt.Println(v.Name, v.Buffer)
	}
	// Output:
	// [-1.00 1.00] 1.00
	// weight false
	// bias false
	// running_mean true
	// running_var true
	// num_batches_tracked true
}

func TestFoldedBatchNormIsTheSameAndFusesIntoAConvolution(t *testing.T) {
	cpu, err := kiln.OpenDevice("cpu")
	golden.Must(t, err)
	s, norm := kiln.NewScope(0).On(cpu), nn.NewBatchNorm(5)
	for _, v := range []*kiln.Var{norm.Weight, norm.Bias, norm.RunningMean, norm.RunningVar} {
		s.Set(v, s.Uniform(kiln.F32, 5))
	}
	conv, x := nn.NewConv(s, 2, 5, []int{3}, nn.ConvConfig{ChannelsLast: true}), s.Normal(kiln.F32, 9, 2)
	tensortest.Eval(x)
	scale, shift := norm.Folded(s)
	y := conv.Forward(s, x).MulAdd(scale, shift)
	report, err := kiln.Explain(y)
	golden.Must(t, err)
	if !strings.Contains(report.String(), "conv+add+muladd") {
		t.Errorf("the norm has a pass of its own:\n%v", report)
	}
	tensortest.Close(t, "y", y, norm.Forward(s, conv.Forward(s, x)), 1e-6)
}

func TestRunningStatsFollowPyTorch(t *testing.T) {
	vectors := golden.Read(t, normVectors)
	tensortest.EachCase(t, []string{"BatchNorm", "BatchNorm cumulative", "InstanceNorm"}, func(t *testing.T, d *kiln.Device, name string) {
		skipIfEmulated(t, d)
		batch, want := nn.NewBatchNorm(3), vectors.Under(name+"/")
		var layer nn.Layer = batch
		after := want.Under("after/")
		switch name {
		case "BatchNorm cumulative":
			batch.Momentum = 0
		case "InstanceNorm":
			layer = (*nn.InstanceNorm)(batch)
			delete(after, "num_batches_tracked") // which PyTorch leaves at zero
		}
		golden.Must(t, nn.Variables(layer).Assign(want.Under("before/")))
		forward, s := kiln.Compile(func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
			return []*kiln.Tensor{layer.Forward(s, in[0])}
		}), kiln.NewScope(0).On(d)
		for step := range 3 {
			x := inMemory(d, want[fmt.Sprint("x", step)].Cast(kiln.F32))[0]
			tensortest.Close(t, fmt.Sprint("y", step), forward(s.WithTraining(step < 2), x)[0], want[fmt.Sprint("y", step)], 3e-6)
		}
		got := nn.Variables(layer).Values()
		for name, value := range after {
			tensortest.Close(t, name, got[name], value, 3e-6)
		}
	})
}

func TestRunningStatsAreSavedButNotTrained(t *testing.T) {
	trained, s := nn.NewBatchNorm(2), kiln.NewScope(0).WithTraining(true)
	params := nn.Params(trained)
	if len(params) != 2 {
		t.Fatalf("the parameters are %v, want the weight and the bias", params)
	}
	x := s.Normal(kiln.F32, 5, 2)
	s.Grad(params.Vars(), func(s *kiln.Scope) *kiln.Tensor { return trained.Forward(s, x).Square().Sum() })
	trained.Forward(s, x.Slice(0, 0, 0)) // which has no statistics to add

	path, loaded := filepath.Join(t.TempDir(), "norm.safetensors"), nn.NewBatchNorm(2)
	golden.Must(t, nn.Save(path, trained))
	golden.Must(t, nn.Load(path, loaded))
	tensortest.Close(t, "the mean", loaded.RunningMean.Value(), x.Mean(0).Mul(0.1), 1e-6)
	tensortest.Identical(t, "the count", loaded.NumBatchesTracked.Value(), kiln.Ones(kiln.I32))
}

type channelCase struct {
	groups int // or 0 for batch norm
	shape  [3]int
}

func (c channelCase) inputs(dtype kiln.DType) []*kiln.Tensor {
	r := rand.New(rand.NewPCG(1, 2))
	return []*kiln.Tensor{tensortest.Normal(r, c.shape[:]...).Add(3).Cast(dtype), tensortest.Normal(r, c.shape[1]).Cast(dtype), tensortest.Normal(r, c.shape[1]).Cast(dtype)}
}

func (c channelCase) call(in []*kiln.Tensor) []*kiln.Tensor {
	if c.groups > 0 {
		return []*kiln.Tensor{nn.GroupNormalize(in[0], in[1], in[2], c.groups, normEps)}
	}
	y, _, _ := nn.BatchNormalize(in[0], in[1], in[2], normEps)
	return []*kiln.Tensor{y}
}

// loops takes its results from LayerNorm in f64, on rows that hold one group each.
func (c channelCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	n, channels, positions := c.shape[0], c.shape[1], c.shape[2]
	y, gradients := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
		normed := in[0]
		switch {
		case normed.Size() == 0:
		case c.groups > 0:
			normed = nn.LayerNormalize(normed.Reshape(n*c.groups, -1), nil, nil, normEps).Reshape(c.shape[:]...)
		default:
			normed = nn.LayerNormalize(normed.SwapAxes(0, 1).Reshape(channels, -1), nil, nil, normEps).Reshape(channels, n, positions).SwapAxes(0, 1)
		}
		return []*kiln.Tensor{normed.MulAdd(in[1].ExpandDims(1), in[2].ExpandDims(1))}
	}, []*kiln.Tensor{kiln.FromSlice(in[0], c.shape[:]...), kiln.FromSlice(in[1]), kiln.FromSlice(in[2])}, []*kiln.Tensor{kiln.FromSlice(outGrads[0], c.shape[:]...)})
	for _, g := range gradients {
		grads = append(grads, tensortest.Values(g))
	}
	return [][]float64{tensortest.Values(y[0])}, grads
}

func TestChannelNormsSumInBlocks(t *testing.T) {
	tensortest.EachCase(t, []channelCase{
		{0, [3]int{1001, 35, 1}}, {0, [3]int{70, 3, 7}}, {0, [3]int{9001, 3, 1}}, {0, [3]int{2, 3, 17_001}}, {0, [3]int{0, 3, 20}},
		{2, [3]int{2, 4, 9000}}, {3, [3]int{0, 3, 5}}, {1, [3]int{2, 3, 0}},
	}, func(t *testing.T, d *kiln.Device, c channelCase) {
		skipIfEmulated(t, d)
		tensortest.MatchesLoops(t, d, c.call, c.loops, c.inputs(kiln.F32)...)
	})
}

func TestChannelNormsKeepTheirBits(t *testing.T) {
	tensortest.EachCase(t, []channelCase{{0, [3]int{500, 20, 1}}, {2, [3]int{9, 4, 300}}}, func(t *testing.T, d *kiln.Device, c channelCase) {
		skipIfEmulated(t, d)
		tensortest.KeepsItsBits(t, d, c.call, c.inputs(kiln.F32)...)
	})
}

func TestChannelNormDerivativesMatchDifferences(t *testing.T) {
	for _, c := range []channelCase{{0, [3]int{3, 2, 2}}, {2, [3]int{2, 4, 3}}} {
		tensortest.CheckGradients(t, 2, c.call, c.inputs(kiln.F64)...)
	}
}

func TestBatchStatisticsHaveGradients(t *testing.T) {
	tensortest.CheckGradients(t, 1, func(in []*kiln.Tensor) []*kiln.Tensor {
		_, mean, variance := nn.BatchNormalize(in[0], nil, nil, normEps)
		return []*kiln.Tensor{mean, variance}
	}, channelCase{0, [3]int{3, 2, 2}}.inputs(kiln.F64)[0])
}

func TestNormsReadTransposedInputs(t *testing.T) {
	x := kiln.NewScope(0).Normal(kiln.F32, 19, 37)
	norms := func(x *kiln.Tensor) *kiln.Tensor {
		y, _, _ := nn.BatchNormalize(x, nil, nil, normEps)
		return y.Add(nn.LayerNormalize(x, nil, nil, normEps))
	}
	golden.Must(t, kiln.Eval(x))
	turned := x.T()
	golden.Must(t, kiln.Eval(turned))
	tensortest.Identical(t, "the norms of a view", norms(x.T()), norms(turned))
}
