//go:build linux

package execmem

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
)

// permissions returns what the kernel says of the page at an address, or "" if it is not mapped.
func permissions(t *testing.T, address uintptr) string {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		var mode string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode); err != nil {
			t.Fatal(err)
		}
		if start <= address && address < end {
			return mode
		}
	}
	return ""
}

func TestBlockIsSealedAndThenUnmapped(t *testing.T) {
	code := bytes.Repeat([]byte{1, 2, 3}, 5000)
	block, err := New(code)
	if err != nil {
		t.Fatal(err)
	}
	address := uintptr(block.Entry())
	if mode := permissions(t, address); mode != "r-xp" {
		t.Errorf("the pages are %s, want r-xp", mode)
	}
	if !bytes.Equal(block.pages, code) {
		t.Error("the pages do not hold the code")
	}
	for attempt := 0; permissions(t, address) == "r-xp"; attempt++ {
		if attempt == 1000 {
			t.Fatal("an unreachable block is still mapped")
		}
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
}

func TestRefusalIsAnError(t *testing.T) {
	if _, err := New(nil); err == nil || !strings.Contains(err.Error(), "mapping 0 bytes") {
		t.Errorf("got %v, want an error about the mapping", err)
	}
}
