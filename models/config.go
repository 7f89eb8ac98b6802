package models

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln/ssm"
)

// MambaConfig describes a [Mamba] model. Start from [DefaultMambaConfig].
type MambaConfig struct {
	Layers        int  // n_layer
	VocabSize     int  // vocab_size
	VocabMultiple int  // pad_vocab_size_multiple: the embedding has VocabSize rows, rounded up to this
	TieEmbeddings bool // tie_embeddings: whether the output head is the embedding
	Mixer         ssm.Mamba2Config
}

// DefaultMambaConfig returns the official defaults for a Mamba-2 model of the given size.
func DefaultMambaConfig(width, layers, vocabSize int) MambaConfig {
	return MambaConfig{
		Layers: layers, VocabSize: vocabSize, VocabMultiple: 8, TieEmbeddings: true,
		Mixer: ssm.DefaultMamba2Config(width),
	}
}

const maxLayers = 1 << 12

// Validate reports why no model can be built from c.
func (c MambaConfig) Validate() error {
	switch {
	case c.Layers < 1 || c.Layers > maxLayers:
		return fmt.Errorf("n_layer is %d, but must be between 1 and %d", c.Layers, maxLayers)
	case c.VocabSize < 1 || c.VocabSize > math.MaxInt32:
		return fmt.Errorf("vocab_size is %d, but must be between 1 and %d", c.VocabSize, math.MaxInt32)
	case c.VocabMultiple < 1 || c.VocabMultiple > math.MaxInt32:
		return fmt.Errorf("pad_vocab_size_multiple is %d, but must be between 1 and %d", c.VocabMultiple, math.MaxInt32)
	}
	return c.Mixer.Validate()
}

func (c MambaConfig) paddedVocab() int {
	return (c.VocabSize + c.VocabMultiple - 1) / c.VocabMultiple * c.VocabMultiple
}

// A schema maps each key of a JSON object to what is done with it: a pointer receives its value, and
// a nested schema its keys; other keys are [only] or [ignored].
type schema map[string]any

// only is the one value of an option that is implemented, as encoding/json would decode it.
type only struct{ value any }

// ignored marks an option that does not change what a model computes.
type ignored struct{}

func (c *MambaConfig) schema() schema {
	m := &c.Mixer
	return schema{
		"d_model":                 &m.Width,
		"n_layer":                 &c.Layers,
		"vocab_size":              &c.VocabSize,
		"pad_vocab_size_multiple": &c.VocabMultiple,
		"tie_embeddings":          &c.TieEmbeddings,
		"d_intermediate":          only{0.0},
		"attn_layer_idx":          only{[]any{}},
		"rms_norm":                only{true},
		"attn_cfg":                ignored{},
		"fused_add_norm":          ignored{},
		"residual_in_fp32":        ignored{},
		"ssm_cfg": schema{
			"layer":            only{"Mamba2"},
			"expand":           &m.Expand,
			"headdim":          &m.HeadWidth,
			"d_state":          &m.StateSize,
			"ngroups":          &m.Groups,
			"d_conv":           &m.ConvWidth,
			"bias":             &m.Bias,
			"conv_bias":        &m.ConvBias,
			"dt_limit":         (*interval)(&m.DtLimit),
			"dt_min":           &m.DtRange[0],
			"dt_max":           &m.DtRange[1],
			"dt_init_floor":    &m.DtFloor,
			"A_init_range":     (*interval)(&m.ARange),
			"rmsnorm":          only{true},
			"norm_before_gate": only{false},
			"D_has_hdim":       only{false},
			"d_ssm":            only{nil},
			"conv_init":        ignored{},
			"chunk_size":       ignored{},
			"use_mem_eff_path": ignored{},
		},
	}
}

