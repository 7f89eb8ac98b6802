package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/lm"
	"github.com/kiln/kiln/models"
)

func generateCommand(m *machine) *cobra.Command {
	var (
		prompt     string
		o          models.GenerateOptions
		chat       bool
		ignoreStop bool
		seed       uint64
		source     modelFlags
	)
	cmd := &cobra.Command{
		Use:   "generate MODEL --prompt TEXT",
		Short: "Continue a prompt",
		Long: "Stream a continuation of the prompt. A file or pipe gets exactly the model's text;\n" +
			"on a terminal, control characters and invalid UTF-8 are replaced.\n" + modelHelp,
		Args: operands(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case o.MaxTokens < 1:
				return fmt.Errorf("--max-tokens is %d, but must be at least 1", o.MaxTokens)
			case o.TopP == 0 || o.RepetitionPenalty == 0:
				return errors.New("--top-p and --repetition-penalty must be above 0; 1 turns them off")
			}
			if err := o.Validate(); err != nil {
				return err
			}
			model, err := source.load(cmd, m, args[0])
			if err != nil {
				return err
			}
			codec, err := lm.CodecOf(cmd.Context(), model)
			if err != nil {
				return err
			}
			ids, err := promptIDs(cmd, model, codec, prompt, chat)
			if err != nil {
				return err
			}
			if o.Stop = append([]int32{}, o.Stop...); !ignoreStop {
				o.Stop = append(o.Stop, model.StopTokens()...)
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
			return lm.Generate(cmd.Context(), out, kiln.NewScope(seed).On(m.device).WithPrecision(source.dtype), model, codec, ids, o)
		},
	}
	f := cmd.Flags()
	f.StringVar(&prompt, "prompt", "", "the `TEXT` to continue")
	f.BoolVar(&chat, "chat", false, "answer the prompt as a user's message, which an instruction-tuned model expects")
	f.IntVar(&o.MaxTokens, "max-tokens", 256, "the most tokens to generate")
	f.Float64Var(&o.Temperature, "temperature", 0.8, "lower is more predictable; 0 is greedy")
	f.IntVar(&o.TopK, "top-k", 0, "draw from only the `K` likeliest tokens (default: all)")
	f.Float64Var(&o.TopP, "top-p", 1, "draw from only the likeliest tokens that have probability `P` together")
	f.Float64Var(&o.RepetitionPenalty, "repetition-penalty", 1, "above 1, makes tokens that are already in the text less likely")
	f.Int32SliceVar(&o.Stop, "stop-token", nil, "also end the text at these `ID`s")
	f.BoolVar(&ignoreStop, "ignore-eos", false, "go on past the model's own stop tokens")
	f.Uint64Var(&seed, "seed", 0, "makes sampling repeatable (default: random)")
	cobra.CheckErr(cmd.MarkFlagRequired("prompt"))
	source.addTo(cmd)
	return cmd
}

// promptIDs encodes a prompt. A model that expects a conversation often ends a bare text at once, so it gets a note.
func promptIDs(cmd *cobra.Command, model *models.LanguageModel, codec lm.Codec, prompt string, chat bool) ([]int32, error) {
	if chat {
		return model.EncodeChat(cmd.Context(), []models.Message{{Role: "user", Content: prompt}})
	}
	if model.HasChatTemplate() {
		fmt.Fprintln(cmd.ErrOrStderr(), "this model is made for conversation; to have it answer, add --chat")
	}
	return codec.Encode(prompt), nil
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
