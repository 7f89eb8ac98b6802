package lm

import (
	"errors"
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/hub"
	"github.com/kiln/kiln/train"
)

// Options describe a training run. Errors name them by their flags.
type Options struct {
	Data  []string // files and folders; none means Go's standard library
	Field string   // of JSON Lines

	From      string // a model to fine-tune, instead of a new one of the architecture and size below
	Hub       *hub.Client
	Tokenizer string // replaces that model's
	LoRA      int    // the rank of the adapters that are trained instead of its weights; 0 trains those

	Arch                                            string
	Width, Layers, StateSize, HeadWidth, Vocabulary int

	Steps, Batch, Length int
	Accumulate           int         // the parts of a batch
	Group                train.Group // nil for one process
	Rate                 float64     // the peak learning rate; 0 picks one of the defaults below
	Seed                 uint64
	DType                kiln.DType // what the layers compute in; the weights stay f32

	Out               string // the run's folder; empty picks kiln-run, kiln-run-2 and so on
	Overwrite, Resume bool
	CheckpointEvery   int    // steps between validations, each of which is saved; 0 validates only at the end
	Patience          int    // validations without a new best that end the run; 0 for no limit
	Profile           string // a file for the profile of a step
}

// The default peak learning rates.
const (
	NewModelRate       = 8e-3
	NewTransformerRate = 2e-3
	FineTuningRate     = 1e-3 // of adapters and small models
)

// fullTuningRate falls with the root of a model's size beyond a million parameters, to about 1e-4 for
// GPT-2, whose pretraining the rate of a small model would undo.
func fullTuningRate(parameters int) float64 {
	return FineTuningRate * min(1, math.Sqrt(1e6/float64(parameters)))
}

// DefaultOptions describe a run of about a minute on two cores.
func DefaultOptions() Options {
	return Options{
		Arch: "mamba2", Width: 128, Layers: 4, StateSize: 32, HeadWidth: 64, Vocabulary: byteVocabulary,
		Steps: 1500, Batch: 8, Length: 256, Accumulate: 1, DType: kiln.F32,
	}
}

const maxBatchTokens = 1 << 28

func (o Options) check() error {
	for _, option := range []struct {
		flag         string
		value, least int
	}{
		{"steps", o.Steps, 1}, {"batch", o.Batch, 1}, {"seq-len", o.Length, 1}, {"checkpoint-every", o.CheckpointEvery, 0},
		{"accumulate", o.Accumulate, 1}, {"patience", o.Patience, 0}, {"lora", o.LoRA, 0}, {"vocab-size", o.Vocabulary, 1},
	} {
		if option.value < option.least || option.value > math.MaxInt32 {
			return fmt.Errorf("--%s is %d, but must be between %d and %d", option.flag, option.value, option.least, math.MaxInt32)
		}
	}
	switch {
	case o.Batch*o.Length > maxBatchTokens:
		return fmt.Errorf("--batch %d × --seq-len %d is more than %d tokens a step", o.Batch, o.Length, maxBatchTokens)
	case o.From == "" && (o.LoRA > 0 || o.Tokenizer != ""):
		return errors.New("--lora and --tokenizer need a model to fine-tune, named with --from")
	case o.Patience > 0 && o.CheckpointEvery == 0:
		return errors.New("--patience counts the validations of --checkpoint-every, so it needs that too")
	case !(o.Rate >= 0 && o.Rate <= math.MaxFloat32):
		return fmt.Errorf("--lr is %v, but must be a positive f32 number", o.Rate)
	}
	_, err := o.config()
	return err
}

// A recipe holds the optimiser's settings.
type recipe struct {
	Rate        float64    `json:"rate"`
	Warmup      int        `json:"warmup"`
	Floor       float64    `json:"floor"` // the last rate as a share of the peak
	Betas       [2]float64 `json:"betas"`
	WeightDecay float64    `json:"weight_decay"` // of the layers' weight matrices alone
	MaxGradNorm float64    `json:"max_grad_norm"`
}

func (o Options) recipe() recipe {
	r := recipe{Rate: o.Rate, Warmup: o.Steps / 20, Floor: 0.1, Betas: [2]float64{0.9, 0.95}, WeightDecay: 0.1, MaxGradNorm: 1}
	switch {
	case o.Rate != 0:
	case o.From != "":
		r.Rate = FineTuningRate
	case o.Arch == "transformer" || o.Arch == "gpt2":
		r.Rate = NewTransformerRate
	default:
		r.Rate = NewModelRate
	}
	return r
}
