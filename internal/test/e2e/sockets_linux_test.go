package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// likeDockerVar is set in a test process whose seccomp filter refuses pidfd_getfd.
const likeDockerVar = "SANDBOX_TEST_NO_GETFD"

func init() { roles["refuse-getfd"] = refuseGetfd }

// refuseGetfd executes its arguments under a filter that refuses pidfd_getfd, as Docker's does.
func refuseGetfd(args []string) error {
	runtime.LockOSThread()
	code := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PIDFD_GETFD, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, roleVar+"=") })
	return syscall.Exec(args[0], args, append(env, likeDockerVar+"=1"))
}

// The broker reaches a command's sockets in another way where pidfd_getfd is refused.
func TestLikeDockerLocalSockets(t *testing.T) {
	testenv.Slow(t)
	cmd := roleOnHost("refuse-getfd", self(), "-test.run=^TestLocalSockets", "-test.v", fmt.Sprint("-test.short=", testing.Short()))
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: TestLocalSocketsBehaveAsOutside") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func withoutNamespaces(t *testing.T, opts ...sandbox.Option) *sandbox.Sandbox {
	t.Helper()
	return newSandbox(t, append(opts, sandbox.Without(sandbox.Namespaces))...)
}

// socketPrelude starts each Python script here. attempt returns "ok" or the name of an errno.
const socketPrelude = `
import array, errno, os, select, signal, socket, struct, sys, threading, time
from socket import *
import socket as sockets
def attempt(f, *args):
    try: f(*args)
    except OSError as e: return errno.errorcode.get(e.errno, repr(e))
    return "ok"
def server(address=("127.0.0.1", 0), family=AF_INET, backlog=8):
    s = socket(family); s.bind(address); s.listen(backlog); return s
def client(s, address=None):
    c = socket(s.family); c.connect(address or s.getsockname()); return c
def echo(s, c):
    a, _ = s.accept(); c.sendall(b"hi"); c.close()
    return a.recv(9), a.recv(9)
os.chdir(os.environ["TMPDIR"])
`

func socketScript(t *testing.T, r sandbox.Runner, script string, args ...string) *sandbox.Result {
	t.Helper()
	needInside(t, r, "python3")
	res := runCmd(t, r, sandbox.Command("python3", append([]string{"-S", "-c", socketPrelude + script}, args...)...))
	if res.ExitCode != 0 {
		t.Fatalf("%s%s\n%v", res.Stdout, res.Stderr, res.Denials)
	}
	return res
}

// sameAsOutside checks that a script prints the same as it does unconfined, and is refused nothing.
func sameAsOutside(t *testing.T, script string, opts ...sandbox.Option) {
	t.Helper()
	outside := socketScript(t, newSandbox(t, sandbox.Disabled(), sandbox.WithEnv("TMPDIR="+t.TempDir())), script)
	inside := socketScript(t, withoutNamespaces(t, opts...), script)
	if len(inside.Stdout) == 0 || string(inside.Stdout) != string(outside.Stdout) || len(inside.Denials) > 0 {
		t.Errorf("inside:\n%s\noutside:\n%s\ndenials: %v", inside.Stdout, outside.Stdout, inside.Denials)
	}
}

