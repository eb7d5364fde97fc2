package gateway

import (
	"context"
	"encoding/binary"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/netns"
)

// wasReset reports whether the kernel has ended conn, after a reset or a timeout,
// although the gateway has not closed it.
func wasReset(conn *net.TCPConn) bool { return inState(conn, unix.BPF_TCP_CLOSE) }

// isEstablished reports whether neither end has begun to close conn.
func isEstablished(conn *net.TCPConn) bool { return inState(conn, unix.BPF_TCP_ESTABLISHED) }

func inState(conn *net.TCPConn, state uint8) bool {
	var info *unix.TCPInfo
	err := netns.Control(conn, func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.SOL_TCP, unix.TCP_INFO)
		return err
	})
	return err == nil && info.State == state
}

// hostSocket is the SocketFunc of the caller's own network namespace.
func hostSocket(_ context.Context, domain, typ, proto int) (*os.File, error) {
	fd, err := unix.Socket(domain, typ|unix.SOCK_CLOEXEC, proto)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// peers asks the kernel about the clients' ends of connections, through sock_diag(7).
type peers struct {
	a       *Attachment
	sockets SocketFunc

	mu    sync.Mutex
	diag  *os.File
	tried time.Time
	seq   uint32
}

// open returns the netlink socket, and creates it if need be. After a failure it
// returns nil for a while before it tries again.
func (p *peers) open() *os.File {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.diag != nil || time.Since(p.tried) < lookEvery {
		return p.diag
	}
	p.tried = time.Now()
	f, err := p.sockets(p.a.ctx, unix.AF_NETLINK, unix.SOCK_DGRAM, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil
	}
	if err := p.a.hold(f); err != nil {
		return nil
	}
	p.diag = f
	return p.diag
}

// These follow struct inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg of
// linux/inet_diag.h.
type (
	diagID struct {
		SrcPort, DstPort [2]byte
		Src, Dst         [16]byte
		Interface        uint32
		Cookie           uint64
	}
	diagRequest struct {
		Header           unix.NlMsghdr
		Family, Protocol uint8
		_                [2]byte
		States           uint32
		ID               diagID
	}
	diagReply struct {
		Header unix.NlMsghdr
		_      [4]byte
		ID     diagID
		_      [4]uint32
		Inode  uint32
	}
)

const anyCookie = 1<<64 - 1

// orphaned reports whether the other end of conn exists in the kernel but is open
// in no process. Such a socket has the inode 0. One that cannot be found proves
// nothing, since it may be in a microVM's guest.
func (p *peers) orphaned(conn *net.TCPConn) bool {
	inode, found := p.inode(conn)
	return found && inode == 0
}

// inode returns the inode of the socket at the other end of conn.
func (p *peers) inode(conn *net.TCPConn) (inode uint32, found bool) {
	diag := p.open()
	peer, ok := conn.RemoteAddr().(*net.TCPAddr)
	own, okOwn := conn.LocalAddr().(*net.TCPAddr)
	if diag == nil || !ok || !okOwn {
		return 0, false
	}
	request := diagRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, ID: diagID{Cookie: anyCookie}}
	binary.BigEndian.PutUint16(request.ID.SrcPort[:], uint16(peer.Port))
	binary.BigEndian.PutUint16(request.ID.DstPort[:], uint16(own.Port))
	copy(request.ID.Src[:], peer.IP.To4())
	copy(request.ID.Dst[:], own.IP.To4())

	p.mu.Lock()
	defer p.mu.Unlock()
	p.seq++
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST, Seq: p.seq}
	var reply diagReply
	err := netns.Control(diag, func(fd int) (err error) {
		reply, err = askKernel(fd, request)
		return err
	})
	if err != nil || reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return 0, false
	}
	return reply.Inode, true
}

// askKernel sends a request and reads its reply. It never blocks, because the
// kernel has queued the reply by the time that the send returns.
func askKernel(fd int, request diagRequest) (reply diagReply, err error) {
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return reply, err
	}
	if err := unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return reply, err
	}
	message = make([]byte, binary.Size(reply)) // the attributes that follow are cut off
	for reply.Header.Seq != request.Header.Seq {
		if _, _, err := unix.Recvfrom(fd, message, unix.MSG_DONTWAIT); err != nil {
			return reply, err
		}
		if _, err := binary.Decode(message, binary.NativeEndian, &reply); err != nil {
			return reply, err
		}
	}
	return reply, nil
}
