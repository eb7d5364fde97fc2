package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func (f *fixture) exitCodes(t *testing.T) {
	s := f.session
	res := testbox.Script(t, s, `echo out; echo err >&2; exit 3`)
	testbox.WantEnd(t, res, sandbox.Exited, 3)
	if string(res.Stdout) != "out\n" || string(res.Stderr) != "err\n" {
		t.Errorf("streams %q and %q", res.Stdout, res.Stderr)
	}
	if exit, ok := errors.AsType[*sandbox.ExitError](res.Err()); !ok || exit.Error() != "exit status 3" {
		t.Errorf("Err is %v", res.Err())
	}
	if res.Usage.WallTime <= 0 || (res.Usage.PeakMemory > 0) == f.NoPeakMemory {
		t.Errorf("usage %+v", res.Usage)
	}
	testbox.WantEnd(t, testbox.Script(t, s, `kill -SEGV $$`), sandbox.Signaled, 139)
	testbox.WantOutput(t, s, "tool a b", `./tool "$1"`, "a b")
}

func (f *fixture) cannotStart(t *testing.T) {
	s := f.session
	for _, c := range []struct {
		cmd  sandbox.Cmd
		want error
	}{
		{sandbox.Command("no-such-program"), exec.ErrNotFound},
		{sandbox.Command("./no-such-program"), exec.ErrNotFound},
		{sandbox.Command("./hello.txt"), fs.ErrPermission},
		{sandbox.Cmd{Args: []string{"true"}, Dir: "no-such-directory"}, fs.ErrNotExist},
	} {
		if res, err := s.Run(t.Context(), c.cmd); res != nil || !errors.Is(err, c.want) {
			t.Errorf("%v in %q: got %v, want %v", c.cmd.Args, c.cmd.Dir, err, c.want)
		}
	}
}

func (f *fixture) environment(t *testing.T) {
	s := f.session
	cmd := sandbox.Shell(`echo $FROM_SANDBOX $BOTH "$OWN"; pwd`)
	cmd.Env, cmd.Dir = []string{"BOTH=cmd", "OWN=a=b c"}, "sub"
	if got, want := string(testbox.Run(t, s, cmd).Stdout), "1 cmd a=b c\n"+s.Workdir()+"/sub\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (f *fixture) concurrent(t *testing.T) {
	s := f.session
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			res, err := s.Run(t.Context(), sandbox.Shell(fmt.Sprintf("echo %d; exit %[1]d", i)))
			if err != nil || res.ExitCode != i || string(res.Stdout) != fmt.Sprintln(i) {
				t.Errorf("command %d: %+v, %v", i, res, err)
			}
		})
	}
	all.Wait()
}

func (f *fixture) tooLong(t *testing.T) {
	s := f.session
	long := strings.Repeat("x", 17<<20)
	if _, err := s.Run(t.Context(), sandbox.Command("true", long)); !errors.Is(err, syscall.E2BIG) {
		t.Errorf("a long argument: %.200v", err)
	}
	if _, err := s.Stat(t.Context(), long); !errors.Is(err, syscall.ENAMETOOLONG) {
		t.Errorf("a long name: %.200v", err)
	}
	testbox.WantOutput(t, s, "alive", `echo alive`)
}

// alive reports whether the process whose id is in pidFile still exists.
func (f *fixture) alive(t *testing.T, pidFile string) bool {
	script := `kill -0 "$(cat "$1")"`
	if f.ProcessGroupsOnly {
		// The host's init reaps orphans here. In a container it may never do so.
		script += ` && ! ps -o state= -p "$(cat "$1")" | grep -q Z`
	}
	return testbox.Script(t, f.session, script, pidFile).ExitCode == 0
}

func (f *fixture) backgroundChild(t *testing.T) {
	s := f.session
	testbox.WantOutput(t, s, "done", `mkfifo go.fifo; (cat go.fifo; head -c 3000000 /dev/zero && touch wrote; exec sleep 300) & echo $! >bg.pid; echo done`)
	testbox.Output(t, s, `echo >go.fifo`)
	testbox.Eventually(t, "the child has written more than a pipe holds", func() bool { return testbox.Script(t, s, `test -e wrote`).ExitCode == 0 })
	testbox.Output(t, s, `kill "$(cat bg.pid)"`)
	testbox.Eventually(t, "the child is reaped", func() bool { return !f.alive(t, "bg.pid") })
}
