package docs_test

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

func Example_table() {
	table, err := data.CSV("houses.csv", data.CSVOptions{
		Label: "sold", Ignore: []string{"id"}, Categorical: []string{"district"}, Standardize: true,
	})
	must(err)
	training, validation := table.Split(0.1, 1)

	s := kiln.NewScope(1)
	model := nn.Sequential{nn.NewLinear(s, table.Width(), 32), nn.ReLU{}, nn.NewLinear(s, 32, len(table.Classes))}
	meter := train.NewMeter(len(table.Classes))
	at, err := train.Run(ctx, train.Config{
		Model:     model,
		Optimizer: optim.NewAdamW(nn.Params(model), optim.Options{Rate: 0.01}),
		Loss: func(s *kiln.Scope, batch []*kiln.Tensor) *kiln.Tensor {
			logits := model.Forward(s, batch[0])
			meter.Add(s, logits, batch[1])
			return nn.CrossEntropyLoss{}.Forward(logits, batch[1])
		},
		Data:       data.Loader{Dataset: training, BatchSize: 20, Shuffle: true, Epochs: 20},
		Validation: data.Loader{Dataset: validation, BatchSize: 256},
		Meter:      meter,
		Folder:     "run",
		Resume:     true,
	})
	must(err)
	accuracy := at.Validation["accuracy"]
	fmt.Println(accuracy >= 0.9)
	offers, err := data.CSV("offers.csv", data.CSVOptions{Like: &table})
	must(err)
	for batch, err := range (data.Loader{Dataset: offers.Dataset, BatchSize: 256}).All() {
		must(err)
		for _, class := range kiln.Values[int](model.Forward(s, batch.Tensors[0]).ArgMax(1)) {
			fmt.Println(table.Classes[class])
		}
	}
	// Output:
	// true
	// yes
	// no
}

func Example_corpus() {
	model := loadChatModel()
	tok, err := model.Tokenizer(ctx)
	must(err)
	corpus, err := data.OpenCorpus([]string{"letters"}, data.CorpusOptions{Tokenizer: tok, Cache: "tokens"})
	must(err)
	training, validation := corpus.Split(corpus.Len() / 20) // tokens, in stripes from all over the corpus
	loader := data.Loader{Dataset: training.Windows(129, 128), BatchSize: 8, Shuffle: true, Epochs: data.Forever}
	for batch, err := range loader.All() {
		must(err)
		show(batch.Tensors...)
		break
	}
	fmt.Println(validation.Len() > 0)
	// Output:
	// [8 129]
	// true
}

func Example_pack() {
	model := loadChatModel()
	type chat struct{ Messages []models.Message }
	chats, err := data.JSONLines[chat]("chats.jsonl")
	must(err)
	rows, err := data.Pack(data.Map(chats, func(c chat) ([]int32, error) { return model.EncodeChat(ctx, c.Messages) }), 256)
	must(err)
	loss := func(s *kiln.Scope, batch []*kiln.Tensor) *kiln.Tensor {
		tokens, targets, layout := data.Unpack(batch)
		logits, _ := model.Forward(s, tokens, nil, layout)
		return nn.CrossEntropyLoss{}.Forward(logits, targets)
	}
	for batch, err := range (data.Loader{Dataset: rows, BatchSize: 8}).All() {
		must(err)
		fmt.Printf("%.0f\n", loss(kiln.NewScope(0), batch.Tensors)) // log 380, for a random model
	}
	// Output: 6
}

func Example_ranks() {
	model := loadChatModel()
	opt := optim.NewAdamW(nn.Params(model), optim.Options{})
	world, err := dist.Join(dist.Options{}) // a group of one, if no launcher started it
	must(err)
	defer world.Close()
	device, err := world.OpenDevice("auto")
	must(err)
	must(nn.To(model, device))

	step := kiln.Compile(func(s *kiln.Scope, batch *kiln.Tensor) *kiln.Tensor {
		_, grads := opt.Gradients(s, func(s *kiln.Scope) *kiln.Tensor { return model.Loss(s, batch) })
		return opt.Step(s, world.Mean(grads))
	})
	fmt.Println(step(kiln.NewScope(0), kiln.FromSlice([]int32{1, 2, 3}, 1, 3)).Item() > 0)
	// Output: true
}
