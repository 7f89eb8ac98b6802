package docs_test

import (
	"go/doc"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/manual"
)

var indentation = regexp.MustCompile(`(?m)^\t+`)

// wholeLines lets a text be found in another at any depth of indentation, but not in part of a line.
func wholeLines(code string) string { return "\n" + indentation.ReplaceAllString(code, "") }

// runSources returns the code that tests run: the examples in this folder, and the example programs whose
// tests call main.
func runSources(t *testing.T) (sources []string) {
	paths := glob(t, "docs/*_example_test.go")
	for _, example := range doc.Examples(parseFiles(t, paths)...) {
		if example.Output == "" {
			t.Errorf("Example%s checks no output, and so is never run", example.Name)
		}
	}
	for _, test := range glob(t, "examples/*/main_test.go") {
		if strings.Contains(manual.Text(t, test), "func Example() {\n\tmain()\n\t// Output:") {
			paths = append(paths, glob(t, filepath.Join("examples", filepath.Base(filepath.Dir(test)), "*.go"))...)
		}
	}
	for _, path := range paths {
		sources = append(sources, wholeLines(manual.Text(t, path)))
	}
	return sources
}

func TestAllGoCodeIsPartOfAnExample(t *testing.T) {
	sources := runSources(t)
	for _, page := range manual.Read(t, root) {
		for _, block := range page.Blocks {
			code := wholeLines(block.Code)
			switch {
			case block.Language == "sh" || block.Language == "text":
			case block.Language != "go":
				t.Errorf("%s:%d: a block must be marked go, sh or text", page.Path, block.Line)
			case !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) }):
				t.Errorf("%s:%d: no example that the tests run has these lines:\n%s", page.Path, block.Line, block.Code)
			}
		}
	}
}

var (
	codeSpan    = regexp.MustCompile("`[^`]+`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksResolve(t *testing.T) {
	pages, anchors := manual.Read(t, root), map[string]bool{}
	for _, page := range pages {
		for _, title := range heading.FindAllStringSubmatch(page.Prose, -1) {
			anchors[page.Path+"#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")] = true
		}
	}
	readme := pages[len(pages)-1]
	for _, page := range pages {
		if name := "(docs/" + filepath.Base(page.Path) + ")"; page.Path != readme.Path && !strings.Contains(readme.Prose, name) {
			t.Errorf("the README has no link to %s", page.Path)
		}
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(page.Prose, ""), -1) {
			target, err := url.Parse(match[1])
			if golden.Must(t, err); target.IsAbs() {
				continue
			}
			path := page.Path
			if target.Path != "" {
				path = filepath.Join(filepath.Dir(path), target.Path)
			}
			if _, err := os.Stat(path); err != nil || target.Fragment != "" && !anchors[path+"#"+target.Fragment] {
				t.Errorf("%s: the link to %s leads nowhere", page.Path, match[1])
			}
		}
	}
}
