// This program can download models, and so imports the standard package net.
package main

import (
	"fmt"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/models"
	_ "github.com/kiln/kiln/train"
)

func main() { fmt.Print(kiln.Arange(kiln.F32, 10).Sum().Item()) }
