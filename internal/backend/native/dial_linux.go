package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// endpoint is an address as connect(2) takes it.
type endpoint struct {
	domain int
	raw    []byte
}

func (s *session) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	endpoints, err := parseEndpoints(network, address)
	err = cmp.Or(s.e.setUp.checkDial(network), err)
	if err == nil {
		for i, to := range endpoints {
			conn, dialErr := s.dial(ctx, address, to)
			if dialErr == nil {
				return conn, nil
			}
			if i == 0 {
				err = dialErr
			}
		}
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return nil, fmt.Errorf("dial %s %s: %w", network, address, err)
}

func parseEndpoints(network, address string) ([]endpoint, error) {
	if network == "unix" {
		const longest = len(unix.RawSockaddrUnix{}.Path) - 1
		if address == "" || len(address) > longest {
			return nil, fmt.Errorf("a socket's path has 1 to %d bytes", longest)
		}
		raw := append([]byte{unix.AF_UNIX, 0}, address...)
		if address[0] == '@' {
			raw[2] = 0
		}
		return []endpoint{{unix.AF_UNIX, raw}}, nil
	}
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return nil, net.UnknownNetworkError(network)
	}
	name, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("port %q is not a number below 65536", portText)
	}
	addrs := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	if name != "" && name != "localhost" {
		addr, err := netip.ParseAddr(name)
		if err != nil {
			return nil, fmt.Errorf("host %q is neither an address nor localhost", name)
		}
		addrs = []netip.Addr{addr.Unmap()}
	}
	var endpoints []endpoint
	for _, addr := range addrs {
		if addr.Is4() && network == "tcp6" || addr.Is6() && network == "tcp4" {
			continue
		}
		domain, raw, at := unix.AF_INET, make([]byte, unix.SizeofSockaddrInet4), 4
		if addr.Is6() {
			domain, raw, at = unix.AF_INET6, make([]byte, unix.SizeofSockaddrInet6), 8
		}
		raw[0], raw[2], raw[3] = byte(domain), byte(port>>8), byte(port)
		copy(raw[at:], addr.AsSlice())
		endpoints = append(endpoints, endpoint{domain, raw})
	}
	if len(endpoints) == 0 {
		return nil, errors.New("the address is of the other family")
	}
	return endpoints, nil
}

// dial has a child connect, so that Landlock and the file modes judge it as a command. Where a
// broker connects for commands, it does so here too.
func (s *session) dial(ctx context.Context, address string, to endpoint) (net.Conn, error) {
	if s.sockets != nil {
		if err := s.use(); err != nil {
			return nil, err
		}
		s.users.Done() // closing the broker ends its calls
		return s.sockets.Dial(ctx, to.raw, s.workdir)
	}
	reply, err := s.asCommand(ctx, "dial", address, func(p *plan.Plan) {
		p.Call("dial", unix.SYS_SOCKET, plan.Int(to.domain), plan.Int(unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)).Opens(plan.A)
		p.Call("dial", unix.SYS_CONNECT, plan.A.Arg(), p.Bytes(to.raw), plan.Int(len(to.raw))).Tolerate(unix.EINPROGRESS)
		p.Return(plan.A)
	})
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(reply.FDs[0]), address)
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Unix(1, 0)) })()
	raw, _ := socket.SyscallConn() // fails only for a nil file
	waitErr := raw.Write(func(fd uintptr) bool {
		if errno, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
			err = unix.Errno(errno)
			return true
		}
		_, notYet := unix.Getpeername(int(fd))
		return notYet == nil
	})
	if waitErr != nil {
		return nil, errors.Join(ctx.Err(), waitErr)
	}
	if err != nil {
		return nil, err
	}
	return net.FileConn(socket)
}