const streamCases = `
s = server(); print("tcp", echo(s, client(s)))
address = s.getsockname(); s.close(); print("closed", attempt(socket().connect, address))
s = server(("0.0.0.0", 0)); print("wildcard", s.getsockname()[0], echo(s, client(s)))
s = socket(); s.listen(); print("unbound", echo(s, client(s, ("127.0.0.1", s.getsockname()[1]))))
print("listen again", attempt(s.listen, 3))
if attempt(lambda: socket(AF_INET6).bind(("::1", 0))) == "ok":
    s = server(("::", 0), AF_INET6); port = s.getsockname()[1]
    print("dual stack", echo(s, client(s, ("::1", port))), echo(s, create_connection(("127.0.0.1", port))))
s = socket(); s.bind(("127.0.0.1", 0)); address = s.getsockname(); s.close()
s = server(address); print("a free port", echo(s, create_connection(("localhost", address[1]), source_address=("127.0.0.2", 0))))
print("in use", attempt(server, address))
c = socket(); c.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1); c.setblocking(False)
e = select.epoll(); e.register(c, select.EPOLLOUT)
print("nonblocking", attempt(c.connect, address), len(e.poll()), c.getsockopt(IPPROTO_TCP, TCP_NODELAY), c.getblocking())
s.accept()[0].close(); c.setblocking(True); c.recv(1)
while (result := attempt(c.send, b"x")) == "ok": time.sleep(0.001)
print("write to a closed peer", result)
a, b = socket(), socket()
for x in a, b: x.setsockopt(SOL_SOCKET, SO_REUSEPORT, 1)
a.bind(("127.0.0.1", 0)); a.listen(); print("shared port", attempt(b.bind, a.getsockname()))
c = socket()
if os.fork() == 0:
    c.connect(address); c.send(b"child"); os._exit(0)
c.close(); print("inherited", s.accept()[0].recv(9))

os.umask(0o077); s = server("s", AF_UNIX)
print("unix", s.getsockname(), oct(os.stat("s").st_mode), echo(s, client(s)), echo(s, client(s, os.path.abspath("s"))))
os.rename("s", "moved"); os.symlink("moved", "link"); print("renamed", echo(s, client(s, "link")))
print("taken", attempt(server, "moved", AF_UNIX), attempt(client, s, "missing"), attempt(client, s, "."))
s.close(); print("stale", attempt(socket(AF_UNIX).connect, "moved"))
long = "/proc/self/fd/%d/long" % os.open(".", os.O_PATH); s = server(long, AF_UNIX); print("by descriptor", echo(s, client(s, long)))
name = b"\0sandbox-test-%d-\0-" % os.getpid() + os.urandom(8); s = server(name, AF_UNIX)
print("abstract", s.getsockname() == name, echo(s, client(s)))
s = server("", AF_UNIX); print("autobind", echo(s, client(s)))

s = server("full", AF_UNIX, 0); first = client(s); waiter = threading.Thread(target=client, args=[s]); waiter.start()
other = server(); print("while a connect waits", echo(other, client(other)))
s.accept(); waiter.join(); print("it has connected")
def interrupt(*_): raise OSError(errno.EINTR, "")
signal.signal(signal.SIGALRM, interrupt); signal.setitimer(signal.ITIMER_REAL, 0.2); print("a signal", attempt(client, s))
for i in range(1100): socket().close()
print("many that were never used", echo(other, client(other)))
`

func TestLocalSocketsBehaveAsOutside(t *testing.T) {
	sameAsOutside(t, streamCases)
	t.Run("with the host's network", func(t *testing.T) {
		sameAsOutside(t, streamCases+`
u = socket(type=SOCK_DGRAM); u.bind(("127.0.0.1", 0)); v = socket(type=SOCK_DGRAM)
for i in range(2): v.connect(u.getsockname()); v.send(b"udp"); print(u.recv(9))
print(if_nameindex()[0])`, sandbox.WithHostNetwork())
	})
}

