package models_test

import (
	"encoding/json"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/models"
)

// withTemplate returns a random model with a tokenizer, and with a chat template unless that is empty.
func withTemplate(t *testing.T, template string) *models.LanguageModel {
	dir := t.TempDir()
	golden.Must(t, models.New(kiln.NewScope(0), models.DefaultLlamaConfig(16, 1, 2, 380)).Save(dir))
	tokenizer, err := os.ReadFile("../tokenizer/testdata/llama.json")
	golden.Must(t, err)
	config, err := json.Marshal(map[string]any{"chat_template": template, "bos_token": map[string]any{"content": "<s>"}, "eos_token": "<|endoftext|>"})
	golden.Must(t, err)
	golden.Must(t, os.WriteFile(filepath.Join(dir, models.TokenizerFile), tokenizer, 0o600))
	golden.Must(t, os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), config, 0o600))
	return mustLoad(t, dir, models.LoadOptions{})
}

func joined(pieces iter.Seq2[string, error]) (text string, err error) {
	for piece, failure := range pieces {
		text, err = text+piece, failure
	}
	return text, err
}

// transformers drops the indent before a statement, and the line feed after it.
const indentedTemplate = `{{ bos_token }}{% for m in messages %}
  {% if m['role'] == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
{{ m.role }}: {{ m.content | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}
`

func TestChatFollowsTheTemplate(t *testing.T) {
	model, ctx, o := withTemplate(t, strings.ReplaceAll(indentedTemplate, "\n", "\r\n")), t.Context(), models.GenerateOptions{MaxTokens: 6}
	tokenizer, err := model.Tokenizer(ctx)
	golden.Must(t, err)
	messages := []models.Message{{Role: "user", Content: " Hi {{ "}, {Role: "assistant", Content: "Yes"}}
	const asked = "<s>user: Hi {{<|endoftext|>\nassistant:"
	for i, want := range []string{asked, asked + " Yes<|endoftext|>\n"} {
		ids, err := model.EncodeChat(ctx, messages[:i+1])
		if golden.Must(t, err); !slices.Equal(ids, tokenizer.Tokenize(want)) {
			t.Errorf("got %q, want %q", tokenizer.Decode(ids), want)
		}
	}
	for i, pieces := range []iter.Seq2[string, error]{
		model.Chat(ctx, kiln.NewScope(0), messages[:1], o), model.GenerateText(ctx, kiln.NewScope(0), "Hi", o),
	} {
		ids, err := generateWith(model, 0, [][]int32{tokenizer.Tokenize(asked), tokenizer.Encode("Hi")}[i], o)
		golden.Must(t, err)
		if text, err := joined(pieces); err != nil || text == "" || text != tokenizer.Decode(ids) {
			t.Errorf("got %q and %v, want %q", text, err, tokenizer.Decode(ids))
		}
	}
}

func TestChatRefusals(t *testing.T) {
	ask := func(template string, messages ...models.Message) error {
		_, err := joined(withTemplate(t, template).Chat(t.Context(), kiln.NewScope(0), messages, models.GenerateOptions{MaxTokens: 1}))
		return err
	}
	if err := ask("", models.Message{Role: "user"}); !errors.Is(err, models.ErrNoChatTemplate) {
		t.Errorf("got %v without a template", err)
	}
	golden.Fails(t, ask(indentedTemplate), "no messages")
	golden.Fails(t, ask(indentedTemplate, models.Message{Content: "Hi"}), "message 0 has no role")
	golden.Fails(t, ask(indentedTemplate, models.Message{Role: "tool"}), "no tools")
	golden.Fails(t, ask("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", models.Message{Role: "user"}), "chat template: it recurses")
	golden.Fails(t, ask("{% for %}", models.Message{Role: "user"}), "the model's chat template")
}
