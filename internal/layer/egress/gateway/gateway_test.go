package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func echo(conn net.Conn) { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) }

func TestNamesAndPorts(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	plain, secure := w.HTTP(seen), w.HTTPS(seen)
	p := w.Policy("OK.test:"+plain, "*.ok.test:"+secure)
	p.Deny = []string{"bad.ok.test"}
	r := proxied(t, p)
	wantText(t, r.get("http://ok.TEST:"+plain+"/a;b?c=d;e"), "hello")
	wantText(t, r.get("https://a.ok.test:"+secure), "hello")
	wantText(t, seen.String(), "/a;b?c=d;e")
	wantText(t, r.get("http://notok.test:"+plain), "status 403", "no rule allows it", "--allow notok.test:"+plain)
	wantText(t, r.get("http://ok.test:"+secure), "status 403")
	wantText(t, r.get("https://bad.ok.test:"+secure), "Forbidden")
	wantText(t, r.get("http://127.0.0.1:"+plain), "status 403", "not a name")
	r.wantDenial("[--allow notok.test:"+plain+"]", `the deny rule "bad.ok.test"`)
	wantText(t, r.log.String(), `"egress allowed" host=a.ok.test port=`+secure+" rule=*.ok.test:", `"egress refused" host=bad.ok.test port=`+secure+" rule=bad.ok.test")
	if got := w.Lookups(); !slices.Equal(got, []string{"ok.test", "a.ok.test"}) {
		t.Errorf("resolved %v", got)
	}
}

func TestAddressNeedsAGrant(t *testing.T) {
	w := newWorld(t)
	var reached atomic.Bool
	port := w.TCP(func(net.Conn) { reached.Store(true) })
	p := w.Policy("*:" + port)
	p.AllowAddrs, p.Hosts = nil, map[string]string{"fixed.example": "::ffff:127.0.0.1"}
	r := proxied(t, p)
	wantText(t, r.get("http://a.test:"+port), "status 403", "loopback", "--allow-addr 127.0.0.1/32")
	wantText(t, r.get("https://a.test:"+port), "Forbidden")
	wantText(t, r.get("http://fixed.example:"+port), "status 403")
	if reached.Load() {
		t.Error("the server saw a connection")
	}
}

type fixedResolver []netip.Addr

func (f fixedResolver) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return f, nil
}

func TestOtherAddressesAreTried(t *testing.T) {
	w := newWorld(t)
	port := w.HTTP(new(witness))
	p := w.Policy("a.test:" + port)
	p.AllowAddrs = append(p.AllowAddrs, "::1")
	p.Resolver = fixedResolver{netip.MustParseAddr("127.0.0.9"), netip.IPv6Loopback(), loopback}
	wantText(t, proxied(t, p).get("http://a.test:"+port), "hello")
}

func TestProxyNeedsItsCredential(t *testing.T) {
	w := newWorld(t)
	conn := proxied(t, w.Policy("*")).dialProxy()
	fmt.Fprint(conn, "CONNECT a.test:443 HTTP/1.0\r\nProxy-Authorization: "+basic(proxyUser, "guess")+"\r\n\r\n")
	wantText(t, readAll(conn), " 407 ")
}

func TestSNIAndHostMustAgree(t *testing.T) {
	testenv.Slow(t)
	w, seen := newWorld(t), new(witness)
	plain, secure := w.HTTP(seen), w.HTTPS(seen)
	r := proxied(t, withKey(w.Policy("*:"+plain, "*:"+secure), "api.test"))
	for _, delay := range []time.Duration{0, 3 * greetingWait} {
		for _, name := range []string{"a.test", "api.test"} {
			for sni, want := range map[string]bool{strings.ToUpper(name): true, "other.test": false} {
				conn := r.connect(name, secure)
				time.Sleep(delay)
				if err := tls.Client(conn, &tls.Config{ServerName: sni, RootCAs: r.tls.RootCAs}).Handshake(); (err == nil) != want {
					t.Errorf("%s on a connection to %s, after %v: %v", sni, name, delay, err)
				}
			}
		}
		conn := r.connect("a.test", plain)
		time.Sleep(delay)
		fmt.Fprint(conn, "HEAD / HTTP/1.1\r\nHost: a.test\r\n\r\nGET / HTTP/1.1\r\nHost: other.test\r\nConnection: close\r\n\r\n")
		wantText(t, readAll(conn), "200 OK", "403 Forbidden", "another host, other.test")
	}
	wantText(t, r.get("https://api.test:"+secure, "Host", "other.test", "X-Key", r.token), "status 403")
	if got := seen.String(); strings.Contains(got, "other.test") || strings.Contains(got, key) {
		t.Errorf("the server saw: %s", got)
	}
	r.wantDenial("TLS asked for another name, other.test")
}

