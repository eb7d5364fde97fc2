package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	landlocklayer "github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/landlock"
	"github.com/sandbox/sandbox/seccomp"
)

func init() { roles["race-connect"] = raceConnect }

// hostServer is a server of the test's own, outside any sandbox. It never accepts, so what
// has reached it is still queued.
type hostServer struct {
	conn    syscall.Conn
	address string // a port or a name
}

func serveOnHost(t *testing.T, network, address string) hostServer {
	t.Helper()
	// These are the options under which the kernel lets another socket share the port.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
		})
	}}
	var server io.Closer
	var at net.Addr
	if network == "udp4" || network == "unixgram" {
		conn, err := config.ListenPacket(context.Background(), network, address)
		if err != nil {
			t.Fatal(err)
		}
		server, at = conn, conn.LocalAddr()
	} else {
		listener, err := config.Listen(context.Background(), network, address)
		if err != nil {
			t.Fatal(err)
		}
		server, at = listener, listener.Addr()
	}
	t.Cleanup(func() { _ = server.Close() })
	if _, port, err := net.SplitHostPort(at.String()); err == nil {
		address = port
	}
	return hostServer{server.(syscall.Conn), address}
}

func (h hostServer) reached() (ready bool) {
	raw, _ := h.conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		for _, err := unix.Poll(fds, 0); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll(fds, 0)
		}
		ready = fds[0].Revents&unix.POLLIN != 0
	})
	return ready
}

// withoutTheBroker has nothing that keeps a command from the host's sockets.
func withoutTheBroker(t *testing.T, opts ...sandbox.Option) *sandbox.Sandbox {
	t.Helper()
	return newSandbox(t, append(opts, sandbox.Disabled(), sandbox.WithEnv("TMPDIR="+t.TempDir()))...)
}

func TestLocalSocketsLeaveTheHostsAlone(t *testing.T) {
	dir := t.TempDir()
	const port, name = `int(sys.argv[1])`, `sys.argv[1]`
	for _, c := range []struct {
		name, network, address, call, want string
	}{
		{"loopback", "tcp4", "127.0.0.1:0", `socket().connect(("127.0.0.1", ` + port + `))`, "EACCES"},
		{"the unspecified address", "tcp4", "127.0.0.1:0", `socket().connect(("0.0.0.0", ` + port + `))`, "EACCES"},
		{"a mapped address", "tcp4", "127.0.0.1:0", `socket(AF_INET6).connect(("::ffff:127.0.0.1", ` + port + `))`, "EACCES"},
		{"beside its own listener", "tcp4", "127.0.0.1:0", `client(server(("127.0.0.2", ` + port + `)), ("127.0.0.1", ` + port + `))`, "EACCES"},
		{"an abstract socket", "unix", "@" + marker(), `socket(AF_UNIX).connect("\0" + ` + name + `[1:])`, "EACCES"},
		{"a socket in the workspace", "unix", "a", `socket(AF_UNIX).connect(` + name + `)`, "EACCES"},
		{
			"a socket put in place of its own", "unix", "b",
			`(s := server(` + name + ` + "2", AF_UNIX), os.rename(` + name + `, s.getsockname()), client(s))`, "EACCES",
		},
		{"UDP", "udp4", "127.0.0.1:0", `socket(type=SOCK_DGRAM).sendto(b"x", ("127.0.0.1", ` + port + `))`, "EACCES"},
		{"UDP by sendmsg", "udp4", "127.0.0.1:0", `socket(type=SOCK_DGRAM).sendmsg([b"x"], [], 0, ("0.0.0.0", ` + port + `))`, "EACCES"},
		{"connected UDP", "udp4", "127.0.0.1:0", `(s := socket(type=SOCK_DGRAM), s.connect(("127.0.0.1", ` + port + `)), s.send(b"x"))`, "EACCES"},
		{"a Unix datagram", "unixgram", "c", `socketpair(type=SOCK_DGRAM)[0].sendto(b"x", ` + name + `)`, "EACCES"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.name != "loopback" {
				testenv.Slow(t)
			}
			if os.Getenv(likeDockerVar) != "" && (c.network == "udp4" || c.network == "unixgram") {
				c.want = "EPERM" // it cannot have such a socket
			}
			if len(c.address) == 1 {
				c.address = filepath.Join(dir, c.address)
			}
			host := serveOnHost(t, c.network, c.address)
			script := "print(attempt(lambda: " + c.call + "))"
			res := socketScript(t, withoutNamespaces(t, sandbox.WithHostScratch(), sandbox.WithWorkspace(dir)), script, host.address)
			if got := strings.TrimSpace(string(res.Stdout)); got != c.want || host.reached() || got == "EACCES" && len(res.Denials) == 0 {
				t.Errorf("got %s, want %s; the server was reached: %v; denials: %v", got, c.want, host.reached(), res.Denials)
			}
			_ = os.Rename(host.address+"2", host.address) // one case has moved it
			socketScript(t, withoutTheBroker(t), script, host.address)
			eventually(t, "the server is reached without the sandbox", host.reached)
		})
	}
}

