package docs_test

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/ssm"
)

func Example_scan() {
	a, b := kiln.Full(kiln.F32, 0.5, 1, 2, 1), kiln.Ones(kiln.F32, 1, 2, 1)
	nextA, nextB := a, b
	h, state := ssm.Scan(a, b, ssm.ScanOptions{})
	more, state := ssm.Scan(nextA, nextB, ssm.ScanOptions{State: state})
	fmt.Println(kiln.Values[float32](h), kiln.Values[float32](more), state.Item())
	// Output: [1 1.5] [1.75 1.875] 1.875
}

func Example_mamba3() {
	s := kiln.NewScope(1)
	u := s.Normal(kiln.F32, 1, 4, 64)
	config := ssm.DefaultMamba3Config(64)
	config.MIMO = true
	block := ssm.NewMamba3(s, config)
	y, state := block.Forward(s, u, nil, nn.Layout{})
	show(y, state["ssm"])
	// Output: [1 4 64] [1 2 64 128]
}

func Example_stack() {
	s := kiln.NewScope(1)
	const d = 32
	x := s.Normal(kiln.F32, 1, 4, d)
	stack := nn.Stack{
		&nn.Residual{Norm: nn.NewRMSNorm(d), Mixer: ssm.NewMamba2(s, ssm.DefaultMamba2Config(d))},
		&nn.Residual{
			Norm: nn.NewRMSNorm(d), Mixer: nn.NewMultiHeadAttention(s, nn.AttentionConfig{Width: d, Heads: 4}),
			MLPNorm: nn.NewRMSNorm(d), MLP: nn.NewGatedMLP(s, d, 2*d),
		},
	}
	y, state := stack.Forward(s, x, nil, nn.Layout{})
	show(y, state["0.ssm"])
	// Output: [1 4 32] [1 1 64 128]
}

func Example_decoding() {
	s := kiln.NewScope(1)
	const width, layers, vocabulary = 32, 1, 16
	config := models.DefaultMambaConfig(ssm.DefaultMamba2Config(width), layers, vocabulary) // or Mamba-1's, or Mamba-3's
	model := models.New(s, config)
	systemPrompt, question, otherQuestion := []int32{1, 2, 3}, []int32{4}, []int32{5, 6}
	d := model.NewDecoder(2)
	d.Feed(s, systemPrompt, nil)                 // rows of any lengths; an empty one rests
	shared := d.State(s, 0)                      // a copy, for any number of requests
	d.SetState(s, 1, shared)                     // row 1 joins after the same prompt
	logits := d.Feed(s, question, otherQuestion) // [2, vocabulary]
	logits = d.Step(s, logits.ArgMax(1))         // one token for each row
	d.SetState(s, 0, nil)                        // row 0 leaves, and a new sequence starts there
	show(logits)
	// Output: [2 16]
}
