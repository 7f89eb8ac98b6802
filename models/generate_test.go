package models_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
)

func generateWith(model *models.LanguageModel, seed uint64, prompt []int32, o models.GenerateOptions) (tokens []int32, err error) {
	for token, err := range model.Generate(context.Background(), kiln.NewScope(seed), prompt, o) {
		if err != nil {
			return tokens, err
		}
		tokens = append(tokens, token)
	}
	return tokens, nil
}

// generateAll returns what a batch adds to each prompt, without stop tokens, and how many of those there were.
func generateAll(t *testing.T, model *models.LanguageModel, prompts [][]int32, o models.GenerateOptions) (texts [][]int32, stops int) {
	t.Helper()
	texts = make([][]int32, len(prompts))
	for token, err := range model.GenerateBatch(t.Context(), kiln.NewScope(0), prompts, o) {
		if golden.Must(t, err); token.Stop {
			stops++
		} else {
			texts[token.Prompt] = append(texts[token.Prompt], token.ID)
		}
	}
	return texts, stops
}

// ramp returns a prompt that fits every test model's vocabulary.
func ramp(length, step int) []int32 {
	prompt := make([]int32, length)
	for i := range prompt {
		prompt[i] = int32((step + i*step + i*i/3) % 13)
	}
	return prompt
}

func TestABatchGivesEachPromptItsOwnText(t *testing.T) {
	tensortest.EachCase(t, []string{"grouped", "gpt2", "llama"}, func(t *testing.T, d *kiln.Device, name string) {
		if tensortest.Scaled(d, false, true) {
			t.Skip("other tests cover this device's kernels")
		}
		model, _ := load(t, name)
		golden.Must(t, nn.To(model, d))
		prompts := [][]int32{ramp(1, 1), ramp(23, 2), ramp(7, 3), ramp(20, 4), ramp(2, 5)}
		// The transformers' contexts fill up, at a different time in each row.
		o := models.GenerateOptions{MaxTokens: 22, RepetitionPenalty: 1.5, Stop: []int32{}}
		whole, _ := generateAll(t, model, prompts, o)
		o.Stop = whole[2][3:4]
		got, stops := generateAll(t, model, prompts, o)
		for i, prompt := range prompts {
			want := whole[i]
			if end := slices.Index(want, o.Stop[0]); end >= 0 {
				want, stops = want[:end], stops-1
			}
			alone, err := generateWith(model, 0, prompt, o)
			if err != nil || len(whole[i]) != o.MaxTokens || !slices.Equal(got[i], want) || !slices.Equal(alone, want) {
				t.Errorf("prompt %d got %v in a batch and %v (%v) alone, want %v up to %v", i, got[i], alone, err, whole[i], o.Stop)
			}
		}
		if stops != 0 {
			t.Errorf("%d stop tokens too many", stops)
		}
	})
}

func TestManyPromptsTakeSeveralBatches(t *testing.T) {
	model, _ := load(t, "grouped")
	o := models.GenerateOptions{MaxTokens: 3}
	texts, _ := generateAll(t, model, slices.Repeat([][]int32{ramp(2, 1), ramp(3, 2), ramp(4, 3)}, 11), o)
	for i, text := range texts {
		if len(text) != 3 || !slices.Equal(text, texts[i%3]) {
			t.Errorf("prompt %d got %v, want %v", i, text, texts[i%3])
		}
	}
	if none, _ := generateAll(t, model, nil, o); len(none) != 0 {
		t.Errorf("no prompts got %v", none)
	}
}

func TestAWarmModelPlansNothing(t *testing.T) {
	model, _ := load(t, "hybrid")
	request := func(length int) {
		x := float64(length)
		_, err := generateWith(model, uint64(length), ramp(length, 1), models.GenerateOptions{
			MaxTokens: 2, Temperature: 1 / x, TopK: length, TopP: 1 / (1 + x), RepetitionPenalty: 1 + x,
		})
		golden.Must(t, err)
	}
	for _, length := range []int{8, 12, 16, 24, 32} {
		request(length)
	}
	before := kiln.ReadStats()
	for length := 1; length <= 32; length++ {
		request(length)
	}
	if after := kiln.ReadStats(); after.Plans != before.Plans {
		t.Errorf("32 more requests made %d plans", after.Plans-before.Plans)
	}
}

func TestCachesGrowWithTheText(t *testing.T) {
	config := models.DefaultLlamaConfig(16, 1, 2, 13)
	config.Context, config.InitDeviation = 1<<20, 0.5
	s := kiln.NewScope(0)
	model, prompt := models.New(s, config), ramp(505, 1)
	kiln.ResetPeak()
	before := kiln.ReadStats().LiveBytes
	for token, err := range model.Generate(t.Context(), s, slices.Clone(prompt), models.GenerateOptions{}) {
		if golden.Must(t, err); len(prompt) == 520 {
			break
		}
		prompt = append(prompt, token)
	}
	if used := kiln.ReadStats().PeakBytes - before; used > 16<<20 {
		t.Errorf("520 tokens took %d bytes; a cache of the whole context has %d", used, 128<<20)
	}
	logits, _ := model.Forward(s, row(prompt[:519]...), nil, nn.Layout{})
	if want := kiln.Values[int32](logits.ArgMax(2))[504:]; !slices.Equal(prompt[505:], want) {
		t.Errorf("generated %v, want %v", prompt[505:], want)
	}
}

