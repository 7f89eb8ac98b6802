package nvidia_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/cudatest"
	"github.com/kiln/kiln/internal/nvidia"
)

const source = `extern "C" __global__ void f(float* x) { x[0] = x[1] * x[2] + x[3]; }`

func TestCompiledCodeIsCachedByAllThatAffectsIt(t *testing.T) {
	cudatest.Compiler(t)
	folder := t.TempDir()
	t.Setenv("KILN_CACHE", folder)
	compile := func(source string, capability int, options ...string) []byte {
		t.Helper()
		c, err := nvidia.LoadCompiler(nvidia.NewestMajor)
		if err != nil {
			t.Fatal(err)
		}
		code, err := c.Compile(source, capability, options)
		if err != nil || !bytes.HasPrefix(code, []byte("\x7fELF")) {
			t.Fatalf("%d bytes of code: %v", len(code), err)
		}
		return code
	}
	first := compile(source, 90)
	entries, _ := filepath.Glob(filepath.Join(folder, "cuda", "*"))
	if len(entries) != 1 {
		t.Fatalf("the cache holds %q", entries)
	}
	stored, _ := os.Stat(entries[0])
	again := compile(source, 90)
	if now, _ := os.Stat(entries[0]); !bytes.Equal(again, first) || !os.SameFile(stored, now) {
		t.Error("the same source was compiled again")
	}
	for _, other := range [][]byte{compile(source, 80), compile(source, 90, "--fmad=false"), compile(strings.Replace(source, "+", "-", 1), 90)} {
		if bytes.Equal(other, first) {
			t.Error("different requests got the same code")
		}
	}
	if err := os.Truncate(entries[0], 500); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(compile(source, 90), first) {
		t.Error("a damaged entry was used")
	}
}

func TestCompilerErrorsCarryTheLog(t *testing.T) {
	if _, err := cudatest.Compiler(t).Compile("__global__ void f() { mistake; }", 90, nil); err == nil || !strings.Contains(err.Error(), `"mistake"`) {
		t.Errorf("got %v", err)
	}
}

func TestAMissingCompilerSaysWhatToInstall(t *testing.T) {
	_, err := nvidia.LoadCompiler(nvidia.OldestMajor)
	if err == nil {
		t.Skip("NVRTC 12 is installed")
	}
	if !strings.Contains(err.Error(), "pip install nvidia-cuda-nvrtc-cu12") {
		t.Errorf("got %v", err)
	}
}
