package ebpf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/spec"
)

// Upstream is a gateway.Upstream whose sockets the kernel restricts to approved
// addresses. Hooks apply to the cgroup in which a socket was created. So a helper
// process in a cgroup of its own creates the sockets and hands them over, and the
// caller's other sockets are not affected.
//
// The zero value is ready to use. It sets itself up at the first connection, so a
// sandbox that makes none pays nothing. If that set-up fails, so does the
// connection. Call Probe to find out beforehand.
type Upstream struct {
	mu     sync.Mutex
	closed bool
	group  *cgroup.Group
	hooks  *Hooks
	helper *client.Helper
}

var _ gateway.Upstream = (*Upstream)(nil)

// hooksLocked returns the hooks, and creates them and their cgroup at first use.
func (u *Upstream) hooksLocked() (*Hooks, error) {
	if u.closed {
		return nil, spec.ErrClosed
	}
	if u.hooks != nil {
		return u.hooks, nil
	}
	group, err := cgroup.Unified()
	if err != nil {
		return nil, err
	}
	hooks, err := HookCgroup(group.Path())
	if err != nil {
		return nil, errors.Join(err, group.Remove())
	}
	u.group, u.hooks = group, hooks
	return hooks, nil
}

// Approve lets Dial reach addr until revoke is called.
func (u *Upstream) Approve(addr netip.AddrPort) (revoke func(), err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	hooks, err := u.hooksLocked()
	if err != nil {
		return nil, err
	}
	return hooks.Approve(addr)
}

// liveHelper returns the helper, and starts one if there is none or it has ended.
func (u *Upstream) liveHelper(ctx context.Context) (*client.Helper, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, err := u.hooksLocked(); err != nil {
		return nil, err
	}
	if u.helper != nil {
		if u.helper.Err() == nil {
			return u.helper, nil
		}
		u.helper.Close()
	}
	_, dir := u.group.Join()
	var err error
	u.helper, err = client.Start(ctx, client.Config{Cgroup: dir})
	return u.helper, err
}

// Socket returns a confined, non-blocking socket.
func (u *Upstream) Socket(ctx context.Context, domain, typ int) (*os.File, error) {
	helper, err := u.liveHelper(ctx)
	if err != nil {
		return nil, err
	}
	return helper.Socket(ctx, domain, typ, 0)
}

// Dial connects over TCP. An address that is not approved gives gateway.ErrBlocked.
func (u *Upstream) Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	domain, to := sockaddr(addr)
	f, err := u.Socket(ctx, domain, unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	err = connect(ctx, f, to)
	if errors.Is(err, unix.EPERM) {
		err = gateway.ErrBlocked
	}
	if err != nil {
		return nil, fmt.Errorf("dial tcp %s: %w", addr, err)
	}
	return net.FileConn(f)
}

func sockaddr(addr netip.AddrPort) (domain int, _ unix.Sockaddr) {
	ip, port := addr.Addr(), int(addr.Port())
	if ip.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
	}
	zone, err := strconv.Atoi(ip.Zone())
	if err != nil && ip.Zone() != "" {
		if dev, err := net.InterfaceByName(ip.Zone()); err == nil {
			zone = dev.Index
		}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: uint32(zone)}
}

func connect(ctx context.Context, f *os.File, to unix.Sockaddr) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = f.SetWriteDeadline(time.Unix(1, 0)) })()
	// On a non-blocking socket, calling connect again returns the outcome of the
	// first call.
	waitErr := raw.Write(func(fd uintptr) bool {
		err = unix.Connect(int(fd), to)
		return !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EALREADY) && !errors.Is(err, unix.EINTR)
	})
	switch {
	case waitErr != nil && ctx.Err() != nil:
		return ctx.Err()
	case waitErr != nil:
		return waitErr
	case errors.Is(err, unix.EISCONN):
		return nil
	}
	return os.NewSyscallError("connect", err)
}

// Drops counts the calls that the kernel refused.
func (u *Upstream) Drops() (uint64, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.hooks == nil {
		return 0, nil
	}
	return u.hooks.Drops()
}

// Close removes the helper, the hooks and the cgroup. Close the gateway first.
func (u *Upstream) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	hooks := u.hooks
	u.closed, u.hooks = true, nil
	if hooks == nil {
		return nil
	}
	if u.helper != nil {
		u.helper.Close()
	}
	return errors.Join(hooks.Close(), u.group.Remove())
}
