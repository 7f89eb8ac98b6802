package lm

import (
	"fmt"
	"io"
	"unicode"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
)

// Generate writes count bytes that continue the prompt, each as soon as it is drawn.
func Generate(w io.Writer, s *kiln.Scope, model *models.Mamba, prompt string, count int, temperature float64) error {
	if count < 1 {
		return fmt.Errorf("--max-tokens is %d, but must be at least 1", count)
	}
	if err := requireBytes(model); err != nil {
		return err
	}
	for token, err := range model.Generate(s, byteTokens([]byte(prompt)), temperature) {
		if err == nil {
			_, err = w.Write([]byte{byte(token)})
		}
		if count--; err != nil || count == 0 {
			return err
		}
	}
	return nil
}

// Printable returns a writer that replaces what could garble a terminal, which is invalid UTF-8 and
// control characters other than tab and newline, by U+FFFD. Close flushes an unfinished character.
func Printable(w io.Writer) io.WriteCloser {
	return transform.NewWriter(w, runes.Map(printable))
}

func printable(r rune) rune {
	if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
		return unicode.ReplacementChar
	}
	return r
}
