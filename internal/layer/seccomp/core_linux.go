package seccomp

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

// noCores is the value of RLIMIT_CORE at which a crash stays inside the sandbox. It
// is too small for a core file. If core_pattern pipes to a handler, that handler
// runs as the host's root and parses the command's memory, and the kernel starts
// it at every limit but this one, even at 0. See do_coredump in Linux's fs/coredump.c.
const noCores = 1

const gapCoreHandler spec.GapID = "core-handler"

// CoreDumps keeps a crashing command away from the host's core handler. It belongs
// to this layer because only the filter stops a command from changing the limit.
// A nil CoreDumps does nothing.
type CoreDumps struct {
	// stuckAtZero says that the hard limit is 0, and the caller may not raise it.
	stuckAtZero bool
	// piped and socket say what kind of handler core_pattern names, if any.
	piped, socket bool
}

// PrepareCoreDumps has to be called before the first helper starts, because the
// helper inherits the hard limit. It returns nil for a disabled sandbox.
func PrepareCoreDumps(s *spec.Spec) *CoreDumps {
	if s.Disabled {
		return nil
	}
	pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern")
	c := &CoreDumps{piped: bytes.HasPrefix(pattern, []byte("|")), socket: bytes.HasPrefix(pattern, []byte("@"))}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_CORE, &limit)
	if limit.Max < noCores {
		// A helper in a user namespace could not raise the hard limit. The caller's
		// soft limit stays 0, so the caller still writes no core file.
		err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{Max: noCores})
		c.stuckAtZero = err != nil
	}
	return c
}

// Forbid adds the step that sets a command's limit.
func (c *CoreDumps) Forbid(steps *plan.Plan) {
	if c == nil {
		return
	}
	step := steps.SetLimit("keep crashes from the host's core handler, which needs a hard RLIMIT_CORE above 0", unix.RLIMIT_CORE, noCores)
	// EPERM means a hard limit of 0. If the caller lowered it after the report was
	// made, and there is a handler, the command must not start.
	if c.stuckAtZero || !c.piped {
		step.Tolerate(unix.EPERM)
	}
}

// Describe adds to the seccomp row how a crash can still reach the host's handler.
func (c *CoreDumps) Describe(row *spec.LayerStatus, s *spec.Spec, f spec.InForce) {
	switch {
	case c == nil || s.Guest:
	case c.socket:
		row.AddGap(gapCoreHandler, "core_pattern names a socket, which no limit closes, so a crash reaches the host's core handler")
	case c.stuckAtZero:
		row.AddGap(gapCoreHandler, "the caller's hard limit on core files is 0, so a crash starts the host's core handler, if core_pattern names one; "+
			"a hard limit of 1 byte or more prevents that")
	case !f.Seccomp:
		row.AddGap(gapCoreHandler, "without seccomp, a command can lower its limit on core files to 0, "+
			"and then a crash starts the host's core handler, if core_pattern names one")
	}
}
