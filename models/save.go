package models

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/hub"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/tensorio"
)

// Save writes the model to a folder, creating it if need be, in the layout of its config and with the
// tokenizer and generation_config.json that it was loaded with. Each file is replaced atomically, so the
// folder may be the one that the model came from, unless that is in the hub's cache. Adapters are merged
// into the saved weights.
func (m *LanguageModel) Save(dir string) error {
	return saveFolder(dir, m.config, m, storageOf(m.config), m.text)
}

func saveFolder(dir string, c json.Marshaler, m any, storage Storage, text textFiles) error {
	if nn.IsQuantized(m) {
		return errors.New("a quantised model cannot be saved, since its architecture's checkpoints have no int8 weights; save it before quantising")
	}
	if err := hub.CheckWritable(dir); err != nil {
		return err
	}
	weights := tensorio.Safetensors{Metadata: map[string]string{"format": "pt"}}
	if err := kiln.Try(func() { weights.Tensors = storage.stored(nn.MergedValues(m)) }); err != nil {
		return err
	}
	config, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := tensorio.WriteSafetensors(filepath.Join(dir, WeightsFile), weights); err != nil {
		return err
	}
	for name, data := range text.with(ConfigFile, append(config, '\n')) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := atomicwriter.WriteFile(path, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}
