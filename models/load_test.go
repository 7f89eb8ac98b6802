package models_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
)

// Load a checkpoint into a module of your own, here only the last norm of a GPT-2.
func ExampleCheckpoint_LoadWeights() {
	ctx := context.Background()
	checkpoint, err := models.Open(ctx, "testdata/gpt2", models.LoadOptions{})
	if err != nil {
		log.Fatal(err)
	}
	norm := nn.NewLayerNorm(16)
	names := map[string]string{"ln_f.weight": "weight", "ln_f.bias": "bias"}
	storage := models.Storage{Rename: func(stored string) string { return names[stored] }}
	fmt.Println(checkpoint.ModelType, checkpoint.LoadWeights(ctx, func(*kiln.Scope) any { return norm }, storage))
	// Output: gpt2 <nil>
}

func mustLoad(t *testing.T, name string, o models.LoadOptions) *models.LanguageModel {
	t.Helper()
	model, err := models.Load(t.Context(), name, o)
	golden.Must(t, err)
	return model
}

func copyOf(t *testing.T, name string) (dir string) {
	dir = t.TempDir()
	golden.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	return dir
}

// edit replaces a phrase in a file.
func edit(t *testing.T, path, old, replacement string) {
	text, err := os.ReadFile(path)
	golden.Must(t, err)
	golden.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), old, replacement)), 0o600))
}

func TestSaveCarriesTheTokenizerAndStopTokens(t *testing.T) {
	source, saved := copyOf(t, "gpt2"), t.TempDir()
	if _, err := mustLoad(t, source, models.LoadOptions{}).Tokenizer(t.Context()); !errors.Is(err, models.ErrNoTokenizer) {
		t.Errorf("got %v for a model with no tokenizer", err)
	}
	edit(t, filepath.Join(source, models.GenerationFile), `"eos_token_id": 28`, `"eos_token_id": [7, 2]`)
	model := mustLoad(t, source, models.LoadOptions{Tokenizer: "../tokenizer/testdata/llama.json"})
	golden.Must(t, os.RemoveAll(source))
	golden.Must(t, model.Save(saved))

	model = mustLoad(t, saved, models.LoadOptions{})
	tokenizer, err := model.Tokenizer(t.Context())
	golden.Must(t, err)
	if text := tokenizer.Decode(tokenizer.Encode("naïve")); text != "naïve" || !slices.Equal(model.StopTokens(), []int32{2, 7, 28}) {
		t.Errorf("got the text %q and the stop tokens %v", text, model.StopTokens())
	}

	edit(t, filepath.Join(saved, models.TokenizerFile), `"BPE"`, `"Unigram"`)
	_, err = mustLoad(t, saved, models.LoadOptions{}).Tokenizer(t.Context())
	golden.Fails(t, err, models.TokenizerFile, "Unigram")
}

func TestACheckpointGivesItsTokenizer(t *testing.T) {
	for name, want := range map[string]error{"": models.ErrNoTokenizer, "../tokenizer/testdata/llama.json": nil} {
		checkpoint, err := models.Open(t.Context(), copyOf(t, "gpt2"), models.LoadOptions{Tokenizer: name})
		golden.Must(t, err)
		if tokenizer, err := checkpoint.Tokenizer(t.Context()); !errors.Is(err, want) || err == nil && tokenizer.Decode(tokenizer.Encode("Hi")) != "Hi" {
			t.Errorf("got %v with the tokenizer %q, want %v", err, name, want)
		}
	}
}

func TestDamagedCheckpointsAreExplained(t *testing.T) {
	const index, sharded = "model.safetensors.index.json", "mamba1-transformers"
	for _, c := range []struct{ model, file, old, replacement, want string }{
		{sharded, index, "model-00002-of", "../model-00002-of", "leads out of the model's folder"},
		{sharded, index, "model-00002-of", "model-00009-of", "model-00009-of-00003.safetensors"},
		{sharded, index, "model-00003-of", "model-00001-of", "missing backbone."},
		{sharded, index, "weight_map", "weights", "no weight_map"},
		{sharded, models.ConfigFile, `"num_hidden_layers": 2`, `"num_hidden_layers": 1`, `unexpected ["backbone.layers.1.`},
		{sharded, models.ConfigFile, `"hidden_size": 16`, `"hidden_size": 1048576, "expand": 1000`, "too large"},
		{"gpt2", models.ConfigFile, `"n_positions": 24`, `"n_positions": 25`, "wpe.weight has shape [24 16], want [25 16]"},
		{"gpt2", models.ConfigFile, `"n_embd": 16`, `"n_embd": 2000000000`, "n_embd is 2000000000"},
		{"gpt2", models.ConfigFile, `"tie_word_embeddings": true`, `"tie_word_embeddings": false`, "missing lm_head.weight"},
		{"gpt2", models.GenerationFile, `"eos_token_id": 28`, `"eos_token_id": "end"`, "generation_config.json: eos_token_id"},
	} {
		dir := copyOf(t, c.model)
		edit(t, filepath.Join(dir, c.file), c.old, c.replacement)
		_, err := models.Load(t.Context(), dir, models.LoadOptions{})
		golden.Fails(t, err, c.want)
	}
	dir := copyOf(t, "gpt2")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := models.Load(cancelled, dir, models.LoadOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v from a cancelled load", err)
	}
	golden.Must(t, os.Remove(filepath.Join(dir, "pytorch_model.bin")))
	_, err := models.Load(t.Context(), dir, models.LoadOptions{})
	golden.Fails(t, err, "has no weights")
}

func FuzzParseConfig(f *testing.F) {
	for _, name := range append([]string{"llama", "hybrid"}, fromTransformers...) {
		text, err := os.ReadFile(filepath.Join("testdata", name, models.ConfigFile))
		golden.Must(f, err)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if config, err := models.ParseConfig(text); err == nil {
			text, err = config.MarshalJSON()
			golden.Must(t, err)
			_, err = models.ParseConfig(text)
			golden.Must(t, err)
		}
	})
}
