package sockets

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// The layouts here are those of linux/inet_diag.h and linux/unix_diag.h.

const (
	listening = 1 << unix.BPF_TCP_LISTEN
	anyState  = 1<<32 - 1

	loopbackIndex = 1 // the same in every network namespace

	unixShowName, unixShowFile = 1, 2 // UDIAG_SHOW_*
	unixAttrName, unixAttrFile = 0, 1 // UNIX_DIAG_*
)

var native = binary.NativeEndian

// found is a socket that the kernel has described.
type found struct {
	cookie  uint64     // never reused, unlike an inode number
	address netip.Addr // of an IP socket
	// The rest is for a Unix socket.
	kind int
	name string // starts with a zero byte if it is abstract
	file fileID
}

// fileID identifies a socket's file as unix_diag does.
type fileID struct {
	inode  uint32 // the low half
	device uint64 // of the superblock
}

// diag asks the kernel about the sockets of the caller's network namespace. The zero value
// is ready, and safe for concurrent use.
type diag struct {
	mu     sync.Mutex
	fd     int
	buf    []byte // nil until fd is open
	closed bool
}

func inetQuery(family, protocol uint8, states uint32) []byte {
	q := make([]byte, 56)
	q[0], q[1] = family, protocol
	native.PutUint32(q[4:], states)
	native.PutUint64(q[48:], 1<<64-1) // any cookie
	return q
}

func unixQuery(states uint32) []byte {
	q := make([]byte, 24)
	q[0] = unix.AF_UNIX
	native.PutUint32(q[4:], states)
	native.PutUint32(q[12:], unixShowName|unixShowFile)
	return q
}

// udpSockets returns the UDP sockets that have a port.
func (d *diag) udpSockets(family uint8, port uint16) ([]found, error) {
	q := inetQuery(family, unix.IPPROTO_UDP, anyState)
	binary.BigEndian.PutUint16(q[8:], port)
	return d.dump(q)
}

// listener returns the cookie of the socket that would accept a TCP connection on loopback,
// or 0 if none would.
func (d *diag) listener(at netip.AddrPort) (uint64, error) {
	q := inetQuery(unix.AF_INET6, unix.IPPROTO_TCP, anyState)
	if at.Addr().Is4() {
		q[0] = unix.AF_INET
	}
	binary.BigEndian.PutUint16(q[8:], at.Port())
	copy(q[12:28], at.Addr().AsSlice())
	native.PutUint32(q[44:], loopbackIndex)
	list, err := d.ask(q, 0)
	if errors.Is(err, unix.ENOENT) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return list[0].cookie, nil
}

// dump returns every socket that matches a query.
func (d *diag) dump(query []byte) ([]found, error) { return d.ask(query, unix.NLM_F_DUMP) }

func (d *diag) ask(query []byte, flags uint16) ([]found, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, unix.ESHUTDOWN
	}
	if d.buf == nil {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
		if err != nil {
			return nil, err
		}
		d.fd, d.buf = fd, make([]byte, 8<<10)
	}
	request := make([]byte, unix.NLMSG_HDRLEN, unix.NLMSG_HDRLEN+len(query))
	native.PutUint32(request, uint32(cap(request)))
	native.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	native.PutUint16(request[6:], unix.NLM_F_REQUEST|flags)
	if _, err := unix.Write(d.fd, append(request, query...)); err != nil {
		return nil, err
	}
	var list []found
	for {
		messages, err := d.read()
		if err != nil {
			d.release() // or the rest of this answer would be taken for the next one
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Type != unix.SOCK_DIAG_BY_FAMILY { // NLMSG_DONE or NLMSG_ERROR
				if errno := -int32(native.Uint32(m.Data)); errno != 0 {
					return nil, unix.Errno(errno)
				}
				return list, nil
			}
			list = append(list, parseFound(m.Data))
			if flags == 0 {
				return list, nil
			}
		}
	}
}

func (d *diag) read() ([]syscall.NetlinkMessage, error) {
	n, err := unix.Read(d.fd, d.buf)
	if err != nil {
		return nil, err
	}
	return syscall.ParseNetlinkMessage(d.buf[:n])
}

func parseFound(data []byte) found {
	cookieAt := func(i int) uint64 { return uint64(native.Uint32(data[i:])) | uint64(native.Uint32(data[i+4:]))<<32 }
	switch data[0] {
	case unix.AF_INET:
		return found{cookie: cookieAt(44), address: netip.AddrFrom4([4]byte(data[8:]))}
	case unix.AF_INET6:
		return found{cookie: cookieAt(44), address: netip.AddrFrom16([16]byte(data[8:])).Unmap()}
	}
	f := found{cookie: cookieAt(8), kind: int(data[1])}
	for attrs := data[16:]; len(attrs) >= unix.NLA_HDRLEN; {
		size := int(native.Uint16(attrs))
		switch value := attrs[unix.NLA_HDRLEN:size]; native.Uint16(attrs[2:]) {
		case unixAttrName:
			f.name = string(value)
		case unixAttrFile:
			device := native.Uint32(value[4:]) // in the kernel's own encoding
			f.file = fileID{native.Uint32(value), unix.Mkdev(device>>20, device&(1<<20-1))}
		}
		attrs = attrs[min((size+3)&^3, len(attrs)):]
	}
	return f
}

func (d *diag) release() {
	if d.buf != nil {
		_ = unix.Close(d.fd)
		d.buf = nil
	}
}

func (d *diag) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.release()
}
