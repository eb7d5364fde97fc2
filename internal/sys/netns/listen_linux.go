package netns

import (
	"context"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Bind binds a socket to an IPv4 address.
func Bind(fd int, addr netip.AddrPort) error {
	return os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}))
}

// ListenUDP listens on an IPv4 address in the namespace.
func ListenUDP(ctx context.Context, sockets SocketFunc, addr netip.AddrPort) (net.PacketConn, error) {
	f, err := sockets(ctx, unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := Control(f, func(fd int) error { return Bind(fd, addr) }); err != nil {
		return nil, err
	}
	return net.FilePacketConn(f)
}
