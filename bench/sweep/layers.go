package main

import (
	"maps"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/ssm"
)

const epsilon = 1e-5

var (
	one, two = []int{1}, []int{2}
	window   = nn.Pool{Size: []int{3, 3}, Stride: two, Padding: one}
)

// layers has a row for each layer, loss and optimiser, and for more shapes of the matrix product. A layer that
// only holds the weights of a function, as LayerNorm does, is timed through that function, so that both
// sides can be given the same weights.
var layers = map[string]row{
	"MatMul/transposed": pair(func(x, y tensor) tensor { return x.MatMul(y.T()) }),
	"MatMul/batched":    pair(tensor.MatMul),
	"MatMul/small":      pair(tensor.MatMul),
	"MatMul/row":        pair(tensor.MatMul),
	"MatMul/rows":       pair(func(x, y tensor) tensor { return x.MatMul(y.T()) }),
	"MatMul/columns":    pair(tensor.MatMul),
	"MatMul/shallow":    pair(tensor.MatMul),
	"MatMul/deep":       pair(tensor.MatMul),
	"MatMul/dot":        pair(tensor.MatMul),

	"Linear":      module(func(s *kiln.Scope, x tensor) *nn.Linear { return nn.NewLinear(s, x.Dim(1), x.Dim(1)) }),
	"Linear/loss": headLoss,
	"LoRA":        module(adapted),
	"GatedMLP":    module(func(s *kiln.Scope, x tensor) *nn.GatedMLP { return nn.NewGatedMLP(s, x.Dim(1), 2*x.Dim(1)) }),
	"Embedding":   pair(func(table, ids tensor) tensor { return table.Take(0, ids) }),
	"PReLU":       module(func(_ *kiln.Scope, x tensor) *nn.PReLU { return nn.NewPReLU(x.Dim(1)) }),

	"Dropout":        dropping(nn.Dropout(0.1)),
	"ChannelDropout": dropping(nn.ChannelDropout(0.1)),
	"DropPath":       dropping(nn.DropPath(0.1)),

	"Conv":             convolution(nn.ConvConfig{Padding: one}),
	"Conv/last":        convolution(nn.ConvConfig{Padding: one, ChannelsLast: true}),
	"Conv/strided":     convolution(nn.ConvConfig{Padding: one, Stride: two}),
	"Conv/dilated":     convolution(nn.ConvConfig{Padding: two, Dilation: two}),
	"Conv/pointwise":   convolution(nn.ConvConfig{}),
	"Conv/stem":        convolution(nn.ConvConfig{Padding: []int{3}, Stride: two}),
	"Conv/head":        convolution(nn.ConvConfig{Padding: one}),
	"Conv/depthwise":   convolution(nn.ConvConfig{Padding: one}),
	"Conv/groups":      convolution(nn.ConvConfig{Padding: one}),
	"Conv/groups-last": convolution(nn.ConvConfig{Padding: one, ChannelsLast: true}),
	"Conv/line":        convolution(nn.ConvConfig{Padding: one}),
	"Conv/volume":      convolution(nn.ConvConfig{Padding: one}),
	"ConvTranspose": pure(func(in []tensor) tensor {
		return nn.ConvolveTransposed(in[0], in[1], in[2], nn.ConvConfig{Padding: one, Stride: two})
	}),

	"MaxPool":            pure(func(in []tensor) tensor { return nn.MaxPool(in[0], window) }),
	"MaxPool/tiled":      pure(func(in []tensor) tensor { return nn.MaxPool(in[0], nn.Pool{Size: []int{2, 2}}) }),
	"MaxPool/line":       pure(func(in []tensor) tensor { return nn.MaxPool(in[0], nn.Pool{Size: two}) }),
	"MaxPoolWithIndices": pure(func(in []tensor) tensor { return first(nn.MaxPoolWithIndices(in[0], window)) }),
	"AvgPool":            pure(func(in []tensor) tensor { return nn.AvgPool(in[0], window) }),
	"AdaptiveAvgPool":    pure(func(in []tensor) tensor { return nn.AdaptiveAvgPool(in[0], 5, 5) }),
	"AdaptiveAvgPool/1":  pure(func(in []tensor) tensor { return nn.AdaptiveAvgPool(in[0], 1, 1) }),
	"AdaptiveMaxPool":    pure(func(in []tensor) tensor { return nn.AdaptiveMaxPool(in[0], 5, 5) }),

	"Interpolate/nearest":   resizing(nn.Resize{Scale: 2}),
	"Interpolate/linear":    resizing(nn.Resize{Scale: 2, Mode: nn.InterpolateLinear}),
	"Interpolate/cubic":     resizing(nn.Resize{Scale: 2, Mode: nn.InterpolateCubic}),
	"Interpolate/antialias": resizing(nn.Resize{Size: []int{5, 5}, Mode: nn.InterpolateLinear, Antialias: true}),

	"LayerNorm":      pure(func(in []tensor) tensor { return nn.LayerNormalize(in[0], in[1], in[2], epsilon) }),
	"RMSNorm":        pure(func(in []tensor) tensor { return nn.RMSNormalize(in[0], in[1], nil, epsilon) }),
	"RMSNorm/gated":  pure(func(in []tensor) tensor { return nn.GatedRMSNormalize(in[0], in[1], in[2], 1, epsilon) }),
	"GroupNorm":      pure(func(in []tensor) tensor { return nn.GroupNormalize(in[0], in[1], in[2], 4, epsilon) }),
	"BatchNorm":      module(batchNorm),
	"BatchNorm/rows": module(batchNorm),
	"InstanceNorm":   module(func(*kiln.Scope, tensor) *nn.InstanceNorm { return nn.NewInstanceNorm() }),

	"CrossEntropyLoss":          pair(nn.CrossEntropyLoss{}.Forward),
	"CrossEntropyLoss/smoothed": pair(nn.CrossEntropyLoss{Smoothing: 0.1}.Forward),
	"MSELoss":                   pair(nn.MSELoss{}.Forward),
	"L1Loss":                    pair(nn.L1Loss{}.Forward),
	"HuberLoss":                 pair(nn.HuberLoss{}.Forward),
	"BCELoss":                   pair(nn.BCELoss{}.Forward),
	"BCEWithLogitsLoss":         pair(nn.BCEWithLogitsLoss{}.Forward),
	"KLDivLoss":                 pair(nn.KLDivLoss{Reduction: nn.ReduceBatchMean}.Forward),

	"Attention":          attention(false),
	"Attention/causal":   attention(true),
	"Attention/masked":   attention(false),
	"Attention/step":     attention(false),
	"Rotary":             pure(func(in []tensor) tensor { return nn.Rotary{}.Forward(in[0], nil) }),
	"MultiHeadAttention": mixer(func(s *kiln.Scope, width int) nn.Mixer { return nn.NewMultiHeadAttention(s, heads(width)) }),
	"TransformerBlock": mixer(func(s *kiln.Scope, width int) nn.Mixer {
		return nn.NewTransformerBlock(s, nn.TransformerConfig{AttentionConfig: heads(width)})
	}),

	"LSTM":        lstm,
	"LSTM/single": lstm,
	"GRU":         gru,

	"Scan": pair(func(a, b tensor) tensor { return first(ssm.Scan(a, b, ssm.ScanOptions{})) }),
	"CausalConv": pure(func(in []tensor) tensor {
		return first(ssm.CausalConv(in[0], in[1], in[2], nil, nn.Layout{}))
	}),
	"LinearCausalConv": pure(func(in []tensor) tensor {
		return first(ssm.LinearCausalConv(in[0], in[1], in[2], nil, nn.Layout{}))
	}),
	"SSD": pure(func(in []tensor) tensor {
		return first(ssm.SSD(ssm.SSDInputs{X: in[0], Dt: in[1], LogDecay: in[2], B: in[3], C: in[4], D: in[5]}))
	}),
	"SelectiveScan": pure(func(in []tensor) tensor {
		return first(ssm.SelectiveScan(ssm.SelectiveInputs{X: in[0], Dt: in[1], A: in[2], B: in[3], C: in[4]}))
	}),
	"MinGRU": mixer(func(s *kiln.Scope, width int) nn.Mixer { return ssm.NewMinGRU(s, width, width) }),
	"Mamba1": mixer(func(s *kiln.Scope, width int) nn.Mixer { return ssm.NewMamba1(s, ssm.DefaultMamba1Config(width)) }),
	"Mamba2": mixer(func(s *kiln.Scope, width int) nn.Mixer { return ssm.NewMamba2(s, ssm.DefaultMamba2Config(width)) }),
	"Mamba3": mixer(func(s *kiln.Scope, width int) nn.Mixer { return ssm.NewMamba3(s, ssm.DefaultMamba3Config(width)) }),

	"SGD":     optimiser(optim.NewSGD, optim.Options{Momentum: 0.9}),
	"Adam":    optimiser(optim.NewAdam, optim.Options{}),
	"AdamW":   optimiser(optim.NewAdamW, optim.Options{WeightDecay: 0.01}),
	"RMSprop": optimiser(optim.NewRMSprop, optim.Options{}),
	"Muon":    optimiser(optim.NewMuon, optim.Options{}),
}

