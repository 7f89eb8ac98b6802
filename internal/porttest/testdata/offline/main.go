// This program uses every package that needs neither a GPU, MPI nor the network.
package main

import (
	"fmt"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/data"
	_ "github.com/kiln/kiln/nn"
	_ "github.com/kiln/kiln/optim"
	_ "github.com/kiln/kiln/picture"
	_ "github.com/kiln/kiln/ssm"
	_ "github.com/kiln/kiln/tensorio"
	_ "github.com/kiln/kiln/tokenizer"
	_ "github.com/kiln/kiln/train"
)

func main() { fmt.Print(kiln.Arange(kiln.F32, 10).Sum().Item()) }
