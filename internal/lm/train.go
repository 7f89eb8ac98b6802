package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/train"
)

// Progress describes one finished step.
type Progress struct {
	Step            int     `json:"step"` // counted from 1
	Steps           int     `json:"steps"`
	Loss            float64 `json:"loss"`
	TokensPerSecond float64 `json:"tokens_per_second"`
	Skipped         bool    `json:"skipped,omitempty"` // its f16 gradients overflowed, so it changed no weight
}

// A Summary describes a finished run.
type Summary struct {
	Out             string  `json:"out"`
	Parameters      int     `json:"parameters"` // that were trained
	HeldOutLoss     float64 `json:"held_out_loss"`
	BestStep        int     `json:"best_step"`         // that with the lowest held-out loss
	TokensPerSecond float64 `json:"tokens_per_second"` // over all steps, compilation included
	PeakBytes       int64   `json:"peak_bytes"`        // of all tensors, up to the first save
	WorkingBytes    int64   `json:"working_bytes"`     // the peak beyond weights, gradients and optimiser state
	Sample          string  `json:"sample"`            // safe to print
}

// Train trains a model and saves it, showing its progress on w. If it fails, what was saved before is
// left as it was. Only rank 0 prints, calls onStep (which may be nil) and draws a sample.
func Train(ctx context.Context, device *kiln.Device, o Options, w io.Writer, onStep func(Progress) error) (Summary, error) {
	if o.Group == nil {
		o.Group = train.Alone()
	}
	leads := o.Group.Rank() == 0
	if !leads {
		w, onStep = io.Discard, nil
	}
	folder, err := train.Lead(o.Group, func() (claim, error) { return claimFolder(o) })
	if err != nil {
		return Summary{}, err
	}
	o.Out = folder.Dir
	j, err := newJob(ctx, device, o)
	if err != nil {
		if leads && folder.Created {
			_ = errors.Join(os.RemoveAll(filepath.Join(o.Out, tokensFolder)), os.Remove(o.Out)) // err matters more
		}
		return Summary{}, err
	}
	j.introduce(w)

	tally := tally{job: j, onStep: onStep}
	kiln.ResetPeak()
	at, err := train.Run(ctx, j.runConfig(w, tally.add))
	switch {
	case errors.Is(err, train.ErrInterrupted):
		return Summary{}, fmt.Errorf("%w, which is saved in %s; add --resume to continue", err, o.Out)
	case errors.Is(err, train.ErrNotFinite):
		return Summary{}, fmt.Errorf("%w; try a lower --lr", err)
	case err != nil:
		return Summary{}, err
	}
	summary := tally.summary(at)
	if leads && j.noText == nil {
		summary.Sample, err = j.sample(ctx)
	}
	return summary, err
}

func (j *job) runConfig(w io.Writer, onStep func(train.Record) error) train.Config {
	return train.Config{
		Model: j.model, Optimizer: j.optimizer, Data: j.loader(), Scope: j.newScope(), Group: j.Group,
		Loss:  func(s *kiln.Scope, batch []*kiln.Tensor) *kiln.Tensor { return j.model.Loss(s, batch[0]) },
		Steps: j.Steps, Accumulate: j.Accumulate, TokensPerExample: j.Length,
		Validate: func(s *kiln.Scope) (train.Metrics, error) {
			loss, _, err := j.model.Evaluate(s, j.heldOut.Runs())
			return train.Metrics{"loss": loss}, err
		},
		ValidateEvery: j.CheckpointEvery, Patience: j.Patience,
		Folder: j.Out, Resume: j.Resume, Overwrite: j.Overwrite, SaveEvery: j.CheckpointEvery, Settings: j.settings(),
		Output: w, Profile: j.Profile, OnStep: onStep, OnSave: j.saveModel,
	}
}

func (j *job) introduce(w io.Writer) {
	source, unit := "Go's standard library", "tokens"
	if len(j.Data) > 0 {
		source = strings.Join(j.Data, ", ")
	}
	if j.noText == nil && j.codec.isBytes() {
		unit = "bytes"
	}
	fmt.Fprintf(w, "data: %s; files %d, training %s %d, held-out %[3]s %[5]d", source, j.corpus.Files, unit, j.training.Len(), j.heldOut.Len())
	if j.corpus.Binaries > 0 {
		fmt.Fprintf(w, ", binary files skipped %d", j.corpus.Binaries)
	}
	place := j.device.Name()
	if j.Group.Size() > 1 {
		place += fmt.Sprintf(" in %d processes", j.Group.Size())
	}
	fmt.Fprintf(w, "\nmodel: %s with %d parameters to train on %s in %v; %d steps of %d × %d tokens\n",
		cmp.Or(j.From, j.Arch), j.params.Size(), place, j.DType, j.Steps, j.Batch, j.Length)
}

// A tally adds up the cost of the steps.
type tally struct {
	job    *job
	onStep func(Progress) error

	steps, secondsPerToken float64
	peak                   int64
}

func (t *tally) add(r train.Record) error {
	speed := r.Metrics["tokens_per_second"]
	t.steps, t.secondsPerToken = t.steps+1, t.secondsPerToken+1/speed
	if !t.job.saved || t.peak == 0 {
		t.peak = int64(r.Metrics["peak_bytes"])
	}
	if t.onStep == nil {
		return nil
	}
	return t.onStep(Progress{r.Step, t.job.Steps, r.Metrics["loss"], speed, r.Metrics["skipped"] > 0})
}

func (t *tally) summary(at train.Progress) Summary {
	size := t.job.params.Size()
	stateBytes := int64((nn.Variables(t.job.model).Size() + size + t.job.optimizer.State().Size()) * kiln.F32.Size()) // gradients included
	return Summary{
		Out: t.job.Out, Parameters: size, HeldOutLoss: at.Validation["loss"], BestStep: at.Best,
		TokensPerSecond: t.steps / max(t.secondsPerToken, math.SmallestNonzeroFloat64),
		PeakBytes:       t.peak, WorkingBytes: max(t.peak-stateBytes, 0), // the peak leaves out small arrays
	}
}

// sample continues the start of a line of held-out text, or of a Go function.
func (j *job) sample(ctx context.Context) (string, error) {
	const promptLength, temperature = 32, 0.7
	length := 100
	if j.codec.isBytes() {
		length = 400
	}
	prompt := "\nfunc "
	if len(j.Data) > 0 {
		text, err := j.heldOutText()
		if err != nil {
			return "", err
		}
		prompt = text[strings.IndexByte(text[:len(text)/2], '\n')+1:]
	}
	_, limit := j.model.Config().Limits()
	if prompt = prompt[:min(len(prompt), promptLength, cmp.Or(limit, promptLength))]; prompt == "" {
		return "", nil
	}
	var text strings.Builder
	text.WriteString(strings.TrimLeft(prompt, "\n"))
	err := Generate(ctx, &text, j.newScope(), j.model, j.codec, j.codec.Encode(prompt), models.GenerateOptions{MaxTokens: length, Temperature: temperature})
	return strings.Map(printable, text.String()), err
}

func (j *job) heldOutText() (string, error) {
	var text strings.Builder
	w := j.codec.NewWriter(&text)
	for ids, err := range j.heldOut.Runs() {
		if err != nil {
			return "", err
		}
		for _, id := range ids {
			_ = w.Write(id) // a Builder takes everything
		}
	}
	return text.String(), nil
}
