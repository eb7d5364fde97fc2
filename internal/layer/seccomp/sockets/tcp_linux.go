package sockets

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// handshake is a TCP connection that the broker is making.
type handshake struct {
	b *Broker
	s socket
	// toOwn is the address of the sandbox's listener, or zero if any server may answer.
	toOwn netip.AddrPort
}

func (r *request) connectTCP(s socket, address []byte) error {
	h := handshake{b: r.b, s: s}
	err := h.start(r, address)
	// On loopback, the handshake is usually over by now.
	unfinished := errors.Is(h.advance(), errNotYet)
	switch {
	case errors.Is(err, unix.EINPROGRESS) && unfinished && !h.watch():
		s.disconnect()
		return unix.ENOBUFS
	case !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EALREADY), !s.blocks():
		return err
	}
	return r.retry(s, err, func() error {
		if err := h.advance(); err != nil || h.state() != unix.BPF_TCP_CLOSE {
			return err
		}
		errno, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ERROR)
		s.disconnect() // as a blocking connect does, so that the command can try again
		if errno == 0 || h.toOwn.IsValid() {
			return unix.ECONNREFUSED
		}
		return unix.Errno(errno)
	})
}

func (h *handshake) start(r *request, address []byte) error {
	h.b.connecting.Lock()
	defer h.b.connecting.Unlock()
	// The kernel ignores the address if the socket is connected or connecting, but the
	// command could disconnect it meanwhile. So the address is checked all the same.
	switch err := h.prepare(r, address); {
	case err == nil:
		return h.s.connect(address)
	case h.state() == unix.BPF_TCP_ESTABLISHED: // its listener may have closed since
		return unix.EISCONN
	default:
		return err
	}
}

// prepare checks the address, and restricts the socket to the sandbox's listeners if it is
// one of theirs.
func (h *handshake) prepare(r *request, address []byte) error {
	to, err := parseDestination(address)
	if err != nil || slices.Contains(h.b.Gateway, to) {
		return err
	}
	if err := h.b.checkPort(h.b.Spec.Landlock.Connect, to.Port()); err != nil || h.b.Spec.HostNetwork {
		return err
	}
	switch whose, err := r.reach(h.s, to); {
	case err != nil:
		return err
	case whose == nobody:
		return unix.ECONNREFUSED
	}
	h.toOwn = to
	if err := keepToLoopback(h.s); err != nil {
		return err
	}
	return requireTTL(h.s, ownTTL)
}

func (h *handshake) state() int {
	state, _ := unix.GetsockoptByte(h.s.fd, unix.IPPROTO_TCP, unix.TCP_INFO) // its first field
	return int(state)
}

// advance returns errNotYet while the handshake goes on, and tidies up after it.
func (h *handshake) advance() error {
	h.b.connecting.Lock()
	defer h.b.connecting.Unlock()
	switch h.state() {
	case unix.BPF_TCP_SYN_SENT:
		if !h.toOwn.IsValid() {
			return errNotYet
		}
		// If the listener has closed, the kernel's refusal has the usual TTL, and the client
		// drops it. So the broker ends the handshake.
		if whose, _ := h.b.ownerOf(h.s, h.toOwn); whose == theSandbox {
			return errNotYet
		}
		h.s.disconnect()
	case unix.BPF_TCP_CLOSE, unix.BPF_TCP_LISTEN:
	default:
		h.b.held.release(h.s)
	}
	if !h.toOwn.IsValid() {
		return nil
	}
	// Later resets have the usual TTL too, and the client has to hear those.
	return requireTTL(h.s, 0)
}

// watch sees a slow handshake to its end, whether or not the command waits for it. It
// returns false if it cannot.
func (h handshake) watch() bool {
	if !h.toOwn.IsValid() && !h.b.Powers.MakesSockets {
		return true // there will be nothing to tidy up
	}
	var err error
	if h.s, err = duplicate(h.s); err != nil {
		return false
	}
	started := h.b.inBackground(func() {
		defer unix.Close(h.s.fd)
		_ = h.b.poll(new(time.Now()), h.advance)
	})
	if !started {
		_ = unix.Close(h.s.fd)
	}
	return started
}
