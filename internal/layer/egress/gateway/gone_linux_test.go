package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/sys/netns"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// halfCloser is a client's end of a connection.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// tardy is a server that takes what it is sent, and neither answers nor closes
// until it is released.
type tardy struct {
	heard    chan struct{}
	released chan struct{}
	release  func()
}

func newTardy(t *testing.T) *tardy {
	s := &tardy{heard: make(chan struct{}, 1), released: make(chan struct{})}
	s.release = sync.OnceFunc(func() { close(s.released) })
	t.Cleanup(s.release)
	return s
}

func (s *tardy) serve(conn net.Conn) {
	for lines := bufio.NewScanner(conn); lines.Scan() && lines.Text() != ""; {
		if lines.Text() == "Upgrade: websocket" {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			s.heard <- struct{}{}
			<-s.released
			fmt.Fprint(conn, "\x81\x0bslow answer")
			return
		}
	}
	s.heard <- struct{}{}
	<-s.released
	fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nslow answer")
}

// way is one path through the gateway.
type way struct {
	host    string
	secure  bool
	request string
}

const (
	getRequest     = "GET / HTTP/1.1\r\nHost: HOST\r\n\r\n"
	upgradeRequest = "GET / HTTP/1.1\r\nHost: HOST\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
)

var ways = map[string]way{
	"tcp":              {"a.test", false, "\x00hello\n\n"},
	"tls":              {"a.test", true, getRequest},
	"http":             {"a.test", false, getRequest},
	"opened https":     {"ruled.test", true, getRequest},
	"websocket":        {"a.test", false, upgradeRequest},
	"opened websocket": {"ruled.test", true, upgradeRequest},
	"masked websocket": {"api.test", true, upgradeRequest},
	"host port":        {egress.HostName, false, "\x00hello\n\n"},
}

// start returns a policy under which the way leads to s.
func (w way) start(world *testhost.World, s *tardy) (p egress.Policy, port string) {
	port = world.TCP(func(conn net.Conn) {
		if w.secure {
			config := world.TLS()
			config.NextProtos = nil
			conn = tls.Server(conn, config)
			defer conn.Close()
		}
		s.serve(conn)
	})
	p = withKey(world.Policy("*.test:"+port), "api.test")
	p.Requests = []egress.RequestRule{{Host: "ruled.test"}}
	number, _ := strconv.Atoi(port)
	p.HostPorts = []int{number}
	return p, port
}

// ask sends the request, and returns once the server has it.
func (w way) ask(r *rig, s *tardy, tcp *net.TCPConn) halfCloser {
	r.t.Helper()
	var conn halfCloser = tcp
	if w.secure {
		config := r.tls.Clone()
		config.ServerName = w.host
		conn = tls.Client(tcp, config)
	}
	if _, err := io.WriteString(conn, strings.Replace(w.request, "HOST", w.host, 1)); err != nil {
		r.t.Fatal(err)
	}
	select {
	case <-s.heard:
	case <-time.After(time.Minute):
		r.t.Fatalf("the server heard nothing; denials: %v", r.denials.List())
	}
	// Closing with unread bytes would send a reset, which gives the client away.
	if w.request == upgradeRequest {
		if _, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil {
			r.t.Fatal(err)
		}
	} else if w.secure {
		_ = conn.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		_, _ = conn.Read(make([]byte, 1)) // the session tickets
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	}
	return conn
}

// held counts the connections, to clients and to servers, that r's gateway has open.
func (r *rig) held() (n int) {
	r.a.mu.Lock()
	defer r.a.mu.Unlock()
	for c := range r.a.open {
		switch c.(type) {
		case *client, *net.TCPConn:
			n++
		}
	}
	return n
}

// wantHeld waits for less than the minute after which the kernel itself gives a closed socket away.
func (r *rig) wantHeld(want int) {
	r.t.Helper()
	for deadline := time.Now().Add(25 * time.Second); r.held() != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("the gateway holds %d connections, want %d", r.held(), want)
		}
	}
}

