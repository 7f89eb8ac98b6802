package models

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/ardanlabs/jinja"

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
	_, _, err := m.text.chatTemplate()
	return err == nil
}

// EncodeChat returns the ids of a conversation, as the model's chat template writes it. They end by
// opening the assistant's turn, unless the last message is the assistant's, as it is in training data.
// A special token that a message spells out gets that token's id.
func (m *LanguageModel) EncodeChat(ctx context.Context, messages []Message) ([]int32, error) {
	t, err := m.Tokenizer(ctx)
	if err != nil {
		return nil, err
	}
	text, err := m.text.renderChat(messages)
	if err != nil {
		return nil, err
	}
	return t.Tokenize(text), nil
}

func (t *textFiles) renderChat(messages []Message) (string, error) {
	source, values, err := t.chatTemplate()
	if err != nil {
		return "", err
	}
	if len(messages) == 0 {
		return "", errors.New("the conversation has no messages")
	}
	turns := make([]any, len(messages))
	for i, message := range messages {
		if message.Role == "" {
			return "", fmt.Errorf(`message %d has no role, such as "user"`, i)
		}
		turns[i] = map[string]any{"role": message.Role, "content": message.Content}
	}
	values["messages"], values["add_generation_prompt"] = turns, messages[len(messages)-1].Role != "assistant"
	var text string
	template, err := jinja.Compile(source)
	if err == nil {
		text, err = template.Render(values)
	}
	if err != nil {
		return "", fmt.Errorf("the model's chat template: %w", err)
	}
	return text, nil
}

// chatTemplate returns the template, and the special tokens that it may name, such as bos_token.
func (t *textFiles) chatTemplate() (source string, tokens map[string]any, err error) {
	tokens = map[string]any{}
	if text := t.files[tokenizerConfigFile]; text != nil {
		_, config, err := parseObject(text)
		if err != nil {
			return "", nil, fmt.Errorf("%s: %w", tokenizerConfigFile, err)
		}
		for key, raw := range config {
			// A token is a string, or an object that has one.
			var value struct{ Content string }
			switch isText := json.Unmarshal(raw, &value.Content) == nil || json.Unmarshal(raw, &value) == nil; {
			case isText && key == "chat_template":
				source = value.Content
			case isText && strings.HasSuffix(key, "_token"):
				tokens[key] = value.Content
			}
		}
	}
	if text := t.files[chatTemplateFile]; text != nil {
		source = strings.TrimPrefix(string(text), "\ufeff")
	}
	if source == "" {
		return "", nil, ErrNoChatTemplate
	}
	return strings.ReplaceAll(source, "\r\n", "\n"), tokens, nil // as Python's Jinja does
}