func init() { maps.Copy(rows, layers) }

// pure is the row of a function whose weights, if it has any, are among its inputs.
func pure(f func(in []tensor) tensor) row {
	return scoped(func(_ *kiln.Scope, in []tensor) tensor { return f(in) })
}

func scoped(f func(s *kiln.Scope, in []tensor) tensor) row {
	return func(*kiln.Scope, []tensor) (function, []*kiln.Var) {
		return func(s *kiln.Scope, in ...tensor) []tensor { return []tensor{f(s, in)} }, nil
	}
}

func pair(f func(x, y tensor) tensor) row {
	return pure(func(in []tensor) tensor { return f(in[0], in[1]) })
}

// weighted returns a pass of one input with its module's weights, in the dtype of x.
func weighted(m any, x tensor, pass func(s *kiln.Scope, x tensor) tensor) (function, []*kiln.Var) {
	nn.Cast(m, x.DType())
	return draw(pass), nn.Params(m).Vars()
}

func module[M nn.Layer](build func(s *kiln.Scope, x tensor) M) row {
	return func(s *kiln.Scope, in []tensor) (function, []*kiln.Var) {
		m := build(s, in[0])
		return weighted(m, in[0], m.Forward)
	}
}

func mixer(build func(s *kiln.Scope, width int) nn.Mixer) row {
	return func(s *kiln.Scope, in []tensor) (function, []*kiln.Var) {
		m := build(s, in[0].Dim(2))
		return weighted(m, in[0], func(s *kiln.Scope, x tensor) tensor {
			y, _ := m.Forward(s, x, nil, nn.Layout{})
			return y
		})
	}
}

