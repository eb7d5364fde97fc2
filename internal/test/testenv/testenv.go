// Package testenv tells tests what this machine can do, and makes every skip
// name its reason.
package testenv

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// StrictVar turns skips into failures when set. Its value lists, with commas,
// the needs that the machine is known to lack; "none" lists nothing.
const StrictVar = "SANDBOX_TEST_MAY_LACK"

// Lacks skips the test because the machine lacks need, a short fixed word
// such as "root", "kvm" or a program's name.
func Lacks(t testing.TB, need, reason string) {
	t.Helper()
	if list, strict := os.LookupEnv(StrictVar); strict && !slices.Contains(strings.Split(list, ","), need) {
		t.Fatalf("this machine should have %s: %s", need, reason)
	}
	t.Skipf("needs %s: %s", need, reason)
}

// Root skips the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacks(t, "root", "the test runs as an ordinary user")
	}
}

// Program returns the path of a program, or skips the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lacks(t, name, "it is not on PATH")
	}
	return path
}

// Heavy skips a test that is too slow for -short, which the emulated lab sets.
func Heavy(t testing.TB) {
	t.Helper()
	if testing.Short() {
		Lacks(t, "time", "too slow for -short")
	}
}
