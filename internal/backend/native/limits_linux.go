package native

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
)

// helperFiles is more descriptors than a helper ever holds during a start.
const helperFiles = 64

// setLimits adds the steps for the limits that the kernel keeps for each process. They set the
// hard limit too, so that the command cannot raise them.
func (p *process) setLimits(steps *plan.Plan) {
	l := p.Limits
	set := func(what string, resource int, value int64) {
		if value == 0 {
			return
		}
		var own unix.Rlimit
		if unix.Getrlimit(resource, &own) == nil && uint64(value) > own.Max {
			steps.Fail(fmt.Errorf("a limit of %d on %s is above the caller's own hard limit of %d; raise that with `ulimit -H`: %w", value, what, own.Max, unix.EPERM))
		}
		steps.SetLimit("limit "+what, resource, uint64(value))
	}
	if l.CPUTime > 0 {
		steps.ReportReaped()
		// This only backs up the cpuWatch, which stands still while the caller is stopped. EPERM
		// means that the limit is lower already.
		steps.SetLimit("limit CPU time", unix.RLIMIT_CPU, uint64(l.CPUTime/time.Second)+2).Tolerate(unix.EPERM)
	}
	set("the stack's size", unix.RLIMIT_STACK, l.Stack)
	set("a file's size", unix.RLIMIT_FSIZE, l.FileSize)
	// The seccomp listener is still to come, and needs a free number below the limit.
	switch {
	case l.OpenFiles == 0:
	case !p.HasLongScript():
		steps.Call("free a descriptor", unix.SYS_CLOSE, plan.Int(wire.Spare))
	case l.OpenFiles < helperFiles:
		steps.Fail(fmt.Errorf("a script over %d bytes needs a limit of at least %d open files: %w", backend.MaxArgument, helperFiles, unix.EMFILE))
	}
	set("open files", unix.RLIMIT_NOFILE, int64(l.OpenFiles))
}