// ParseMambaConfig reads an official config.json. An option that Kiln does not know or implement is
// an error, since ignoring it could change the model's results.
func ParseMambaConfig(text []byte) (MambaConfig, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return MambaConfig{}, err
	}
	text = pythonInfinity.ReplaceAll(text, []byte("${1}"+infinity))

	var kind struct {
		Width any `json:"d_model"`
		Mixer struct {
			Layer any `json:"layer"`
		} `json:"ssm_cfg"`
	}
	var syntax *json.SyntaxError
	if err := json.Unmarshal(text, &kind); errors.As(err, &syntax) {
		return MambaConfig{}, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	switch {
	case kind.Width == nil:
		return MambaConfig{}, errors.New("d_model is missing: this is not a Mamba config in the official layout")
	case kind.Mixer.Layer == nil:
		return MambaConfig{}, errors.New("ssm_cfg.layer is missing, which means Mamba-1; only Mamba2 is supported")
	case kind.Mixer.Layer != "Mamba2":
		return MambaConfig{}, fmt.Errorf("ssm_cfg.layer is %v; only Mamba2 is supported", kind.Mixer.Layer)
	}

	c := DefaultMambaConfig(0, 64, 50277)
	if problems := c.schema().read("", text); len(problems) > 0 {
		return MambaConfig{}, errors.New(strings.Join(problems, "; "))
	}
	return c, c.Validate()
}

func (s schema) read(prefix string, text []byte) (problems []string) {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(text, &object); err != nil {
		return []string{err.Error()}
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		raw := object[key]
		given := fmt.Sprintf("%s%s = %s", prefix, key, bytes.Join(bytes.Fields(raw), []byte(" ")))
		switch target := s[key].(type) {
		case nil:
			problems = append(problems, fmt.Sprintf("%q is not a known option", prefix+key))
		case ignored:
		case schema:
			problems = append(problems, target.read(prefix+key+".", raw)...)
		case only:
			var value any
			if json.Unmarshal(raw, &value) != nil || !reflect.DeepEqual(value, target.value) {
				problems = append(problems, given+" is not supported")
			}
		default:
			if string(raw) == "null" || json.Unmarshal(raw, target) != nil {
				problems = append(problems, fmt.Sprintf("%s is not a valid %s", given, reflect.TypeOf(target).Elem().Name()))
			}
		}
	}
	return problems
}

// MarshalJSON returns the config as an official config.json.
func (c MambaConfig) MarshalJSON() ([]byte, error) {
	return json.MarshalIndent(c.schema().object(), "", "  ")
}

// UnmarshalJSON reads what [MambaConfig.MarshalJSON] writes.
func (c *MambaConfig) UnmarshalJSON(text []byte) (err error) {
	*c, err = ParseMambaConfig(text)
	return err
}

func (s schema) object() map[string]any {
	object := map[string]any{}
	for key, target := range s {
		switch target := target.(type) {
		case ignored:
		case schema:
			object[key] = target.object()
		case only:
			object[key] = target.value
		default:
			object[key] = target
		}
	}
	return object
}

// JSON has no infinity. This valid number overflows to it, here as in Python.
const infinity = "1e999"

// pythonInfinity matches the two ways in which Python's libraries write infinity as a value.
var pythonInfinity = regexp.MustCompile(`([:,\[]\s*)(?:Infinity|\{\s*"__float__"\s*:\s*"Infinity"\s*\})`)

// An interval is a pair of numbers that may be infinite.
type interval [2]float64

func (r *interval) UnmarshalJSON(text []byte) error {
	var ends []json.Number
	if err := json.Unmarshal(text, &ends); err != nil {
		return err
	}
	if len(ends) != len(r) {
		return errors.New("an interval has two ends")
	}
	for i, end := range ends {
		var err error
		if r[i], err = end.Float64(); err != nil && !errors.Is(err, strconv.ErrRange) {
			return err
		}
	}
	return nil
}

func (r *interval) MarshalJSON() ([]byte, error) {
	if math.IsInf(r[1], 1) {
		return json.Marshal([]any{r[0], json.Number(infinity)})
	}
	return json.Marshal(r[:])
}
