package bench

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/ssm"
)

// A Case is a family of workloads.
type Case struct {
	Name, About string
	Axes        string // what the numbers of a shape mean
	Shape       []int  // the default

	build       func(setup) workload
	optional    int // how many numbers may follow those of the default shape
	forwardOnly bool
	quantizable bool
}

// Cases lists what can be measured.
var Cases = []Case{
	{Name: "matmul", About: "a matrix product", Axes: "M,K,N", Shape: []int{1024, 1024, 1024}, build: matmul},
	{Name: "rmsnorm", About: "RMS normalisation", Axes: "rows,width", Shape: []int{4096, 1024}, build: rmsNorm},
	{Name: "scan", About: "the gated scan", Axes: "B,T,D", Shape: []int{8, 1024, 512}, build: scan},
	{Name: "layernorm", About: "layer normalisation", Axes: "rows,width", Shape: []int{4096, 1024}, build: layerNorm},
	{Name: "batchnorm", About: "batch normalisation by the batch's statistics", Axes: "N,C,H,W", Shape: []int{32, 64, 56, 56}, build: batchNorm},
	{Name: "pool", About: "adaptive average pooling", Axes: "N,C,H,W,outH,outW", Shape: []int{32, 64, 56, 56, 10, 10}, build: adaptivePool},
	{Name: "maxpool", About: "max pooling", Axes: "N,C,H,W,size,stride", Shape: []int{8, 64, 112, 112, 3, 2}, build: maxPool},
	{Name: "ssd", About: "Mamba-2's scan", Axes: "B,T,heads,head width,state[,groups[,mean packed length]]", Shape: []int{2, 1024, 24, 64, 128}, optional: 2, build: ssd},
	{Name: "mamba1", About: "one Mamba-1 block", Axes: "B,T,d_model,state", Shape: []int{2, 256, 256, 16}, build: mamba1},
	{Name: "mamba2", About: "one Mamba-2 block", Axes: "B,T,d_model,state[,head width[,groups[,mean packed length]]]", Shape: []int{2, 256, 256, 64}, optional: 3, build: mamba2},
	{Name: "mamba3", About: "one Mamba-3 block", Axes: "B,T,d_model,state", Shape: []int{2, 256, 256, 64}, build: mamba3(false)},
	{Name: "mamba3-mimo", About: "one Mamba-3 block of rank 4", Axes: "B,T,d_model,state", Shape: []int{2, 256, 256, 64}, build: mamba3(true)},
	{Name: "attention", About: "causal attention", Axes: attentionAxes, Shape: []int{2, 1024, 12, 12, 64}, build: attention(true)},
	{Name: "attention-full", About: "attention to all tokens", Axes: attentionAxes, Shape: []int{8, 197, 12, 12, 64}, build: attention(false)},
	{Name: "attention-step", About: "one query's attention to a cache", Axes: attentionAxes, Shape: []int{1, 4096, 32, 8, 128}, build: attentionStep, forwardOnly: true},
	{Name: "transformer", About: "one layer of Llama", Axes: "B,T,d_model,heads", Shape: []int{2, 512, 512, 8}, build: transformer},
	{Name: "transformer-step", About: "one token of SmolLM2 135M", Axes: "batch,position", Shape: []int{1, 512}, build: transformerStep, forwardOnly: true, quantizable: true},
	{Name: "lstm", About: "one LSTM layer", Axes: "T,B,input,hidden", Shape: []int{128, 32, 256, 256}, build: lstm},
	{Name: "gru", About: "one GRU layer", Axes: "T,B,input,hidden", Shape: []int{128, 32, 256, 256}, build: gru},
	{Name: "conv2d", About: "a convolution with a bias, in one dimension if H is 1", Axes: convAxes, Shape: []int{16, 64, 56, 56, 64, 3, 1, 1}, build: channelsFirst.conv},
	{Name: "conv2d-nhwc", About: "the same with the channels last", Axes: convAxes, Shape: []int{16, 64, 56, 56, 64, 3, 1, 1}, build: channelsLast.conv},
	{Name: "resnet18", About: "ResNet-18", Axes: "N,side", Shape: []int{8, 224}, build: resNet(18)},
	{Name: "resnet50", About: "ResNet-50", Axes: "N,side", Shape: []int{1, 224}, build: resNet(50)},
	{Name: "minilm", About: "MiniLM-L6 on packed sentences of mixed lengths", Axes: "tokens,longest", Shape: []int{1024, 64}, build: miniLM},
	{Name: "decode", About: "one token of Mamba-2 130M", Axes: "batch", Shape: []int{1}, build: decode, forwardOnly: true, quantizable: true},
	{Name: "prefill", About: "a prompt of Mamba-2 130M", Axes: "tokens", Shape: []int{512}, build: prefill, forwardOnly: true, quantizable: true},
	{Name: "generate", About: "greedy generation by Mamba-2 130M, or --model", Axes: "batch,prompt,tokens", Shape: []int{1, 1, 32}, build: generate, forwardOnly: true, quantizable: true},
	{Name: "einsum", About: "a square lattice of tensors, or --instance", Axes: "side,bond", Shape: []int{6, 8}, build: contraction},
	{Name: "bandwidth", About: "reading memory and nothing else", Axes: "MB", Shape: []int{512}, build: bandwidth, forwardOnly: true},
	{Name: "adamw", About: "one step of AdamW", Axes: "tensors,rows,columns", Shape: []int{16, 1024, 1024}, build: adamW, forwardOnly: true},
	{Name: "softmax-loss", About: "mean cross-entropy", Axes: "rows,classes", Shape: []int{512, 32768}, build: softmaxLoss},
	{Name: "sort", About: "a stable sort of rows", Axes: "rows,n", Shape: []int{1024, 1024}, build: sortRows},
	{Name: "topk", About: "the greatest few of each row", Axes: "rows,n,k", Shape: []int{8, 50257, 50}, build: topK},
	{Name: "cumprod", About: "running products", Axes: "outer,n,inner", Shape: []int{4096, 1024, 1}, build: cumProd},
	{Name: "interpolate", About: "bilinear resizing", Axes: "N,C,H,W,outH,outW", Shape: []int{8, 64, 56, 56, 112, 112}, build: interpolate},
	{Name: "ceiling", About: "multiply-adds on registers alone", Axes: "tasks,rounds", Shape: []int{128, 16384}, build: ceiling, forwardOnly: true},
}