func TestLocalSocketsCannotTakeTheHostsClients(t *testing.T) {
	host := serveOnHost(t, "tcp4", "127.0.0.1:0")
	const script = `
for address in "127.0.0.1", "0.0.0.0":
    s = socket(); s.setsockopt(SOL_SOCKET, SO_REUSEPORT, 1); print(attempt(s.bind, (address, int(sys.argv[1]))))
print(attempt(server, sys.argv[2], AF_UNIX))
print(server(("0.0.0.0", 0)).getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16))`
	outside := filepath.Join(t.TempDir(), "s")
	if got := socketScript(t, withoutNamespaces(t), script, host.address, outside).Stdout; string(got) != "EADDRINUSE\nEADDRINUSE\nEACCES\nb'lo\\x00'\n" {
		t.Errorf("inside: %s", got)
	}
	if got := socketScript(t, withoutTheBroker(t), script, host.address, outside).Stdout; string(got) != "ok\nok\nok\nb''\n" {
		t.Errorf("outside: %s", got)
	}
}

func TestDatagramsStayOnLoopback(t *testing.T) {
	// A connected socket hears one source address, and a sender can pick its own.
	peer := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 2), Port: freeUDPPort(t)}
	connected, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}, peer)
	if err != nil {
		t.Fatal(err)
	}
	defer connected.Close()
	host := hostServer{connected, strconv.Itoa(connected.LocalAddr().(*net.UDPAddr).Port)}
	const script = `
import ctypes
def udp(): return socket(type=SOCK_DGRAM)
def device(s): return s.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16).rstrip(b"\0").decode() or "any"
s = udp(); attempt(s.send, b"x"); print(device(s))
s.connect(("127.0.0.1", s.getsockname()[1])); ctypes.CDLL(None).connect(s.fileno(), bytes(16), 16); print(device(s))
print(attempt(s.setsockopt, SOL_SOCKET, SO_BINDTODEVICE, b"lo"))
print(attempt(udp().setsockopt, IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton("239.1.1.1") + inet_aton("127.0.0.1")))
s = udp(); s.bind(("", int(sys.argv[2]))); print(attempt(s.sendto, b"x", ("127.0.0.3", int(sys.argv[2]))))
IP_PKTINFO = 8
source = [(IPPROTO_IP, IP_PKTINFO, bytes(4) + inet_aton("127.0.0.2") + bytes(4))]
print(attempt(s.sendmsg, [b"x"], source, 0, ("127.0.0.1", int(sys.argv[1]))))`
	results := func(sb *sandbox.Sandbox) string {
		return strings.Join(strings.Fields(string(socketScript(t, sb, script, host.address, strconv.Itoa(peer.Port)).Stdout)), " ")
	}
	if got := results(withoutNamespaces(t, sandbox.WithHostScratch())); got != "lo lo EPERM EPERM ENETUNREACH EACCES" || host.reached() {
		t.Errorf("inside: %s; the host's socket was reached: %v", got, host.reached())
	}
	if got := results(withoutTheBroker(t)); got != "any any ok ok ok ok" {
		t.Errorf("outside: %s", got)
	}
	eventually(t, "the socket is reached without the sandbox", host.reached)
}

