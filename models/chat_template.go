package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/kiln/kiln/models/internal/jinja"
)

// A chatTemplate writes conversations as a model was trained to read them.
type chatTemplate struct {
	jinja.Template
	tokens map[string]any // the special ones that it may name, such as bos_token
}

func (t *textFiles) chatTemplate() (*chatTemplate, error) {
	if t.chat == nil {
		return nil, ErrNoChatTemplate
	}
	return t.chat()
}

func parseChatTemplate(files map[string][]byte) (t *chatTemplate, err error) {
	t, source := &chatTemplate{tokens: map[string]any{}}, ""
	if text := files[tokenizerConfigFile]; text != nil {
		_, config, err := parseObject(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", tokenizerConfigFile, err)
		}
		for key, raw := range config {
			// A token is a string, or an object that has one.
			var value struct{ Content string }
			switch isText := json.Unmarshal(raw, &value.Content) == nil || json.Unmarshal(raw, &value) == nil; {
			case isText && key == "chat_template":
				source = value.Content
			case isText && strings.HasSuffix(key, "_token"):
				t.tokens[key] = value.Content
			}
		}
	}
	if text := files[chatTemplateFile]; text != nil {
		source = strings.TrimPrefix(string(text), "\ufeff")
	}
	if source == "" {
		return nil, ErrNoChatTemplate
	}
	if t.Template, err = jinja.Parse(source); err != nil {
		return nil, fmt.Errorf("the model's chat template: %w", err)
	}
	return t, nil
}

func (t *chatTemplate) render(messages []Message) (string, error) {
	if len(messages) == 0 {
		return "", errors.New("the conversation has no messages")
	}
	turns := make([]any, len(messages))
	for i, message := range messages {
		if message.Role == "" {
			return "", fmt.Errorf(`message %d has no role, such as "user"`, i)
		}
		turns[i] = jinja.Dict{{Key: "role", Value: message.Role}, {Key: "content", Value: message.Content}}
	}
	asks := messages[len(messages)-1].Role != "assistant"
	variables := map[string]any{"messages": turns, "add_generation_prompt": asks, "tools": nil, "documents": nil}
	maps.Copy(variables, t.tokens)
	text, err := t.Render(variables)
	if err != nil {
		return "", fmt.Errorf("the model's chat template: %w", err)
	}
	return text, nil
}
