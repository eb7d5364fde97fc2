package gateway

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

const proxyUser = "sandbox"

// proxyFront is the HTTP proxy that Proxy starts.
type proxyFront struct {
	port     int
	password string // needed because every process on the machine can reach the port
}

// Proxy serves a sandbox that shares the host's network, as an HTTP proxy on
// loopback. deny is called until Close, from several goroutines.
func (g *Gateway) Proxy(deny DenyFunc) (*Attachment, error) {
	a, err := g.newAttachment(deny)
	if err != nil {
		return nil, err
	}
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback.AsSlice()})
	if err == nil {
		err = a.hold(l)
	}
	if err != nil {
		a.Close()
		return nil, fmt.Errorf("start the proxy: %w", err)
	}
	a.proxy = &proxyFront{port: l.Addr().(*net.TCPAddr).Port, password: rand.Text()}
	a.spawn(func() { a.accept(l, target{}, func(c *client) { a.serveHTTP(c, false) }) })
	return a, nil
}

// Port returns the port on 127.0.0.1 of an attachment made by Proxy, and otherwise 0.
func (a *Attachment) Port() int {
	if a.proxy == nil {
		return 0
	}
	return a.proxy.port
}

// Env returns the variables that send clients to an attachment made by Proxy, and
// otherwise nil. A command needs them in addition to Gateway.Env.
func (a *Attachment) Env() []string {
	if a.proxy == nil {
		return nil
	}
	url := fmt.Sprintf("http://%s:%s@127.0.0.1:%d", proxyUser, a.proxy.password, a.proxy.port)
	const local = "localhost,127.0.0.1,::1"
	return []string{
		"HTTP_PROXY=" + url, "http_proxy=" + url, "HTTPS_PROXY=" + url, "https_proxy=" + url,
		"NO_PROXY=" + local, "no_proxy=" + local, "NODE_USE_ENV_PROXY=1",
	}
}

// serveProxy handles a request that is addressed to the proxy itself.
func (w *web) serveProxy(rw http.ResponseWriter, r *http.Request, c *client) {
	want := basic(proxyUser, w.a.proxy.password)
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Proxy-Authorization")), []byte(want)) != 1 {
		rw.Header().Set("Proxy-Authenticate", `Basic realm="sandbox"`)
		http.Error(rw, "sandbox: this proxy needs the credential in HTTPS_PROXY", http.StatusProxyAuthRequired)
		return
	}
	connect := r.Method == http.MethodConnect
	host, port, err := rules.SplitPort(r.URL.Host)
	if err != nil || connect && port == 0 || !connect && r.URL.Scheme != "http" {
		http.Error(rw, "sandbox: this proxy takes CONNECT HOST:PORT, or an http:// URL", http.StatusBadRequest)
		return
	}
	if port == 0 {
		port = 80
	}
	name, err := rules.Name(host)
	switch t := (target{name, port}); {
	case err != nil:
		w.fail(rw, c, t, badName(host, port, err))
	case connect:
		if err := w.serveConnect(rw, r, c, t); err != nil {
			w.fail(rw, c, t, err)
		}
	default:
		w.forward(rw, r, c, t)
	}
}

// serveConnect handles CONNECT. From then on, c is served like a connection to t
// that was made in a network namespace.
func (w *web) serveConnect(rw http.ResponseWriter, r *http.Request, c *client, t target) error {
	_, refused := w.a.authorize(r.Context(), t)
	if refused != nil {
		return refused
	}
	// Check the addresses now, while a refusal can still be explained in an HTTP
	// response.
	route, err := w.a.g.route(r.Context(), t, "https")
	if err != nil {
		return err
	}
	_, buffered, err := http.NewResponseController(rw).Hijack()
	if err != nil {
		return errors.New("the connection cannot become a tunnel")
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	c.target, c.route, c.unread = t, route, bytes.Clone(early)
	if _, err := io.WriteString(c, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return c.Close()
	}
	w.a.spawn(func() { w.a.serve(c) })
	return nil
}
