package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/wire"
)

// ErrHelperGone says that the helper ended without being asked to.
var ErrHelperGone = errors.New("the sandbox's helper process ended")

const headerSize = int(unsafe.Sizeof(wire.Header{}))

// Helper is a running helper process. It is safe for concurrent use.
type Helper struct {
	pid    int
	warden bool
	socket *os.File
	raw    syscall.RawConn

	sending sync.Mutex

	mu      sync.Mutex
	pidfd   int // -1 once reaped
	lastID  uint32
	pending map[uint32]*Request
	err     error // why no more requests are taken

	gone chan struct{}
}

func newHelper(pid, pidfd, socket int, warden bool) *Helper {
	h := &Helper{
		pid: pid, pidfd: pidfd, warden: warden,
		socket:  os.NewFile(uintptr(socket), "helper"),
		pending: map[uint32]*Request{},
		gone:    make(chan struct{}),
	}
	h.raw, _ = h.socket.SyscallConn() // fails only for a nil file
	go h.listen()
	return h
}

// PID is the helper's process id, as the caller sees it.
func (h *Helper) PID() int { return h.pid }

// Gone is closed once the helper, and every process that it started, is dead.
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
		h.err = fault.ErrClosed
	}
	// A warden has to outlive its helper, which goes when the socket closes.
	if !h.warden && h.pidfd >= 0 {
		_ = unix.PidfdSendSignal(h.pidfd, unix.SIGKILL, nil, 0)
	}
	h.mu.Unlock()
	// Unlike close, this also reaches a copy in a child that is between fork and exec.
	_ = h.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
}

// listen delivers replies until the helper ends, then reaps it.
func (h *Helper) listen() {
	cause := h.receive()
	h.mu.Lock()
	asked := h.err != nil
	if !asked {
		h.err = ErrHelperGone
		if !errors.Is(cause, io.EOF) && !errors.Is(cause, unix.ECONNRESET) {
			h.err = fmt.Errorf("hear from the sandbox's helper: %w", cause)
		}
	}
	h.mu.Unlock()
	h.Stop()
	_ = h.socket.Close()

	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(h.pid, &status, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	h.mu.Lock()
	_ = unix.Close(h.pidfd)
	h.pidfd = -1
	if !asked && status.Exited() && status.ExitStatus() != 0 {
		h.err = fmt.Errorf("%w (exit status %d)", h.err, status.ExitStatus())
	}
	h.pending = nil
	h.mu.Unlock()
	close(h.gone)
}

func (h *Helper) receive() error {
	var (
		in     = make([]byte, 0, 512)
		rights = make([]byte, unix.CmsgSpace(4*wire.FilesPerSend))
		files  []int
	)
	defer func() { closeAll(files) }()
	for {
		var n, rightsSize, flags int
		var err error
		if waitErr := h.raw.Read(func(fd uintptr) bool {
			n, rightsSize, flags, _, err = unix.Recvmsg(int(fd), in[len(in):cap(in)], rights, unix.MSG_CMSG_CLOEXEC)
			return !errors.Is(err, unix.EAGAIN)
		}); waitErr != nil {
			return waitErr
		}
		if err != nil {
			return err
		}
		if n == 0 {
			return io.EOF
		}
		files = append(files, ParseRights(rights[:rightsSize])...)
		if flags&unix.MSG_CTRUNC != 0 {
			return unix.EMFILE
		}
		for in = in[:len(in)+n]; len(in) >= headerSize; {
			head := *(*wire.Header)(unsafe.Pointer(&in[0]))
			end := headerSize + int(head.Size)
			if head.Size > wire.MaxBody {
				return errors.New("a reply is too long")
			}
			if end > len(in) {
				if end > cap(in) {
					in = append(make([]byte, 0, end), in...)
				}
				break
			}
			h.deliver(head, in[headerSize:end], files[:head.Files])
			in, files = in[:copy(in, in[end:])], files[head.Files:]
		}
	}
}

// ParseRights returns the descriptors in a message's control data.
func ParseRights(control []byte) []int {
	var fds []int
	messages, _ := unix.ParseSocketControlMessage(control)
	for i := range messages {
		got, _ := unix.ParseUnixRights(&messages[i])
		fds = append(fds, got...)
	}
	return fds
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// send writes a message that has room for its header at the front.
func (h *Helper) send(ctx context.Context, r *Request, message []byte, files []*os.File) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	fds := make([]int, len(files))
	for i, f := range files {
		// File.Fd would make a polled file blocking.
		raw, err := f.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return fmt.Errorf("send %s to the helper: %w", f.Name(), err)
		}
	}
	h.mu.Lock()
	if h.err != nil {
		defer h.mu.Unlock()
		return h.err
	}
	h.lastID++
	r.id = h.lastID
	h.pending[r.id] = r
	h.mu.Unlock()

	*(*wire.Header)(unsafe.Pointer(&message[0])) = wire.Header{
		Kind: r.kind, ID: r.id, Size: uint32(len(message) - headerSize), Files: uint32(len(fds)),
	}
	h.sending.Lock()
	defer h.sending.Unlock()
	for len(message) > 0 {
		part, batch := message, fds[:min(len(fds), wire.FilesPerSend)]
		if len(batch) < len(fds) {
			part = message[:1] // each batch needs a byte to ride on
		}
		var rights []byte
		if len(batch) > 0 {
			rights = unix.UnixRights(batch...)
		}
		var n int
		var err error
		if waitErr := h.raw.Write(func(fd uintptr) bool {
			n, err = unix.SendmsgN(int(fd), part, rights, nil, unix.MSG_NOSIGNAL)
			return !errors.Is(err, unix.EAGAIN)
		}); waitErr != nil || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
			return nil // the helper has ended, and the wait for a reply will say why
		}
		if err != nil {
			h.Stop() // half a message may be out
			return fmt.Errorf("send to the helper: %w", err)
		}
		message, fds = message[n:], fds[len(batch):]
	}
	return nil
}
