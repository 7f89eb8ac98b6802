package lm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/kiln/kiln/models"
)

const folderStem = "kiln-run"

func defaultFolder(n int) string {
	if n == 1 {
		return folderStem
	}
	return folderStem + "-" + strconv.Itoa(n)
}

// lastDefaultFolder returns the highest number among the default folders here, or 0.
func lastDefaultFolder() (last int) {
	if exists(defaultFolder(1)) {
		last = 1
	}
	names, _ := filepath.Glob(folderStem + "-*") // the pattern is valid
	for _, name := range names {
		if n, err := strconv.Atoi(name[len(folderStem)+1:]); err == nil {
			last = max(last, n)
		}
	}
	return last
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// claimFolder returns a folder that the run may write to, and whether it had to be created. It
// fails now, and not after the training, if saving there would lose something or cannot work.
func claimFolder(o Options) (dir string, created bool, err error) {
	dir = o.Out
	if dir == "" {
		last := lastDefaultFolder()
		if last == 0 || !o.Resume {
			dir, err = createAfter(last)
			return dir, err == nil, err
		}
		dir = defaultFolder(last)
	}

	entries, err := os.ReadDir(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return dir, true, os.MkdirAll(dir, 0o755)
	case err != nil:
		return "", false, err
	case o.Resume:
		if !exists(filepath.Join(dir, checkpointFile)) && (exists(filepath.Join(dir, models.WeightsFile)) || exists(filepath.Join(dir, models.ConfigFile))) {
			return "", false, fmt.Errorf("%s holds a model but no %s to resume from; fine-tune it with --from", dir, checkpointFile)
		}
	case len(entries) > 0 && !o.Overwrite:
		return "", false, fmt.Errorf("%s is not empty; choose another --out, or pass --resume or --overwrite", dir)
	}
	probe, err := os.CreateTemp(dir, ".probe")
	if err != nil {
		return "", false, fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	return dir, false, errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// createAfter makes the first free default folder after the given one. Mkdir is atomic, so runs that
// start together get different folders.
func createAfter(n int) (string, error) {
	for {
		n++
		if err := os.Mkdir(defaultFolder(n), 0o755); !errors.Is(err, fs.ErrExist) {
			return defaultFolder(n), err
		}
	}
}
