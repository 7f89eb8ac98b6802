package lm

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/ssm"
)

// architectures maps each --arch to the config of a new model of it.
var architectures = map[string]func(o Options) models.Config{
	"mamba1": func(o Options) models.Config {
		mixer := ssm.DefaultMamba1Config(o.Width)
		mixer.StateSize = o.StateSize
		return models.DefaultMambaConfig(mixer, o.Layers, o.Vocabulary)
	},
	"mamba2": func(o Options) models.Config {
		mixer := ssm.DefaultMamba2Config(o.Width)
		mixer.StateSize, mixer.HeadWidth = o.StateSize, o.HeadWidth
		return models.DefaultMambaConfig(mixer, o.Layers, o.Vocabulary)
	},
	"mamba3": func(o Options) models.Config {
		mixer := ssm.DefaultMamba3Config(o.Width)
		mixer.StateSize, mixer.HeadWidth = o.StateSize, o.HeadWidth
		return models.DefaultMambaConfig(mixer, o.Layers, o.Vocabulary)
	},
	"gpt2": func(o Options) models.Config {
		c := models.DefaultGPT2Config()
		c.Width, c.Layers, c.Heads, c.VocabSize, c.Context = o.Width, o.Layers, o.heads(), o.Vocabulary, o.Length
		c.EmbeddingDropout, c.AttentionDropout, c.ResidualDropout = 0, 0, 0
		return c
	},
	"transformer": func(o Options) models.Config {
		c := models.DefaultLlamaConfig(o.Width, o.Layers, o.heads(), o.Vocabulary)
		c.HeadWidth, c.Context, c.TieEmbeddings = o.HeadWidth, o.Length, true
		c.InitDeviation = math.Sqrt(0.4 / float64(o.Width)) // the usual 0.02 at a width of 1,000
		return c
	},
}

func (o Options) heads() int { return max(o.Width/max(o.HeadWidth, 1), 1) }

// Architectures lists the values of --arch.
func Architectures() string { return strings.Join(slices.Sorted(maps.Keys(architectures)), ", ") }

// config describes the new model that the options ask for.
func (o Options) config() (models.Config, error) {
	if architectures[o.Arch] == nil {
		return nil, fmt.Errorf("--arch %s is not supported; use one of %s", o.Arch, Architectures())
	}
	config := architectures[o.Arch](o)
	return config, config.Validate()
}
