package models

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/hub"
	"github.com/kiln/kiln/tokenizer"
)

// ErrNoTokenizer is the error of a model that came with no tokenizer.
var ErrNoTokenizer = errors.New("the model has no " + TokenizerFile)

const tokenizerConfigFile, chatTemplateFile = "tokenizer_config.json", "chat_template.jinja"

// tokenizerCompanions are what transformers reads beside a tokenizer.json. Kiln takes the chat template
// from them, and passes them on.
var tokenizerCompanions = []string{tokenizerConfigFile, "special_tokens_map.json", chatTemplateFile}

// SavedFiles lists every file that saving a language model may write.
func SavedFiles() []string {
	return append([]string{WeightsFile, ConfigFile, TokenizerFile, GenerationFile}, tokenizerCompanions...)
}

// officialTokenizers are those that the published Mamba models were trained with, by vocab_size.
// Their repositories hold none.
var officialTokenizers = map[int]struct {
	name string
	stop int32
}{
	50277:  {neoX, 0},
	50280:  {neoX, 0}, // padded
	50288:  {neoX, 0},
	128256: {"meta-llama/Llama-3.1-8B", 128001},
}

const neoX = "EleutherAI/gpt-neox-20b"

// textFiles are what a checkpoint says about text. They are held in memory, so that saving does not
// depend on where they came from.
type textFiles struct {
	files     map[string][]byte // by name
	stop      []int32
	tokenizer func(context.Context) (*tokenizer.Tokenizer, error) // nil if there is none
	chat      func() (*chatTemplate, error)                       // likewise
}

// Tokenizer returns the tokenizer that the model was loaded with, or [ErrNoTokenizer]. For a Mamba with
// none and the vocabulary of a published one, it fetches the tokenizer that that was trained with.
func (m *LanguageModel) Tokenizer(ctx context.Context) (*tokenizer.Tokenizer, error) {
	return m.text.loadTokenizer(ctx)
}

func (t *textFiles) loadTokenizer(ctx context.Context) (*tokenizer.Tokenizer, error) {
	if t.tokenizer == nil {
		return nil, ErrNoTokenizer
	}
	return t.tokenizer(ctx)
}

// StopTokens returns the ids that end a text: the eos_token_id of the config.json and the
// generation_config.json that the model was loaded from.
func (m *LanguageModel) StopTokens() []int32 { return slices.Clone(m.text.stop) }

// Tokenizer returns the checkpoint's tokenizer, or the one that the options name, or [ErrNoTokenizer].
func (c *Checkpoint) Tokenizer(ctx context.Context) (*tokenizer.Tokenizer, error) {
	path, _, err := c.findTokenizer(ctx)
	if err != nil {
		return nil, err
	}
	return tokenizer.Load(path)
}

// findTokenizer returns the path of a tokenizer.json, and the model that it is part of, if any.
func (c *Checkpoint) findTokenizer(ctx context.Context) (path string, repo *hub.Repo, err error) {
	if c.options.Tokenizer != "" {
		return namedTokenizer(ctx, c.options.Hub, c.options.Tokenizer)
	}
	if path, err = c.Repo.File(ctx, TokenizerFile); errors.Is(err, fs.ErrNotExist) {
		err = ErrNoTokenizer
	}
	return path, c.Repo, err
}

func namedTokenizer(ctx context.Context, client *hub.Client, name string) (path string, repo *hub.Repo, err error) {
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		return name, nil, nil
	}
	if repo, err = client.Open(name); err == nil {
		path, err = repo.File(ctx, TokenizerFile)
	}
	if err != nil {
		return "", nil, fmt.Errorf("cannot get the tokenizer: %w", err)
	}
	return path, repo, nil
}

func (c *Checkpoint) textFiles(ctx context.Context, config Config) (textFiles, error) {
	t := textFiles{files: map[string][]byte{}}
	for _, name := range []string{ConfigFile, GenerationFile} {
		if err := unlessMissing(c.ReadJSON(ctx, name, t.addStopTokens)); err != nil {
			return t, err
		}
	}
	t.keep(ctx, c.Repo, GenerationFile)

	path, repo, err := c.findTokenizer(ctx)
	if errors.Is(err, ErrNoTokenizer) {
		if c.ModelType == "" || strings.HasPrefix(c.ModelType, "mamba") {
			vocabulary, _ := config.Limits()
			t.borrowTokenizer(c.options.Hub, vocabulary)
		}
		return t, nil
	} else if err != nil {
		return t, err
	}
	data, err := os.ReadFile(path)
	t.files[TokenizerFile] = data
	if repo != nil {
		t.keep(ctx, repo, tokenizerCompanions...)
		t.chat = sync.OnceValues(func() (*chatTemplate, error) { return parseChatTemplate(t.files) })
	}
	// A tokenizer that Kiln cannot use does not keep the model from working on ids.
	parse := sync.OnceValues(func() (*tokenizer.Tokenizer, error) {
		parsed, err := tokenizer.Parse(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return parsed, nil
	})
	t.tokenizer = func(context.Context) (*tokenizer.Tokenizer, error) { return parse() }
	return t, err
}

func (t *textFiles) addStopTokens(text []byte) error {
	var object struct {
		End json.RawMessage `json:"eos_token_id"`
	}
	if err := json.Unmarshal(text, &object); err != nil || object.End == nil || string(object.End) == "null" {
		return err
	}
	ids := make([]int32, 1)
	if readValue(object.End, &ids[0]) != "" && readValue(object.End, &ids) != "" {
		return fmt.Errorf("%s is neither an id nor a list of them", quoteOption("eos_token_id", object.End))
	}
	t.stop = slices.Compact(slices.Sorted(slices.Values(append(t.stop, ids...))))
	return nil
}

// keep holds on to those of some files that can be had, none of which the model needs.
func (t *textFiles) keep(ctx context.Context, repo *hub.Repo, names ...string) {
	for _, name := range names {
		if path, err := repo.File(ctx, name); err == nil {
			if data, err := os.ReadFile(path); err == nil {
				t.files[name] = data
			}
		}
	}
}

func (t *textFiles) borrowTokenizer(client *hub.Client, vocabulary int) {
	official, known := officialTokenizers[vocabulary]
	if !known {
		return
	}
	if t.stop == nil {
		t.stop = []int32{official.stop}
	}
	var loaded atomic.Pointer[tokenizer.Tokenizer] // a failure is not kept, since the next download may work
	t.tokenizer = func(ctx context.Context) (*tokenizer.Tokenizer, error) {
		if borrowed := loaded.Load(); borrowed != nil {
			return borrowed, nil
		}
		path, _, err := namedTokenizer(ctx, client, official.name)
		if err != nil {
			return nil, err
		}
		borrowed, err := tokenizer.Load(path)
		loaded.Store(borrowed)
		return borrowed, err
	}
}

// with returns the files and one more.
func (t *textFiles) with(name string, data []byte) map[string][]byte {
	files := map[string][]byte{name: data}
	maps.Copy(files, t.files)
	return files
}
