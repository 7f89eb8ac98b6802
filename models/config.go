package models

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln"
)

// A Config describes a language model of some architecture. It marshals to its config.json.
type Config interface {
	json.Marshaler
	// Validate reports why no model can be built.
	Validate() error
	// Build returns a randomly initialised network, if the config is valid.
	Build(s *kiln.Scope) Network
	// Limits returns how many token ids there are, and the most tokens in a sequence, or 0 for any number.
	Limits() (vocabulary, context int)
}

// architectures maps the model_type of a config.json to what reads it. Official Mamba configs have none.
var architectures = map[string]func(text []byte) (Config, error){
	"":       parseMambaConfig,
	"gpt2":   parseGPT2Config,
	"mamba":  parseTransformersMamba1,
	"mamba2": parseTransformersMamba2,
	"llama":  parseLlamaConfig,
}

// ParseConfig reads the config.json of any architecture. An option that Kiln does not know or implement
// is an error, since ignoring it could change the model's results.
func ParseConfig(text []byte) (Config, error) {
	text, object, err := parseObject(text)
	if err != nil {
		return nil, err
	}
	var kind string
	if raw, given := object["model_type"]; given && (json.Unmarshal(raw, &kind) != nil || architectures[kind] == nil) {
		hint := map[string]string{"bert": "; this one is for models.LoadEmbedder", "resnet": "; this one is for models.LoadImageClassifier"}[kind]
		return nil, fmt.Errorf("%s is not supported: a language model is a gpt2, llama, mamba or mamba2, or an official Mamba%s", quoteOption("model_type", raw), hint)
	}
	config, err := architectures[kind](text)
	if err == nil {
		err = config.Validate()
	}
	if err != nil {
		return nil, err
	}
	return config, nil
}

// parseObject takes a JSON object as Python or an editor may have written it, and returns it as
// standard JSON and by its keys.
func parseObject(text []byte) (standard []byte, object map[string]json.RawMessage, err error) {
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, nil, err
	}
	text = pythonInfinity.ReplaceAll(text, []byte("${1}"+infinity))
	err = json.Unmarshal(text, &object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	} else if err != nil || object == nil {
		return nil, nil, errors.New("it is not a JSON object")
	}
	return text, object, nil
}

// marshalValid writes the keys of a config, if that is valid.
func marshalValid(c interface{ Validate() error }, keys schema) ([]byte, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	return keys.MarshalJSON()
}

func checkEpsilon(name string, epsilon float64) error {
	if !(epsilon > 0 && epsilon <= math.MaxFloat32) {
		return fmt.Errorf("%s is %v, but must be positive and finite", name, epsilon)
	}
	return nil
}

// A boundedSize is an option of a config, by its name there.
type boundedSize struct {
	name               string
	value, least, most int
}

// maxWidth bounds the widths of so many layers, well above those of any model. Their norms and biases
// take memory before the checkpoint has shown whether its config tells the truth.
func maxWidth(layers int) int { return 1 << 23 / max(layers, 1) }

func checkSizes(sizes ...boundedSize) error {
	for _, size := range sizes {
		if size.value < size.least || size.value > size.most {
			return fmt.Errorf("%s is %d, but must be between %d and %d", size.name, size.value, size.least, size.most)
		}
	}
	return nil
}