func TestDatagramsBehaveAsOutside(t *testing.T) {
	sameAsOutside(t, `
u, v = socket(type=SOCK_DGRAM), socket(type=SOCK_DGRAM); u.bind(("", 0))
v.sendto(b"one", ("127.0.0.1", u.getsockname()[1])); data, peer = u.recvfrom(9)
u.sendmsg([b"t", b"", b"wo"], [], 0, peer); print(data, v.recv(9))
v.connect(u.getsockname()); v.send(b"three"); print(u.recv(9), attempt(v.sendmsg, [bytes(70000)]))
d = socket(AF_UNIX, SOCK_DGRAM); d.bind("d"); print(socket(AF_UNIX, SOCK_DGRAM).sendto(b"four", "d"), d.recv(9))

import ctypes
words = [ctypes.create_string_buffer(w, len(w)) for w in (b"five", b"sixteen")]
vectors = [ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(w), len(w))) for w in words]
headers = ctypes.create_string_buffer(b"".join(struct.pack("PIPNPNi4xI4x", 0, 0, ctypes.addressof(i), 1, 0, 0, 0, 0) for i in vectors))
print(ctypes.CDLL(None).sendmmsg(v.fileno(), headers, 2, 0), struct.unpack_from("56xI60xI", headers), u.recv(9), u.recv(9))

a, b = socketpair(); r, w = os.pipe(); send_fds(a, [b"x"], [w]); os.close(w)
with open(recv_fds(b, 9, 1)[1][0], "w") as f: f.write("passed")
print(open(r).read(), attempt(send_fds, a, [b"x"], [999]), attempt(send_fds, a, [b"x"], [-1]))
big = os.urandom(3 << 20); got = []
reader = threading.Thread(target=lambda: got.append(b.makefile("rb").read(len(big)))); reader.start()
print(a.sendmsg([big[:5], big[5:]])); reader.join(); print(got == [big])
print(0 < a.sendmsg([big], [], MSG_DONTWAIT) < len(big), attempt(a.sendmsg, [big], [], MSG_DONTWAIT))
b.close(); caught = []; signal.signal(signal.SIGPIPE, lambda *_: caught.append(1))
a, b = socketpair(); b.close(); print(attempt(a.sendmsg, [b"x"]), caught, if_nameindex()[0])
`, sandbox.WithHostScratch())
}

func TestLocalSocketsOutlastASlowHandshake(t *testing.T) {
	testenv.Slow(t) // the kernel repeats a SYN after a second
	sameAsOutside(t, `
s = server(backlog=0); first = client(s); select.select([s], [], [])
late = socket(); late.setblocking(False); print(attempt(late.connect, s.getsockname()), attempt(late.connect, s.getsockname()))
s.accept(); select.select([], [late], []); late.setblocking(True); print(echo(s, late))
first = client(s); select.select([s], [], []); threading.Timer(0.1, s.close).start()
print(attempt(client, s))`)
}

func TestLocalSocketsJoinASessionsCommands(t *testing.T) {
	s := openSession(t, withoutNamespaces(t))
	needInside(t, s, "python3")
	_, line := startReady(t.Context(), t, s, sandbox.Command("python3", "-uS", "-c", socketPrelude+`
servers = [server(), server("s", AF_UNIX)]
print("ready"); print(servers[0].getsockname()[1]); print(os.path.abspath("s"))
while True: select.select(servers, [], [])[0][0].accept()[0].sendall(b"hello")`))
	port, path := line(), line()
	const visit = `print(create_connection(("127.0.0.1", int(sys.argv[1]))).recv(9))`
	if got := socketScript(t, s, visit, port).Stdout; string(got) != "b'hello'\n" {
		t.Errorf("another command read %q", got)
	}
	for network, address := range map[string]string{"tcp": "localhost:" + port, "unix": path} {
		conn, err := s.Dial(t.Context(), network, address)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(conn); string(got) != "hello" {
			t.Errorf("Dial %s read %q, %v", network, got, err)
		}
		_ = conn.Close()
	}

	other := openSession(t, withoutNamespaces(t))
	res := socketScript(t, other, `print(attempt(socket().connect, ("127.0.0.1", int(sys.argv[1]))), attempt(socket(AF_UNIX).connect, sys.argv[2]))`, port, path)
	if string(res.Stdout) != "EACCES EACCES\n" {
		t.Errorf("another sandbox got %q", res.Stdout)
	}
	if conn, err := other.Dial(t.Context(), "tcp", net.JoinHostPort("127.0.0.1", port)); err == nil {
		_ = conn.Close()
		t.Error("Dial reached another sandbox's server")
	}
}
