package models

import (
	"context"
	"errors"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tokenizer"
)

// ErrNoChatTemplate is the error of a model that does not say how a conversation is written.
var ErrNoChatTemplate = errors.New("the model has no chat template")

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"` // "system", "user" or "assistant"
	Content string `json:"content"`
}

// GenerateText is [LanguageModel.Generate] through the model's tokenizer. It yields the text in pieces,
// which never split a character.
func (m *LanguageModel) GenerateText(ctx context.Context, s *kiln.Scope, prompt string, o GenerateOptions) iter.Seq2[string, error] {
	return m.generateText(ctx, s, o, func(t *tokenizer.Tokenizer) ([]int32, error) { return t.Encode(prompt), nil })
}

// Chat is [LanguageModel.GenerateText] for the assistant's answer to a conversation.
func (m *LanguageModel) Chat(ctx context.Context, s *kiln.Scope, messages []Message, o GenerateOptions) iter.Seq2[string, error] {
	return m.generateText(ctx, s, o, func(*tokenizer.Tokenizer) ([]int32, error) { return m.EncodeChat(ctx, messages) })
}

func (m *LanguageModel) generateText(ctx context.Context, s *kiln.Scope, o GenerateOptions, encode func(*tokenizer.Tokenizer) ([]int32, error)) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var prompt []int32
		t, err := m.Tokenizer(ctx)
		if err == nil {
			prompt, err = encode(t)
		}
		if err != nil {
			yield("", err)
			return
		}
		text := t.NewStream()
		for id, err := range m.Generate(ctx, s, prompt, o) {
			if err != nil {
				yield("", err)
				return
			}
			if piece := text.Next(id); piece != "" && !yield(piece, nil) {
				return
			}
		}
		if rest := text.Flush(); rest != "" {
			yield(rest, nil)
		}
	}
}

// HasChatTemplate reports whether the model says how a conversation is written, as instruction-tuned ones do.
func (m *LanguageModel) HasChatTemplate() bool {
	_, err := m.text.chatTemplate()
	return !errors.Is(err, ErrNoChatTemplate)
}

// EncodeChat returns the ids of a conversation, as the model's chat template writes it. They end by
// opening the assistant's turn, unless the last message is the assistant's, as it is in training data.
// A special token that a message spells out gets that token's id.
func (m *LanguageModel) EncodeChat(ctx context.Context, messages []Message) ([]int32, error) {
	t, err := m.Tokenizer(ctx)
	if err != nil {
		return nil, err
	}
	template, err := m.text.chatTemplate()
	if err != nil {
		return nil, err
	}
	text, err := template.render(messages)
	if err != nil {
		return nil, err
	}
	return t.Tokenize(text), nil
}
