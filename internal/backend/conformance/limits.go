package conformance

import (
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func (f *fixture) outputExceeded(t *testing.T) {
	run := func(script string) *sandbox.Result {
		cmd := sandbox.Shell(script)
		cmd.Limits.Output = 6
		return testbox.Run(t, f.session, cmd)
	}
	testbox.WantEnd(t, run("printf abc; printf def >&2"), sandbox.Exited, 0)
	for _, script := range []string{"printf abc; printf defg >&2", "yes", "printf abcdefg; sleep 300"} {
		res := run(script)
		testbox.WantEnd(t, res, sandbox.OutputExceeded, 153)
		if len(res.Stdout)+len(res.Stderr) != 6 {
			t.Errorf("%s: got %q and %q, want six bytes", script, res.Stdout, res.Stderr)
		}
	}
}

func (f *fixture) commandLimits(t *testing.T) {
	cmd := sandbox.Command("sh", "-c", "ulimit -s; ulimit -f; ulimit -n")
	cmd.Limits = sandbox.Limits{Stack: 64 << 20, FileSize: 1 << 20, OpenFiles: 50}
	res, err := f.session.Run(t.Context(), cmd)
	switch {
	case f.NoLimits && !errors.Is(err, sandbox.ErrUnsupported), f.EarlierGuest && !errors.Is(err, sandbox.ErrConflict):
		t.Fatalf("got %v, want a refusal", err)
	case f.NoLimits, f.EarlierGuest:
		return
	case err != nil:
		t.Fatal(err)
	}
	// Shells differ in the unit of a file's size.
	if got := strings.Replace(string(res.Stdout), "1024", "2048", 1); got != "65536\n2048\n50\n" {
		t.Errorf("the limits are %q", res.Stdout)
	}
	cmd = sandbox.Shell("while :; do :; done & wait")
	cmd.Limits.CPUTime = 50 * time.Millisecond
	testbox.WantEnd(t, testbox.Run(t, f.session, cmd), sandbox.CPUTimeExceeded, 152)
}

func (f *fixture) pipesClosedAfterStart(t *testing.T) {
	if runtime.GOOS == "windows" {
		return // there they have to stay open
	}
	in, feed, errIn := os.Pipe()
	result, out, errOut := os.Pipe()
	if err := errors.Join(errIn, errOut); err != nil {
		t.Fatal(err)
	}
	defer result.Close()
	p, err := f.session.Start(t.Context(), sandbox.Cmd{Args: []string{"cat"}, Stdin: in, Stdout: out})
	if err := errors.Join(err, in.Close(), out.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = feed.WriteString("through")
	if err := errors.Join(err, feed.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := testbox.Wait(t, p); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(result); string(got) != "through" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
