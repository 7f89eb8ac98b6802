package data_test

import (
	"fmt"
	"log"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

func Example() {
	table, err := data.CSV("testdata/flowers.csv", data.CSVOptions{Label: "species"})
	if err != nil {
		log.Fatal(err)
	}
	training, validation := table.Split(0.25, 1)
	fmt.Println(table.Width(), table.Classes, training.Len(), validation.Len())

	loader := data.Loader{Dataset: training, BatchSize: 4, Shuffle: true, Epochs: 2}
	for batch, err := range loader.All() {
		if err != nil {
			log.Fatal(err)
		}
		features, labels := batch.Tensors[0], batch.Tensors[1]
		fmt.Println(features.Shape(), labels.Shape())
	}
	// Output:
	// 2 [daisy iris] 3 1
	// [4 2] [4]
	// [2 2] [2]
}

func ExamplePack() {
	rows, err := data.Pack(data.FromSlice([][]int32{{1, 2, 3}, {4, 5}, {6, 7}}), 6)
	if err != nil {
		log.Fatal(err)
	}
	for batch, err := range (data.Loader{Dataset: rows, BatchSize: 1}).All() {
		if err != nil {
			log.Fatal(err)
		}
		tokens, targets, layout := data.Unpack(batch.Tensors)
		fmt.Println(kiln.Values[int32](tokens), kiln.Values[int32](targets))
		fmt.Println(kiln.Values[int32](layout.Starts), kiln.Values[int32](layout.Mask))
	}
	// Output:
	// [1 2 3 4 5 0] [2 3 -100 5 -100 -100]
	// [1 0 0 1 0 0] [1 1 1 1 1 0]
	// [6 7 0 0 0 0] [7 -100 -100 -100 -100 -100]
	// [1 0 0 0 0 0] [1 1 0 0 0 0]
}
