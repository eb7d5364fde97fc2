package seccomp

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

func TestSupervisionOutlivesAShortage(t *testing.T) {
	prog := compile(t, spec.Profile{}, Options{Notify: true})
	c := start(t, prog, "ptrace")
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	// This listener blocks, so the supervisor needs a copy of it to poll.
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	defer Supervise(c.listener, prog, Sink{})()
	time.Sleep(100 * time.Millisecond)
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if got := c.wait(t); got[0] != "EPERM" {
		t.Errorf("got %v", got)
	}
}
