package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// shellStatus is what a shell would put in $?.
func shellStatus(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

func TestEndsByTheCommandsSignal(t *testing.T) {
	u := userWith(t)
	for _, c := range []struct {
		args   []string
		signal syscall.Signal // or 0 for an exit
		status int
	}{
		{[]string{"-c", "kill -TERM $$"}, syscall.SIGTERM, 143},
		{[]string{"-c", "kill -SEGV $$"}, syscall.SIGSEGV, 139},
		{[]string{"-c", "kill -KILL $$"}, syscall.SIGKILL, 137},
		{[]string{"--diff", "-c", "echo work >file; kill -ABRT $$"}, syscall.SIGABRT, 134},
		{[]string{"-c", "exit 130"}, 0, 130},
		{[]string{"--json", "-c", "kill -TERM $$"}, 0, 143},
		{[]string{"--timeout", "50ms", "sleep", "600"}, 0, 124},
	} {
		cmd := u.program("sh", append([]string{"-c", `ulimit -c "$(ulimit -Hc)"; exec "$0" run "$@"`, self()}, c.args...)...)
		o := u.finish(cmd).want(c.status)
		status := cmd.ProcessState.Sys().(syscall.WaitStatus)
		if status.Signaled() != (c.signal != 0) || status.CoreDump() {
			t.Errorf("%q: %v", c.args, cmd.ProcessState)
		}
		if c.args[0] == "--diff" && !strings.Contains(o.stdout, "+work") {
			t.Errorf("the work is lost: %v", o)
		}
	}
}

func TestCtrlCEndsALoop(t *testing.T) {
	testenv.Slow(t)
	s := newScreen(t)
	for _, flag := range []string{"--tty", "--no-tty"} {
		loop := `for i in 1 2; do $S run ` + flag + ` -c "echo round:$i; exec sleep 600"; done`
		s.write("loop", loop)
		for _, line := range []string{loop, "bash loop"} {
			s.enter(line)
			s.await("round:1")
			s.press("C-c")
			s.prompt("outer>")
			s.enter(`clear; echo "status:$?"`)
			s.await("status:")
		}
	}
	// Only the user's key reaches the script around the sandbox.
	s.write("own", `$S run --tty -c 'kill -INT $$'; echo "went on:$?"`)
	s.enter("bash own")
	s.await("went on:130")
}