func freeUDPPort(t *testing.T) int {
	t.Helper()
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).Port
}

func TestWaitingSendsHoldFewOfTheCallersDescriptors(t *testing.T) {
	s := openSession(t, withoutNamespaces(t, sandbox.WithHostScratch()))
	needInside(t, s, "python3")
	startReady(t.Context(), t, s, sandbox.Command("python3", "-uS", "-c", socketPrelude+`
a, b = socketpair()
while attempt(a.send, bytes(65536), MSG_DONTWAIT) == "ok": pass
passed = os.open("passed", os.O_CREAT)
for _ in range(4): threading.Thread(target=send_fds, args=(a, [b"x"], [passed] * 200)).start()
time.sleep(0.3); print("ready")`))
	eventually(t, "the caller holds no copy of the passed file", func() bool {
		links, _ := filepath.Glob("/proc/self/fd/*")
		return !slices.ContainsFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return filepath.Base(target) == "passed"
		})
	})
}

// The kernel repeats a SYN that met a full backlog, long after the broker's check.
func TestLocalSocketsDoNotReachALaterServer(t *testing.T) {
	testenv.Slow(t)
	for name, sb := range map[string]*sandbox.Sandbox{"on": withoutNamespaces(t), "off": withoutTheBroker(t)} {
		s := openSession(t, sb)
		needInside(t, s, "python3")
		// A host's server at the very address takes precedence over this listener.
		stdin, feed := io.Pipe()
		cmd := sandbox.Command("python3", "-uS", "-c", socketPrelude+`
s = socket(); s.setsockopt(SOL_SOCKET, SO_REUSEPORT, 1); s.bind(("0.0.0.0", 0)); s.listen(0); port = s.getsockname()[1]
first = client(s); select.select([s], [], [])
late = socket(); late.setblocking(False); late.connect_ex(("127.0.0.1", port))
print("ready"); print(port); input()
select.select([], [late], []); print(attempt(late.getpeername))`)
		cmd.Stdin = stdin
		_, line := startReady(t.Context(), t, s, cmd)
		host := serveOnHost(t, "tcp4", "127.0.0.1:"+line())
		fmt.Fprintln(feed)
		_ = feed.Close()
		switch got := line(); {
		case name == "off":
			eventually(t, "the server is reached without the sandbox", host.reached)
		case got != "ENOTCONN" || host.reached():
			t.Errorf("the connection: %s; the server was reached: %v", got, host.reached())
		}
	}
}

// raceConnect connects 10,000 times, while another thread switches the address between its
// own server's port and the one given. It prints how many calls succeeded and were refused.
func raceConnect(args []string) error {
	forbidden, _ := strconv.Atoi(args[0])
	rounds, _ := strconv.Atoi(args[1])
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	var address [4]uint32 // a sockaddr_in
	address[1] = binary.NativeEndian.Uint32([]byte{127, 0, 0, 1})
	go func() {
		for {
			for _, port := range []int{forbidden, listener.Addr().(*net.TCPAddr).Port} {
				atomic.StoreUint32(&address[0], binary.NativeEndian.Uint32([]byte{unix.AF_INET, 0, byte(port >> 8), byte(port)}))
				_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // for a machine with one core
			}
		}
	}()
	counts := map[unix.Errno]int{}
	for range rounds {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return err
		}
		_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&address)), unix.SizeofSockaddrInet4)
		counts[errno]++
		_ = unix.Close(fd)
	}
	fmt.Println(counts[unix.EINPROGRESS], counts[unix.EACCES])
	return nil
}

