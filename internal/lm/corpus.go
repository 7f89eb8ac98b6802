// Package lm trains, evaluates and samples language models for the kiln command.
package lm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/models"
)

const (
	minCorpus  = 64
	maxHeldOut = 64 << 10
)

// openCorpus opens the data in the model's tokens, and holds out up to a twentieth of it.
func (j *job) openCorpus(ctx context.Context) (err error) {
	if j.codec, j.noText = CodecOf(ctx, j.model); j.noText != nil && !errors.Is(j.noText, models.ErrNoTokenizer) {
		return j.noText
	}
	paths, skip, err := j.sources()
	if err != nil {
		return err
	}
	options := data.CorpusOptions{Tokenizer: j.codec.Tokenizer(), Field: j.Field, Skip: skip}
	options.Vocabulary, _ = j.model.Config().Limits()
	if stop := j.model.StopTokens(); len(stop) > 0 && !j.codec.isBytes() {
		options.Separator = stop[:1]
	}
	if j.Out != "" {
		options.Cache = filepath.Join(j.Out, tokensFolder)
	}
	if j.corpus, err = data.OpenCorpus(paths, options); err != nil {
		return fmt.Errorf("reading the training data: %w", err)
	} else if j.corpus.Len() < minCorpus {
		return fmt.Errorf("too little to train on: %s holds %d tokens, and at least %d are needed", strings.Join(paths, ", "), j.corpus.Len(), minCorpus)
	}
	j.training, j.heldOut = j.corpus.Split(min(j.corpus.Len()/20, maxHeldOut))
	return nil
}

// sources returns what to read, and what to leave out of folders. That includes the folders of runs,
// whose contents would otherwise change the data between a run and its resumption.
func (j *job) sources() (paths []string, skip func(path string, isDir bool) bool, err error) {
	if j.noText != nil {
		text := len(j.Data) == 0
		for _, path := range j.Data {
			info, err := os.Stat(path)
			text = text || err == nil && !info.IsDir() && !isNpy(path)
		}
		if text {
			return nil, nil, fmt.Errorf("%w, or give the token ids as .npy arrays", j.noText)
		}
	}
	if len(j.Data) == 0 {
		return standardLibrary()
	}
	return j.Data, func(path string, isDir bool) bool {
		if !isDir {
			return j.noText != nil && !isNpy(path)
		}
		return isSameFile(path, j.Out) || holdsRun(path)
	}, nil
}

// standardLibrary selects the hand-written sources of Go's standard library.
func standardLibrary() (paths []string, skip func(path string, isDir bool) bool, err error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, nil, fmt.Errorf("cannot find Go's sources to train on (%w); name other text with --data", err)
	}
	src := filepath.Join(strings.TrimSpace(string(root)), "src")
	return []string{src}, func(path string, isDir bool) bool {
		base := filepath.Base(path)
		if isDir {
			return path == filepath.Join(src, "cmd") || base == "vendor" || base == "testdata" || strings.HasPrefix(base, "_")
		}
		return filepath.Ext(base) != ".go" || strings.HasSuffix(base, "_test.go") || isGenerated(path)
	}, nil
}

var generatedNotice = regexp.MustCompile(`(?m)^// .*DO NOT EDIT`)

func isGenerated(path string) bool {
	source, _ := os.ReadFile(path) // the corpus reports a file that cannot be read
	header, _, _ := bytes.Cut(source, []byte("\npackage "))
	return generatedNotice.Match(header)
}
