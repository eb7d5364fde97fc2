package sandbox

import (
	"cmp"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// Limits bounds the resources of one command. None of these limits needs a cgroup. A zero field
// means the limit of [WithCommandLimits]. By default there is none, except that Stack and
// OpenFiles are inherited from the caller, or from the guest in a microVM.
//
// Memory and processes are limited for a sandbox as a whole, by [WithCgroup]. On a system other
// than Linux, a [Disabled] sandbox enforces only Output, and any other field is an error that
// matches [ErrUnsupported].
type Limits struct {
	// CPUTime is the user and system time of the command's threads and of all the
	// processes that it starts, together. At the limit they are killed, even if the
	// command's own process has exited. A command that used more has the Reason
	// [CPUTimeExceeded], however it ended.
	CPUTime time.Duration
	// Stack is the size in bytes to which each process's stack may grow, at least 64 KiB.
	// It may be more than the caller's own soft limit, which is usually 8 MiB.
	Stack int64
	// FileSize is the size in bytes to which any one file may be written. A write beyond
	// it raises SIGXFSZ. If that ends the command's own process, the Reason is
	// [OutputExceeded].
	FileSize int64
	// OpenFiles is how many descriptors each process may have, at least 8.
	OpenFiles int
	// Output is how many bytes the command may write to standard output and standard error
	// together. That many are delivered. One more kills the command and its descendants, with the
	// Reason [OutputExceeded]. To bound only what a [Result] keeps, use [WithOutputLimit].
	Output int64
}

const (
	minStack     = 64 << 10
	minOpenFiles = 8
)

// The exit codes at a limit are those of Linux's own signals for it, on every system.
const (
	exitCPUTime = 128 + 24 // SIGXCPU
	exitOutput  = 128 + 25 // SIGXFSZ
)

// WithCommandLimits sets the limits of every command, for the fields that its own [Cmd.Limits]
// leaves zero. By default there are none. A second WithCommandLimits replaces every limit of the
// first.
func WithCommandLimits(limits Limits) Option {
	return namedOption(spec.WithCommandLimits, func(c *config) error {
		c.commandLimits = limits
		return limits.check()
	})
}

func (l Limits) check() error {
	switch {
	case l.CPUTime < 0:
		return fmt.Errorf("CPU time of %v is negative", l.CPUTime)
	case l.Stack != 0 && l.Stack < minStack:
		return fmt.Errorf("stack of %d bytes: want at least %d KiB, or 0 for the default", l.Stack, minStack>>10)
	case l.FileSize < 0:
		return fmt.Errorf("file size of %d bytes is negative", l.FileSize)
	case l.OpenFiles != 0 && l.OpenFiles < minOpenFiles:
		return fmt.Errorf("%d open files: want at least %d, or 0 for the default", l.OpenFiles, minOpenFiles)
	case l.Output < 0:
		return fmt.Errorf("output of %d bytes is negative", l.Output)
	}
	return nil
}

// or fills l's zero fields from defaults.
func (l Limits) or(defaults Limits) Limits {
	return Limits{
		CPUTime: cmp.Or(l.CPUTime, defaults.CPUTime), Stack: cmp.Or(l.Stack, defaults.Stack), FileSize: cmp.Or(l.FileSize, defaults.FileSize),
		OpenFiles: cmp.Or(l.OpenFiles, defaults.OpenFiles), Output: cmp.Or(l.Output, defaults.Output),
	}
}

// forBackend leaves out Output, which this package enforces for every backend.
func (l Limits) forBackend() backend.Limits {
	return backend.Limits{CPUTime: l.CPUTime, Stack: l.Stack, FileSize: l.FileSize, OpenFiles: l.OpenFiles}
}

// quota is what remains of Limits.Output. A command's streams share one.
type quota struct {
	left atomic.Int64 // negative once the command has written too much
	// exceeded is called once, by the Write that passes the limit. It must not block.
	exceeded func()
}

// newQuota returns nil for no limit.
func newQuota(limit int64, exceeded func()) *quota {
	if limit == 0 {
		return nil
	}
	q := &quota{exceeded: exceeded}
	q.left.Store(limit)
	return q
}

func (q *quota) spent() bool { return q != nil && q.left.Load() < 0 }

// limit returns a writer that passes on to w as much as the quota allows, and drops the rest.
func (q *quota) limit(w io.Writer) io.Writer {
	if q == nil {
		return w
	}
	return quotaWriter{q, w}
}

type quotaWriter struct {
	*quota
	to io.Writer
}

func (w quotaWriter) Write(p []byte) (int, error) {
	size := int64(len(p))
	room := w.left.Add(-size) + size
	if room >= 0 && room < size {
		w.exceeded()
	}
	if room > 0 {
		if n, err := w.to.Write(p[:min(room, size)]); err != nil {
			return n, err
		}
	}
	return len(p), nil
}
