package docs_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/golden"
)

const module = "github.com/kiln/kiln"

var (
	testHelper    = regexp.MustCompile(`test$|testdata|^internal/(golden|manual|testdevices)$`)
	publicAPIOnly = []string{"nn", "ssm", "optim", "models"}
)

// layoutRows gives each folder in the table of contributing.md the number of its row.
func layoutRows(t *testing.T) map[string]int {
	text, err := os.ReadFile(filepath.Join(root, "docs", "contributing.md"))
	golden.Must(t, err)
	table, _, _ := strings.Cut(string(text), "## Tests")
	rows := map[string]int{}
	for row, match := range regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(table, -1) {
		for folder := range strings.SplitSeq(match[1], "`, `") {
			rows[folder] = row
		}
	}
	return rows
}

func TestImportsPointDownTheLayout(t *testing.T) {
	rows := layoutRows(t)
	rowOf := func(folder string) int {
		for name, row := range rows {
			if strings.HasPrefix(folder+"/", name+"/") {
				return row
			}
		}
		t.Fatalf("%s has no row in contributing.md", folder)
		return 0
	}
	golden.Must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		folder := path.Dir(name)
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(name, ".") {
			return fs.SkipDir
		} else if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || testHelper.MatchString(folder) {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.ImportsOnly)
		golden.Must(t, err)
		for _, spec := range file.Imports {
			if rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				imported := path.Join(".", rest)
				if rowOf(imported) < rowOf(folder) || slices.Contains(publicAPIOnly, folder) && strings.HasPrefix(imported, "internal/") {
					t.Errorf("%s may not import %s", name, imported)
				}
			}
		}
		return nil
	}))
}
