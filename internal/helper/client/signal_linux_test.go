package client

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// switches returns how often the threads of a process have left the processor.
func switches(t *testing.T, pid int) (total int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, file := range files {
		status, _ := os.ReadFile(file)
		for _, rest := range strings.Split(string(status), "ctxt_switches:")[1:] {
			var n int
			if _, err := fmt.Sscan(rest, &n); err != nil {
				t.Fatal(err)
			}
			total += n
		}
	}
	return total
}

// On a busy host each switch waits for a processor. With several for each of the host's
// processes, a kill would take so long that its session is given up.
func TestSearchForDescendantsSkipsOtherSessions(t *testing.T) {
	h := start(t)
	if _, err := h.Run(t.Context(), nothingWith(1)); err != nil {
		t.Fatal(err)
	}
	var helper int
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", h.PID()))
	if _, err := fmt.Sscan(string(children), &helper); err != nil {
		t.Fatal(err)
	}
	searches := func() (costs []int) {
		for range 5 {
			before := switches(t, helper)
			if err := h.SignalAll(t.Context(), 0); !errors.Is(err, os.ErrProcessDone) {
				t.Fatalf("a helper without commands answers %v", err)
			}
			costs = append(costs, switches(t, helper)-before)
		}
		return costs
	}

	quiet := slices.Max(searches())
	const strangers = 200
	for range strangers {
		cmd := exec.CommandContext(t.Context(), testenv.Program(t, "sleep"), "300")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() })
	}
	if busy := slices.Min(searches()); quiet == 0 || busy >= quiet+strangers {
		t.Errorf("a search takes %d context switches, and %d beside %d more processes", quiet, busy, strangers)
	}
}