func TestLocalSocketsIgnoreAChangedAddress(t *testing.T) {
	testenv.Slow(t)
	rounds := "10000"
	if testing.Short() {
		rounds = "300"
	}
	host := serveOnHost(t, "tcp4", "127.0.0.1:0")
	race := role("race-connect", host.address, rounds)
	race.Env = append(race.Env, "GOMAXPROCS=4")
	res := runCmd(t, newSandbox(t, withScratch()...), race)
	var connected, refused int
	if _, err := fmt.Sscan(string(res.Stdout), &connected, &refused); err != nil || connected == 0 || refused == 0 {
		t.Errorf("the broker did not see both addresses: %s%s", res.Stdout, res.Stderr)
	}
	if host.reached() {
		t.Error("the forbidden server was reached")
	}
	runCmd(t, withoutTheBroker(t), race)
	eventually(t, "the server is reached without the sandbox", host.reached)
}

func TestLocalSocketsFollowThePolicy(t *testing.T) {
	const connect = `print(attempt(socket().connect, (sys.argv[1], int(sys.argv[2]))))`
	want := func(t *testing.T, sb *sandbox.Sandbox, want, script string, args ...string) *sandbox.Result {
		t.Helper()
		res := socketScript(t, sb, script, args...)
		if got := strings.TrimSpace(string(res.Stdout)); got != want {
			t.Errorf("%v: got %s, want %s", args, got, want)
		}
		return res
	}
	t.Run("a forwarded port is open only on localhost", func(t *testing.T) {
		host := serveOnHost(t, "tcp4", "127.0.0.1:0")
		elsewhere := serveOnHost(t, "tcp4", "127.0.0.2:"+host.address)
		res := want(t, withoutNamespaces(t), "EACCES", connect, "127.0.0.1", host.address)
		if len(res.Denials) != 1 || !slices.Equal(res.Denials[0].Flag, []string{"--host-port", host.address}) {
			t.Errorf("denials: %+v", res.Denials)
		}
		port, _ := strconv.Atoi(host.address)
		sb := withoutNamespaces(t, sandbox.AllowEgress(egress.Policy{HostPorts: []int{port}}))
		want(t, sb, "ok", connect, "127.0.0.1", host.address)
		want(t, sb, "EACCES", connect, "127.0.0.2", elsewhere.address)
	})
	testenv.Slow(t)
	t.Run("a granted socket", func(t *testing.T) {
		host := serveOnHost(t, "unix", filepath.Join(t.TempDir(), "s"))
		want(t, withoutNamespaces(t, sandbox.WithReadOnly(host.address)), "ok", `print(attempt(socket(AF_UNIX).connect, sys.argv[1]))`, host.address)
	})
	t.Run("a profile that refuses connect", func(t *testing.T) {
		want(t, withoutNamespaces(t, sandbox.WithSeccomp(seccomp.Default().Deny("connect"))), "EPERM", `print(attempt(client, server()))`)
	})
	t.Run("Landlock's port rules", func(t *testing.T) {
		allowed, other := serveOnHost(t, "tcp4", "127.0.0.1:0"), serveOnHost(t, "tcp4", "127.0.0.1:0")
		port, _ := strconv.Atoi(allowed.address)
		rule := sandbox.WithLandlock(landlock.ConnectTCP(uint16(port)))
		if abi, _ := landlocklayer.ABI(); abi < landlocklayer.ABITCP {
			if _, err := sandbox.New(sandbox.Without(sandbox.Namespaces), sandbox.WithHostNetwork(), rule); !errors.Is(err, sandbox.ErrUnsupported) {
				t.Errorf("a port rule at ABI %d: got %v, want ErrUnsupported", abi, err)
			}
			return
		}
		sb := withoutNamespaces(t, sandbox.WithHostNetwork(), rule)
		want(t, sb, "ok", connect, "127.0.0.1", allowed.address)
		want(t, sb, "EACCES", connect, "127.0.0.1", other.address)
	})
}