// A setup is what a case is built from.
type setup struct {
	*kiln.Scope
	device  *kiln.Device
	shape   []int
	dtype   kiln.DType
	train   bool
	options Options
}

func (s setup) normal(shape ...int) *kiln.Tensor { return s.Normal(s.dtype, shape...) }

// sizeOr returns a number of the shape that may have been left out.
func (s setup) sizeOr(axis, otherwise int) int {
	if axis < len(s.shape) {
		return s.shape[axis]
	}
	return otherwise
}

// starts marks random tokens [B, T] as the first of packed sequences, whose mean length is the given
// number of the shape. Without that number it returns nil.
func (s setup) starts(axis int) *kiln.Tensor {
	if axis >= len(s.shape) {
		return nil
	}
	return s.Uniform(kiln.F32, s.shape[:2]...).Less(1 / float64(s.shape[axis]))
}

// prepare gives a module's weights the case's dtype and device.
func (s setup) prepare(module any) {
	nn.Cast(module, s.dtype)
	if err := nn.To(module, s.device); err != nil {
		panic(err)
	}
	if s.options.Quantize {
		nn.Quantize(module)
	}
}

// function makes a workload of f. Training adds a random gradient of f's result to the arguments.
func (s setup) function(f func(in []*kiln.Tensor) *kiln.Tensor, in ...*kiln.Tensor) workload {
	outputs := func(in []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{f(in)} }
	if !s.train {
		return workload{in: in, run: func(_ *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor { return outputs(in) }}
	}
	return workload{
		in: append(in, s.normal(f(in).Shape()...)),
		run: func(_ *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
			last := len(in) - 1
			return slices.Concat(kiln.VJP(outputs, in[:last], in[last:]))
		},
	}
}

func matmul(s setup) workload {
	m, k, n := s.shape[0], s.shape[1], s.shape[2]
	w := s.function(func(in []*kiln.Tensor) *kiln.Tensor { return in[0].MatMul(in[1]) }, s.normal(m, k), s.normal(k, n))
	w.flops = 2 * float64(m) * float64(k) * float64(n)
	if s.train {
		w.flops *= 3
	}
	return w
}

func ssd(s setup) workload {
	batch, length, heads, state, groups := s.shape[0], s.shape[1], s.shape[2], s.shape[4], s.sizeOr(5, 1)
	wide := kiln.F32
	if s.dtype == kiln.F64 {
		wide = kiln.F64
	}
	scan := func(in []*kiln.Tensor) *kiln.Tensor {
		y, _ := ssm.SSD(ssm.SSDInputs{X: in[0], Dt: in[1], LogDecay: in[2], B: in[3], C: in[4], D: in[5]})
		return y
	}
	dt, logDecay := s.Uniform(wide, batch, length, heads).Mul(0.1), s.Uniform(wide, batch, length, heads).Mul(-0.5)
	if starts := s.starts(6); starts != nil {
		logDecay = kiln.Where(starts.ExpandDims(2), math.Inf(-1), logDecay)
	}
	return s.function(scan, s.normal(s.shape[:4]...), dt, logDecay, s.normal(batch, length, groups, state), s.normal(batch, length, groups, state), s.normal(heads))
}

func mamba2(s setup) workload {
	config := ssm.DefaultMamba2Config(s.shape[2])
	config.StateSize, config.HeadWidth, config.Groups = s.shape[3], s.sizeOr(4, config.HeadWidth), s.sizeOr(5, config.Groups)
	return s.packedMixer(ssm.NewMamba2(s.Scope, config), s.starts(6))
}

// mixer makes a workload of a block, whose input has the first three numbers of the shape.
func (s setup) mixer(block nn.Mixer) workload { return s.packedMixer(block, nil) }

// packedMixer is mixer for sequences that begin at starts, unless that is nil.
func (s setup) packedMixer(block nn.Mixer, starts *kiln.Tensor) workload {
	if starts != nil {
		if err := kiln.Eval(starts); err != nil {
			panic(err)
		}
	}
	return s.module(block, s.shape[:3], func(s *kiln.Scope, u *kiln.Tensor) *kiln.Tensor {
		y, _ := block.Forward(s, u, nil, nn.Layout{Starts: starts})
		return y
	})
}

// module makes a workload of a module's pass over an input of the given shape. Training takes the
// gradients of the input and of all weights.
func (s setup) module(module any, shape []int, pass func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor) workload {
	s.prepare(module)
	input := kiln.NewVar(s.normal(shape...))
	forward := func(s *kiln.Scope) *kiln.Tensor { return pass(s, s.Get(input)) }
	if !s.train {
		return workload{run: func(s *kiln.Scope, _ ...*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{forward(s)} }}
	}
	vars := append(nn.Params(module).Vars(), input)
	return workload{
		in: []*kiln.Tensor{s.normal(forward(s.Scope).Shape()...)},
		run: func(s *kiln.Scope, outputGrad ...*kiln.Tensor) []*kiln.Tensor {
			loss, grads := s.Grad(vars, func(s *kiln.Scope) *kiln.Tensor { return forward(s).Mul(outputGrad[0]).Sum() })
			return append(grads, loss)
		},
	}
}
