package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/egress"
	helper "github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// namespace is a network namespace with no way out, set up as Attach expects.
type namespace struct{ *helper.Helper }

func newNamespace(t testing.TB) namespace {
	t.Helper()
	config := helper.Config{Namespaces: unix.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		config.Namespaces |= unix.CLONE_NEWUSER
		config.Map = ids.For(0, 0, false)
	}
	h, err := helper.Start(t.Context(), config)
	if err != nil {
		testenv.Lacks(t, "namespaces", err.Error())
	}
	t.Cleanup(h.Close)
	f, err := h.Socket(t.Context(), unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	fd := int(f.Fd())
	lo, _ := unix.NewIfreq("lo")
	lo.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo); err != nil {
		testenv.Lacks(t, "namespaces", err.Error())
	}
	alias, _ := unix.NewIfreq("lo:1")
	if err := errors.Join(
		alias.SetInet4Addr(DNSAddr.AsSlice()), unix.IoctlIfreq(fd, unix.SIOCSIFADDR, alias),
		alias.SetInet4Addr(net.CIDRMask(Range.Bits(), 32)), unix.IoctlIfreq(fd, unix.SIOCSIFNETMASK, alias),
	); err != nil {
		t.Fatal(err)
	}
	return namespace{h}
}

func (n namespace) connect(typ int, to netip.AddrPort) (net.Conn, error) {
	f, err := n.Socket(context.Background(), unix.AF_INET, typ, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	fd := int(f.Fd())
	if err := unix.SetNonblock(fd, false); err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	}
	if err != nil {
		return nil, err
	}
	conn, err := net.FileConn(f)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(time.Minute))
	}
	return conn, err
}

func (n namespace) lookup(name string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr, nil
	}
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return n.connect(unix.SOCK_DGRAM, netip.AddrPortFrom(DNSAddr, 53))
	}}
	addrs, err := resolver.LookupNetIP(context.Background(), "ip", name+".")
	if err != nil {
		return netip.Addr{}, err
	}
	return addrs[0].Unmap(), nil
}

func (n namespace) dial(_ context.Context, _, hostPort string) (net.Conn, error) {
	name, port, _ := net.SplitHostPort(hostPort)
	addr, err := n.lookup(name)
	if err != nil {
		return nil, err
	}
	return n.connect(unix.SOCK_STREAM, netip.MustParseAddrPort(addr.String()+":"+port))
}

func attached(t *testing.T, p egress.Policy) (*rig, namespace) {
	t.Helper()
	n, r := newNamespace(t), newRig(t, p, nil)
	var err error
	if r.a, err = r.g.Attach(t.Context(), n.Socket, r.deny); err != nil {
		t.Fatal(err)
	}
	r.useTransport(&http.Transport{DialContext: n.dial})
	return r, n
}

func TestAttach(t *testing.T) {
	w := newWorld(t)
	plain, secure := w.HTTP(new(witness)), w.HTTPS(new(witness))
	r, _ := attached(t, withKey(w.Policy("a.test:"+plain, "*.ok.test:"+secure), "api.ok.test"))
	wantText(t, r.get("http://A.test:"+plain), "hello")
	wantText(t, r.get("https://b.ok.test:"+secure), "hello")
	wantText(t, r.get("https://api.ok.test:"+secure), "hello")
	wantText(t, r.get("http://no.test:"+plain), "no such host")
	wantText(t, r.get("http://a.test:"+secure), "connection refused")
	r.a.Sync()
	r.wantDenial("no.test 1 ", "[--allow no.test]", "[--allow a.test:"+secure+"]")
	if got := fmt.Sprint(w.Lookups()); got != "[a.test b.ok.test api.ok.test]" || len(r.denials.List()) != 2 {
		t.Errorf("resolved %s, and refused %v", got, r.denials.List())
	}
}

func TestWebPortsCarryOnlyWhatNamesItsHost(t *testing.T) {
	w := newWorld(t)
	p := w.Policy("a.test")
	p.Deny = []string{"a.test:80"}
	r, n := attached(t, p)
	for _, first := range []string{"SSH-2.0-x\r\n", string(clientHello("")), "\x16\x03\x01\x00\x04\x01\x00\x00\x00"} {
		conn, err := n.dial(t.Context(), "", "a.test:443")
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(conn, first)
		readAll(conn)
		conn.Close()
	}
	wantText(t, r.get("http://a.test"), "status 403", "deny rule")
	r.wantDenial("only HTTP and TLS", "TLS named no server", "malformed")
	if got := w.Lookups(); len(got) > 0 {
		t.Errorf("resolved %v", got)
	}
}

func TestRefusalReachesSlowAndSilentClients(t *testing.T) {
	testenv.Slow(t)
	w := newWorld(t)
	port := w.TCP(func(net.Conn) { t.Error("the server saw a connection") })
	p := w.Policy("a.test:" + port)
	p.AllowAddrs = nil
	r, n := attached(t, p)
	for request, want := range map[string]string{"": "", "GET / HTTP/1.0\r\n\r\n": "403"} {
		conn, err := n.dial(t.Context(), "", "a.test:"+port)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * greetingWait)
		fmt.Fprint(conn, request)
		wantText(t, readAll(conn), want)
		conn.Close()
	}
	r.wantDenial("a.test:" + port + " 2 it resolves to the loopback")
}

