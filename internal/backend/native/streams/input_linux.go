package streams

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
)

// Input copies from a reader to a pipe or a terminal.
type Input struct {
	to       *os.File
	terminal bool
	file     *fileReader
	saw      func([]byte) // may be nil

	mu  sync.Mutex
	err error
}

// Feed starts copying. At the reader's end it closes a pipe, or types Ctrl-D on
// a terminal.
func Feed(to *os.File, from io.Reader, terminal bool) *Input {
	in := &Input{to: to, terminal: terminal}
	switch f := from.(type) {
	case *os.File:
		if in.file = newFileReader(f); in.file != nil {
			from = in.file
		}
	case *backend.PipeEnd:
		if in.file = newFileReader(f.Own()); in.file != nil {
			from = in.file
		}
	case backend.WatchedFile:
		if in.file = newFileReader(f.File()); in.file != nil {
			from, in.saw = in.file, f.Saw
		}
	}
	go func() {
		defer in.file.close()
		last := in.copy(from)
		if !terminal {
			_ = to.Close()
		} else if last == '\n' {
			_, _ = to.WriteString("\x04")
		} else {
			_, _ = to.WriteString("\x04\x04") // the first only ends the line
		}
	}()
	return in
}

// copy returns the last byte that it copied.
func (in *Input) copy(from io.Reader) byte {
	last := byte('\n')
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		if n > 0 {
			if in.saw != nil {
				in.saw(buf[:n])
			}
			if _, err := in.to.Write(buf[:n]); err != nil {
				return last // the command need not read all of its input
			}
			last = buf[n-1]
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				in.mu.Lock()
				in.err = fmt.Errorf("read the command's input: %w", err)
				in.mu.Unlock()
			}
			return last
		}
	}
}

// idle reports whether all that has been read is delivered. in may be nil.
func (in *Input) idle() bool { return in == nil || in.file != nil && !in.file.busy.Load() }

// Finish stops the copy without waiting for it, and returns the reader's error
// if it has had one.
func (in *Input) Finish() error {
	in.mu.Lock()
	err := in.err
	in.mu.Unlock()
	if in.terminal {
		_ = in.to.SetWriteDeadline(time.Unix(1, 0))
	} else {
		_ = in.to.Close()
	}
	in.file.cancel()
	return err
}

// fileReader reads a file only when it has something, so that no read is left
// waiting to swallow input that was meant for whoever reads next.
type fileReader struct {
	file       int // a copy, so that the caller can close its own
	wake, stop *os.File
	busy       atomic.Bool // set from just before a read until the next call of Read
}

func newFileReader(f *os.File) *fileReader {
	raw, err := f.SyscallConn()
	if err != nil {
		return nil
	}
	r := &fileReader{}
	if raw.Control(func(fd uintptr) { r.file, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }) != nil || err != nil {
		return nil
	}
	if r.wake, r.stop, err = os.Pipe(); err != nil {
		_ = unix.Close(r.file)
		return nil
	}
	return r
}

func (r *fileReader) Read(p []byte) (int, error) {
	for {
		r.busy.Store(false)
		fds := []unix.PollFd{{Fd: int32(r.file), Events: unix.POLLIN}, {Fd: int32(r.wake.Fd()), Events: unix.POLLIN}}
		_, err := unix.Poll(fds, -1)
		if fds[1].Revents != 0 {
			return 0, io.EOF
		}
		var n int
		if err == nil {
			r.busy.Store(true)
			n, err = unix.Read(r.file, p)
		}
		switch {
		case errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (r *fileReader) cancel() {
	if r != nil {
		_, _ = r.stop.Write([]byte{0})
	}
}

func (r *fileReader) close() {
	if r != nil {
		_ = unix.Close(r.file)
		_ = r.wake.Close()
		_ = r.stop.Close()
	}
}
