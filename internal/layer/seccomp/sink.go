package seccomp

import (
	"syscall"

	"github.com/sandbox/sandbox/internal/spec"
)

// Sink receives what a supervisor learns. Any field may be nil.
type Sink struct {
	Denials *spec.Denials
	// Probes takes, in place of Denials, the refusals that a program may well have done without.
	Probes *spec.Denials
	// Done is called once no process is left under the filter.
	Done func()
	// Observe is called, under Options.Observe, before each of ObservedCalls runs.
	// The thread that made the call waits until Observe returns.
	Observe func(Call)
	// Reserve is needed under Options.Reserve.
	Reserve Reserver
	// Rename is called, under Options.Renames, before each rename that the profile
	// allows. It returns 0 to let the call run, or the errno with which the call fails.
	Rename func(Call) syscall.Errno
	// Socket is called, under Options.Broker, with each call that the broker has to make.
	// That call never runs in the command, and waits until Socket has replied to it.
	Socket func(Call)
	// Open may answer a call that Options.Opens selects. If it returns false, the call runs.
	Open func(Call) (Opened, bool)
	// SetID may make a call that only Options.NoSetID or NoFileCaps refuses. The FD is -1 unless the
	// call opens a file. If SetID returns false, the call is refused. It never runs in the command.
	SetID func(Call) (Opened, bool)
}

// Opened is the answer to a call that opens a file: a descriptor, which the supervisor closes
// once the command has a copy, or else an errno.
type Opened struct {
	FD          int
	CloseOnExec bool
	Errno       syscall.Errno
}

// Call is a system call that waits for its supervisor.
type Call struct {
	// PID is the calling thread's id, as the supervisor's process sees it.
	PID  int
	Name string
	Args [6]uint64
	// NamesOtherID says that Options.IDs selects the call.
	NamesOtherID bool
	// IsHabit says that Options.Habits selects the call.
	IsHabit bool
	// Waiting reports whether the call is still suspended. If it is not, PID may
	// now be another process, and whatever was read through it must be discarded.
	Waiting func() bool

	// Reply ends the call, and is for Sink.Socket alone. The call fails if errno is not 0, and
	// otherwise returns value. Reply reports whether the call was still waiting.
	Reply func(value int, errno syscall.Errno) bool
	// ReplyWithFile is Reply for a call that returns a copy of fd. It returns the number of
	// that copy. After an error the call has no reply yet.
	ReplyWithFile func(fd int, closeOnExec bool) (int, error)
}
