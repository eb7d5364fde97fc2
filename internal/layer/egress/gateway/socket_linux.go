package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/netns"
)

func listenUDP(ctx context.Context, sockets SocketFunc, addr netip.AddrPort) (net.PacketConn, error) {
	return netns.ListenUDP(ctx, sockets, addr)
}

func listenTCP(ctx context.Context, sockets SocketFunc, addr netip.AddrPort) (net.Listener, error) {
	f, err := sockets(ctx, unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var forced bool
	err = netns.Control(f, func(fd int) error {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return err
		}
		err := netns.Bind(fd, addr)
		// If the command has a server on 0.0.0.0 with this port, only a socket in
		// TCP_REPAIR mode may bind beside it. The kernel then gives each connection
		// to the more specific address.
		if errors.Is(err, unix.EADDRINUSE) {
			repairErr := unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON)
			if repairErr == nil {
				forced = true
				err = netns.Bind(fd, addr)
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
		err = netns.Control(conn.(*net.TCPConn), func(fd int) error {
			return unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
		})
		if err == nil {
			return conn, nil
		}
		conn.Close()
	}
}

// portWatcher reports each attempt at a TCP connection in the sandbox.
type portWatcher = netns.Watcher

func newPortWatcher(ctx context.Context, sockets SocketFunc, saw func(to netip.AddrPort)) (*portWatcher, error) {
	return netns.Watch(ctx, sockets, netns.Attempt, func(_, to netip.AddrPort) { saw(to) })
}
