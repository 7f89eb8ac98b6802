package lm

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/npy"
	"github.com/kiln/kiln/models"
)

// A Score is a model's mean next-token loss over a sequence.
type Score struct {
	Loss   float64 `json:"loss"`   // nats per token
	Tokens int     `json:"tokens"` // how many were predicted: all but the first
}

// Evaluate scores a text file, or a .npy array of token ids, as one sequence. Unlike training, it leaves
// the ends of lines as they are, so that a score can be compared with another program's.
func Evaluate(ctx context.Context, s *kiln.Scope, model *models.LanguageModel, path string) (Score, error) {
	if isNpy(path) {
		vocabulary, _ := model.Config().Limits()
		ids, err := data.OpenCorpus([]string{path}, data.CorpusOptions{Vocabulary: vocabulary})
		if err != nil {
			return Score{}, err
		}
		return score(s, model, path, ids.Runs())
	}
	file, err := os.Open(path)
	if err != nil {
		return Score{}, err
	}
	defer file.Close()
	r := bufio.NewReader(file)
	if magic, _ := r.Peek(len(npy.Magic)); string(magic) == npy.Magic {
		return Score{}, fmt.Errorf("%s is an array, so its name must end in .npy", path)
	}
	codec, err := CodecOf(ctx, model)
	if err != nil {
		return Score{}, fmt.Errorf("%w, or give the token ids as a .npy array", err)
	}
	var text io.Reader = r
	if !codec.isBytes() {
		text = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	}
	return score(s, model, path, codec.Runs(text))
}

func score(s *kiln.Scope, model *models.LanguageModel, path string, runs iter.Seq2[[]int32, error]) (Score, error) {
	loss, tokens, err := model.Evaluate(s, runs)
	if err != nil {
		return Score{}, fmt.Errorf("%s: %w", path, err)
	}
	return Score{loss, tokens}, nil
}

func isNpy(path string) bool { return strings.EqualFold(filepath.Ext(path), ".npy") }
