package models

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tokenizer"
)

// BERTConfig describes a [BERT] model. Start from [DefaultBERTConfig].
type BERTConfig struct {
	Width, Layers int // hidden_size and num_hidden_layers
	Heads         int // num_attention_heads
	MLPWidth      int // intermediate_size
	VocabSize     int // vocab_size
	TokenTypes    int // type_vocab_size
	Context       int // max_position_embeddings: the most tokens in a sequence
	PadToken      int // pad_token_id, whose embedding gets no gradient

	Activation       string  // hidden_act
	Epsilon          float64 // layer_norm_eps
	Dropout          float64 // hidden_dropout_prob
	AttentionDropout float64 // attention_probs_dropout_prob
	InitDeviation    float64 // initializer_range
}

// DefaultBERTConfig returns the defaults of transformers for a model of the given size, with an MLP four
// times as wide as the model.
func DefaultBERTConfig(width, layers, heads, vocabSize int) BERTConfig {
	return BERTConfig{
		Width: width, Layers: layers, Heads: heads, MLPWidth: 4 * width, VocabSize: vocabSize, TokenTypes: 2, Context: 512,
		Activation: "gelu", Epsilon: 1e-12, Dropout: 0.1, AttentionDropout: 0.1, InitDeviation: 0.02,
	}
}

// Validate reports why no model can be built from c.
func (c BERTConfig) Validate() error {
	if err := checkSizes(
		boundedSize{"num_hidden_layers", c.Layers, 1, maxLayers},
		boundedSize{"hidden_size", c.Width, 1, maxWidth(c.Layers)},
		boundedSize{"num_attention_heads", c.Heads, 1, c.Width},
		boundedSize{"intermediate_size", c.MLPWidth, 1, maxWidth(c.Layers)},
		boundedSize{"vocab_size", c.VocabSize, 1, math.MaxInt32},
		boundedSize{"type_vocab_size", c.TokenTypes, 1, math.MaxInt32},
		boundedSize{"max_position_embeddings", c.Context, 1, math.MaxInt32},
		boundedSize{"pad_token_id", c.PadToken, 0, c.VocabSize - 1},
	); err != nil {
		return err
	}
	switch {
	case c.Width%c.Heads != 0:
		return fmt.Errorf("a hidden_size of %d cannot be divided among %d heads", c.Width, c.Heads)
	case !(min(c.Dropout, c.AttentionDropout) >= 0 && max(c.Dropout, c.AttentionDropout) < 1):
		return fmt.Errorf("hidden_dropout_prob is %v and attention_probs_dropout_prob %v, but they must be at least 0 and below 1", c.Dropout, c.AttentionDropout)
	}
	return cmp.Or(checkEpsilon("layer_norm_eps", c.Epsilon), checkActivation("hidden_act", c.Activation))
}

func (c *BERTConfig) schema() schema {
	return schema{
		"model_type":                   only{"bert"},
		"architectures":                only{[]any{"BertModel"}},
		"hidden_size":                  &c.Width,
		"num_hidden_layers":            &c.Layers,
		"num_attention_heads":          &c.Heads,
		"intermediate_size":            &c.MLPWidth,
		"vocab_size":                   &c.VocabSize,
		"type_vocab_size":              &c.TokenTypes,
		"max_position_embeddings":      &c.Context,
		"pad_token_id":                 &c.PadToken,
		"hidden_act":                   &c.Activation,
		"layer_norm_eps":               &c.Epsilon,
		"hidden_dropout_prob":          &c.Dropout,
		"attention_probs_dropout_prob": &c.AttentionDropout,
		"initializer_range":            &c.InitDeviation,
		"position_embedding_type":      only{"absolute"},
	}
}

// MarshalJSON returns the config as a config.json of transformers.
func (c BERTConfig) MarshalJSON() ([]byte, error) { return marshalValid(c, c.schema()) }

// UnmarshalJSON reads a config.json of transformers. An option that Kiln does not implement is an error.
func (c *BERTConfig) UnmarshalJSON(text []byte) error {
	*c = DefaultBERTConfig(768, 12, 12, 30522)
	// These describe heads that are not loaded, or were only ever read by the original code.
	s := c.schema().ignoring("architectures", "classifier_dropout", "tie_word_embeddings", "directionality",
		"pooler_fc_size", "pooler_num_attention_heads", "pooler_num_fc_layers", "pooler_size_per_head", "pooler_type")
	if err := s.decodeTransformers(withoutNulls(text)); err != nil {
		return err
	}
	return c.Validate()
}

// LoadBERT returns the model of that name, which is found as by [Load]. The heads with which it was
// pretrained are left out.
func LoadBERT(ctx context.Context, name string, o LoadOptions) (*BERT, error) {
	c, err := openAs(ctx, "bert", name, o)
	if err != nil {
		return nil, err
	}
	return c.loadBERT(ctx)
}

func (c *Checkpoint) loadBERT(ctx context.Context) (m *BERT, err error) {
	var config BERTConfig
	if err := c.ReadJSON(ctx, ConfigFile, config.UnmarshalJSON); err != nil {
		return nil, err
	}
	text, err := c.textFiles(ctx, nil)
	if err != nil {
		return nil, err
	}
	pooled, err := c.hasWeights(ctx, "pooler.")
	if err != nil {
		return nil, err
	}
	if err := c.LoadWeights(ctx, func(s *kiln.Scope) any {
		if m = NewBERT(s, config); !pooled {
			m.Pooler = nil
		}
		return m
	}, Storage{Rename: renameBERT}); err != nil {
		return nil, err
	}
	m.text = text
	return m, nil
}

var oldNormNames = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")

func renameBERT(stored string) string {
	name := strings.TrimPrefix(stored, "bert.")
	if strings.HasPrefix(name, "cls.") || name == "embeddings.position_ids" || name == "embeddings.token_type_ids" {
		return ""
	}
	return oldNormNames.Replace(name)
}

// Tokenizer returns the tokenizer that the model was loaded with, or [ErrNoTokenizer].
func (m *BERT) Tokenizer(ctx context.Context) (*tokenizer.Tokenizer, error) {
	return m.text.loadTokenizer(ctx)
}

// Save writes the model to a folder, as [LanguageModel.Save] does, for BertModel of transformers.
func (m *BERT) Save(dir string) error { return saveFolder(dir, m.config, m, Storage{}, m.text) }
