package models_test

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/models"
)

// configWith returns a config.json with more keys for the model and for its mixer.
func configWith(model, mixer string) string {
	return fmt.Sprintf("{\n\"d_model\": 768, \"n_layer\": 24, \"vocab_size\": 50277%s,\n\"ssm_cfg\": {\"layer\": \"Mamba2\"%s}\n}\n", model, mixer)
}

func parse(t *testing.T, text string) models.MambaConfig {
	t.Helper()
	config, err := models.ParseMambaConfig([]byte(text))
	golden.Must(t, err)
	return config
}

func TestConfigIsReadHoweverItWasSaved(t *testing.T) {
	text := configWith(`, "d_intermediate": 0, "attn_layer_idx": [], "attn_cfg": {}, "rms_norm": true,
		"residual_in_fp32": true, "fused_add_norm": true, "pad_vocab_size_multiple": 16, "tie_embeddings": true`, `, "chunk_size": 256`)
	want := models.DefaultMambaConfig(768, 24, 50277)
	want.VocabMultiple = 16
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	golden.Must(t, err)
	for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), utf16} {
		if got := parse(t, saved); got != want {
			t.Errorf("%q gave %+v", saved, got)
		}
	}
}

func TestConfigMayHoldInfinity(t *testing.T) {
	for _, infinity := range []string{"Infinity", `{"__float__": "Infinity"}`, "{\n  \"__float__\":\"Infinity\"\n}"} {
		config := parse(t, configWith("", `, "dt_limit": [0.5, `+infinity+"]"))
		if want := [2]float64{0.5, math.Inf(1)}; config.Mixer.DtLimit != want {
			t.Errorf("%s gave %v", infinity, config.Mixer.DtLimit)
		}
		saved, err := json.Marshal(config)
		golden.Must(t, err)
		var reread models.MambaConfig
		if golden.Must(t, json.Unmarshal(saved, &reread)); reread != config {
			t.Errorf("%s gave %+v", saved, reread)
		}
	}
}

func TestConfigThatCannotBeHonouredIsRefused(t *testing.T) {
	for _, c := range []struct{ text, phrase string }{
		{configWith(`, "d_intermediate": 1536`, ""), "d_intermediate = 1536 is not supported"},
		{configWith(`, "attn_layer_idx": [3]`, ""), "attn_layer_idx = [3] is not supported"},
		{configWith(`, "rms_norm": false`, `, "norm_before_gate": true`), "rms_norm = false is not supported; ssm_cfg.norm_before_gate = true"},
		{configWith("", `, "rope": true`), `"ssm_cfg.rope" is not a known option`},
		{configWith("", `, "d_state": "64"`), `ssm_cfg.d_state = "64" is not a valid int`},
		{configWith("", `, "d_state": null`), "ssm_cfg.d_state = null"},
		{configWith("", `, "dt_limit": [0]`), "ssm_cfg.dt_limit = [0]"},
		{configWith("", `, "headdim": 0`), "headdim is 0"},
		{configWith("", `,`), "line 3"},
		{`{"d_model": 768, "ssm_cfg": {}}`, "Mamba-1"},
		{`{"d_model": 768, "ssm_cfg": {"layer": "Mamba3"}}`, "Mamba3"},
		{`{"model_type": "mamba2", "hidden_size": 768}`, "official layout"},
		{"", "unexpected end"},
	} {
		_, err := models.ParseMambaConfig([]byte(c.text))
		golden.Fails(t, err, c.phrase)
	}
}