func TestSlowStartIsStillChecked(t *testing.T) {
	testenv.Slow(t)
	w := newWorld(t)
	port := w.TCP(echo)
	r := proxied(t, w.Policy("a.test:"+port))
	for text, cut := range map[string]int{string(clientHello("tls.test")): 1, "GET / HTTP/1.0\r\nHost: http.test\r\n\r\n": 5} {
		conn := r.connect("a.test", port)
		fmt.Fprint(conn, text[:cut])
		time.Sleep(2 * lineWait)
		fmt.Fprint(conn, text[cut:])
		_ = conn.CloseWrite()
		readAll(conn)
	}
	r.wantDenial("another name, tls.test", "another host, http.test")
}

func TestPlainTCP(t *testing.T) {
	testenv.Slow(t)
	w := newWorld(t)
	greets := w.TCP(func(conn net.Conn) {
		fmt.Fprint(conn, "220 ready\n")
		fmt.Fprint(conn, "got ", readAll(conn))
	})
	echoes := w.TCP(echo)
	r := proxied(t, w.Policy("a.test:"+greets, "a.test:"+echoes))

	conn := r.connect("a.test", greets)
	if _, err := io.ReadFull(conn, make([]byte, 10)); err != nil {
		t.Fatalf("no greeting: %v", err)
	}
	fmt.Fprint(conn, "bye")
	_ = conn.CloseWrite()
	wantText(t, readAll(conn), "got bye")

	conn = r.connect("a.test", echoes)
	fmt.Fprint(conn, "PING") // might yet become a request line
	if _, err := io.ReadFull(conn, make([]byte, 4)); err != nil {
		t.Error(err)
	}

	// More at once than there are pipes.
	var wg sync.WaitGroup
	for range 12 {
		conn, data := r.connect("a.test", echoes), make([]byte, 2<<20)
		rand.Read(data[1:])
		wg.Go(func() {
			_, _ = conn.Write(data)
			_ = conn.CloseWrite()
		})
		wg.Go(func() {
			if got, err := io.ReadAll(conn); !bytes.Equal(got, data) {
				t.Errorf("%d bytes came back, or other ones: %v", len(got), err)
			}
		})
	}
	wg.Wait()
}

func TestRequestRules(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	plain, secure := w.HTTP(seen), w.HTTPS(seen)
	p := w.Policy("*:"+plain, "*:"+secure)
	p.Requests = []egress.RequestRule{{Host: "api.test", Methods: []string{"GET"}, Paths: []string{"/v1/*"}}}
	r := proxied(t, p)
	for _, base := range []string{"http://api.test:" + plain, "https://api.test:" + secure} {
		wantText(t, r.get(base+"/v1/x", "X-HTTP-Method-Override", "DELETE"), "hello")
		wantText(t, r.do("DELETE", base+"/v1/x"), "status 403", "DELETE /v1/x: no request rule")
		wantText(t, r.get(base+"/v1/%2e%2e/admin"), "status 403")
	}
	conn := r.connect("api.test", plain)
	fmt.Fprint(conn, "\r\nDELETE /v1/x HTTP/1.0\r\n\r\n")
	if got := readAll(conn) + seen.String(); strings.Contains(got, "DELETE") || strings.Contains(got, "admin") {
		t.Errorf("got through: %s", got)
	}
	wantText(t, r.do("DELETE", "https://free.test:"+secure), "hello")
}

func TestAsk(t *testing.T) {
	w := newWorld(t)
	port := w.HTTP(new(witness))
	var asked lockedBuffer
	waiting := make(chan struct{})
	p := w.Policy("listed.test:" + port)
	p.Deny = []string{"denied.test"}
	p.Ask = func(ctx context.Context, host string, port int) bool {
		if host == "slow.test" {
			close(waiting)
			<-ctx.Done()
			return false
		}
		fmt.Fprintf(&asked, "%s:%d ", host, port)
		return host == "yes.test"
	}
	r := proxied(t, p)
	for range 2 {
		wantText(t, r.get("http://listed.test:"+port), "hello")
		wantText(t, r.get("http://yes.test:"+port), "hello")
		wantText(t, r.get("http://no.test:"+port), "status 403", "declined")
		wantText(t, r.get("http://denied.test:"+port), "status 403")
	}
	if got, want := asked.String(), "yes.test:"+port+" no.test:"+port+" "; got != want {
		t.Errorf("asked about %q, want %q", got, want)
	}
	go r.get("http://slow.test:" + port)
	<-waiting
	r.a.Close()
	if slices.Contains(w.Lookups(), "no.test") {
		t.Error("a declined name was resolved")
	}
}

