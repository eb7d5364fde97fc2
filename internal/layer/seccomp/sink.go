package seccomp

import (
	"github.com/sandbox/sandbox/internal/spec"
)

// Sink receives what a supervisor learns. Any field may be nil.
type Sink struct {
	Denials *spec.Denials
	// Observe is given each of ObservedCalls before it runs, under
	// Options.Observe. The calling thread waits until it returns.
	Observe func(Call)
	// Reserve is needed under Options.Reserve.
	Reserve Reserver
}

// Call is a system call that waits for its supervisor.
type Call struct {
	// PID is the calling thread's id, as the supervisor's process sees it.
	PID  int
	Name string
	Args [6]uint64
	// Waiting reports whether the call still waits. If not, PID may have been
	// reused, and what was read through it is void.
	Waiting func() bool
}
