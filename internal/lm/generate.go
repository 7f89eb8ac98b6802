package lm

import (
	"context"
	"io"
	"unicode"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
)

// Generate writes the text of the tokens that continue the prompt, each as soon as it is drawn.
func Generate(ctx context.Context, w io.Writer, s *kiln.Scope, model *models.LanguageModel, codec Codec, prompt []int32, o models.GenerateOptions) error {
	text := codec.NewWriter(w)
	for token, err := range model.Generate(ctx, s, prompt, o) {
		if err == nil {
			err = text.Write(token)
		}
		if err != nil {
			return err
		}
	}
	return text.Flush()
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
