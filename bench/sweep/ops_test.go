package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// untimed lists what returns tensors, but is not an op with work of its own.
var untimed = []string{
	"Apply", "Checkpoint", "Grad", "JVP", "VJP", "StopGradient", "Require", "To", "Get", "Value", "InPrecision",
	"FromBytes", "FromSlice", "Scalar",
	"Contract", "EinsumLabels", "EinsumWith", // other ways to call Einsum
}

func TestEveryOpHasARow(t *testing.T) {
	paths, err := filepath.Glob("../../*.go")
	if err != nil || len(paths) == 0 {
		t.Fatalf("the root package was not found: %v", err)
	}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, d := range file.Decls {
			if f, ok := d.(*ast.FuncDecl); ok && isOp(f) && ops[f.Name.Name] == nil && !slices.Contains(untimed, f.Name.Name) {
				t.Errorf("%s has no row in bench/sweep/ops.go and bench/sweep_ops.py", f.Name.Name)
			}
		}
	}
}

// isOp reports whether a function is public and returns tensors.
func isOp(f *ast.FuncDecl) bool {
	typeOf := func(fields *ast.FieldList) string {
		return strings.TrimLeft(types.ExprString(fields.List[0].Type), "[]*")
	}
	return f.Name.IsExported() && (f.Recv == nil || ast.IsExported(typeOf(f.Recv))) && f.Type.Results != nil && typeOf(f.Type.Results) == "Tensor"
}

func TestBothSidesHaveTheSameRows(t *testing.T) {
	paths, err := filepath.Glob("../sweep_*.py")
	if err != nil {
		t.Fatal(err)
	}
	unmatched := maps.Clone(rows)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`(?m)^ {8}"([A-Z][^"]*)": \w+\(`).FindAllStringSubmatch(string(text), -1) {
			if rows[match[1]] == nil {
				t.Errorf("%s is in %s alone", match[1], path)
			}
			delete(unmatched, match[1])
		}
	}
	for name := range unmatched {
		t.Errorf("%s has no row in Python", name)
	}
}
