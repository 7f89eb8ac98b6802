package lm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/tokenizer"
)

const (
	byteVocabulary = 256
	runLength      = 4096 // bytes read at a time
)

// A Codec turns text into a model's ids and back. The zero Codec takes each byte for a token.
type Codec struct{ tokenizer *tokenizer.Tokenizer }

// CodecOf returns the codec of a model's tokenizer, or of bytes if it has none and 256 tokens.
func CodecOf(ctx context.Context, model *models.LanguageModel) (Codec, error) {
	size, _ := model.Config().Limits()
	t, err := model.Tokenizer(ctx)
	switch {
	case errors.Is(err, models.ErrNoTokenizer) && size == byteVocabulary:
		return Codec{}, nil
	case errors.Is(err, models.ErrNoTokenizer):
		return Codec{}, fmt.Errorf("%w, and its %d tokens are not bytes; name one with --tokenizer", err, size)
	case err != nil:
		return Codec{}, fmt.Errorf("%w; name another with --tokenizer", err)
	}
	return Codec{t}, nil
}

// Tokenizer returns the tokenizer, which is nil for bytes.
func (c Codec) Tokenizer() *tokenizer.Tokenizer { return c.tokenizer }

// isBytes reports whether each byte is a token.
func (c Codec) isBytes() bool { return c.tokenizer == nil }

// Encode returns the ids of a text.
func (c Codec) Encode(text string) []int32 {
	if c.isBytes() {
		return byteTokens([]byte(text))
	}
	return c.tokenizer.Encode(text)
}

func byteTokens(text []byte) []int32 {
	ids := make([]int32, len(text))
	for i, b := range text {
		ids[i] = int32(b)
	}
	return ids
}

// Runs yields the ids that Encode gives for all of a text, in bounded memory.
func (c Codec) Runs(r io.Reader) iter.Seq2[[]int32, error] {
	if !c.isBytes() {
		return c.tokenizer.EncodeReader(r)
	}
	return func(yield func([]int32, error) bool) {
		for buffer := make([]byte, runLength); ; {
			n, err := r.Read(buffer)
			if errors.Is(err, io.EOF) {
				yield(byteTokens(buffer[:n]), nil)
				return
			}
			if !yield(byteTokens(buffer[:n]), err) || err != nil {
				return
			}
		}
	}
}

// A TokenWriter writes the text of tokens as they come.
type TokenWriter struct {
	w      io.Writer
	stream *tokenizer.Stream // nil for bytes
}

// NewWriter returns a writer at the start of a text.
func (c Codec) NewWriter(w io.Writer) TokenWriter {
	if c.isBytes() {
		return TokenWriter{w: w}
	}
	return TokenWriter{w, c.tokenizer.NewStream()}
}

// Write writes a byte, or the characters that a tokenizer's token completes.
func (t TokenWriter) Write(id int32) error {
	text := []byte{byte(id)}
	if t.stream != nil {
		text = []byte(t.stream.Next(id))
	}
	_, err := t.w.Write(text)
	return err
}

// Flush ends the text.
func (t TokenWriter) Flush() (err error) {
	if t.stream != nil {
		_, err = io.WriteString(t.w, t.stream.Flush())
	}
	return err
}
