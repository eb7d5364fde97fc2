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
		// The command has a server on 0.0.0.0 with this port. Only a socket in
		// repair mode may bind beside it; the more exact address then wins.
		if errors.Is(err, unix.EADDRINUSE) && unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON) == nil {
			forced, err = true, bind(fd, addr)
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

// forcedListener is in repair mode, which its connections inherit.
type forcedListener struct{ net.Listener }

func (l forcedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if control(conn.(*net.TCPConn), func(fd int) error {
			return unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
		}) == nil {
			return conn, nil
		}
		conn.Close()
	}
}

// portWatcher sees the first packet of each TCP connection to Range.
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
	// Returning now and then lets Close in during a flood.
	for w.raw.Read(func(fd uintptr) bool { return !w.drain(fd) }) == nil {
	}
}

func (w *portWatcher) sync() { _ = w.raw.Control(func(fd uintptr) { w.drain(fd) }) }

// drain reports waiting packets, as many as the socket can have queued, and
// whether that was all.
func (w *portWatcher) drain(fd uintptr) (empty bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var packet [headersSize]byte
	for range 512 {
		n, err := unix.Read(int(fd), packet[:])
		if err != nil {
			return !errors.Is(err, unix.EINTR)
		}
		// Checked again for what came before the filter.
		if tcp := packet[packet[0]&15*4:]; n >= int(packet[0]&15)*4+14 && tcp[13]&synOrAck == syn {
			w.saw(netip.AddrPortFrom(netip.AddrFrom4([4]byte(packet[16:20])), binary.BigEndian.Uint16(tcp[2:])))
		}
	}
	return false
}
