package lm

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/tensorio"
)

// A job is the model, the data and the optimiser that some options describe.
type job struct {
	Options
	device    *kiln.Device
	model     *models.LanguageModel
	params    nn.ParamList // those that are trained
	optimizer *optim.Optimizer

	codec                     Codec
	noText                    error // why the model can be given only token ids, or nil
	corpus, training, heldOut *data.Corpus

	saved bool // the model has been written by this process
}

func newJob(ctx context.Context, device *kiln.Device, o Options) (j *job, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	j = &job{Options: o, device: device}
	if err := j.makeModel(ctx); err != nil {
		return nil, err
	}
	if err := j.openCorpus(ctx); err != nil {
		return nil, err
	}
	j.Length = min(j.Length, j.training.Len()-1)
	if _, context := j.model.Config().Limits(); context > 0 && j.Length > context {
		return nil, fmt.Errorf("--seq-len is %d, but the model's context holds %d tokens", j.Length, context)
	}
	if err := nn.To(j.model, device); err != nil {
		return nil, err
	}
	if o.Rate == 0 && o.From != "" && o.LoRA == 0 {
		j.Rate = fullTuningRate(j.params.Size())
	}
	r, undecayed := j.recipe(), j.params.Filter(func(p nn.Param) bool { return len(p.Var.Shape()) == 1 || !strings.HasSuffix(p.Name, ".weight") })
	err = kiln.Try(func() {
		j.optimizer = optim.NewAdamW(j.params, optim.Options{
			Rate:        r.Rate,
			Schedule:    optim.WarmupCosine(r.Warmup, o.Steps, r.Floor),
			Betas:       r.Betas,
			WeightDecay: r.WeightDecay,
			MaxGradNorm: r.MaxGradNorm,
			Groups:      []optim.Group{{Params: undecayed, WeightDecay: 0}},
		})
	})
	if err != nil {
		return nil, err
	}
	// The moments would follow in the first step, whose peak would then count them twice.
	return j, kiln.Move(device, j.optimizer.State().Filter(func(p nn.Param) bool { return len(p.Var.Shape()) > 0 }).Vars()...)
}

// makeModel draws on the CPU, so that a seed gives the same start on every device.
func (j *job) makeModel(ctx context.Context) (err error) {
	var config models.Config
	if j.From != "" {
		j.model, err = models.Load(ctx, j.From, models.LoadOptions{DType: kiln.F32, Hub: j.Hub, Tokenizer: j.Tokenizer})
	} else {
		config, err = j.config()
	}
	if err != nil {
		return err
	}
	return kiln.Try(func() {
		s := kiln.NewScope(j.Seed)
		if j.model == nil {
			j.model = models.New(s, config)
		}
		if j.params = nn.Params(j.model); j.LoRA > 0 {
			j.params = nn.AddLoRA(s, j.model, nn.LoRAConfig{Rank: j.LoRA})
		}
	})
}

func (j *job) newScope() *kiln.Scope {
	return kiln.NewScope(j.Seed).On(j.device).WithPrecision(j.DType)
}

func (j *job) loader() data.Loader {
	return data.Loader{Dataset: j.training.Windows(j.Length+1, 1), BatchSize: j.Batch, Shuffle: true, Seed: j.Seed, Epochs: data.Forever}
}

// settings holds what must not change between a run and its resumption, under the names a user knows.
func (j *job) settings() map[string]string {
	settings := map[string]string{}
	for flag, value := range map[string]any{
		"arch": j.Arch, "d-model": j.Width, "layers": j.Layers, "d-state": j.StateSize, "head-dim": j.HeadWidth, "lora": j.LoRA,
		"dtype": j.DType, "seed": j.Seed, "batch": j.Batch, "seq-len": j.Length, "lr": j.recipe().Rate,
	} {
		settings["--"+flag] = fmt.Sprint(value)
	}
	if j.From != "" {
		settings["--from"] = filepath.Clean(j.From)
	}
	var config map[string]json.RawMessage
	text, _ := json.Marshal(j.model.Config()) // a config that a model was built from is valid
	_ = json.Unmarshal(text, &config)
	for key, value := range config {
		settings["the config's "+key] = string(value)
	}
	return settings
}

// Export writes what another framework needs to repeat a run, without training: the initial weights,
// every batch (as "batches", [steps, batch, length+1]) and the optimiser's settings (as metadata).
func Export(ctx context.Context, path string, device *kiln.Device, o Options) error {
	if exists(path) && !o.Overwrite {
		return fmt.Errorf("%s exists; choose another name, or pass --overwrite", path)
	}
	o.Out = ""
	j, err := newJob(ctx, device, o)
	if err != nil {
		return err
	}
	var ids []int32
	for batch, err := range j.loader().All() {
		if err != nil {
			return err
		}
		if ids = append(ids, kiln.Values[int32](batch.Tensors[0])...); len(ids) == j.Steps*j.Batch*(j.Length+1) {
			break
		}
	}
	tensors := nn.Params(j.model).Values()
	tensors["batches"] = kiln.FromSlice(ids, j.Steps, j.Batch, j.Length+1)
	recipe, err := json.Marshal(j.recipe())
	if err != nil {
		return err
	}
	return tensorio.WriteSafetensors(path, tensorio.Safetensors{Tensors: tensors, Metadata: map[string]string{"recipe": string(recipe)}})
}
