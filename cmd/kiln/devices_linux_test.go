package main

import (
	"math"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln"
)

// A process cannot lift the ban, so the test runs itself again in another.
func TestTheInterpreterRunsWhereExecutableMemoryIsRefused(t *testing.T) {
	const isChild = "KILN_TEST_REFUSE_EXECUTABLE_MEMORY"
	if os.Getenv(isChild) == "" {
		if _, err := unix.PrctlRetInt(unix.PR_GET_MDWE, 0, 0, 0, 0); err != nil {
			t.Skip("needs Linux 6.3:", err)
		}
		child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), isChild+"=1", "KILN_CPU=")
		if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	if err := unix.Prctl(unix.PR_SET_MDWE, unix.PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	if got := kiln.Arange(kiln.F32, 3).Exp().Sum().Item(); math.Abs(got-(1+math.E+math.E*math.E)) > 1e-5 {
		t.Errorf("1 + e + e² is %v", got)
	}
	list := succeed(t, "devices")
	for _, want := range []string{`cpu:\w+ +missing .*refuses executable memory`, `cpu:interp +ready .*the interpreter.*the default`} {
		if !regexp.MustCompile(want).MatchString(list) {
			t.Errorf("no line matches %q in\n%s", want, list)
		}
	}
}
