package sandbox

import (
	"fmt"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Result is how a command ended.
type Result struct {
	// ExitCode is the command's own, or 128+n when signal n killed it. It is 0
	// only when the command ran to its end and succeeded.
	ExitCode int
	Reason   Reason

	// Stdout and Stderr hold the streams that had no writer. Past the output
	// limit they hold the start and the end, joined.
	Stdout, Stderr []byte
	// StdoutDropped and StderrDropped count the bytes left out of the middle.
	StdoutDropped, StderrDropped int64

	Usage Usage
	// Denials lists what the sandbox refused the command, in at most 100 entries.
	Denials []Denial
	// Layers lists the layers that held.
	Layers []Layer
}

// Reason says why a command ended. No reason is the zero value.
type Reason string

// The reasons.
const (
	Exited      Reason = "exited"
	Signaled    Reason = "signaled"
	TimedOut    Reason = "timed_out"
	OutOfMemory Reason = "out_of_memory"
	Canceled    Reason = "canceled"
)

// Usage is what a command consumed. With a cgroup it covers the command's whole
// tree. Without one, PeakMemory is that of its largest process, and never below
// the few MiB of the helper that started it; and in a [Session] both figures
// leave out processes that nobody waited for.
type Usage struct {
	WallTime   time.Duration
	CPUTime    time.Duration // user and system
	PeakMemory int64         // bytes
}

// Denial is one thing that a command was refused.
type Denial struct {
	Kind DenialKind
	// Name is the system call, host, limit or path.
	Name  string
	Count int
	// Detail says why, where Kind and Name do not.
	Detail string
	// Option is the Go source of an option that would allow it, and Flag the
	// same as unquoted words for the sandbox command. Both are empty when nothing
	// would, or nothing should. Append either to the options or flags in force:
	// it opens the call, host or path that it names, or raises that limit, and the
	// other limits, rules and secrets stay.
	// The command chose what to ask for, so read the advice before you follow it.
	Option string
	Flag   []string
}

// DenialKind says what a [Denial] is about.
type DenialKind = spec.DenialKind

// The kinds of denial.
const (
	DeniedSyscall DenialKind = spec.DeniedSyscall
	DeniedHost    DenialKind = spec.DeniedHost
	DeniedLimit   DenialKind = spec.DeniedLimit
	DeniedPath    DenialKind = spec.DeniedPath // only with [WithExplain]
	DeniedMore    DenialKind = spec.DeniedMore // counts those that did not fit in the list
)

func (d Denial) String() string {
	if d.Kind == DeniedMore {
		return fmt.Sprintf("%d further denials", d.Count)
	}
	// The command chose the name, so it must not reach a terminal raw.
	s := fmt.Sprintf("%s %q", d.Kind, d.Name)
	if d.Detail != "" {
		s += " (" + d.Detail + ")"
	}
	if d.Count > 1 {
		s += fmt.Sprintf(", %d times", d.Count)
	}
	return s
}

func publicDenials(list []spec.Denial) []Denial {
	var denials []Denial
	for _, d := range list {
		denials = append(denials, Denial{d.Kind, d.Name, d.Count, d.Detail, d.Advice.Go(), d.Advice.Flag()})
	}
	return denials
}

// Err is nil when the command exited with 0, and else an [*ExitError].
func (r *Result) Err() error {
	if r.Reason == Exited && r.ExitCode == 0 {
		return nil
	}
	return &ExitError{r}
}

// ExitError is a command's failure, as [Result.Err] returns it.
type ExitError struct{ Result *Result }

// Error gives the reason and the first few denials.
func (e *ExitError) Error() string {
	r := e.Result
	var msg string
	switch r.Reason {
	case Signaled:
		msg = fmt.Sprintf("killed by signal %d", r.ExitCode-128)
	case TimedOut, OutOfMemory, Canceled:
		msg = strings.ReplaceAll(string(r.Reason), "_", " ")
	default:
		msg = fmt.Sprintf("exit status %d", r.ExitCode)
	}
	for _, d := range r.Denials[:min(3, len(r.Denials))] {
		msg += "; the sandbox refused " + d.String()
	}
	return msg
}
