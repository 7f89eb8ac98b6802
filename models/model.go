// Package models provides ready architectures and reads and writes their checkpoints.
//
// A model holds no text's state. Its methods take a scope and return any new state, so one model can
// serve many goroutines, each with its own scope.
package models

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// A Network is the part of a [LanguageModel] that depends on its architecture: a module that holds the
// weights, under the names that its checkpoints give them.
type Network interface {
	// Encode maps token ids [B, T] to features [B, T, D] and the state after them, as an [nn.Mixer]
	// would. The layout is compacted: any padding lies at the ends of the rows, and has the id 0.
	Encode(s *kiln.Scope, tokens *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State)
	// Logits maps features [..., D] to logits [..., V]. V may exceed the size of the vocabulary.
	Logits(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor
	// ZeroState returns the state at the start of batch sequences.
	ZeroState(batch int) nn.State
}

// A LanguageModel predicts each token from those before it. It is a module with the parameters of its
// network, and adds all that does not depend on the architecture.
type LanguageModel struct {
	Network
	config Config
	text   textFiles

	decoders decoderPool
}

// New returns a randomly initialised model. It panics if the config is invalid.
func New(s *kiln.Scope, c Config) *LanguageModel {
	if err := c.Validate(); err != nil {
		panic(kiln.Errorf("models.New", "%v", err))
	}
	return &LanguageModel{Network: c.Build(s), config: c}
}

// Config returns the config that the model was built from.
func (m *LanguageModel) Config() Config { return m.config }

// Forward maps token ids [B, T] to logits [B, T, V] and the state after them. V is the padded size
// of the vocabulary. Padding may have any id, and its logits mean nothing.
func (m *LanguageModel) Forward(s *kiln.Scope, tokens *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	tokens, layout, restore := compactTokens("LanguageModel.Forward", tokens, 1, layout)
	x, next := m.Encode(s, tokens, state, layout)
	return m.Logits(s, restore(x)), next
}

// Loss returns the mean cross-entropy, in nats, of predicting each of tokens [B, T+1] but the first
// from those before it.
func (m *LanguageModel) Loss(s *kiln.Scope, tokens *kiln.Tensor) *kiln.Tensor {
	loss, _ := m.LossFrom(s, tokens, nil, nn.Layout{})
	return loss
}

// LossFrom is Loss from a given state, and with a layout [B, T+1]. Padding and the first token of each
// packed sequence are not predicted, and the loss of no tokens is 0. The state that it returns has not
// seen the last token of each row, with which the next piece of a long sequence should begin.
func (m *LanguageModel) LossFrom(s *kiln.Scope, tokens *kiln.Tensor, state nn.State, layout nn.Layout) (*kiln.Tensor, nn.State) {
	tokens, layout, _ = compactTokens("LanguageModel.Loss", tokens, 2, layout)
	length := tokens.Dim(1)
	var inputs nn.Layout
	counted := kiln.Ones(kiln.Bool, tokens.Dim(0), length-1)
	if layout.Mask != nil {
		inputs.Mask = layout.Mask.Slice(1, 1, length)
		counted = inputs.Mask
	}
	if layout.Starts != nil {
		inputs.Starts = layout.Starts.Slice(1, 0, length-1)
		counted = counted.And(layout.Starts.Slice(1, 1, length).Not())
	}
	given, inputs, restore := compactTokens("LanguageModel.Loss", tokens.Slice(1, 0, length-1), 1, inputs)
	x, next := m.Encode(s, given, state, inputs)
	targets := tokens.Slice(1, 1, length)
	return m.meanLoss(s, restore(x), kiln.Where(counted, targets.Cast(max(targets.DType(), kiln.I32)), nn.IgnoredTarget)), next
}

// meanLoss is the cross-entropy of the logits of some features.
func (m *LanguageModel) meanLoss(s *kiln.Scope, x, targets *kiln.Tensor) *kiln.Tensor {
	switch m.Network.(type) {
	case *Mamba, *Llama, *GPT2: // not a type that embeds one, whose Logits may be its own
		norm, head := m.Network.(linearHeaded).output()
		return head.CrossEntropy(inPrecisionOf(head, s), norm.Forward(s, x), targets)
	}
	return nn.CrossEntropyLoss{}.Forward(m.Logits(s, x), targets)
}

// A linearHeaded network makes its logits with a norm and a linear layer.
type linearHeaded interface {
	output() (norm nn.Layer, head *nn.Linear)
}

// compactTokens is [nn.Layout.Compact] for ids.
func compactTokens(op string, tokens *kiln.Tensor, leastLength int, layout nn.Layout) (*kiln.Tensor, nn.Layout, func(*kiln.Tensor) *kiln.Tensor) {
	switch {
	case tokens == nil:
		panic(kiln.Errorf(op, "the tokens are nil"))
	case tokens.Rank() != 2 || !tokens.DType().IsInteger() || tokens.Dim(1) < leastLength:
		panic(kiln.Errorf(op, "the tokens are %v%v, want integers [batch, length] with a length of at least %d", tokens.DType(), tokens.Shape(), leastLength))
	}
	tokens, layout, restore := layout.Compact(op, tokens.ExpandDims(2))
	return tokens.Squeeze(2), layout, restore
}
