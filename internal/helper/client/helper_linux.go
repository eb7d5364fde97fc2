package client

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

// ErrHelperGone says that the helper ended without being asked to.
var ErrHelperGone = errors.New("the sandbox's helper process ended")

// ErrForbiddenCall is why a helper is gone that an outer seccomp filter has killed.
var ErrForbiddenCall = errors.New("a seccomp filter killed it for a system call")

// Helper is a running helper process. It is safe for concurrent use.
type Helper struct {
	pid    int
	warden bool
	socket *os.File
	raw    syscall.RawConn

	sending chan struct{} // held while a message is written; a channel, so that a context can end the wait

	mu       sync.Mutex
	pidfd    int // -1 once reaped
	lastID   uint32
	pending  map[uint32]*Request
	onReaped func(mark uint64, used time.Duration)
	err      error // why no more requests are taken

	gone chan struct{}
}

func newHelper(pid, pidfd, socket int, warden bool) *Helper {
	_ = unix.SetNonblock(socket, true) // fails only for a bad descriptor
	h := &Helper{
		pid: pid, pidfd: pidfd, warden: warden,
		socket:  os.NewFile(uintptr(socket), "helper"),
		sending: make(chan struct{}, 1),
		pending: map[uint32]*Request{},
		gone:    make(chan struct{}),
	}
	h.raw, _ = h.socket.SyscallConn() // fails only for a nil file
	go h.listen()
	return h
}

// PID is the helper's process id, as the caller sees it.
func (h *Helper) PID() int { return h.pid }

// Gone returns a channel that is closed once the helper, and every process that
// it started, is dead.
func (h *Helper) Gone() <-chan struct{} { return h.gone }

// Err says why the helper takes no more requests, or is nil.
func (h *Helper) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

// Close ends the helper and waits until it is Gone.
func (h *Helper) Close() {
	h.Stop()
	<-h.gone
}

// Stop ends the helper without waiting.
func (h *Helper) Stop() {
	h.mu.Lock()
	if h.err == nil {
		h.err = spec.ErrClosed
	}
	// A warden must not be killed, because it has to kill what its helper leaves
	// behind. That helper exits by itself when the socket shuts down.
	if !h.warden && h.pidfd >= 0 {
		_ = unix.PidfdSendSignal(h.pidfd, unix.SIGKILL, nil, 0)
	}
	h.mu.Unlock()
	_ = h.raw.Control(func(fd uintptr) { hangUp(int(fd)) })
}

// listen delivers replies until the helper ends, then reaps it.
func (h *Helper) listen() {
	cause := h.receive()
	h.mu.Lock()
	stopped := h.err != nil // by Stop, rather than by itself
	if !stopped {
		h.err = ErrHelperGone
		if !errors.Is(cause, io.EOF) && !errors.Is(cause, unix.ECONNRESET) {
			h.err = fmt.Errorf("read from the sandbox's helper: %w", cause)
		}
	}
	h.mu.Unlock()
	h.Stop()
	_ = h.socket.Close()

	status, _ := reap(h.pid)
	h.mu.Lock()
	_ = unix.Close(h.pidfd)
	h.pidfd = -1
	if !stopped {
		h.err = withStatus(h.err, status)
	}
	h.pending = nil
	h.mu.Unlock()
	close(h.gone)
}

// withStatus adds to err what a process's status tells about its end.
func withStatus(err error, status unix.WaitStatus) error {
	switch {
	case status.Exited() && status.ExitStatus() != 0:
		return fmt.Errorf("%w (exit status %d)", err, status.ExitStatus())
	case status.Signaled() && status.Signal() == unix.SIGSYS:
		return fmt.Errorf("%w: %w", err, ErrForbiddenCall)
	}
	return err
}
