package docs_test

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

func Example_sequential() {
	s := kiln.NewScope(1)
	model := nn.Sequential{
		nn.NewConv(s, 1, 8, []int{3, 3}, nn.ConvConfig{Same: true}), nn.ReLU{}, nn.MaxPooling{Size: []int{2, 2}},
		nn.Flatten{}, nn.Dropout(0.1), nn.NewLinear(s, 8*14*14, 10),
	}
	show(model.Forward(s, s.Normal(kiln.F32, 2, 1, 28, 28)))
	// Output: [2 10]
}

func Example_norms() {
	s := kiln.NewScope(1)
	norm, branch, stream := nn.NewRMSNorm(8), s.Normal(kiln.F32, 2, 8), s.Normal(kiln.F32, 2, 8)
	y, stream := norm.AddForward(s, branch, stream) // stream += branch; y = norm(stream)
	show(y, stream)
	// Output: [2 8] [2 8]
}

func Example_normBackward() {
	s := kiln.NewScope(1)
	x, dy, w, b := s.Normal(kiln.F32, 2, 8), s.Normal(kiln.F32, 2, 8), kiln.Ones(kiln.F32, 8), kiln.Zeros(kiln.F32, 8)
	norm := nn.Norm{Centered: true, Weight: w, Bias: b, Epsilon: 1e-5}
	y, stats := norm.Forward(x) // stats.Mean and stats.InvStd
	grads := norm.Backward(x, stats, dy, nn.NormWanted{X: true, Bias: true})
	show(y, grads.X, grads.Bias)
	// Output: [2 8] [2 8] [8]
}

func Example_pooling() {
	x := kiln.Ones(kiln.F32, 2, 3, 8, 8)
	x = nn.MaxPool(x, nn.Pool{Size: []int{3, 3}, Stride: []int{2}, Padding: []int{1}}) // one number serves all axes
	x = nn.AdaptiveAvgPool(x, 1, 1)                                                    // [N, C, H, W] to [N, C, 1, 1]
	show(x)
	// Output: [2 3 1 1]
}

func Example_convolutions() {
	s := kiln.NewScope(1)
	images := s.Normal(kiln.F32, 1, 3, 8, 8)
	stem := nn.NewConv(s, 3, 64, []int{7, 7}, nn.ConvConfig{Stride: []int{2}, Padding: []int{3}, NoBias: true})
	depthwise := nn.NewConv(s, 64, 64, []int{3, 3}, nn.ConvConfig{Groups: 64, Same: true})
	up := nn.NewConvTranspose(s, 64, 32, []int{2, 2}, nn.ConvConfig{Stride: []int{2}})
	y := up.Forward(s, depthwise.Forward(s, stem.Forward(s, images))) // [N, 3, H, W] to [N, 32, H, W]
	show(y)
	// Output: [1 32 8 8]
}

func Example_recurrent() {
	s := kiln.NewScope(1)
	const input, hidden = 3, 8
	x, lengths := s.Normal(kiln.F32, 2, 5, input), kiln.FromSlice([]int{5, 2})
	lstm := nn.NewLSTM(s, input, hidden, nn.RecurrentConfig{Layers: 2, Bidirectional: true, BatchFirst: true})
	y, state := lstm.Forward(s, x, nn.LSTMState{}, lengths) // state.H and state.C are [4, B, hidden]
	show(y, state.H)
	// Output: [2 5 16] [4 2 8]
}

func Example_transformer() {
	s := kiln.NewScope(1)
	prompt, nextToken := s.Normal(kiln.F32, 1, 5, 64), s.Normal(kiln.F32, 1, 1, 64)
	block := nn.NewTransformerBlock(s, nn.TransformerConfig{
		AttentionConfig: nn.AttentionConfig{Width: 64, Heads: 4, KeyValueHeads: 2, Rotary: &nn.Rotary{}, Capacity: 512},
		RMSNorm:         true,
		Gated:           true,
	})
	y, state := block.Forward(s, prompt, nil, nn.Layout{})
	next, state := block.Forward(s, nextToken, state, nn.Layout{})
	show(y, next, state["keys"])
	// Output: [1 5 64] [1 1 64] [1 2 512 16]
}