func TestCompanyProxy(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	plain, secure := w.HTTP(seen), w.HTTPS(seen)
	var log lockedBuffer
	handler := testhost.CompanyProxy(func(method, target, credential string) { fmt.Fprintln(&log, method, target, credential) })
	for name, url := range map[string]string{
		"http":        "http://me:pw@127.0.0.1:" + w.HTTP(handler),
		"https":       "https://me:pw@proxy.test:" + w.HTTPS(handler),
		"environment": "http://me:pw@127.0.0.1:" + w.HTTP(handler),
	} {
		t.Run(name, func(t *testing.T) {
			// Only the proxy can resolve these names.
			p := withKey(w.Policy("*."+name+":"+plain, "*."+name+":"+secure), "api."+name)
			if p.Proxy = url; name == "environment" {
				for variable, value := range map[string]string{"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": ""} {
					t.Setenv(variable, value)
					t.Setenv(strings.ToLower(variable), value)
				}
				p.Proxy = ""
			}
			r := proxied(t, p)
			wantText(t, r.get("http://a."+name+":"+plain), "hello")
			wantText(t, r.get("https://a."+name+":"+secure), "hello")
			wantText(t, r.get("https://api."+name+":"+secure, "X-Key", r.token), "hello")
			wantText(t, r.get("https://refused.test:"+secure), "Forbidden")
			auth := " " + basic("me", "pw")
			wantText(t, log.String(), "GET a."+name+":"+plain+auth, "CONNECT a."+name+":"+secure+auth, "CONNECT api."+name+":"+secure+auth)
			if strings.Contains(log.String(), "refused.test") {
				t.Error("the proxy was asked before the policy")
			}
		})
	}
}

func TestBounds(t *testing.T) {
	w := newWorld(t)
	port := w.TCP(echo)
	r := proxied(t, w.Policy("a.test:"+port))
	wantText(t, r.get("http://a.test:"+port, "Big", strings.Repeat("x", 2*maxHeader)), "431")

	r.a.conns.Add(maxConns)
	readAll(r.dialProxy())
	r.wantDenial("limit of " + strconv.Itoa(maxConns) + " connections")
	r.a.conns.Add(-maxConns)

	r.a.upstreams.Add(maxUpstreams)
	wantText(t, r.get("http://a.test:"+port), "status 503", "connections to servers")
	r.a.upstreams.Add(-maxUpstreams)

	r.a.requests.Add(maxRequests)
	wantText(t, r.get("http://a.test:"+port), "status 503", "requests")
}

func TestIdleUpstreamsMakeRoom(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(new(witness))
	r := proxied(t, withKey(w.Policy("*.test:"+port), "*.test"))
	r.a.upstreams.Add(maxUpstreams - 3)
	for i := range 10 {
		wantText(t, r.get(fmt.Sprintf("https://n%d.test:%s", i, port)), "hello")
	}
}

func TestIdleConnectionIsClosed(t *testing.T) {
	testenv.Slow(t)
	w := newWorld(t)
	port := w.TCP(echo)
	r := newRig(t, w.Policy("a.test:"+port), nil)
	r.g.idle = 500 * time.Millisecond
	if _, err := r.startProxy().connect("a.test", port).Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
}

func TestCloseEndsBothSides(t *testing.T) {
	w := newWorld(t)
	began, ended := make(chan bool, 2), make(chan bool, 2)
	raw := w.TCP(func(conn net.Conn) {
		began <- true
		readAll(conn)
		ended <- true
	})
	stalls := w.HTTPS(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		began <- true
		<-r.Context().Done()
		ended <- true
	}))
	r := proxied(t, withKey(w.Policy("a.test:"+raw, "api.test:"+stalls), "api.test"))
	conn, answer := r.connect("a.test", raw), make(chan string)
	go func() { answer <- r.get("https://api.test:" + stalls) }()
	_, _ = <-began, <-began
	r.g.Close()
	_, _, _ = <-ended, <-ended, <-answer
	if _, err := conn.Read(make([]byte, 1)); err == nil {
		t.Error("the tunnel is open")
	}
	if _, err := r.g.Proxy(nil); !errors.Is(err, spec.ErrClosed) {
		t.Errorf("a closed gateway gave %v", err)
	}
}
