package gateway

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/trust"
	"github.com/sandbox/sandbox/internal/spec"
)

const key = "sk-real-0123456789abcdefghij"

func newWorld(t *testing.T) *testhost.World {
	w := testhost.New()
	t.Cleanup(w.Close)
	return w
}

// rig is a gateway, seen as a command would see it.
type rig struct {
	t       *testing.T
	g       *Gateway
	a       *Attachment
	denials spec.Denials
	log     lockedBuffer
	tls     *tls.Config
	client  *http.Client
	token   string // the placeholder in KEY
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func newRig(t *testing.T, p egress.Policy, upstream Upstream) *rig {
	t.Helper()
	r := &rig{t: t, tls: &tls.Config{RootCAs: x509.NewCertPool()}}
	var err error
	if r.g, err = New(p, Options{Logger: slog.New(slog.NewTextHandler(&r.log, nil)), Upstream: upstream}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.g.Close()
		if told := r.log.String() + r.denialText(); strings.Contains(told, key) {
			t.Errorf("the secret is in the log or the denials: %s", told)
		}
	})
	r.tls.RootCAs.AppendCertsFromPEM(r.g.Files([]byte{})[trust.BundleFile])
	for _, v := range r.g.Env("/") {
		if token, ok := strings.CutPrefix(v, "KEY="); ok {
			r.token = token
		}
	}
	return r
}

// proxied returns a rig whose client goes through the loopback proxy.
func proxied(t *testing.T, p egress.Policy) *rig {
	t.Helper()
	return newRig(t, p, nil).startProxy()
}

func (r *rig) deny(d spec.Denial, _ Source) { r.denials.Add(d) }

func (r *rig) startProxy() *rig {
	var err error
	if r.a, err = r.g.Proxy(r.deny); err != nil {
		r.t.Fatal(err)
	}
	proxy, _ := url.Parse(strings.TrimPrefix(r.a.Env()[0], "HTTP_PROXY="))
	r.useTransport(&http.Transport{Proxy: http.ProxyURL(proxy)})
	return r
}

func (r *rig) useTransport(transport *http.Transport) {
	transport.TLSClientConfig, transport.ForceAttemptHTTP2, transport.DisableCompression = r.tls.Clone(), true, true
	r.client = &http.Client{Transport: transport, Timeout: time.Minute}
	r.t.Cleanup(transport.CloseIdleConnections)
}

func (r *rig) dialProxy() *net.TCPConn {
	r.t.Helper()
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: loopback.AsSlice(), Port: r.a.Port()})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn
}

// connect opens a tunnel through the proxy.
func (r *rig) connect(name, port string) *net.TCPConn {
	r.t.Helper()
	conn := r.dialProxy()
	var to target
	_, _ = fmt.Sscan(name+" "+port, &to.name, &to.port)
	if err := requestTunnel(conn, url.UserPassword(proxyUser, r.a.proxy.password), to); err != nil {
		r.t.Fatal(err)
	}
	return conn
}

// do returns the whole response as text, or the error's. header holds names and values.
func (r *rig) do(method, url string, header ...string) string {
	req, err := http.NewRequest(method, url, nil)
	if err != nil {
		r.t.Fatal(err)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	res, err := r.client.Do(req)
	if err != nil {
		return "error: " + err.Error()
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return fmt.Sprintf("status %d %v %s %v %v", res.StatusCode, res.Header, body, res.Trailer, err)
}

func (r *rig) get(url string, header ...string) string { return r.do("GET", url, header...) }

func (r *rig) wantDenial(parts ...string) {
	r.t.Helper()
	wantText(r.t, r.denialText(), parts...)
}

// denialText prints the denials, each with its advice in both forms.
func (r *rig) denialText() string {
	var text strings.Builder
	for _, d := range r.denials.List() {
		fmt.Fprintln(&text, d.Kind, d.Name, d.Count, d.Detail, d.Advice.Go(), d.Advice.Flag())
	}
	return text.String()
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("want %q in: %s", part, got)
		}
	}
	if strings.Contains(got, key) {
		t.Errorf("the secret is in: %s", got)
	}
}

func readAll(conn net.Conn) string {
	got, _ := io.ReadAll(conn)
	return string(got)
}

// witness answers "hello" and remembers what it was sent.
type witness struct{ lockedBuffer }

func (w *witness) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	fmt.Fprintln(w, r.Method, r.Host, r.RequestURI, r.Header, user+":"+password)
	_, _ = io.WriteString(rw, "hello")
}

func withKey(p egress.Policy, hosts ...string) egress.Policy {
	p.Secrets = append(p.Secrets, egress.NewSecret("KEY", key, hosts...))
	return p
}
