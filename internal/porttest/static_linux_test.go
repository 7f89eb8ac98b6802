package porttest

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/golden"
)

func output(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func TestACPUProgramIsOneStaticBinary(t *testing.T) {
	for program, cgo := range map[string]string{"offline": "1", "pretrained": "0"} {
		t.Setenv("CGO_ENABLED", cgo)
		path := filepath.Join(t.TempDir(), program)
		output(t, "go", "build", "-ldflags=-s", "-o", path, "./testdata/"+program)
		binary, err := elf.Open(path)
		golden.Must(t, err)
		for _, segment := range binary.Progs {
			if segment.Type == elf.PT_INTERP || segment.Type == elf.PT_DYNAMIC {
				t.Errorf("with CGO_ENABLED=%s, the %s program has a %v segment", cgo, program, segment.Type)
			}
		}
		golden.Must(t, binary.Close())
		if got := output(t, path); got != "45" {
			t.Errorf("the %s program printed %q, want 45", program, got)
		}
	}
}

// With cgo, package net links the C library's resolver, unless it is told not to.
func TestNothingButTheResolverUsesCgo(t *testing.T) {
	t.Setenv("CGO_ENABLED", "1")
	if got := output(t, "go", "list", "-tags=netgo", "-deps", "-f={{if .CgoFiles}}{{.ImportPath}}{{end}}", "./testdata/pretrained"); got != "" {
		t.Errorf("these use cgo:\n%s", got)
	}
}
