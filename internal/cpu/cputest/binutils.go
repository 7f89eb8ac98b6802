package cputest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Tool returns the output of one of GNU's binary utilities. If that is not
// installed it skips the test, except in CI.
func Tool(t testing.TB, name string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

// Instruction is a line of a disassembly.
type Instruction struct {
	Address int64
	Text    string // with single spaces and no comment, and for amd64 in Intel's syntax
}

// Disassemble lists machine code for amd64 or arm64.
func Disassemble(t testing.TB, arch string, code []byte) (listing []Instruction) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	command := map[string][]string{
		"amd64": {"x86_64-linux-gnu-objdump", "-m", "i386:x86-64", "-M", "intel"},
		"arm64": {"aarch64-linux-gnu-objdump", "-m", "aarch64"},
	}[arch]
	for line := range strings.Lines(Tool(t, command[0], append(command[1:], "-D", "-b", "binary", "--no-show-raw-insn", path)...)) {
		label, text, _ := strings.Cut(line, ":\t")
		if address, err := strconv.ParseInt(strings.TrimSpace(label), 16, 64); err == nil {
			text, _, _ = strings.Cut(text, "//")
			listing = append(listing, Instruction{address, strings.Join(strings.Fields(text), " ")})
		}
	}
	return listing
}
