package sandboxtest_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/sandboxtest"
)

var anyHost = sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp)

// spy records how a test would have ended.
type spy struct {
	testing.TB
	end string
}

func (s *spy) stop(end string)                   { s.end = end; runtime.Goexit() }
func (s *spy) Skip(args ...any)                  { s.stop("skip: " + fmt.Sprint(args...)) }
func (s *spy) Fatal(args ...any)                 { s.stop("fatal: " + fmt.Sprint(args...)) }
func (s *spy) Fatalf(format string, args ...any) { s.Fatal(fmt.Sprintf(format, args...)) }

func wantEnd(t *testing.T, test func(t testing.TB), parts ...string) {
	t.Helper()
	s, done := &spy{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(s)
	}()
	<-done
	for _, part := range parts {
		if !strings.Contains(s.end, part) {
			t.Errorf("the test ended with %q, which lacks %q", s.end, part)
		}
	}
}

func TestEverythingClosesWithTheTest(t *testing.T) {
	outer := sandboxtest.New(t, anyHost)
	var inner *sandbox.Sandbox
	var s *sandbox.Session
	t.Run("user", func(t *testing.T) {
		inner, s = sandboxtest.New(t, anyHost), sandboxtest.Open(t, outer)
		sandboxtest.Output(t, s, sandbox.Shell("echo kept > ~/note"))
		if got := sandboxtest.Output(t, s, sandbox.Shell("cat ~/note")); got != "kept\n" {
			t.Errorf("got %q", got)
		}
		if res := sandboxtest.Run(t, inner, sandbox.Shell("exit 3")); res.ExitCode != 3 {
			t.Errorf("exit code %d", res.ExitCode)
		}
	})
	for _, r := range []sandboxtest.Runner{inner, s} {
		if _, err := r.Run(t.Context(), sandbox.Command("true")); !errors.Is(err, sandbox.ErrClosed) {
			t.Errorf("%T after its test: %v", r, err)
		}
	}
}

func TestAMissingLayerSkipsUnlessRequired(t *testing.T) {
	lacking := func(t testing.TB) {
		sandboxtest.New(t, anyHost, sandbox.WithCgroup(cgroup.Limits{PIDs: 64, Parent: "/no-such-group"}))
	}
	t.Setenv("SANDBOXTEST_REQUIRE", "")
	wantEnd(t, lacking, "skip: ", "cgroup")
	t.Setenv("SANDBOXTEST_REQUIRE", "1")
	wantEnd(t, lacking, "fatal: ", "cgroup")
}

func TestFailuresSayWhy(t *testing.T) {
	sb := sandboxtest.New(t, anyHost, sandbox.WithOutputLimit(16))
	wantEnd(t, func(t testing.TB) { sandboxtest.New(t, sandbox.WithWorkspace("/no/such/directory")) }, "fatal: ", "/no/such/directory")
	wantEnd(t, func(t testing.TB) { sandboxtest.Run(t, sb, sandbox.Command("no-such-program")) }, "fatal: ", "no-such-program")
	wantEnd(t, func(t testing.TB) {
		sandboxtest.Output(t, sb, sandbox.Shell("echo $((6*7)); echo $((7*8)) >&2; exit 1"))
	}, "fatal: ", "42", "56")
	wantEnd(t, func(t testing.TB) { sandboxtest.Output(t, sb, sandbox.Shell("seq 100")) }, "fatal: ", "WithOutputLimit")
}
