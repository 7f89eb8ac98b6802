package models_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/hub"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/tensorio"
)

const tinyBERT = "testdata/bert"

// embeddedTexts are those of scripts/encoder_vectors.py.
var embeddedTexts = []string{"The cat sat on the mat.", "", "dogs", strings.Repeat("a very ", 20) + "far dog", "zebra ran"}

func ExampleEmbedder() {
	ctx := context.Background()
	embedder, err := models.LoadEmbedder(ctx, "testdata/bert", models.LoadOptions{}) // or "sentence-transformers/all-MiniLM-L6-v2"
	if err != nil {
		panic(err)
	}
	vectors, err := embedder.Embed(ctx, "The cat sat.", "A dog ran very far.")
	fmt.Println(len(vectors), len(vectors[0]), err)
	// Output: 2 12 <nil>
}

func expectedOf(t *testing.T, folder string) golden.Vectors {
	return golden.Read(t, filepath.Join(folder, "expected.safetensors"))
}

// edited copies a folder and changes its files. An edit is a file's name, a text in it and what replaces
// that. Without a text the whole file is replaced, or else removed.
func edited(t *testing.T, folder string, edits ...[3]string) string {
	dir := t.TempDir()
	golden.Must(t, os.CopyFS(dir, os.DirFS(folder)))
	for _, edit := range edits {
		path, text := filepath.Join(dir, edit[0]), edit[2]
		if edit[1] != "" {
			old, err := os.ReadFile(path)
			if err != nil || !strings.Contains(string(old), edit[1]) {
				t.Fatalf("cannot make the edit %q: %v", edit, err)
			}
			text = strings.Replace(string(old), edit[1], text, 1)
		}
		if text == "" {
			golden.Must(t, os.Remove(path))
		} else {
			golden.Must(t, os.WriteFile(path, []byte(text), 0o644))
		}
	}
	return dir
}

// withTensorNames copies a folder and stores each tensor under any number of new names.
func withTensorNames(t *testing.T, folder string, rename func(string) []string) string {
	dir, tensors := edited(t, folder), golden.Vectors{}
	for name, tensor := range golden.Read(t, filepath.Join(folder, models.WeightsFile)) {
		for _, name := range rename(name) {
			tensors[name] = tensor
		}
	}
	golden.Must(t, tensorio.WriteSafetensors(filepath.Join(dir, models.WeightsFile), tensorio.Safetensors{Tensors: tensors}))
	return dir
}

// gradientsMatch compares all gradients as one vector, since some are zero but for rounding.
func gradientsMatch(t *testing.T, params nn.ParamList, grads []*kiln.Tensor, want golden.Vectors, tolerance float64) {
	t.Helper()
	tensortest.Eval(grads...)
	var gots, wants []float64
	for i, p := range params {
		gots, wants = append(gots, tensortest.Values(grads[i])...), append(wants, tensortest.Values(want["grad."+p.Name])...)
	}
	if len(params) != len(want.Under("grad.")) {
		t.Errorf("there are %d parameters, want %d", len(params), len(want.Under("grad.")))
	}
	tensortest.Close(t, "the gradients", kiln.FromSlice(gots, len(gots)), kiln.FromSlice(wants, len(wants)), tolerance)
}

func TestBERTMatchesTransformers(t *testing.T) {
	want := expectedOf(t, tinyBERT)
	golden.EachPrecision(t, func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		m, err := models.LoadBERT(t.Context(), tinyBERT, models.LoadOptions{DType: dtype, Device: d})
		golden.Must(t, err)
		var features, pooled *kiln.Tensor
		_, grads := kiln.NewScope(0).Grad(nn.Params(m).Vars(), func(s *kiln.Scope) *kiln.Tensor {
			features = m.Forward(s, want["tokens"], want["types"], nn.Layout{Mask: want["mask"]})
			pooled = m.Pool(s, features)
			return features.Sin().Sum().Add(pooled.Sum())
		})
		tensortest.Eval(append(grads, features, pooled)...)
		tensortest.Close(t, "the features", features, want["features"], tolerance)
		tensortest.Close(t, "the summary", pooled, want["pooled"], tolerance)
		gradientsMatch(t, nn.Params(m), grads, want, tolerance)
	})
}

