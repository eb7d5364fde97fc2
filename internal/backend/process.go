package backend

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Command is a program to run. The root package has already checked it.
type Command struct {
	ID   int // the caller's name for the command, for Watch.Denied
	Args []string
	// Shell runs Args[1:] with bash where the sandbox has it, else with sh.
	Shell bool
	Env   []string // KEY=VALUE, over the sandbox's own
	Dir   string   // empty for Workdir
	User  string   // USER[:GROUP], or empty for the sandbox's own

	Stdin  io.Reader // nil for an empty input
	Stdout io.Writer // never nil
	Stderr io.Writer // nil to share Stdout's pipe
	TTY    *Size     // with a terminal, all output goes to Stdout
	Pipes  Pipes

	Limits Limits

	// Last says that no command will follow, so whatever this one leaves
	// running is killed before Wait returns. The one command of a Request with Once is
	// Last, unless it has a grace period, which its children would then not get.
	Last bool
}

// Limits are those of one command, as in the root package. Zero is no limit. They cross to a
// microVM's guest.
type Limits struct {
	CPUTime   time.Duration `cbor:",omitempty,omitzero" since:"5" setting:"Limits.CPUTime" flag:"--cpu-time"`
	Stack     int64         `cbor:",omitempty,omitzero" since:"5" setting:"Limits.Stack" flag:"--stack"`
	FileSize  int64         `cbor:",omitempty,omitzero" since:"5" setting:"Limits.FileSize" flag:"--file-size"`
	OpenFiles int           `cbor:",omitempty,omitzero" since:"5" setting:"Limits.OpenFiles" flag:"--open-files"`
}

// WatchedFile is a Stdin that reads a file, and wants to see what is read. A backend may read the
// file itself, which it can stop doing when the command ends, and then calls Saw in place of Read.
type WatchedFile interface {
	File() *os.File
	Saw(input []byte)
}

// Size is the size of a terminal, in characters.
type Size struct{ Rows, Cols uint16 }

// Process is a started command.
type Process interface {
	// Wait returns when the process has exited and what it wrote has reached the
	// writers, which are not used afterwards. Call it exactly once. If a writer
	// fails, Wait returns its error beside a valid status. A writer that is an
	// abandoned Outlet is not waited for, and causes no error.
	Wait() (Status, error)
	// Ended reports whether the process has exited, even while a slow writer
	// holds up Wait.
	Ended() bool
	// Signal reaches the command's own process; SignalTree also reaches all
	// that it started. Both return os.ErrProcessDone when nothing is left.
	Signal(sig syscall.Signal) error
	SignalTree(sig syscall.Signal) error
	Resize(size Size) error
}

// Status is how a command ended.
type Status struct {
	Exited      bool           // false when the sandbox failed first
	Code        int            // when Signal is 0
	Signal      syscall.Signal // the signal that killed it
	OutOfMemory bool
	CPUExceeded bool // it used more than Limits.CPUTime
	CPU         time.Duration
	PeakMemory  int64 // bytes
	Denials     []spec.Denial
}

// MissingProgram is the error of Start for a path at which there is no program. Unlike
// the error of os/exec, it matches exec.ErrNotFound as well as fs.ErrNotExist.
func MissingProgram(path string) error { return &exec.Error{Name: path, Err: notFound{}} }

type notFound struct{}

func (notFound) Error() string { return syscall.ENOENT.Error() }

func (notFound) Is(target error) bool {
	return target == exec.ErrNotFound || target == fs.ErrNotExist || target == syscall.ENOENT
}
