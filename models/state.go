package models

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/tensorio"
)

// The metadata of a state's file.
const (
	modelChecksum = "kiln_model_crc32c"
	stateChecksum = "kiln_state_crc32c"
)

// SaveState writes a state of this model to a safetensors file, atomically. It reads all the weights,
// to record a checksum of them.
func (m *LanguageModel) SaveState(path string, state nn.State) error {
	var metadata map[string]string
	if err := kiln.Try(func() {
		state.Check("LanguageModel.SaveState", m.ZeroState(batchOf("LanguageModel.SaveState", state)))
		metadata = map[string]string{modelChecksum: m.checksum(), stateChecksum: checksum(nil, state)}
	}); err != nil {
		return err
	}
	return tensorio.WriteSafetensors(path, tensorio.Safetensors{Tensors: state, Metadata: metadata})
}

// LoadState reads what [LanguageModel.SaveState] wrote. It refuses a file that is damaged, and one from
// a model whose config or weights differ from this one's in any way.
func (m *LanguageModel) LoadState(path string) (nn.State, error) {
	file, err := tensorio.ReadSafetensors(path)
	if err != nil {
		return nil, err
	}
	state := nn.State(file.Tensors)
	switch {
	case file.Metadata[stateChecksum] == "":
		return nil, fmt.Errorf("%s is not a saved state", path)
	case file.Metadata[stateChecksum] != checksum(nil, state):
		return nil, fmt.Errorf("%s is damaged: its tensors do not match its checksum", path)
	}
	var own string
	if err := kiln.Try(func() {
		state.Check("LanguageModel.LoadState", m.ZeroState(batchOf("LanguageModel.LoadState", state)))
		own = m.checksum()
	}); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if file.Metadata[modelChecksum] != own {
		return nil, fmt.Errorf("%s is the state of another model, whose config or weights differ", path)
	}
	return state, nil
}

// batchOf returns how many sequences a state claims to be of.
func batchOf(op string, state nn.State) int {
	for _, name := range slices.Sorted(maps.Keys(state)) {
		if t := state[name]; t != nil && t.Rank() > 0 {
			return t.Dim(0)
		}
	}
	panic(kiln.Errorf(op, "the state is empty"))
}

func (m *LanguageModel) checksum() string {
	config, err := json.Marshal(m.config)
	if err != nil {
		panic(kiln.Errorf("LanguageModel", "%v", err))
	}
	return checksum(config, nn.Variables(m).Values())
}

func checksum(prefix []byte, tensors map[string]*kiln.Tensor) string {
	table := crc32.MakeTable(crc32.Castagnoli)
	sum := crc32.Checksum(prefix, table)
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		t := tensors[name]
		sum = crc32.Update(sum, table, fmt.Append(nil, name, t.DType(), t.Shape()))
		sum = crc32.Update(sum, table, t.Bytes())
	}
	return fmt.Sprintf("%08x", sum)
}