func adapted(s *kiln.Scope, x tensor) *nn.Linear {
	l := nn.NewLinear(s, x.Dim(1), x.Dim(1))
	nn.AddLoRA(s, l, nn.LoRAConfig{})
	return l
}

func headLoss(s *kiln.Scope, in []tensor) (function, []*kiln.Var) {
	l := nn.NewLinearNoBias(s, in[0].Dim(1), 4*in[0].Dim(1))
	nn.Cast(l, in[0].DType())
	return func(s *kiln.Scope, in ...tensor) []tensor { return []tensor{l.CrossEntropy(s, in[0], in[1])} }, nn.Params(l).Vars()
}

func batchNorm(_ *kiln.Scope, x tensor) *nn.BatchNorm { return nn.NewBatchNorm(x.Dim(1)) }

func dropping(l nn.Layer) row {
	return scoped(func(s *kiln.Scope, in []tensor) tensor { return l.Forward(s.WithTraining(true), in[0]) })
}

// convolution has as many groups as its weight implies.
func convolution(c nn.ConvConfig) row {
	return pure(func(in []tensor) tensor {
		c := c
		if c.Groups = in[0].Dim(1) / in[1].Dim(1); c.ChannelsLast {
			c.Groups = in[0].Dim(-1) / in[1].Dim(1)
		}
		return nn.Convolve(in[0], in[1], in[2], c)
	})
}

func resizing(r nn.Resize) row {
	return pure(func(in []tensor) tensor { return nn.Interpolate(in[0], r) })
}

// attention takes an optional mask after the queries, keys and values.
func attention(causal bool) row {
	return scoped(func(s *kiln.Scope, in []tensor) tensor {
		o := nn.AttentionOptions{Causal: causal}
		if len(in) > 3 {
			o.Mask = in[3]
		}
		return nn.ScaledDotProductAttention(s, in[0], in[1], in[2], o)
	})
}

func heads(width int) nn.AttentionConfig {
	return nn.AttentionConfig{Width: width, Heads: 4, Bias: true}
}

func lstm(s *kiln.Scope, in []tensor) (function, []*kiln.Var) {
	m := nn.NewLSTM(s, in[0].Dim(2), in[0].Dim(2), nn.RecurrentConfig{})
	return weighted(m, in[0], func(s *kiln.Scope, x tensor) tensor {
		y, _ := m.Forward(s, x, nn.LSTMState{}, nil)
		return y
	})
}

func gru(s *kiln.Scope, in []tensor) (function, []*kiln.Var) {
	m := nn.NewGRU(s, in[0].Dim(2), in[0].Dim(2), nn.RecurrentConfig{})
	return weighted(m, in[0], func(s *kiln.Scope, x tensor) tensor { return first(m.Forward(s, x, nil, nil)) })
}

// optimiser takes a step from its inputs as gradients. PyTorch's Muon always multiplies in bf16.
func optimiser(create func(nn.ParamList, optim.Options) *optim.Optimizer, o optim.Options) row {
	return func(s *kiln.Scope, grads []tensor) (function, []*kiln.Var) {
		var model []*nn.Linear
		for _, grad := range grads {
			model = append(model, nn.NewLinearNoBias(s, grad.Dim(1), grad.Dim(0)))
		}
		nn.Cast(model, grads[0].DType())
		opt := create(nn.Params(model), o)
		return func(s *kiln.Scope, grads ...tensor) []tensor {
			return []tensor{opt.Step(s.WithPrecision(kiln.BF16), grads)}
		}, nil
	}
}
