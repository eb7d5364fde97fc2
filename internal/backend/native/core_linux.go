package native

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// noCores is the limit on core files at which a crash stays in the sandbox. It
// is too small for a file. A handler that core_pattern pipes to runs as the
// host's root and parses the command's memory, and the kernel starts it at every
// limit but this one, 0 included. See do_coredump in Linux's fs/coredump.c.
const noCores = 1

// coreDumps is what the host does with a command that crashes.
type coreDumps struct {
	// stuckAtZero says that the hard limit is 0, and the caller may not raise it.
	stuckAtZero bool
	// piped and socket say what kind of handler core_pattern names, if any.
	piped, socket bool
}

// prepareCoreDumps has to precede the first helper, which inherits the hard limit.
func prepareCoreDumps() coreDumps {
	pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern")
	c := coreDumps{piped: bytes.HasPrefix(pattern, []byte("|")), socket: bytes.HasPrefix(pattern, []byte("@"))}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_CORE, &limit)
	if limit.Max < noCores {
		// A helper in a user namespace could not do this. The caller's soft limit
		// stays 0, and it still can write no core file.
		err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{Max: noCores})
		c.stuckAtZero = err != nil
	}
	return c
}

// forbid adds the step that sets a command's limit.
func (c coreDumps) forbid(steps *plan.Plan) {
	step := steps.SetLimit("keep crashes from the host's core handler, which needs a hard RLIMIT_CORE above 0", unix.RLIMIT_CORE, noCores)
	// EPERM means a hard limit of 0. If the caller lowered it after the report was
	// made, and there is a handler, the command must not start.
	if c.stuckAtZero || !c.piped {
		step.Tolerate(unix.EPERM)
	}
}

// gap says how a crash can still reach the host's handler, if it can.
func (c coreDumps) gap(filtered bool) string {
	switch {
	case c.socket:
		return "core_pattern names a socket, which no limit closes, so a crash reaches the host's core handler"
	case c.stuckAtZero:
		return "the caller's hard limit on core files is 0, so a crash starts the host's core handler, if core_pattern names one; " +
			"a hard limit of 1 byte or more prevents that"
	case !filtered:
		return "without seccomp, a command can lower its limit on core files to 0, and then a crash starts the host's core handler, if core_pattern names one"
	}
	return ""
}