func TestBERTKeepsPackedAndPaddedSequencesApart(t *testing.T) {
	m, err := models.LoadBERT(t.Context(), tinyBERT, models.LoadOptions{})
	golden.Must(t, err)
	want, s := expectedOf(t, tinyBERT), kiln.NewScope(0)
	// The three rows, from the last to the first, make one that is longer than the model has positions.
	joined := func(name string) *kiln.Tensor { return want[name].Flip(0).Reshape(1, 27, -1) }
	layout := nn.Layout{Mask: joined("mask").Squeeze(2), Starts: kiln.Arange(kiln.I32, 27).Mod(9).Equal(0).ExpandDims(0)}
	tokens := joined("tokens").Squeeze(2)
	tensortest.Close(t, "the features", m.Forward(s, tokens, joined("types").Squeeze(2), layout), joined("features"), 2e-5)

	golden.Fails(t, kiln.Try(func() { m.Forward(s, tokens, nil, nn.Layout{}) }), "BERT.Forward", "[1 27]", "16 positions")
	golden.Fails(t, kiln.Try(func() { m.Forward(s, tokens, want["types"], layout) }), "types", "[3 9]", "[1 27]")
	if dropped := m.Forward(s.WithTraining(true), tokens, joined("types").Squeeze(2), layout); dropped.Sub(joined("features")).Abs().Max().Item() < 0.01 {
		t.Error("training drops nothing")
	}
}

func TestBERTReadsOldCheckpoints(t *testing.T) {
	dir := withTensorNames(t, tinyBERT, func(name string) []string {
		switch name {
		case "pooler.dense.weight":
			return []string{"cls.predictions.transform.dense.weight"}
		case "pooler.dense.bias":
			return []string{"bert.embeddings.position_ids"}
		}
		return []string{"bert." + strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta").Replace(name)}
	})
	m, err := models.LoadBERT(t.Context(), dir, models.LoadOptions{})
	golden.Must(t, err)
	want, s := expectedOf(t, tinyBERT), kiln.NewScope(0)
	features := m.Forward(s, want["tokens"], want["types"], nn.Layout{Mask: want["mask"]})
	tensortest.Close(t, "the features", features, want["features"], 2e-5)
	golden.Fails(t, kiln.Try(func() { m.Pool(s, features) }), "no pooler")
}

func embeddingsBy(t *testing.T, dir string, o models.LoadOptions, texts ...string) *kiln.Tensor {
	t.Helper()
	e, err := models.LoadEmbedder(t.Context(), dir, o)
	golden.Must(t, err)
	vectors, err := e.Embed(t.Context(), texts...)
	golden.Must(t, err)
	return kiln.FromSlice(slices.Concat(vectors...), len(texts), e.Width())
}

func TestEmbedderFollowsItsFiles(t *testing.T) {
	const pooling = "1_Pooling/config.json"
	want := expectedOf(t, tinyBERT).Under("pooling.")
	unnormalised := [3]string{"modules.json", "", `[{"type": "sentence_transformers.base.modules.transformer.Transformer", "path": ""},
		{"type": "sentence_transformers.sentence_transformer.modules.pooling.Pooling", "path": "1_Pooling"}]`}
	check := func(want *kiln.Tensor, edits ...[3]string) {
		t.Helper()
		dir := edited(t, tinyBERT, edits...)
		tensortest.Close(t, fmt.Sprint(edits), embeddingsBy(t, dir, models.LoadOptions{}, embeddedTexts...), want, 2e-5)
	}
	check(want["mean"].Normalize(1))
	check(kiln.Concat(1, want["cls"], want["max"]).Normalize(1), [3]string{pooling, "", `{"pooling_mode_max_tokens": true, "pooling_mode_cls_token": true}`})
	check(want["weightedmean"], unnormalised, [3]string{pooling, "", `{"pooling_mode": "weightedmean", "embedding_dimension": 12}`})
	check(kiln.Concat(1, want["lasttoken"], want["mean_sqrt_len_tokens"]), unnormalised, [3]string{pooling, "", `{"pooling_mode": ["lasttoken", "mean_sqrt_len_tokens"]}`})
	check(want["mean"], [3]string{"modules.json"}, [3]string{"tokenizer_config.json", "", `{"model_max_length": 12}`})

	prompted := edited(t, tinyBERT, [3]string{"config_sentence_transformers.json", "", `{"prompts": {"q": "zebra "}, "default_prompt_name": "q", "truncate_dim": 5}`})
	tensortest.Close(t, "with a prompt", embeddingsBy(t, prompted, models.LoadOptions{}, "ran"), want["mean"].Normalize(1).Slice(0, 4, 5).Slice(1, 0, 5), 2e-5)
}

func TestEmbedderRunsOnEachDeviceAndIn16Bits(t *testing.T) {
	want := expectedOf(t, tinyBERT)["pooling.mean"].Normalize(1)
	tensortest.EachCase(t, []kiln.DType{kiln.F32, kiln.BF16}, func(t *testing.T, d *kiln.Device, dtype kiln.DType) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		got := embeddingsBy(t, tinyBERT, models.LoadOptions{DType: dtype, Device: d}, embeddedTexts...)
		tensortest.Close(t, "the vectors", got, want, map[kiln.DType]float64{kiln.F32: 2e-5, kiln.BF16: 0.03}[dtype])
	})
}

