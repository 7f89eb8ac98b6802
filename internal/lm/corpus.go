// Package lm trains, evaluates and samples byte-level language models for the kiln command.
package lm

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A corpus is the text of some files, joined in a fixed order and split in two.
type corpus struct {
	training, heldOut []byte
	files, binaries   int // how many files were read, and how many were passed over as not text
	checksum          uint32
}

const (
	minCorpus     = 64
	maxHeldOut    = 64 << 10
	heldOutStripe = 2 << 10
)

// readCorpus reads files, and the text files under folders. It leaves out hidden entries and the
// run's own folder, whose contents would otherwise change the data between a run and its resumption.
func readCorpus(paths []string, runDir string) (*corpus, error) {
	var r reader
	r.runDir, _ = os.Stat(runDir) // nil unless it exists
	for _, path := range paths {
		if err := r.add(path); err != nil {
			return nil, fmt.Errorf("reading the training data: %w", err)
		}
	}
	return r.corpus(strings.Join(paths, ", "))
}

// readStandardLibrary reads the hand-written sources of Go's standard library.
func readStandardLibrary() (*corpus, error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("cannot find Go's sources to train on (%w); name other text with --data", err)
	}
	src := filepath.Join(strings.TrimSpace(string(root)), "src")
	r := reader{skipEntry: outsideStandardLibrary, skipText: isGenerated}
	if err := r.add(src); err != nil {
		return nil, fmt.Errorf("cannot read Go's sources to train on (%w); name other text with --data", err)
	}
	return r.corpus(src)
}

func outsideStandardLibrary(name string, isDir bool) bool {
	if isDir {
		base := path.Base(name)
		return name == "cmd" || name == "vendor" || base == "testdata" || strings.HasPrefix(base, "_")
	}
	return path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go")
}

var generatedNotice = regexp.MustCompile(`(?m)^// .*DO NOT EDIT`)

func isGenerated(source []byte) bool {
	header, _, _ := bytes.Cut(source, []byte("\npackage "))
	return generatedNotice.Match(header)
}

type reader struct {
	runDir    fs.FileInfo
	skipEntry func(name string, isDir bool) bool // optional
	skipText  func(text []byte) bool             // optional

	text            []byte
	files, binaries int
}

func (r *reader) add(root string) error {
	info, err := os.Stat(root)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return r.addFolder(root)
	case isNpy(root):
		return fmt.Errorf("%s is an array, but training reads text", root)
	}
	text, err := os.ReadFile(root)
	r.text, r.files = append(r.text, text...), r.files+1
	return err
}

func (r *reader) addFolder(root string) error {
	folder := os.DirFS(root)
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if strings.HasPrefix(entry.Name(), ".") || r.skipEntry != nil && r.skipEntry(name, entry.IsDir()) {
			return skip(entry)
		}
		info, err := fs.Stat(folder, name) // follows a link
		switch {
		case errors.Is(err, fs.ErrNotExist): // a link to nothing
			return nil
		case err != nil:
			return err
		case os.SameFile(info, r.runDir):
			return skip(entry)
		case !info.Mode().IsRegular():
			return nil
		}
		text, err := fs.ReadFile(folder, name)
		switch {
		case bytes.IndexByte(text, 0) >= 0:
			r.binaries++
		case r.skipText == nil || !r.skipText(text):
			r.text, r.files = append(r.text, text...), r.files+1
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("in %s: %w", root, err)
	}
	return nil
}

func skip(entry fs.DirEntry) error {
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// corpus holds out up to a twentieth of the text, in stripes spread over all of it.
func (r *reader) corpus(source string) (*corpus, error) {
	switch {
	case len(r.text) == 0 && r.binaries > 0:
		return nil, fmt.Errorf("no text to train on in %s, only %d binary files; name a file itself to use it anyway", source, r.binaries)
	case len(r.text) == 0:
		return nil, fmt.Errorf("no text to train on: %s is empty", source)
	case len(r.text) < minCorpus:
		return nil, fmt.Errorf("too little text to train on: %s holds %d bytes, and at least %d are needed", source, len(r.text), minCorpus)
	}
	c := &corpus{files: r.files, binaries: r.binaries, checksum: crc32.ChecksumIEEE(r.text)}
	heldOut := min(len(r.text)/20, maxHeldOut)
	stripes := max(1, heldOut/heldOutStripe)
	c.training = r.text[:0] // closes the gaps in place
	for part := range slices.Chunk(r.text, (len(r.text)+stripes-1)/stripes) {
		cut := len(part) - heldOut/stripes
		c.heldOut = append(c.heldOut, part[cut:]...)
		c.training = append(c.training, part[:cut]...)
	}
	return c, nil
}

// batch returns count random windows of the training text, one after the other. It depends on nothing
// but its arguments, so a resumed run needs no position in the data.
func (c *corpus) batch(seed uint64, step, count, length int) []byte {
	random := rand.New(rand.NewPCG(seed, uint64(step)))
	windows := make([]byte, 0, count*length)
	for range count {
		start := random.IntN(len(c.training) - length + 1)
		windows = append(windows, c.training[start:start+length]...)
	}
	return windows
}
