package client

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// harmless are the functions outside package helper that a forked process may call. None allocates,
// takes a lock or switches goroutines. The stack has been grown, so morestack only returns, and a
// write barrier is reached only while the garbage collector runs.
var harmless = regexp.MustCompile(`^(syscall\.(RawSyscall6?|rawSyscallNoError|Getpid|Getrusage)|runtime\.(morestack|gcWriteBarrier|wbMove|wbZero|mem|panic|duff).*)$`)

// A forked process has no Go runtime, and a call into it would hang only now and then. So this test
// follows every call that the compiler makes from the function in which such a process starts.
func TestForkedProcessesStayOutOfTheRuntime(t *testing.T) {
	testenv.Slow(t)
	const helper = "github.com/sandbox/sandbox/internal/helper"
	build := exec.Command(testenv.Program(t, "go"), "build", "-gcflags=-S", helper)
	build.Env = append(os.Environ(), "GOFLAGS=")
	listing, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, listing)
	}
	calls := map[string][]string{}
	var caller string
	// This also finds a function whose address is taken.
	reference := regexp.MustCompile(`\t(?:CALL|JMP)\t(.+)\(SB\)|(` + helper + `\S*\.func\d+)\(SB\)`)
	for line := range strings.Lines(string(listing)) {
		if name, _, starts := strings.Cut(line, " STEXT"); starts {
			caller = name
		} else if m := reference.FindStringSubmatch(line); m != nil {
			calls[caller] = append(calls[caller], m[1]+m[2])
		}
	}
	reached := []string{helper + ".runChild"}
	for i := 0; i < len(reached); i++ {
		for _, callee := range calls[reached[i]] {
			switch {
			case !strings.HasPrefix(callee, helper) && !harmless.MatchString(callee):
				t.Errorf("%s calls %s", reached[i], callee)
			case !slices.Contains(reached, callee):
				reached = append(reached, callee)
			}
		}
	}
	if !slices.Contains(reached, helper+".signalIfMarked") {
		t.Errorf("the listing was not understood, since it led only to %q", reached)
	}
}
