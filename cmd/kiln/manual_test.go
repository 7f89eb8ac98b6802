package main

import (
	"cmp"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/manual"
)

var (
	// invocation matches kiln, under a launcher or go run, and captures its arguments.
	invocation = regexp.MustCompile(`(?m)(?:^|\s|\./cmd/)kiln +([a-z-][^#|>\n]*)`)
	shellWord  = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
	comment    = regexp.MustCompile(`(?m)(^|\s)#.*`)
)

// parse checks a command line as far as can be done without running it.
func parse(line string) error {
	var words []string
	for _, word := range shellWord.FindAllString(line, -1) {
		words = append(words, strings.Trim(word, `"'`))
	}
	cmd, rest, err := newRoot().Find(words)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	if err := cmd.ParseFlags(rest); err != nil || cmd.Flags().Changed("help") {
		return err
	}
	return cmp.Or(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func TestTheManualsCommandLinesParse(t *testing.T) {
	golden.Fails(t, parse("generate gpt2 --promt Hi"), "unknown flag")
	golden.Fails(t, parse("eval gpt2"), "got 1 arguments")
	count := 0
	for _, page := range manual.Read(t, "../..") {
		for _, block := range page.Blocks {
			if block.Language != "sh" {
				continue
			}
			script := strings.ReplaceAll(comment.ReplaceAllString(block.Code, ""), "\\\n", " ")
			for _, match := range invocation.FindAllStringSubmatch(script, -1) {
				count++
				if err := parse(match[1]); err != nil {
					t.Errorf("%s:%d: kiln %s: %v", page.Path, block.Line, match[1], err)
				}
			}
		}
	}
	if count == 0 {
		t.Error("the manual has no command lines")
	}
}
