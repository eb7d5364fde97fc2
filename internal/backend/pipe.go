package backend

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
)

// PipeEnd is one end of a pipe of the caller's. It has a descriptor of its own, so the caller may
// close its file once the command has started, as with os/exec. Until then it uses that file,
// whose deadlines therefore apply.
type PipeEnd struct {
	ID     PipeID
	caller *os.File
	own    atomic.Pointer[os.File]
}

// PipeID is the same for both ends of a pipe.
type PipeID struct{ Device, Inode uint64 }

// Pipes are the caller's pipes behind a command's Stdout and Stderr, where there are any.
type Pipes struct {
	Stdout, Stderr *PipeEnd
	// Counted says that every byte has to pass through the writers all the same.
	Counted bool
}

func (e *PipeEnd) Read(p []byte) (int, error) {
	n, err := e.caller.Read(p)
	if errors.Is(err, os.ErrClosed) {
		return e.Own().Read(p)
	}
	return n, err
}

// ErrNoReader is the error of writing to a PipeEnd whose reader has gone. As with os/exec, that
// concerns only the command, which gets SIGPIPE if it writes again.
var ErrNoReader = errors.New("the pipe has no reader")

func (e *PipeEnd) Write(p []byte) (int, error) {
	n, err := e.caller.Write(p)
	if errors.Is(err, os.ErrClosed) {
		var more int
		more, err = e.Own().Write(p[n:])
		n += more
	}
	if errors.Is(err, syscall.EPIPE) {
		err = ErrNoReader
	}
	return n, err
}

// Callers returns the caller's file.
func (e *PipeEnd) Callers() *os.File { return e.caller }

// Own returns the end's own descriptor, which Release closes.
func (e *PipeEnd) Own() *os.File { return e.own.Load() }

// Release closes the end's own descriptor, so that it no longer keeps the pipe open. e may be nil.
func (e *PipeEnd) Release() {
	if e != nil {
		_ = e.Own().Close()
	}
}

// Retake gives a released end a new descriptor.
func (e *PipeEnd) Retake(f *os.File) { e.own.Store(f) }
