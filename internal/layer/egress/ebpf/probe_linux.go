package ebpf

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Probe says whether this process can confine sockets, by doing it once. The
// error is a *spec.UnsupportedError.
func Probe() error {
	_, err := probed()
	return err
}

var probed = ids.PerUser(func() (works bool, err error) {
	if err := probe(); err != nil {
		remedy := "run as root, on Linux 5.9 or later with cgroup v2 mounted and writable"
		if f := host.Observe(); f.InContainer() && !f.SysAdmin {
			remedy = "do without it, or run as root in a privileged container with cgroup v2"
		}
		return false, &spec.UnsupportedError{Layer: spec.EBPF, Cause: err, Remedy: remedy}
	}
	return true, nil
})

func probe() error {
	// Check the capabilities first, to give an ordinary user a clear error.
	var caps [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	if caps[0].Effective&(1<<unix.CAP_NET_ADMIN|1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.New("this process may not load eBPF programs")
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var u Upstream
	defer u.Close()
	// Nothing can listen on port 0, so this reaches no one if the hooks fail.
	_, err := u.Dial(ctx, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0))
	switch {
	case errors.Is(err, gateway.ErrBlocked):
		return nil
	case err == nil || errors.Is(err, unix.ECONNREFUSED):
		return errors.New("the socket hooks were attached, but did not refuse a connection")
	}
	return err
}
