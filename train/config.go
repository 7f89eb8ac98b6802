// Package train runs a model's training, on one process or many, so that it can be watched, killed
// and resumed bit for bit.
//
// [Run] is the whole loop. A hand-written loop can use its pieces: a [Folder] for checkpoints and logs,
// a [Display] for the terminal, and a [Meter] for a classifier's metrics.
package train

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/optim"
)

// Config describes a run. The first four fields are required.
type Config struct {
	Model     any // a module; all its variables are saved
	Optimizer *optim.Optimizer
	// Loss returns the mean loss of some rows. It is compiled, and Scope.Training tells a step from a validation.
	Loss func(s *kiln.Scope, batch []*kiln.Tensor) *kiln.Tensor
	Data data.Source // a step is one of its batches

	Steps      int         // in the whole run, resumed or not; until the data ends
	Accumulate int         // each batch goes through the model in this many parts, to save memory; 1
	Scope      *kiln.Scope // gives the seed, the device and mixed precision; kiln.NewScope(0)
	Group      Group       // the processes that share each batch; this one alone

	Meter            *Meter // one that Loss adds to; its metrics are reported with the loss
	TokensPerExample int    // if it is set, perplexity and tokens per second are reported

	Validation data.Source // it must end; its mean Loss and the Meter's metrics are reported
	// Validate measures the model in some other way, instead. Only rank 0 calls it.
	Validate      func(s *kiln.Scope) (Metrics, error)
	ValidateEvery int    // steps between validations; there is always one at the end
	Monitor       string // the validation metric that picks the best step; "loss"
	Maximize      bool   // a greater value of it is better
	Patience      int    // the run ends after this many validations in a row that were not the best; never

	Folder            string            // for checkpoints and logs; nothing is written
	Resume, Overwrite bool              // as in FolderOptions
	Keep              int               // as in FolderOptions
	SaveEvery         int               // steps between checkpoints; the best step and the last are saved anyway
	SaveInterval      time.Duration     // the longest time without a checkpoint; 15 minutes
	Settings          map[string]string // what else a resumed run must not change, by the names that errors use

	Output  io.Writer // for the Display; standard error
	Profile string    // a file for the kernels of a step, to open in Perfetto; none

	// Every rank calls these hooks. If one returns Stop, the run ends as if that were its last step.
	OnStep, OnValidation func(Record) error
	// OnSave is called by rank 0 after each checkpoint, to export the model. It is also called on
	// resuming from the newest, as the run may have been killed in between.
	OnSave func(Progress) error
}

// Stop is returned by a hook to end the run early, without an error.
var Stop = errors.New("stop training") //nolint:staticcheck // not a failure, like fs.SkipAll

var (
	// ErrInterrupted is wrapped by the error of a run that a signal or its context has stopped.
	ErrInterrupted = errors.New("interrupted")
	// ErrNotFinite is wrapped by the error of a run that has diverged.
	ErrNotFinite = errors.New("not finite")
)

func (c Config) validates() bool { return c.Validation != nil || c.Validate != nil }

func (c Config) check() error {
	switch {
	case c.Model == nil || c.Optimizer == nil || c.Loss == nil || c.Data == nil:
		return errors.New("train: a Config needs a Model, an Optimizer, a Loss and Data")
	case min(c.Steps, c.Accumulate, c.TokensPerExample, c.ValidateEvery, c.Patience, c.SaveEvery) < 0 || c.SaveInterval < 0:
		return errors.New("train: Steps, Accumulate, TokensPerExample, ValidateEvery, Patience, SaveEvery and SaveInterval cannot be negative")
	case c.Validation != nil && c.Validate != nil:
		return errors.New("train: set Validation or Validate, not both")
	case !c.validates() && (c.ValidateEvery > 0 || c.Monitor != ""):
		return errors.New("train: ValidateEvery and Monitor need Validation or Validate")
	case c.Patience > 0 && c.ValidateEvery == 0:
		return errors.New("train: Patience needs ValidateEvery")
	case c.Folder == "" && (c.Resume || c.SaveEvery > 0 || c.OnSave != nil):
		return errors.New("train: Resume, SaveEvery and OnSave need a Folder")
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Accumulate = max(c.Accumulate, 1)
	c.Scope = cmp.Or(c.Scope, kiln.NewScope(0))
	c.Monitor = cmp.Or(c.Monitor, "loss")
	c.SaveInterval = cmp.Or(c.SaveInterval, 15*time.Minute)
	if c.Group == nil {
		c.Group = Alone()
	}
	if c.Group.Rank() != 0 {
		c.Output = io.Discard
	} else if c.Output == nil {
		c.Output = os.Stderr
	}
	return c
}

// settings gathers all that must not change when the run resumes.
func (c Config) settings() (map[string]string, error) {
	all := map[string]string{"precision": cmp.Or(c.Scope.Precision(), kiln.F32).String()}
	if c.validates() {
		all["Monitor"], all["Maximize"] = c.Monitor, fmt.Sprint(c.Maximize)
	}
	for name, value := range c.Settings {
		all[name] = value
	}
	for prefix, source := range map[string]data.Source{"the data's ": c.Data, "the validation data's ": c.Validation} {
		if source == nil {
			continue
		}
		fingerprint, err := source.Fingerprint()
		if err != nil {
			return nil, err
		}
		for name, value := range fingerprint {
			all[prefix+name] = value
		}
	}
	return all, nil
}
