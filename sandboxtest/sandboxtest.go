// Package sandboxtest provides sandboxes that close when a test ends, and a fake.
//
//	func TestInstaller(t *testing.T) {
//		sb := sandboxtest.New(t, sandbox.WithWorkspace("testdata", rootfs.CopyOnWrite()))
//		s := sandboxtest.Open(t, sb)
//		sandboxtest.Output(t, s, sandbox.Command("./install.sh"))
//		if got := sandboxtest.Output(t, s, sandbox.Shell("~/bin/tool --version")); got != "1.0\n" {
//			t.Errorf("version %q", got)
//		}
//	}
//
// # Hosts that lack a layer
//
// [New] skips the test, with the cause and the remedy. Set SANDBOXTEST_REQUIRE=1
// in CI to fail instead, so that a new CI machine cannot silently skip tests.
//
// # Testing without a sandbox
//
// Code that accepts a [sandbox.Runner] can be given a [Fake], which starts no
// process and works on every operating system.
//
// # Limits
//
// Only the commands are confined. To confine the test binary itself, run it
// under the sandbox command:
//
//	export GOTMPDIR=$(mktemp -d)
//	go test -exec "sandbox run --ro $GOTMPDIR --ro $PWD --" ./...
package sandboxtest

import (
	"errors"
	"log/slog"
	"os"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/spec"
)

const requireVar = "SANDBOXTEST_REQUIRE"

// New is [sandbox.New] for a test. The sandbox logs to the test's output, and
// closes when the test ends. A host that lacks a layer skips the test, and any
// other error fails it.
func New(t testing.TB, opts ...sandbox.Option) *sandbox.Sandbox {
	t.Helper()
	logger := sandbox.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil)))
	sb, err := sandbox.New(append([]sandbox.Option{logger}, opts...)...)
	if required := os.Getenv(requireVar); errors.Is(err, sandbox.ErrUnsupported) && (required == "" || required == "0") {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	closeWith(t, sb.Close)
	return sb
}

// Open returns a session that closes when the test ends.
func Open(t testing.TB, sb *sandbox.Sandbox) *sandbox.Session {
	t.Helper()
	s, err := sb.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	closeWith(t, s.Close)
	return s
}

func closeWith(t testing.TB, closer func() error) {
	t.Cleanup(func() {
		if err := closer(); err != nil {
			t.Error(err)
		}
	})
}

// Runner is [sandbox.Runner]: a [*sandbox.Sandbox], a [*sandbox.Session] or a [*Fake].
type Runner = sandbox.Runner

// Run runs a command that may fail. It stops the test only when the command
// could not be run.
func Run(t testing.TB, r Runner, cmd sandbox.Cmd) *sandbox.Result {
	t.Helper()
	res, err := r.Run(t.Context(), cmd)
	if err != nil {
		t.Fatalf("%q: %v", cmd.Args, err)
	}
	return res
}

// Output runs a command that must succeed, and returns its standard output. If the
// command fails, Output stops the test and prints both streams and the denials. It
// also stops the test if standard output exceeded [sandbox.WithOutputLimit].
func Output(t testing.TB, r Runner, cmd sandbox.Cmd) string {
	t.Helper()
	res := Run(t, r, cmd)
	if err := res.Err(); err != nil {
		t.Fatalf("%q: %v\nstdout:\n%s\nstderr:\n%s", cmd.Args, err, res.Stdout, res.Stderr)
	}
	if res.StdoutDropped > 0 {
		t.Fatalf("%q: %d bytes of output were dropped; raise %s", cmd.Args, res.StdoutDropped, spec.WithOutputLimit)
	}
	return string(res.Stdout)
}
