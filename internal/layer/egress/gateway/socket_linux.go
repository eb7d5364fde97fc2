package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// control calls f with c's descriptor.
func control(c syscall.Conn, f func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	if cerr := raw.Control(func(fd uintptr) { err = f(int(fd)) }); cerr != nil {
		return cerr
	}
	return err
}

func bind(fd int, addr netip.AddrPort) error {
	return os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}))
}

func listenUDP(ctx context.Context, sockets SocketFunc, addr netip.AddrPort) (net.PacketConn, error) {
	f, err := sockets(ctx, unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := control(f, func(fd int) error { return bind(fd, addr) }); err != nil {
		return nil, err
	}
	return net.FilePacketConn(f)
}

func listenTCP(ctx context.Context, sockets SocketFunc, addr netip.AddrPort) (net.Listener, error) {
	f, err := sockets(ctx, unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var forced bool
	err = control(f, func(fd int) error {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return err
		}
		err := bind(fd, addr)
		// If the command has a server on 0.0.0.0 with this port, only a socket in
		// TCP_REPAIR mode may bind beside it. The kernel then gives each connection
		// to the more specific address.
		if errors.Is(err, unix.EADDRINUSE) {
			repairErr := unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON)
			if repairErr == nil {
				forced = true
				err = bind(fd, addr)
			}
		}
		if err != nil {
			return err
		}
		return os.NewSyscallError("listen", unix.Listen(fd, maxConns))
	})
	if err != nil {
		return nil, err
	}
	l, err := net.FileListener(f)
	if err == nil && forced {
		l = forcedListener{l}
	}
	return l, err
}

// forcedListener is a listener in TCP_REPAIR mode. Its connections inherit that
// mode, in which they would not really send, so Accept turns it off.
type forcedListener struct{ net.Listener }

func (l forcedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		err = control(conn.(*net.TCPConn), func(fd int) error {
			return unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
		})
		if err == nil {
			return conn, nil
		}
		conn.Close()
	}
}

// portWatcher reports each attempt at a TCP connection in the sandbox. It is a raw
// socket (raw(7)), which gets a copy of every incoming TCP packet, with a filter
// that keeps only the first SYN.
type portWatcher struct {
	net.PacketConn
	raw syscall.RawConn
	saw func(to netip.AddrPort)
	mu  sync.Mutex // held from reading a packet to reporting it
}

func newPortWatcher(ctx context.Context, sockets SocketFunc, saw func(netip.AddrPort)) (*portWatcher, error) {
	f, err := sockets(ctx, unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH},       // the IP header's length
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: 13}, // TCP's flags
		{Code: unix.BPF_ALU | unix.BPF_AND, K: synOrAck},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: syn, Jf: 1},
		{Code: unix.BPF_RET, K: headersSize},
		{Code: unix.BPF_RET},
	}
	if err := control(f, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	}); err != nil {
		return nil, err
	}
	conn, err := net.FilePacketConn(f)
	if err != nil {
		return nil, err
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &portWatcher{PacketConn: conn, raw: raw, saw: saw}, nil
}

const (
	syn, synOrAck = 0x02, 0x12
	headersSize   = 60 + 20 // the longest IP header, and TCP's
)

func (w *portWatcher) run() {
	for {
		// The callback returns after each batch, so that Close can proceed during a
		// flood.
		if err := w.raw.Read(func(fd uintptr) bool { return !w.drain(fd) }); err != nil {
			return
		}
	}
}

func (w *portWatcher) sync() { _ = w.raw.Control(func(fd uintptr) { w.drain(fd) }) }

// drain reports the packets that are waiting, up to as many as the socket's buffer
// can hold. It returns true if it has emptied the socket.
func (w *portWatcher) drain(fd uintptr) (empty bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var packet [headersSize]byte
	for range 512 {
		n, err := unix.Read(int(fd), packet[:])
		if err != nil {
			return !errors.Is(err, unix.EINTR)
		}
		// Check the flags again, for packets that arrived before the filter was
		// attached.
		if tcp := packet[packet[0]&15*4:]; n >= int(packet[0]&15)*4+14 && tcp[13]&synOrAck == syn {
			w.saw(netip.AddrPortFrom(netip.AddrFrom4([4]byte(packet[16:20])), binary.BigEndian.Uint16(tcp[2:])))
		}
	}
	return false
}
