package main

import (
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// PTRACE_TRACEME makes the helper a tracer, to which each signal reports a stop.
func TestCommandThatAsksToBeTracedRunsOn(t *testing.T) {
	testenv.Program(t, "python3")
	const script = `import ctypes, os, signal
ctypes.CDLL(None).ptrace(0, 0, 0, 0)
os.kill(os.getpid(), signal.SIGURG)
print("went on")`
	userWith(t).run("--allow-syscall", "ptrace", "python3", "-c", script).want(0).prints("went on\n")
}