func (n namespace) mustDial(t *testing.T, name, port string) *net.TCPConn {
	t.Helper()
	conn, err := n.dial(t.Context(), "tcp", name+":"+port)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

// freesOnlyTheGone has one client half-close and wait, while others leave.
func freesOnlyTheGone(r *rig, w way, s *tardy, dial func() *net.TCPConn) {
	tcp := dial()
	live := w.ask(r, s, tcp)
	_ = live.CloseWrite()
	_ = tcp.CloseWrite()

	w.ask(r, s, dial()).Close()
	// A process that is killed says no goodbye in TLS.
	killed := dial()
	w.ask(r, s, killed)
	killed.Close()
	// Nothing at all is sent when this one closes.
	late := dial()
	_ = w.ask(r, s, late).CloseWrite()
	_ = late.CloseWrite()
	time.Sleep(30 * time.Millisecond)
	late.Close()

	r.wantHeld(2)
	s.release()
	wantText(r.t, readAll(live), "slow answer")
	r.wantHeld(0)
}

func TestGoneClientsAreFreedAndHalfClosedOnesAnswered(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for name, w := range ways {
		t.Run("namespace/"+name, func(t *testing.T) {
			s := newTardy(t)
			p, port := w.start(newWorld(t), s)
			r, n := attached(t, p)
			freesOnlyTheGone(r, w, s, func() *net.TCPConn { return n.mustDial(t, w.host, port) })
		})
		t.Run("proxy/"+name, func(t *testing.T) {
			s := newTardy(t)
			p, port := w.start(newWorld(t), s)
			r := proxied(t, p)
			freesOnlyTheGone(r, w, s, func() *net.TCPConn { return r.connect(w.host, port) })
		})
	}
}

// A microVM's clients are like this: their sockets cannot be looked up, and their
// kernel soon forgets a closed one.
func TestGoneClientIsFoundByProbes(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	s, w := newTardy(t), ways["tcp"]
	p, port := w.start(newWorld(t), s)
	n, r := newNamespace(t), newRig(t, p, nil)
	noNetlink := func(ctx context.Context, domain, typ, proto int) (*os.File, error) {
		if domain == unix.AF_NETLINK {
			return nil, unix.EPROTONOSUPPORT
		}
		return n.Socket(ctx, domain, typ, proto)
	}
	var err error
	if r.a, err = r.g.Attach(t.Context(), noNetlink, r.deny); err != nil {
		t.Fatal(err)
	}
	freesOnlyTheGone(r, w, s, func() *net.TCPConn {
		conn := n.mustDial(t, w.host, port)
		if err := netns.Control(conn, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_LINGER2, 1) }); err != nil {
			t.Fatal(err)
		}
		return conn
	})
}

// The gateway cannot read as far as these clients' FINs.
func TestClientThatLeftMidUpload(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	// upload leaves once the buffers on the way are full.
	upload := func(t *testing.T, stall time.Duration, serve func(net.Conn)) (*rig, int) {
		world := newWorld(t)
		port := world.TCP(serve)
		r := newRig(t, world.Policy("a.test:"+port), nil)
		r.g.stall = stall
		conn := r.startProxy().connect("a.test", port)
		_ = conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
		sent, _ := conn.Write(make([]byte, 64<<20))
		conn.Close()
		return r, sent
	}
	t.Run("a slow server gets it all", func(t *testing.T) {
		left, got := make(chan struct{}), make(chan int)
		r, sent := upload(t, stallTimeout, func(conn net.Conn) {
			<-left
			got <- len(readAll(conn))
			<-t.Context().Done()
		})
		time.Sleep(10 * firstLook)
		close(left)
		if n := <-got; n != sent {
			t.Errorf("the server got %d of %d bytes", n, sent)
		}
		r.wantHeld(0)
	})
	t.Run("a deaf one is given up", func(t *testing.T) {
		r, _ := upload(t, 50*time.Millisecond, func(net.Conn) { <-t.Context().Done() })
		r.wantHeld(0)
	})
}

func TestAcceptSurvivesALackOfDescriptors(t *testing.T) {
	s, w := newTardy(t), ways["tcp"]
	p, port := w.start(newWorld(t), s)
	r, n := attached(t, p)
	addr, err := n.lookup(w.host)
	if err != nil {
		t.Fatal(err)
	}
	f, err := n.Socket(t.Context(), unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()

	restore := useUpDescriptors(t)
	_ = unix.Connect(int(f.Fd()), &unix.SockaddrInet4{Addr: addr.As4(), Port: p.HostPorts[0]})
	for deadline := time.Now().Add(time.Minute); !strings.Contains(r.log.String(), syscall.EMFILE.Error()); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("accept never failed")
		}
	}
	restore()

	waiting, err := net.FileConn(f)
	if err != nil {
		t.Fatal(err)
	}
	defer waiting.Close()
	s.release()
	for _, tcp := range []*net.TCPConn{waiting.(*net.TCPConn), n.mustDial(t, w.host, port)} {
		wantText(t, readAll(w.ask(r, s, tcp)), "slow answer")
	}
}

func useUpDescriptors(t *testing.T) (restore func()) {
	var old syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old)
	if err == nil {
		err = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: old.Max})
	}
	if err != nil {
		t.Fatal(os.NewSyscallError("rlimit", err))
	}
	restore = func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old) }
	t.Cleanup(restore)
	return restore
}
