// Package manual reads the README and the pages under docs, for the tests that keep them true.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A Page is a Markdown file.
type Page struct {
	Path   string
	Prose  string // all but the blocks
	Blocks []Block
}

// A Block is fenced code.
type Block struct {
	Language, Code string
	Line           int
}

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// Read returns the pages of the module whose root is given.
func Read(t testing.TB, root string) (pages []Page) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	if err != nil || paths == nil {
		t.Fatalf("found no pages under %s: %v", root, err)
	}
	for _, path := range append(paths, filepath.Join(root, "README.md")) {
		text := Text(t, path)
		page := Page{Path: path, Prose: fenced.ReplaceAllString(text, "")}
		for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
			page.Blocks = append(page.Blocks, Block{text[at[2]:at[3]], text[at[4]:at[5]], 1 + strings.Count(text[:at[0]], "\n")})
		}
		pages = append(pages, page)
	}
	return pages
}

// Text returns a file's content, with the line ends that it has in the repository.
func Text(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}
