package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/models"
)

func TestChatWrapsThePromptInTheTemplate(t *testing.T) {
	tokenizer, err := os.ReadFile("../../tokenizer/testdata/neox.json")
	golden.Must(t, err)
	workspace(t)
	config := models.DefaultLlamaConfig(16, 1, 2, 385)
	config.InitDeviation = 1 // so that the text depends on the prompt
	golden.Must(t, models.New(kiln.NewScope(0), config).Save("chat"))
	writeFile(t, "chat/tokenizer.json", tokenizer)
	const generate = "generate chat --temperature 0 --max-tokens 5 --prompt "
	stderr := func(line string) string {
		var text strings.Builder
		run(strings.Fields(line), io.Discard, &text)
		return text.String()
	}
	if got := stderr(generate + "Hi --chat"); !strings.Contains(got, "no chat template") {
		t.Errorf("got %q without a template", got)
	}
	answer := func(template, prompt string) string {
		writeFile(t, "chat/chat_template.jinja", []byte(template))
		return succeed(t, generate+prompt+" --chat")
	}
	const bare = "{{ messages[0].content }}"
	if got, want := answer("Q:"+bare+":A", "Hi"), answer(bare, "Q:Hi:A"); got != want || got == answer(bare, "Hi") {
		t.Errorf("got %q, want %q and another text for the bare prompt", got, want)
	}
	if got := stderr(generate + "Hi"); !strings.Contains(got, "add --chat") {
		t.Errorf("got %q for a bare prompt", got)
	}
}