func TestHostPorts(t *testing.T) {
	w := newWorld(t)
	open, shut := w.HTTP(new(witness)), w.HTTP(new(witness))
	number, _ := strconv.Atoi(open)
	r, _ := attached(t, egress.Policy{HostPorts: []int{number, number}})
	for _, name := range []string{"127.0.0.1", egress.HostName} {
		wantText(t, r.get("http://"+name+":"+open), "hello")
		wantText(t, r.get("http://"+name+":"+shut), "connection refused")
	}
	r.a.Sync()
	r.wantDenial("HostPorts: []int{"+shut+"}", "[--host-port "+shut+"]")
}

func TestCommandsOwnServersKeepTheirPorts(t *testing.T) {
	w := newWorld(t)
	port := w.HTTP(new(witness))
	for own, before := range map[string]bool{"0.0.0.0": true, "127.0.0.1": false} {
		r, n := attached(t, w.Policy("a.test:"+port))
		if !before {
			wantText(t, r.get("http://a.test:"+port), "hello")
		}
		l, err := listenTCP(t.Context(), n.Socket, netip.MustParseAddrPort(own+":"+port))
		if _, forced := l.(forcedListener); err != nil || forced {
			t.Fatalf("%s: forced %v, %v", own, forced, err)
		}
		defer l.Close()
		go func() { _ = http.Serve(l, http.NotFoundHandler()) }()
		wantText(t, r.get("http://a.test:"+port), "hello")
		wantText(t, r.get("http://127.0.0.1:"+port), "status 404")
	}
}

func TestManyNamesShareBoundedListeners(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	w := newWorld(t)
	port := w.TCP(echo)
	r, n := attached(t, w.Policy("*.test", "*.test:"+port))
	kept, err := n.dial(t.Context(), "", "first.test:"+port)
	if err != nil {
		t.Fatal(err)
	}
	defer kept.Close()
	given := map[netip.Addr]bool{}
	for i := range maxListeners / 2 {
		addr, err := n.lookup(fmt.Sprintf("n%d.test", i))
		if err != nil || given[addr] {
			t.Fatalf("name %d: %s, %v", i, addr, err)
		}
		given[addr] = true
	}
	r.a.mu.Lock()
	if held := len(r.a.open); held > maxListeners+10 {
		t.Errorf("%d sockets are open", held)
	}
	r.a.mu.Unlock()
	again, err := n.dial(t.Context(), "", "first.test:"+port)
	if err != nil {
		t.Fatal(err)
	}
	defer again.Close()
	for _, conn := range []net.Conn{kept, again} {
		fmt.Fprint(conn, "\x00")
		if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
			t.Error(err)
		}
	}
}

func TestCloseLeavesNoGoroutineOrDescriptor(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(new(witness))
	count := func() (goroutines, files int) {
		list, _ := os.ReadDir("/proc/self/fd")
		return runtime.NumGoroutine(), len(list)
	}
	use := func(t *testing.T) {
		r, n := attached(t, withKey(w.Policy("*:"+port), "api.test"))
		wantText(t, r.get("https://a.test:"+port)+r.get("https://api.test:"+port), "hello")
		for range 20 {
			conn, err := n.dial(t.Context(), "", "api.test:"+port)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			go func() { _ = tls.Client(conn, &tls.Config{ServerName: "api.test"}).Handshake() }()
		}
		r.a.Close()
	}
	t.Run("warm", use)
	goroutines, files := count()
	t.Run("counted", use)
	// The test's own servers and clients notice a moment later.
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		g, f := count()
		if g <= goroutines && f <= files {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%d more goroutines and %d more descriptors", g-goroutines, f-files)
		}
	}
}

func FuzzDNS(f *testing.F) {
	for _, name := range []string{"a.test.", egress.HostName + ".", "1.0.0.127.in-addr.arpa.", "\x1b[2J.test."} {
		query, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}}}).Pack()
		f.Add(query)
	}
	g, _ := New(egress.Policy{}, Options{})
	f.Fuzz(func(t *testing.T, query []byte) {
		a, _ := g.newAttachment(func(d spec.Denial, _ Source) {
			if strings.ContainsFunc(d.Name+d.Detail, func(c rune) bool { return !strconv.IsPrint(c) }) {
				t.Errorf("a denial holds %q", d.Name+d.Detail)
			}
		})
		defer a.Close()
		n := &names{a: a, sockets: func(context.Context, int, int, int) (*os.File, error) { return nil, os.ErrInvalid }}
		reply := n.answer(Source{}, query)
		var m dnsmessage.Message
		if reply != nil && (m.Unpack(reply) != nil || len(m.Answers) > 0 && !strings.EqualFold(m.Questions[0].Name.String(), egress.HostName+".")) {
			t.Errorf("the zero policy answered %q", reply)
		}
	})
}

func BenchmarkAttach(b *testing.B) {
	n := newNamespace(b)
	g, _ := New(egress.Policy{Allow: []string{"a.test"}}, Options{})
	for b.Loop() {
		a, err := g.Attach(b.Context(), n.Socket, nil)
		if err != nil {
			b.Fatal(err)
		}
		a.Close()
	}
}
