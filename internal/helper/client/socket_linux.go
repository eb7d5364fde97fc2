package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

const headerSize = int(unsafe.Sizeof(wire.Header{}))

// receive delivers replies until the socket fails.
//
// When this process is at its descriptor limit, the kernel drops the descriptors
// that arrive with a message (unix(7), SCM_RIGHTS). receive never reads past the
// end of a reply, so it knows which reply lost them, and only that request fails.
func (h *Helper) receive() error {
	in := receiver{h: h, rights: make([]byte, unix.CmsgSpace(4*wire.FilesPerSend))}
	defer func() { closeAll(in.files) }()
	var head wire.Header
	var body []byte
	for {
		if err := in.fill(unsafe.Slice((*byte)(unsafe.Pointer(&head)), headerSize)); err != nil {
			return err
		}
		if head.Size > wire.MaxBody {
			return errors.New("a reply is too long")
		}
		body = slices.Grow(body[:0], int(head.Size))[:head.Size]
		if err := in.fill(body); err != nil {
			return err
		}
		h.deliver(head, body, in.files)
		in.files = nil
	}
}

// receiver reads from the helper's socket, and collects one reply's descriptors.
type receiver struct {
	h      *Helper
	rights []byte
	files  []int
}

// fill reads exactly len(buf) bytes, and keeps the descriptors that come with them.
func (r *receiver) fill(buf []byte) error {
	for len(buf) > 0 {
		var n, rightsSize int
		var err error
		waitErr := r.h.raw.Read(func(fd uintptr) bool {
			n, rightsSize, _, _, err = unix.Recvmsg(int(fd), buf, r.rights, unix.MSG_CMSG_CLOEXEC)
			return !errors.Is(err, unix.EAGAIN)
		})
		switch {
		case waitErr != nil:
			return waitErr
		case err != nil:
			return err
		case n == 0:
			return io.EOF
		}
		r.files = append(r.files, ParseRights(r.rights[:rightsSize])...)
		buf = buf[n:]
	}
	return nil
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

// descriptors returns the files' descriptor numbers.
func descriptors(files []*os.File) ([]int, error) {
	fds := make([]int, len(files))
	for i, f := range files {
		// File.Fd would switch a non-blocking file to blocking mode.
		raw, err := f.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return nil, fmt.Errorf("send %s to the helper: %w", f.Name(), err)
		}
	}
	return fds, nil
}

// send fills in the header, for which message has room at its front, and writes
// the message. If send returns an error, the helper will not act on the message.
func (h *Helper) send(ctx context.Context, r *Request, message []byte, files []*os.File) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	fds, err := descriptors(files)
	if err != nil {
		return err
	}
	select {
	case h.sending <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := h.register(r); err != nil {
		<-h.sending
		return err
	}
	*(*wire.Header)(unsafe.Pointer(&message[0])) = wire.Header{
		Kind: r.kind, ID: r.id, Size: uint32(len(message) - headerSize), Files: uint32(len(fds)),
	}
	rest := outgoing{message, fds}
	err = h.writeUntil(ctx, &rest)
	switch {
	case err == nil:
	case len(rest.data) == len(message):
		h.unregister(r) // nothing was written, so the stream is intact
	case len(rest.fds) == 0 && ctx.Err() != nil:
		// The helper would read the next message as the rest of this one, so the
		// rest has to follow, in the background.
		go h.finishSending(rest)
		return nil
	default:
		// The message cannot be finished: the socket failed, or the rest needs
		// files that the caller is about to close.
		h.Stop()
	}
	<-h.sending
	return err
}

func (h *Helper) register(r *Request) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		return h.err
	}
	h.lastID++
	r.id = h.lastID
	h.pending[r.id] = r
	return nil
}

func (h *Helper) unregister(r *Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.pending, r.id)
}

// outgoing is what is left to write of a message.
type outgoing struct {
	data []byte
	fds  []int
}

// finishSending writes the rest of a message, and then releases h.sending.
func (h *Helper) finishSending(rest outgoing) {
	if err := h.write(&rest); err != nil {
		h.Stop()
	}
	<-h.sending
}

// writeUntil is like write, but gives up when ctx ends.
func (h *Helper) writeUntil(ctx context.Context, out *outgoing) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = h.socket.SetWriteDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	err := h.write(out)
	stoppedInTime := stop()
	if !stoppedInTime {
		<-interrupted
		_ = h.socket.SetWriteDeadline(time.Time{})
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	return err
}

// write writes out, and removes from it what has been written. It returns nil if
// the helper has ended, because waiting for the reply gives a better error.
func (h *Helper) write(out *outgoing) error {
	for len(out.data) > 0 {
		part, batch := out.data, out.fds[:min(len(out.fds), wire.FilesPerSend)]
		if len(batch) < len(out.fds) {
			// A stream socket passes descriptors only along with data, so keep
			// bytes back for the later batches.
			part = part[:1]
		}
		var rights []byte
		if len(batch) > 0 {
			rights = unix.UnixRights(batch...)
		}
		var n int
		var err error
		waitErr := h.raw.Write(func(fd uintptr) bool {
			n, err = unix.SendmsgN(int(fd), part, rights, nil, unix.MSG_NOSIGNAL)
			return !errors.Is(err, unix.EAGAIN)
		})
		switch {
		case errors.Is(waitErr, os.ErrDeadlineExceeded):
			return waitErr
		case waitErr != nil || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET):
			return nil
		case err != nil:
			return fmt.Errorf("send to the helper: %w", err)
		}
		out.data, out.fds = out.data[n:], out.fds[len(batch):]
	}
	return nil
}
