package docs_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/hub"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/picture"
	"github.com/kiln/kiln/train"
)

func loadChatModel() *models.LanguageModel {
	model, err := models.Load(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", models.LoadOptions{})
	must(err)
	return model
}

func Example_serving() {
	model, err := models.Load(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", models.LoadOptions{})
	must(err)
	http.HandleFunc("/chat", func(w http.ResponseWriter, r *http.Request) {
		messages := []models.Message{{Role: "user", Content: r.FormValue("q")}}
		options := models.GenerateOptions{MaxTokens: 100, Temperature: 0.8, TopP: 0.95}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		for text, err := range model.Chat(r.Context(), kiln.NewScope(rand.Uint64()), messages, options) {
			if err != nil { // such as a prompt that is too long, or a client that has left
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			fmt.Fprint(w, text)
			http.NewResponseController(w).Flush()
		}
	})
	answer := httptest.NewRecorder()
	http.DefaultServeMux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/chat?q=Hello", nil))
	fmt.Println(answer.Code)
	// Output: 200
}

func Example_fineTuning() {
	s, model := kiln.NewScope(1), loadChatModel()
	tok, err := model.Tokenizer(ctx)
	must(err)
	letters, err := data.OpenCorpus([]string{"letters"}, data.CorpusOptions{Tokenizer: tok})
	must(err)
	adapters := nn.AddLoRA(s, model, nn.LoRAConfig{Rank: 8, Alpha: 16}) // or a slice of some of its layers
	_, err = train.Run(ctx, train.Config{
		Model:     model,
		Optimizer: optim.NewAdamW(adapters, optim.Options{Rate: 1e-3}),
		Loss:      func(s *kiln.Scope, batch []*kiln.Tensor) *kiln.Tensor { return model.Loss(s, batch[0]) },
		Data:      data.Loader{Dataset: letters.Windows(129, 128), BatchSize: 4, Shuffle: true, Epochs: 3},
	})
	must(err)
	must(model.Save("tuned")) // merged; the model keeps its adapters
	nn.MergeLoRA(model)       // or merge in place, for the speed of the original
	tuned, err := models.Load(ctx, "tuned", models.LoadOptions{})
	must(err)
	text := kiln.FromSlice(tok.Encode("Dear reader, the kiln is hot")).ExpandDims(0)
	fmt.Println(tuned.Loss(s, text).Item() < loadChatModel().Loss(s, text).Item())
	// Output: true
}

func Example_ownArchitecture() {
	const name = "mine"
	type Mine struct{ Head *nn.Linear }
	var (
		model  *Mine
		config struct{ Width int }
	)
	write(name+"/config.json", `{"width": 3}`)
	must(nn.Save(name+"/model.safetensors", Mine{nn.NewLinear(kiln.NewScope(0), 3, 1)}))
	checkpoint, err := models.Open(ctx, name, models.LoadOptions{})
	must(err)
	must(checkpoint.ReadJSON(ctx, models.ConfigFile, func(text []byte) error { return json.Unmarshal(text, &config) }))
	must(checkpoint.LoadWeights(ctx, func(s *kiln.Scope) any {
		model = &Mine{Head: nn.NewLinear(s, config.Width, 1)} // s is blank: no weights are drawn
		return model
	}, models.Storage{})) // which can rename, leave out and transpose tensors
	show(model.Head.Weight.Value())
	// Output: [1 3]
}

func Example_hub() {
	repo, err := hub.NewClient().Open("HuggingFaceTB/SmolLM2-135M-Instruct")
	must(err)
	path, err := repo.File(ctx, "tokenizer.json")
	must(err)
	fmt.Println(filepath.Base(path))
	// Output: tokenizer.json
}

func Example_embeddings() {
	embedder, err := models.LoadEmbedder(ctx, "sentence-transformers/all-MiniLM-L6-v2", models.LoadOptions{})
	must(err)
	vectors, err := embedder.Embed(ctx, "A cat sat.", "Prices rose in May.") // a []float32 for each
	must(err)
	s, bert := kiln.NewScope(0), embedder.Model()
	tokens, mask := kiln.FromSlice([]int32{2, 5, 0}, 1, 3), kiln.FromSlice([]bool{true, true, false}, 1, 3)
	features := bert.Forward(s, tokens, nil, nn.Layout{Mask: mask}) // [B, T, D], and zero at padding
	means := features.Sum(1).Div(mask.Sum(1).ExpandDims(1))         // to train an embedder on
	must(bert.Save("embedder"))                                     // for transformers and sentence-transformers
	fmt.Println(len(vectors), len(kiln.Values[float32](means)) == bert.Config().Width)
	// Output: 2 true
}

func Example_images() {
	classifier, err := models.LoadImageClassifier(ctx, "microsoft/resnet-50", models.LoadOptions{})
	must(err)
	photo, err := picture.Open("cat.jpg")
	must(err)
	predictions, err := classifier.Classify(ctx, photo) // for each picture, the labels from the most probable down
	must(err)
	fmt.Println(predictions[0][0].Probability > predictions[0][1].Probability)
	s := kiln.NewScope(1)
	net := classifier.Model()
	net.SetLabels(s, []string{"ant", "bee"})         // a new head
	images := classifier.Preprocessor().Apply(photo) // [N, 3, 224, 224]
	logits := net.Forward(s, images)                 // or net.Features, before the head
	must(net.Save("insects"))                        // after training; load a new classifier from it
	show(logits)
	// Output:
	// true
	// [1 2]
}
