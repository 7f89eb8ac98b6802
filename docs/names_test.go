package docs_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/manual"
)

var packages = strings.Fields("kiln data dist einsum hub kernel models nn optim picture ssm tensorio tokenizer train")

// receivers gives the types of the variables that the manual uses throughout.
var receivers = map[string]string{"x": "kiln.Tensor", "s": "kiln.Scope", "v": "kiln.Var", "opt": "optim.Optimizer", "k": "kernel.Builder"}

func glob(t *testing.T, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(root, pattern))
	golden.Must(t, err)
	return paths
}

func parseFiles(t *testing.T, paths []string) (files []*ast.File) {
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
		golden.Must(t, err)
		files = append(files, file)
	}
	return files
}

// declaredNames returns what the public packages declare, as nn.Linear and nn.Linear.Weight, and unqualified.
func declaredNames(t *testing.T) map[string]bool {
	names := map[string]bool{}
	for _, pkg := range packages {
		add := func(owner string, idents ...*ast.Ident) {
			for _, ident := range idents {
				names[pkg+owner+"."+ident.Name], names[ident.Name] = true, true
			}
		}
		paths := glob(t, filepath.Join(strings.TrimPrefix(pkg, "kiln"), "*.go"))
		for _, file := range parseFiles(t, slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") })) {
			ast.Inspect(file, func(node ast.Node) bool {
				switch node := node.(type) {
				case *ast.FuncDecl:
					add(receiverOf(node), node.Name)
					return false
				case *ast.ValueSpec:
					add("", node.Names...)
				case *ast.TypeSpec:
					add("", node.Name)
					for part := range ast.Preorder(node.Type) {
						if field, ok := part.(*ast.Field); ok {
							add("."+node.Name.Name, field.Names...)
						}
					}
				}
				return true
			})
		}
	}
	return names
}

// receiverOf returns a dot and the type that a method belongs to, or nothing for a function.
func receiverOf(f *ast.FuncDecl) string {
	if f.Recv != nil {
		for node := range ast.Preorder(f.Recv.List[0].Type) {
			if ident, ok := node.(*ast.Ident); ok {
				return "." + ident.Name
			}
		}
	}
	return ""
}

// exported matches a capitalised name or a path of them, after any word that qualifies it.
var exported = regexp.MustCompile(`\b(?:([a-z]\w*)\.)?([A-Z]\w*(?:\.[A-Z]\w*)?)`)

// Every name in the Kiln column of the PyTorch table must exist. Elsewhere, names may be PyTorch's or the
// reader's, so only those of a package or a known variable are checked.
func TestKilnsNamesExist(t *testing.T) {
	names, rows := declaredNames(t), 0
	check := func(path, text string, all bool) {
		for _, match := range exported.FindAllStringSubmatch(strings.Join(codeSpan.FindAllString(text, -1), " "), -1) {
			name := match[2]
			switch qualifier := match[1]; {
			case slices.Contains(packages, qualifier):
				name = match[0]
			case receivers[qualifier] != "":
				name = receivers[qualifier] + "." + name
			case !all:
				continue
			}
			if !names[name] {
				t.Errorf("%s: there is no %s", path, match[0])
			}
		}
	}
	for _, page := range manual.Read(t, root) {
		if filepath.Base(page.Path) != "pytorch.md" {
			check(page.Path, page.Prose, false)
			continue
		}
		for line := range strings.Lines(page.Prose) {
			if cells := strings.Split(line, " | "); len(cells) > 1 {
				check(page.Path, strings.Join(cells[1:], " "), true)
				rows++
			}
		}
	}
	if rows == 0 {
		t.Error("the PyTorch table has no rows")
	}
}