func TestEmbedderRefusesWhatItWouldGetWrong(t *testing.T) {
	for phrase, edit := range map[string][3]string{
		"position_embedding_type":  {"config.json", "{", `{"position_embedding_type": "relative_key",`},
		"is_decoder":               {"config.json", `"is_decoder": false`, `"is_decoder": true`},
		`hidden_act = "mish"`:      {"config.json", `"gelu"`, `"mish"`},
		"among 5 heads":            {"config.json", `"num_attention_heads": 3`, `"num_attention_heads": 5`},
		`model_type "roberta"`:     {"config.json", `"bert"`, `"roberta"`},
		"missing encoder.layer.2":  {"config.json", `"num_hidden_layers": 2`, `"num_hidden_layers": 3`},
		"no tokenizer.json":        {"tokenizer.json"},
		"tokenizer has 17 ids":     {"tokenizer.json", `"[PAD]": 0`, `"[PAD]": 16`},
		"Pooling, Dense":           {"modules.json", "models.Normalize", "models.Dense"},
		"Pooling below it":         {"modules.json", `"1_Pooling"`, `"../1_Pooling"`},
		"1_Pooling":                {"1_Pooling/config.json"},
		`pooling_mode = "median"`:  {"1_Pooling/config.json", "", `{"pooling_mode": "median"}`},
		"max_seq_length is 1,":     {"sentence_bert_config.json", "12", "1"},
		`"q" is not among the pro`: {"config_sentence_transformers.json", "", `{"default_prompt_name": "q"}`},
	} {
		_, err := models.LoadEmbedder(t.Context(), edited(t, tinyBERT, edit), models.LoadOptions{})
		golden.Fails(t, err, phrase)
	}
}

func TestSavedEmbedderKeepsItsFiles(t *testing.T) {
	e, err := models.LoadEmbedder(t.Context(), edited(t, tinyBERT, [3]string{"1_Pooling/config.json", "mean_tokens", "cls_token"}), models.LoadOptions{})
	golden.Must(t, err)
	dir := t.TempDir()
	golden.Must(t, e.Model().Save(dir))
	tensortest.Close(t, "the vectors", embeddingsBy(t, dir, models.LoadOptions{}, embeddedTexts...), expectedOf(t, tinyBERT)["pooling.cls"].Normalize(1), 2e-5)
}

func TestEmbedderServesGoroutinesWithFewPlans(t *testing.T) {
	e, err := models.LoadEmbedder(t.Context(), tinyBERT, models.LoadOptions{})
	golden.Must(t, err)
	want, before := kiln.Values[float64](expectedOf(t, tinyBERT)["pooling.mean"].Normalize(1)), kiln.ReadStats().Plans
	var callers sync.WaitGroup
	for count := 0; count < 400; count += 1 + count/16 {
		callers.Go(func() {
			vectors, err := e.Embed(t.Context(), slices.Repeat(embeddedTexts, count)[:count]...)
			if err != nil || len(vectors) != count {
				t.Errorf("%d texts gave %d vectors and the error %v", count, len(vectors), err)
			}
			for i, got := range slices.Concat(vectors...) {
				if gap := float64(got) - want[i%len(want)]; !(gap*gap < 1e-10) {
					t.Errorf("number %d of %d texts is off by %v", i, count, gap)
					return
				}
			}
		})
	}
	callers.Wait()
	if plans := kiln.ReadStats().Plans - before; plans > 24 {
		t.Errorf("it made %d plans", plans)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = e.Embed(ctx, "cat")
	golden.Fails(t, err, "canceled")
}

func TestEmbedderDoesNotGuessAtWhatTheCacheLacks(t *testing.T) {
	client, commit := &hub.Client{Cache: t.TempDir(), Offline: true}, strings.Repeat("a", 40)
	snapshot := filepath.Join(client.Cache, "models--owner--bert", "snapshots", commit)
	golden.Must(t, os.CopyFS(snapshot, os.DirFS(tinyBERT)))
	golden.Must(t, os.Remove(filepath.Join(snapshot, "modules.json")))
	_, err := models.LoadEmbedder(t.Context(), "owner/bert@"+commit, models.LoadOptions{Hub: client})
	golden.Fails(t, err, "modules.json", "not in the cache")
}
