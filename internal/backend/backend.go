// Package backend is the small interface behind the public Session. Host
// processes implement it, and so do microVMs. Timeouts, output capture and
// argument checks happen above it, once.
package backend

import (
	"context"
	"io"
	"io/fs"
	"net"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Session is one open sandbox. Its methods are safe for concurrent use, and
// fail with spec.ErrClosed after Close.
//
// Paths are as a command sees them; a relative one starts at Workdir. File
// errors are *fs.PathError around a syscall.Errno.
type Session interface {
	// Start returns once the program is running. ctx bounds only that.
	// A missing program matches exec.ErrNotFound.
	Start(ctx context.Context, cmd Command) (Process, error)

	// ReadFile copies a regular file to w. One longer than limit is an
	// error that matches syscall.EFBIG.
	ReadFile(ctx context.Context, path string, w io.Writer, limit int64) error
	// WriteFile creates or truncates a regular file, and creates its parents.
	WriteFile(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error
	MkdirAll(ctx context.Context, path string, perm fs.FileMode) error
	// Symlink replaces anything but a folder.
	Symlink(ctx context.Context, target, path string) error
	// Stat follows links. ReadDir does not, and sorts by name.
	Stat(ctx context.Context, path string) (FileInfo, error)
	ReadDir(ctx context.Context, path string) ([]FileInfo, error)

	// Dial connects to a "tcp", "tcp4", "tcp6" or "unix" address inside.
	Dial(ctx context.Context, network, address string) (net.Conn, error)

	Workdir() string
	// Home is the value of HOME for a command that sets none of its own.
	Home(ctx context.Context) (string, error)

	// Close returns once every process is dead.
	Close() error
}

// Command is a checked request to run a program.
type Command struct {
	Args []string
	// Shell runs Args[1:] with bash where the sandbox has it, else with sh.
	Shell bool
	Env   []string // KEY=VALUE, over the sandbox's own
	Dir   string   // empty for Workdir

	Stdin  io.Reader // nil for an empty input
	Stdout io.Writer // never nil
	Stderr io.Writer // nil to share Stdout's pipe
	TTY    *Size     // with a terminal, all output goes to Stdout

	// Last says that no command will follow, so whatever this one leaves
	// running is killed before Wait returns.
	Last bool
}

// Size is a terminal's, in characters.
type Size struct{ Rows, Cols uint16 }

// Process is a started command.
type Process interface {
	// Wait returns when the process has exited and what it wrote has reached
	// the writers, which are not used afterwards. Call it exactly once. A
	// failed writer gives an error beside a valid status. An Outlet that is
	// abandoned gives none, and is not waited for.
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
	CPU         time.Duration
	PeakMemory  int64 // bytes
	Denials     []spec.Denial
}

// FileInfo describes one file.
type FileInfo struct {
	Name    string
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
}
