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

// A script that is too long for an argument behaves as a short one does.
func (f *fixture) longScript(t *testing.T) {
	if f.NoLongScript {
		_, err := f.session.Run(t.Context(), sandbox.Shell(strings.Repeat(" ", 144<<10)))
		if !errors.Is(err, syscall.E2BIG) || !strings.Contains(err.Error(), "the script has 147456 bytes") {
			t.Errorf("got %v", err)
		}
		return
	}
	const body = `read -r line; echo "$0|$#|$1|$line|$LINENO|${BASH_SOURCE-}|${_script-}" 'a\ "$b" é` + "\xff'" + `
		{ true <&5; } 2>/dev/null && echo a descriptor is left
		cat <<'END'; exit 3
$(as it is)\
END
`
	run := func(padding int, args ...string) string {
		cmd := sandbox.Shell("#" + strings.Repeat("x", padding) + "\n" + body)
		cmd.Args, cmd.Stdin = append(cmd.Args, args...), strings.NewReader("input\n")
		res := testbox.Run(t, f.session, cmd)
		testbox.WantEnd(t, res, sandbox.Exited, 3)
		return string(res.Stdout) + string(res.Stderr)
	}
	longest := 128<<10 - 1 - len("#\n"+body) // that still is an argument
	for _, args := range [][]string{nil, {"name", "a b"}} {
		want := run(0, args...)
		if !strings.Contains(want, "|input|") || strings.Contains(want, "descriptor") {
			t.Fatalf("a short script printed %q", want)
		}
		paddings := []int{longest, longest + 1, 144 << 10}
		if args == nil && !testing.Short() {
			paddings = append(paddings, 10<<20)
		}
		for _, padding := range paddings {
			if got := run(padding, args...); got != want {
				t.Errorf("with %d bytes more, it printed %q, want %q", padding, got, want)
			}
		}
	}
}

func (f *fixture) longArgument(t *testing.T) {
	long := strings.Repeat("x", 3<<20) // over the limit of every system
	for cause, cmd := range map[string]sandbox.Cmd{
		"argument 2 has":         sandbox.Command("true", "a", long),
		`the variable "BIG" has`: {Args: []string{"true"}, Env: []string{"BIG=" + long}},
		"the limit is 15 MiB":    sandbox.Shell(strings.Repeat(" ", 15<<20+1)),
	} {
		if _, err := f.session.Run(t.Context(), cmd); !errors.Is(err, syscall.E2BIG) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %.300v, want E2BIG and %q", err, cause)
		}
	}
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
