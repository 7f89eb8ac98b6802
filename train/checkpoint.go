package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/tensorio"
)

const formatVersion = "1"

// State is what a checkpoint is taken from and restored to. Any field but Model may be nil.
type State struct {
	Model     any              // a module: its weights and buffers
	Optimizer *optim.Optimizer // its moments, loss scale and place in the schedule
	Scope     *kiln.Scope      // its random state
	// Settings must be the same when a run resumes, and the error names those that are not. A
	// source's Fingerprint belongs here.
	Settings map[string]string
}

// Progress says how far a run has got.
type Progress struct {
	Step     int           `json:"step"`     // steps taken
	Position data.Position `json:"position"` // of the next batch

	Best      int     `json:"best"` // the step with the lowest score, or 0
	BestScore float64 `json:"best_score"`
	Stale     int     `json:"stale"` // scores since then

	Validated  int     `json:"validated"` // the step of Run's latest validation, or 0
	Validation Metrics `json:"validation"`
}

// Score rates the present step, which becomes the best if no score was as low.
func (p *Progress) Score(score float64) {
	if p.Stale++; isFinite(score) && (p.Best == 0 || score < p.BestScore) {
		p.Best, p.BestScore, p.Stale = p.Step, score, 0
	}
}

// A manifest is the part of a checkpoint that is not tensors.
type manifest struct {
	Progress
	Random   uint64            `json:"random,string"`
	NextRate float64           `json:"next_rate"` // a schedule is code, but this shows whether it has changed
	Settings map[string]string `json:"settings"`
}

func (s State) manifest(at Progress) manifest {
	m := manifest{Progress: at, Settings: s.Settings}
	if s.Scope != nil {
		m.Random = s.Scope.RandomState()
	}
	if s.Optimizer != nil {
		m.NextRate = s.Optimizer.Rate(kiln.NewScope(0)).Item()
	}
	return m
}

const modelPrefix = "model."

func (s State) variables() nn.ParamList {
	variables := nn.Variables(s.Model)
	for i, p := range variables {
		variables[i].Name, variables[i].Aliases = modelPrefix+p.Name, nil
	}
	if s.Optimizer != nil {
		variables = append(variables, s.Optimizer.State()...)
	}
	return variables
}

// check makes sure that a checkpoint would hold everything that is trained.
func (s State) check() error {
	if s.Optimizer == nil {
		return nil
	}
	saved := nn.Variables(s.Model).Vars()
	for _, p := range s.Optimizer.Params() {
		if !slices.Contains(saved, p.Var) {
			return fmt.Errorf("train: the optimiser trains %s, which is not part of the Model and so would not be saved", p.Name)
		}
	}
	return nil
}

// write saves a checkpoint atomically, unless something that is trained is not finite.
func (s State) write(path string, at Progress) error {
	variables := s.variables()
	tensors := variables.Values()
	for _, p := range variables {
		if t := tensors[p.Name]; !p.Buffer && t.DType().IsFloat() && t.IsFinite().All().Item() == 0 {
			return fmt.Errorf("%s is %w", p.Name, ErrNotFinite)
		}
	}
	text, err := json.Marshal(s.manifest(at))
	if err != nil {
		return err
	}
	metadata := map[string]string{"format_version": formatVersion, "run": string(text), "checksum": checksum(string(text), tensors)}
	return tensorio.WriteSafetensors(path, tensorio.Safetensors{Tensors: tensors, Metadata: metadata})
}

func checksum(manifest string, tensors map[string]*kiln.Tensor) string {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	fmt.Fprint(sum, manifest)
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		fmt.Fprint(sum, name, tensors[name].DType(), tensors[name].Shape())
		sum.Write(tensors[name].Bytes())
	}
	return fmt.Sprintf("%08x", sum.Sum32())
}

type checkpoint struct {
	manifest
	tensors map[string]*kiln.Tensor
}

var errVersion = errors.New("this Kiln reads version " + formatVersion)

// readCheckpoint reads a file, and checks that it is as it was written.
func readCheckpoint(path string) (c checkpoint, err error) {
	file, err := tensorio.ReadSafetensors(path)
	switch version := file.Metadata["format_version"]; {
	case err != nil:
		return c, err
	case version != "" && version != formatVersion:
		return c, fmt.Errorf("%s has format version %q, but %w", path, version, errVersion)
	case version == "" || file.Metadata["checksum"] != checksum(file.Metadata["run"], file.Tensors):
		return c, fmt.Errorf("%s does not match its checksum", path)
	}
	c.tensors = file.Tensors
	return c, json.Unmarshal([]byte(file.Metadata["run"]), &c.manifest)
}

// restore changes nothing unless the checkpoint is of the same model, data and settings.
func (s State) restore(c checkpoint) error {
	if changes := differences(c.Settings, s.Settings); changes != "" {
		return errors.New("it was started with " + changes)
	}
	variables := s.variables()
	then, now := c.tensors, variables.Values()
	if changes := differences(typesOf(ofModel(then)), typesOf(ofModel(now))); changes != "" {
		return errors.New("the model has changed: it was started with " + changes)
	} else if changes := differences(typesOf(then), typesOf(now)); changes != "" {
		return errors.New("the optimiser has changed: it was started with " + changes)
	}
	if err := variables.Assign(c.tensors); err != nil {
		return err
	}
	if s.Scope != nil {
		s.Scope.SetRandomState(c.Random)
	}
	return nil
}

func ofModel(tensors map[string]*kiln.Tensor) map[string]*kiln.Tensor {
	tensors = maps.Clone(tensors)
	maps.DeleteFunc(tensors, func(name string, _ *kiln.Tensor) bool { return !strings.HasPrefix(name, modelPrefix) })
	return tensors
}

func typesOf(tensors map[string]*kiln.Tensor) map[string]string {
	types := map[string]string{}
	for name, t := range tensors {
		types[name] = fmt.Sprintf("%v%v", t.DType(), t.Shape())
	}
	return types
}

// differences names the first few entries that have changed, or returns "".
func differences(then, now map[string]string) string {
	const most = 4
	var changes []string
	names := slices.AppendSeq(slices.Collect(maps.Keys(then)), maps.Keys(now))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		before, had := then[name]
		switch after, has := now[name]; {
		case !had:
			changes = append(changes, fmt.Sprintf("%s absent, not %s", name, after))
		case !has:
			changes = append(changes, fmt.Sprintf("%s %s, which is now absent", name, before))
		case before != after:
			changes = append(changes, fmt.Sprintf("%s %s, not %s", name, before, after))
		}
	}
	if len(changes) > most {
		changes = append(changes[:most], fmt.Sprintf("and %d more", len(changes)-most))
	}
	return strings.Join(changes, "; ")
}

// Load sets a model's variables from a checkpoint, such as that of a run's best step.
func Load(path string, model any) error {
	c, err := readCheckpoint(path)
	if err != nil {
		return err
	}
	if err := (State{Model: model}).variables().Assign(ofModel(c.tensors)); err != nil {
		return fmt.Errorf("%s does not fit the model: %w", path, err)
	}
	return nil
}
