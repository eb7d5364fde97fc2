// Package testenv decides whether a test runs on this machine. Every skip goes
// through it and names what the test needs, so that CI can fail a skip that it
// does not expect.
package testenv

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// StrictVar names the environment variable that turns skips into failures. Its
// value is a comma-separated list of the needs for which a test may still skip,
// or "none".
const StrictVar = "SANDBOX_TEST_MAY_LACK"

// SlowVar names the environment variable that turns on the tests that call
// [Slow]. `make test-all` sets it to 1.
const SlowVar = "SANDBOX_TEST_SLOW"

// maySkip reports whether [StrictVar] lets a test skip for lack of need.
func maySkip(need string) bool {
	list, strict := os.LookupEnv(StrictVar)
	return !strict || slices.Contains(strings.Split(list, ","), need)
}

// Lacks skips the test because the machine lacks need, a short fixed word such
// as "root", "kvm" or a program's name. It fails the test instead if [StrictVar]
// is set and does not list need.
func Lacks(t testing.TB, need, reason string) {
	t.Helper()
	if !maySkip(need) {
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

// Slow keeps a test out of the plain `go test ./...`, which has to stay quick.
//
// The test runs when [SlowVar] is set. It also runs when [StrictVar] is set and
// does not list "slow", so CI and the lab cannot lose a test by forgetting
// SlowVar.
func Slow(t testing.TB) {
	t.Helper()
	if os.Getenv(SlowVar) == "" && maySkip("slow") {
		t.Skip("slow: run `make test-all`, or set " + SlowVar + "=1")
	}
}

// Heavy skips a test under -short. The lab passes -short, so Heavy marks a test
// that takes too long, or misses a deadline, on an emulated processor. It is
// independent of [Slow], and a test may call both.
func Heavy(t testing.TB) {
	t.Helper()
	if testing.Short() {
		Lacks(t, "time", "too slow for -short")
	}
}
