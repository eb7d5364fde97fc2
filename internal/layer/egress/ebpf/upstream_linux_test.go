package ebpf

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestHooksAdmitOnlyWhatIsApproved(t *testing.T) {
	needHooks(t)
	for _, host := range []string{"127.0.0.1", "::1", "::ffff:127.0.0.1"} {
		for _, call := range []string{"connect", "sendto"} {
			t.Run(host+" "+call, func(t *testing.T) {
				var u Upstream
				defer u.Close()
				ip := netip.MustParseAddr(host)
				addr, other := serve(t, call, ip), serve(t, call, ip)
				reach := func(addr netip.AddrPort) error {
					if call == "connect" {
						conn, err := u.Dial(t.Context(), addr)
						if err == nil {
							conn.Close()
						}
						return err
					}
					domain, to := sockaddr(addr)
					f, err := u.Socket(t.Context(), domain, unix.SOCK_DGRAM)
					if err != nil {
						t.Fatal(err)
					}
					defer f.Close()
					return unix.Sendto(int(f.Fd()), []byte("x"), 0, to)
				}
				refused := func(when string, addr netip.AddrPort) {
					t.Helper()
					if err := reach(addr); !errors.Is(err, gateway.ErrBlocked) && !errors.Is(err, unix.EPERM) {
						t.Errorf("%s: %v", when, err)
					}
				}
				refused("with nothing approved", addr)
				own, err := net.Dial(map[string]string{"connect": "tcp", "sendto": "udp"}[call], addr.String())
				if err != nil {
					t.Fatalf("the caller's own socket: %v", err)
				}
				own.Close()

				plain := netip.AddrPortFrom(ip.Unmap(), addr.Port())
				first, err1 := u.Approve(plain)
				second, err2 := u.Approve(plain)
				if err := errors.Join(err1, err2); err != nil {
					t.Fatal(err)
				}
				first()
				first()
				if err := reach(addr); err != nil {
					t.Errorf("approved: %v", err)
				}
				refused("another port", other)
				second()
				refused("revoked", addr)
				if drops, err := u.Drops(); err != nil || drops != 3 {
					t.Errorf("counted %d drops, want 3 (%v)", drops, err)
				}
			})
		}
	}
}

func serve(t *testing.T, call string, ip netip.Addr) netip.AddrPort {
	t.Helper()
	at := netip.AddrPortFrom(ip.Unmap(), 0)
	var port int
	if call == "connect" {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		if err != nil {
			testenv.Lacks(t, "ipv6", err.Error())
		}
		t.Cleanup(func() { l.Close() })
		port = l.Addr().(*net.TCPAddr).Port
	} else {
		l, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		if err != nil {
			testenv.Lacks(t, "ipv6", err.Error())
		}
		t.Cleanup(func() { l.Close() })
		port = l.LocalAddr().(*net.UDPAddr).Port
	}
	return netip.AddrPortFrom(ip, uint16(port))
}

func TestUpstreamSurvivesItsHelperAndLeavesNothing(t *testing.T) {
	needHooks(t)
	var u Upstream
	defer u.Close()
	addr := serve(t, "connect", netip.MustParseAddr("127.0.0.1"))
	for range 2 {
		if _, err := u.Dial(t.Context(), addr); !errors.Is(err, gateway.ErrBlocked) {
			t.Fatalf("got %v", err)
		}
		u.helper.Close()
	}
	dir := u.group.Path()
	if err := u.Close(); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the cgroup is left: %v", err)
	}
	if _, err := u.Dial(t.Context(), addr); !errors.Is(err, spec.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestProbeFailsOnlyAsUnsupported(t *testing.T) {
	if err := Probe(); err != nil && !errors.Is(err, spec.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