func TestGenerationFollowsChangesToTheModel(t *testing.T) {
	model, _ := load(t, "llama")
	s, prompt := kiln.NewScope(0), ramp(5, 2)
	var adapters nn.ParamList
	for i, change := range []func(){
		func() {},
		func() { adapters = nn.AddLoRA(s, model, nn.LoRAConfig{Rank: 2}) },
		func() { randomize(s, adapters) },
		func() { nn.Quantize(model) },
	} {
		change()
		got, err := generate(model, 0, prompt, 6, 0)
		golden.Must(t, err)
		logits, _ := model.Forward(s, row(slices.Concat(prompt, got[:5])...), nil, nn.Layout{})
		if want := kiln.Values[int32](logits.ArgMax(2))[4:]; !slices.Equal(got, want) {
			t.Errorf("after change %d the model generated %v, want %v", i, got, want)
		}
	}
}

func randomize(s *kiln.Scope, params nn.ParamList) {
	for _, p := range params {
		s.Set(p.Var, s.Normal(kiln.F32, p.Var.Shape()...).Mul(0.2))
	}
}

func TestOpenIteratorsShareNothing(t *testing.T) {
	model, expected := load(t, "grouped")
	greedy := kiln.Values[int32](expected["greedy"])
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var streams []func() (int32, error, bool)
	for i := range 2 {
		next, stop := iter.Pull2(model.Generate(ctx, kiln.NewScope(0), greedy[:5+i], models.GenerateOptions{}))
		defer stop()
		streams = append(streams, next)
	}
	for turn := range 6 {
		if got, err, _ := streams[turn%2](); err != nil || got != greedy[5+turn%2+turn/2] {
			t.Errorf("turn %d gave %d (%v) of %v", turn, got, err, greedy)
		}
	}
	cancel()
	if _, err, _ := streams[0](); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled generation gave the error %v", err)
	}
	if _, _, more := streams[0](); more {
		t.Error("a generation went on after its error")
	}
}

func TestGenerateRefusesBadOptions(t *testing.T) {
	model, _ := load(t, "grouped")
	for want, o := range map[string]models.GenerateOptions{
		"penalty is -1":            {RepetitionPenalty: -1},
		"temperature is NaN":       {Temperature: math.NaN()},
		"top-k is -2":              {TopK: -2},
		"top-p is 1.5":             {TopP: 1.5},
		"limit on tokens is -1":    {MaxTokens: -1},
		"stop tokens, token id 29": {Stop: []int32{29}},
	} {
		_, err := generateWith(model, 0, []int32{1}, o)
		golden.Fails(t, err, want)
	}
	for _, err := range model.GenerateBatch(t.Context(), kiln.NewScope(0), [][]int32{{1}, {}}, models.GenerateOptions{}) {
		golden.Fails(t, err, "prompt 1: the prompt is empty")
	}
}

func TestAdaptersAreSavedMergedAndInt8IsRefused(t *testing.T) {
	for _, name := range []string{"gpt2", "llama", "mamba1", "mamba3", "hybrid"} {
		model, _ := load(t, name)
		s, tokens, dir := kiln.NewScope(0), row(ramp(6, 1)...), t.TempDir()
		logits := func(m *models.LanguageModel) *kiln.Tensor {
			logits, _ := m.Forward(s, tokens, nil, nn.Layout{})
			return logits
		}
		randomize(s, nn.AddLoRA(s, model, nn.LoRAConfig{Rank: 2}))
		golden.Must(t, model.Save(dir))
		saved, err := models.Load(t.Context(), dir, models.LoadOptions{})
		golden.Must(t, err)
		tensortest.Close(t, name+" merged", logits(saved), logits(model), 1e-4)

		nn.Quantize(saved)
		tensortest.Close(t, name+" in int8", logits(saved), logits(model), 0.05)
		golden.Fails(t, saved.Save(dir), "quantised model cannot be saved")
	}
}

// Continue two prompts at once, each until the token 20 or for five tokens.
func ExampleLanguageModel_GenerateBatch() {
	ctx := context.Background()
	model, err := models.Load(ctx, "testdata/grouped", models.LoadOptions{})
	if err != nil {
		panic(err)
	}
	texts := [][]int32{{3, 1, 4}, {3, 1, 4, 4, 27}}
	for token, err := range model.GenerateBatch(ctx, kiln.NewScope(0), texts, models.GenerateOptions{MaxTokens: 5, Stop: []int32{20}}) {
		if err != nil {
			panic(err)
		}
		fmt.Printf("%+v\n", token)
	}
	// Output:
	// {Prompt:0 ID:4 Stop:false}
	// {Prompt:1 ID:2 Stop:false}
	// {Prompt:0 ID:27 Stop:false}
	// {Prompt:1 ID:20 Stop:true}
	// {Prompt:0 ID:2 Stop:false}
	// {Prompt:0 ID:20 Stop:true}
}

func TestEvaluateSizesItsCachesByTheText(t *testing.T) {
	config := models.DefaultLlamaConfig(16, 1, 2, 13)
	config.Context = 1 << 20
	s := kiln.NewScope(0)
	model, text := models.New(s, config), ramp(1100, 1)
	kiln.ResetPeak()
	before := kiln.ReadStats().LiveBytes
	loss, predicted, err := model.Evaluate(s, func(yield func([]int32, error) bool) { _ = yield(text[:1050], nil) && yield(text[1050:], nil) })
	golden.Must(t, err)
	if used := kiln.ReadStats().PeakBytes - before; used > 16<<20 || predicted != 1099 {
		t.Errorf("%d tokens took %d bytes; a cache of the whole context has %d", predicted, used, 128<<20)
	}
	tensortest.Close(t, "the loss", kiln.Scalar(kiln.F32, loss), model.Loss(s, row(text...)), 1e-5)
}
