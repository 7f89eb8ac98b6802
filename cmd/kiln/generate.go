package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/lm"
)

func generateCommand(m *machine) *cobra.Command {
	var (
		prompt      string
		count       int
		temperature float64
		seed        uint64
		dtype       kiln.DType
	)
	cmd := &cobra.Command{
		Use:   "generate MODEL --prompt TEXT",
		Short: "Continue a prompt",
		Long: "Stream a continuation of the prompt from the model in a folder. A file or pipe gets exactly the\n" +
			"model's bytes; on a terminal, control characters and invalid UTF-8 are replaced.",
		Args: operands(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			model, err := lm.Load(args[0], m.device, dtype)
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("seed") {
				seed = rand.Uint64()
			}
			out := cmd.OutOrStdout()
			if isTerminal(out) {
				printable := lm.Printable(out)
				defer fmt.Fprintln(out)
				defer printable.Close()
				out = printable
			}
			return lm.Generate(out, kiln.NewScope(seed).On(m.device).WithPrecision(dtype), model, prompt, count, temperature)
		},
	}
	f := cmd.Flags()
	f.StringVar(&prompt, "prompt", "", "the `TEXT` to continue")
	f.IntVar(&count, "max-tokens", 256, "how many tokens to generate")
	f.Float64Var(&temperature, "temperature", 0.8, "lower is more predictable; 0 is greedy")
	f.Uint64Var(&seed, "seed", 0, "makes sampling repeatable (default: random)")
	cobra.CheckErr(cmd.MarkFlagRequired("prompt"))
	precisionFlag(cmd, &dtype)
	return cmd
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
