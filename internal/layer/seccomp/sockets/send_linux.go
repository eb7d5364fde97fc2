package sockets

import (
	"errors"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxVectors = 1024 // UIO_MAXIOV
	maxControl = 128 << 10
	maxRights  = 253 // SCM_MAX_FD
	// maxChunk is the most that the broker copies at once, and so the longest datagram.
	maxChunk = 1 << 20

	sizeofMmsghdr = unix.SizeofMsghdr + 8
)

// message is one message that a command sends.
type message struct {
	name, control []byte
	data          []unix.RemoteIovec // what is still to be sent, in the command's memory
	sent          int
	blocked       bool // an attempt has found the socket full
}

func (r *request) sendto(s socket) error {
	name, err := r.address(r.Args[4], r.Args[5])
	if err != nil {
		return err
	}
	m := &message{name: name, data: []unix.RemoteIovec{{Base: uintptr(r.Args[1]), Len: int(min(r.Args[2], 1<<31-1))}}}
	return r.sendOne(s, m, int(int32(r.Args[3])))
}

func (r *request) sendmsg(s socket) error {
	m, err := r.readMessage(r.Args[1])
	if err != nil {
		return err
	}
	return r.sendOne(s, m, int(int32(r.Args[2])))
}

func (r *request) sendOne(s socket, m *message, flags int) error {
	return r.reportProgress(r.retry(s, unix.EAGAIN, func() error {
		defer func() { r.value = m.sent }()
		return r.send(s, m, flags)
	}))
}

