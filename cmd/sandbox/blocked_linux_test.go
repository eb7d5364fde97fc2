package main

import (
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestEndsWhileNobodyReads(t *testing.T) {
	testenv.Slow(t)
	var all sync.WaitGroup
	defer all.Wait()
	for name, c := range map[string]struct {
		args   []string
		signal syscall.Signal
		status int
	}{
		"timeout":            {[]string{"--timeout", "1s", "--", "yes"}, 0, exitTimeout},
		"timeout with grace": {[]string{"--timeout", "1s", "--grace", "1h", "--", "yes"}, 0, exitTimeout},
		"TERM":               {[]string{"--", "yes"}, syscall.SIGTERM, 143},
		"INT":                {[]string{"--", "yes"}, syscall.SIGINT, 130},
		"HUP":                {[]string{"--", "yes"}, syscall.SIGHUP, 129},
		"TERM after exit":    {[]string{"-c", "head -c 100000 /dev/zero"}, syscall.SIGTERM, 143},
		"TERM during JSON":   {[]string{"--json", "-c", "seq 100000"}, syscall.SIGTERM, exitFailed},
	} {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				r, w, err := os.Pipe()
				must(t, err)
				defer r.Close()
				defer w.Close()
				cmd := userWith(t).command(append([]string{"run"}, c.args...)...)
				cmd.Stdout, cmd.Stderr = w, w
				must(t, cmd.Start())
				if c.signal != 0 {
					eventually(t, func() bool {
						ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(w.Fd()), Events: unix.POLLOUT}}, 0)
						return ready == 0
					}, func() string { return "the pipe did not fill" })
					must(t, cmd.Process.Signal(c.signal))
				}
				defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
				if err := cmd.Wait(); shellStatus(cmd.ProcessState) != c.status {
					t.Errorf("got %v, want status %d", err, c.status)
				}
			})
		})
	}
}

func TestSlowReaderGetsEverything(t *testing.T) {
	testenv.Slow(t)
	userWith(t).shell(`"$0" run --timeout 1m -c 'head -c 100000 /dev/zero' | { sleep 3; wc -c; }`).want(0).prints("100000\n")
}

func TestMCPWritesInTheHome(t *testing.T) {
	u := userWith(t)
	a := u.agent()
	a.call("write_file", arguments{"path": "~/x", "content": "at home"}, false)
	a.call("run", arguments{"command": `test ! -e ./~ && cat "$HOME/x"`}, false, "exit code 0", "at home")
	a.call("read_file", arguments{"path": "~/x"}, false, "at home")
	u.wantFile("~/x", "")
}
