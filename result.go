package sandbox

import (
	"fmt"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Result describes how a command ended. See [Result.MarshalJSON] for its JSON form.
type Result struct {
	// ExitCode is the command's exit status, or 128+n if signal n killed it. It is 0
	// only if the command ran to its end and succeeded.
	ExitCode int
	Reason   Reason

	// Stdout and Stderr hold the streams that had no writer in the [Cmd]. Of a stream
	// longer than [WithOutputLimit], they hold the start joined to the end.
	Stdout, Stderr []byte
	// StdoutDropped and StderrDropped count the bytes left out of the middle.
	StdoutDropped, StderrDropped int64

	Usage Usage
	// Denials lists what the sandbox blocked, in at most 100 entries. It leaves out
	// the tries of optional kernel features by a command that succeeded without them.
	Denials []Denial
	// Layers lists the layers that were enforced.
	Layers []Layer
}

// Reason says why a command ended. It is never empty in a Result from a sandbox.
type Reason string

// The reasons.
const (
	Exited      Reason = "exited"
	Signaled    Reason = "signaled"
	TimedOut    Reason = "timed_out"
	OutOfMemory Reason = "out_of_memory"
	Canceled    Reason = "canceled"
	// CPUTimeExceeded is for [Limits.CPUTime]. The ExitCode is 152, as after SIGXCPU.
	CPUTimeExceeded Reason = "cpu_time_exceeded"
	// OutputExceeded is for [Limits.Output] and [Limits.FileSize]. The ExitCode is 153, as
	// after SIGXFSZ.
	OutputExceeded Reason = "output_exceeded"
)

// Usage is the resources that a command consumed. With a cgroup, it covers the
// command and all its descendants.
//
// Without a cgroup, PeakMemory is that of the largest single process, and is never
// less than the few MiB of the process that started the command. In a [Session],
// CPUTime and PeakMemory then also leave out processes that no parent waited for,
// except that [Limits.CPUTime] makes CPUTime include them.
type Usage struct {
	WallTime   time.Duration
	CPUTime    time.Duration // user and system
	PeakMemory int64         // bytes
}

// Denial is one thing that the sandbox blocked.
type Denial struct {
	Kind DenialKind
	// Name is the system call, host, limit or path.
	Name  string
	Count int
	// Detail gives the reason, if Kind and Name do not make it clear.
	Detail string
	// Option is the Go source of an option that would allow the action. Flag is the
	// same advice as arguments for the sandbox command, without shell quoting. Both
	// are empty if no setting would allow it, or none should. Detail then says why.
	//
	// Append either one to the options or flags already in use. It allows only the
	// calls, host or path that it names, or raises that one limit. All other limits,
	// rules and secrets stay in force.
	//
	// The untrusted command chose what to try, so read the advice before you follow
	// it.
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
	DeniedPath    DenialKind = spec.DeniedPath // mostly with [WithExplain]
	DeniedMore    DenialKind = spec.DeniedMore // counts those that did not fit in the list
)

// String describes the denial in one line that is safe to print.
func (d Denial) String() string {
	if d.Kind == DeniedMore {
		return fmt.Sprintf("%d further denials", d.Count)
	}
	// The command chose the name, so quote it: it may hold terminal escape sequences.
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

// Err returns nil if the command exited with status 0, and otherwise an
// [*ExitError].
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
	case CPUTimeExceeded:
		msg = "CPU time exceeded"
	case TimedOut, OutOfMemory, Canceled, OutputExceeded:
		msg = strings.ReplaceAll(string(r.Reason), "_", " ")
	default:
		msg = fmt.Sprintf("exit status %d", r.ExitCode)
	}
	for _, d := range r.Denials[:min(3, len(r.Denials))] {
		msg += "; the sandbox refused " + d.String()
	}
	return msg
}