func (r *request) sendmmsg(s socket) error {
	// Each message's length is written back through this file. A write by process id could
	// hit another process, if this one died and its id were reused.
	memory, err := unix.Open(r.thread().Path("mem"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	r.opened = append(r.opened, memory)
	done, count := 0, int(min(uint32(r.Args[2]), maxVectors))
	var m *message
	return r.reportProgress(r.retry(s, unix.EAGAIN, func() (err error) {
		for ; done < count; done++ {
			header := r.Args[1] + uint64(done)*sizeofMmsghdr
			if m == nil {
				if m, err = r.readMessage(header); err != nil {
					return err
				}
			}
			if err = r.send(s, m, int(int32(r.Args[3]))); err != nil && m.sent == 0 {
				return err
			}
			// A message that is partly sent counts, in case a signal or a timeout ends the call.
			if _, err := unix.Pwrite(memory, native.AppendUint32(nil, uint32(m.sent)), int64(header+unix.SizeofMsghdr)); err != nil {
				return unix.EFAULT
			}
			r.value = done + 1
			if err != nil {
				return err
			}
			m = nil
		}
		return nil
	}))
}

// reportProgress takes the result of retry. As in the kernel, a call that has sent something
// returns that amount, and not the error that stopped it.
func (r *request) reportProgress(err error) error {
	unlessSent := func(err error) error {
		if r.value > 0 {
			return nil
		}
		return err
	}
	if rest := r.rest; rest != nil {
		r.rest = func() error { return unlessSent(rest()) }
	}
	return unlessSent(err)
}

// readMessage copies a struct msghdr, and all that it points to but the data.
func (r *request) readMessage(address uint64) (m *message, err error) {
	var header [unix.SizeofMsghdr]byte
	if err := r.read(address, header[:]); err != nil {
		return nil, err
	}
	field := func(offset uintptr) uint64 { return native.Uint64(header[offset:]) }
	var layout unix.Msghdr
	m = new(message)
	if name := field(unsafe.Offsetof(layout.Name)); name != 0 {
		if m.name, err = r.address(name, field(unsafe.Offsetof(layout.Namelen))); err != nil {
			return nil, err
		}
	}
	vectors, control := field(unsafe.Offsetof(layout.Iovlen)), field(unsafe.Offsetof(layout.Controllen))
	switch {
	case vectors > maxVectors:
		return nil, unix.EMSGSIZE
	case control > maxControl:
		return nil, unix.ENOBUFS
	}
	list := make([]byte, vectors*unix.SizeofIovec)
	if err := r.read(field(unsafe.Offsetof(layout.Iov)), list); err != nil {
		return nil, err
	}
	for ; len(list) > 0; list = list[unix.SizeofIovec:] {
		length := int(native.Uint64(list[8:]))
		if length < 0 {
			return nil, unix.EINVAL
		}
		m.data = append(m.data, unix.RemoteIovec{Base: uintptr(native.Uint64(list)), Len: length})
	}
	m.control = make([]byte, control)
	return m, r.read(field(unsafe.Offsetof(layout.Control)), m.control)
}

// translateControl makes the command's control messages fit to come from the broker. It
// walks them as the kernel does, so that none goes unseen.
func (r *request) translateControl(s socket, control []byte) error {
	rights := 0
	for len(control) >= unix.SizeofCmsghdr {
		length := native.Uint64(control)
		if length < unix.SizeofCmsghdr || length > uint64(len(control)) {
			return unix.EINVAL
		}
		level, kind, data := native.Uint32(control[8:]), native.Uint32(control[12:]), control[unix.SizeofCmsghdr:length]
		switch {
		case level == unix.SOL_SOCKET && kind == unix.SCM_RIGHTS:
			if rights += len(data) / 4; rights > maxRights {
				return unix.EINVAL
			}
			for ; len(data) >= 4; data = data[4:] {
				fd, err := r.copyDescriptor(int32(native.Uint32(data)))
				if err != nil {
					return err
				}
				native.PutUint32(data, uint32(fd))
			}
		case level == unix.SOL_SOCKET && kind == unix.SCM_CREDENTIALS && len(data) == unix.SizeofUcred:
			// The kernel accepts only the id of the process that makes the call.
			if int(native.Uint32(data)) != r.process() {
				return unix.EPERM
			}
			native.PutUint32(data, uint32(os.Getpid()))
		case s.isInet() && !r.b.Spec.HostNetwork && leavesLoopback(level, kind, data):
			return unix.ENETUNREACH
		}
		control = control[min(unix.CmsgSpace(int(length)-unix.SizeofCmsghdr), len(control)):]
	}
	return nil
}

// leavesLoopback reports whether a control message could override the socket's device or
// the packet's route.
func leavesLoopback(level, kind uint32, data []byte) bool {
	otherDevice := func(offset int) bool { return len(data) >= offset+4 && native.Uint32(data[offset:]) > loopbackIndex }
	switch {
	case level == unix.IPPROTO_IP && kind == unix.IP_PKTINFO:
		return otherDevice(0)
	case level == unix.IPPROTO_IP:
		return kind == unix.IP_RETOPTS || kind == unix.IP_PROTOCOL
	case level == unix.IPPROTO_IPV6 && (kind == unix.IPV6_PKTINFO || kind == unix.IPV6_2292PKTINFO):
		return otherDevice(16)
	}
	return level == unix.IPPROTO_IPV6 && (kind == unix.IPV6_RTHDR || kind == unix.IPV6_2292RTHDR)
}

// send sends as much of a message as it can without waiting.
func (r *request) send(s socket, m *message, flags int) error {
	if flags&unix.MSG_ZEROCOPY != 0 {
		if on, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ZEROCOPY); on != 0 {
			return unix.ENOBUFS // programs then send without it
		}
		flags &^= unix.MSG_ZEROCOPY
	}
	if m.blocked && !s.writable() {
		return errNotYet
	}
	// The copies of passed descriptors are made anew for each attempt. Calls that wait
	// could otherwise use up the caller's descriptors.
	defer r.closeFrom(len(r.opened))
	control := slices.Clone(m.control)
	if err := r.translateControl(s, control); err != nil {
		return err
	}
	for {
		chunk, whole, err := r.readChunk(m)
		if err == nil && !whole && s.kind != unix.SOCK_STREAM {
			err = unix.EMSGSIZE
		}
		if err != nil {
			return err
		}
		var n int
		write := func(name []byte) (err error) {
			n, err = s.sendmsg(name, chunk, control, flags|unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
			return err
		}
		err = r.withDestination(s, m.name, write)
		switch {
		case errors.Is(err, unix.EAGAIN) && flags&unix.MSG_DONTWAIT == 0 && s.blocks():
			m.blocked = true
			return errNotYet
		case errors.Is(err, unix.EPIPE) && s.kind == unix.SOCK_STREAM && flags&unix.MSG_NOSIGNAL == 0 && m.sent == 0:
			if process := r.process(); r.Waiting() {
				_ = unix.Tgkill(process, r.PID, unix.SIGPIPE)
			}
			return err
		case err != nil:
			return err
		}
		m.advance(n)
		control, r.moved = nil, time.Now()
		if whole && n == len(chunk) {
			return nil
		}
	}
}

// withDestination calls write with the address to send to, if that is allowed.
func (r *request) withDestination(s socket, name []byte, write func([]byte) error) error {
	switch {
	case len(name) == 0 || s.kind != unix.SOCK_DGRAM: // only datagrams follow an address
	case s.family == unix.AF_UNIX:
		return r.withUnixPeer(s, name, write)
	case s.isInet():
		if err := r.checkUDP(s, name); err != nil {
			return err
		}
	}
	return write(name)
}

// readChunk copies the start of a message's data, and reports whether that is all of it.
func (r *request) readChunk(m *message) (chunk []byte, whole bool, err error) {
	size := 0
	for _, v := range m.data {
		size = min(size+min(v.Len, maxChunk+1), maxChunk+1)
	}
	chunk = make([]byte, min(size, maxChunk))
	rest := chunk
	for _, v := range m.data {
		n := min(v.Len, len(rest))
		if err := r.read(uint64(v.Base), rest[:n]); err != nil {
			return nil, false, err
		}
		rest = rest[n:]
	}
	return chunk, size <= maxChunk, nil
}

// advance notes that n bytes have gone, and the control messages with them.
func (m *message) advance(n int) {
	m.sent, m.control = m.sent+n, nil
	for i := range m.data {
		v := &m.data[i]
		step := min(n, v.Len)
		v.Base, v.Len, n = v.Base+uintptr(step), v.Len-step, n-step
	}
}

// sendmsg is the plain system call. unix.Sendmsg would add a byte to a message that has
// only control data.
func (s socket) sendmsg(name, data, control []byte, flags int) (n int, err error) {
	vector := unix.Iovec{Base: unsafe.SliceData(data)}
	vector.SetLen(len(data))
	header := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: unsafe.SliceData(control), Namelen: uint32(len(name))}
	header.SetControllen(len(control))
	if len(name) > 0 {
		header.Name = &name[0]
	}
	err = unprivileged(func() error {
		sent, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&header)), uintptr(flags))
		n = int(sent)
		return errnoOrNil(errno)
	})
	return n, err
}
