package streams

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
)

// bigPipe is the most that Linux gives an ordinary user by default.
const bigPipe = 1 << 20

const bufferSize = 256 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Pipe returns the caller's end of a new pipe, which is polled, and the
// command's, which blocks. With shared, any user may reopen it as /dev/stdout.
func Pipe(commandReads, shared bool) (ours, theirs *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	if commandReads {
		fds[0], fds[1] = fds[1], fds[0]
	}
	_, err = unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK)
	if shared && err == nil {
		err = unix.Fchmod(fds[0], 0o666)
	}
	ours, theirs = os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe")
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("make a pipe: %w", err), ours.Close(), theirs.Close())
	}
	return ours, theirs, nil
}

// Route is where a command's output goes.
type Route struct {
	To   io.Writer
	Tail *Tail // may be nil
	// AtEnd is called if the copy ends before Finish does it, as when the command closes the stream.
	AtEnd func()
}

// Output copies from a pipe or a terminal to a writer.
type Output struct {
	from *os.File
	to   io.Writer
	tail *Tail
	done chan struct{}
	err  error
}

// Copy starts copying. It closes from when its last writer has gone.
func Copy(from *os.File, route Route) *Output {
	o := &Output{from: from, to: route.To, tail: route.Tail, done: make(chan struct{})}
	go func() {
		defer from.Close()
		open := o.deliver()
		if !open {
			route.AtEnd()
		}
		close(o.done)
		if open {
			// A background child must be able to go on writing.
			_ = from.SetReadDeadline(time.Time{})
			_, _ = io.Copy(io.Discard, from)
		}
	}()
	return o
}

// deliver copies until the end or until Finish, and reports whether it was Finish.
func (o *Output) deliver() (open bool) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	raw, _ := o.from.SyscallConn() // fails only for a nil file
	for grown := false; ; {
		n, err := o.from.Read(buf[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil || !o.write(buf[:n]) {
			return false
		}
		if n >= 64<<10 && !grown {
			// Big pipes count against a per-user limit, so only a full one grows.
			grown = true
			_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, bigPipe) })
		}
	}
	// All that the command wrote is in the pipe by now, and so within its size.
	left := bigPipe
	_ = raw.Control(func(fd uintptr) {
		if size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0); err == nil {
			left = size
		}
	})
	for left > 0 {
		var n int
		var err error
		_ = raw.Control(func(fd uintptr) { n, err = unix.Read(int(fd), buf[:]) })
		if err != nil || n == 0 {
			return errors.Is(err, unix.EAGAIN)
		}
		left -= n
		if !o.write(buf[:n]) {
			return false
		}
	}
	return true
}

func (o *Output) write(p []byte) bool {
	o.tail.add(p)
	if _, err := o.to.Write(p); err != nil {
		o.err = fmt.Errorf("write the command's output: %w", err)
	}
	return o.err == nil
}

// Finish is for when the command has exited. It returns once what the command
// wrote is delivered, with the writer's error if it had one, or once the writer
// is abandoned.
func (o *Output) Finish() error {
	select {
	case <-o.done:
	default:
		_ = o.from.SetReadDeadline(time.Unix(1, 0))
	}
	select {
	case <-o.done:
		if errors.Is(o.err, backend.ErrAbandoned) || errors.Is(o.err, backend.ErrNoReader) {
			return nil
		}
		return o.err
	case <-backend.Abandoned(o.to):
		// The copy stays behind in its Write, and keeps its buffer out of the pool.
		_ = o.from.Close()
		return nil
	}
}
