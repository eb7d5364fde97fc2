package gateway

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/scrub"
)

// web serves the connections of one sandbox whose requests the gateway reads.
type web struct {
	a     *Attachment
	conns chan net.Conn
	quiet *log.Logger // net/http's messages quote what peers sent
	tls   *tls.Config
	// A request goes on in the version that the command chose.
	http1, http2 *http.Transport
	proxied      *http.Transport // for plain HTTP, which proxies will not tunnel

	mu    sync.Mutex
	masks map[string]scrub.Set
}

type (
	clientKey struct{} // a request's *client
	wishKey   struct{} // its *dialWish
)

// dialWish is what a Transport's dial needs to know of its request.
type dialWish struct {
	request context.Context // a Transport would let the dial outlive it
	route   *route          // nil if it is not known yet
}

func wishOf(ctx context.Context) *dialWish { return ctx.Value(wishKey{}).(*dialWish) }

// serveHTTP takes over c, ending its TLS first if it is secure.
func (a *Attachment) serveHTTP(c *client, secure bool) {
	a.mu.Lock()
	w, first := a.web, a.web == nil
	if first {
		w = a.newWeb()
		a.web = w
	}
	a.mu.Unlock()
	if first {
		a.spawn(w.run)
	}
	var conn net.Conn = c
	if c.secure = secure; secure {
		conn = tls.Server(c, w.tls)
	}
	select {
	case w.conns <- conn:
	case <-a.ctx.Done():
	}
}

func (a *Attachment) newWeb() *web {
	w := &web{a: a, conns: make(chan net.Conn), quiet: log.New(io.Discard, "", 0), masks: map[string]scrub.Set{}}
	w.tls = &tls.Config{
		NextProtos: []string{"h2", "http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return a.g.ca.Leaf(hello.Conn.(*client).target.name)
		},
	}
	return w
}

func (w *web) newTransport(dial func(ctx context.Context, addr string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			if !w.a.begin() {
				return nil, net.ErrClosed
			}
			defer w.a.tasks.Done()
			if !w.countUpstream() {
				name, port, _ := rules.SplitPort(addr)
				return nil, dialError{overLimit(target{name, port}, maxUpstreams, "connections to servers")}
			}
			ctx, cancel := context.WithTimeout(ctx, 2*dialTimeout)
			defer cancel()
			defer context.AfterFunc(wishOf(ctx).request, cancel)()
			conn, err := dial(ctx, addr)
			if err != nil {
				w.a.upstreams.Add(-1)
				return nil, dialError{err}
			}
			return &heldConn{Conn: conn, a: w.a}, nil
		},
		TLSClientConfig:        &tls.Config{RootCAs: w.a.g.roots()},
		TLSHandshakeTimeout:    headerTimeout,
		DisableCompression:     true,
		MaxIdleConns:           64,
		MaxIdleConnsPerHost:    32,
		MaxConnsPerHost:        maxConns,
		IdleConnTimeout:        keepAlive,
		ExpectContinueTimeout:  lineWait,
		MaxResponseHeaderBytes: maxResponseHeader,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20, MaxReceiveBufferPerConnection: 32 << 20},
	}
}

func (w *web) run() {
	a := w.a
	dial := func(ctx context.Context, addr string) (net.Conn, error) {
		name, port, err := rules.SplitPort(addr)
		if err != nil {
			return nil, err
		}
		return a.dial(ctx, target{name, port}, wishOf(ctx).route)
	}
	w.http1, w.http2 = w.newTransport(dial), w.newTransport(dial)
	w.http2.ForceAttemptHTTP2 = true
	w.proxied = w.newTransport(func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := a.g.dialProxy(ctx, addr)
		if err != nil {
			return nil, err
		}
		return conn, a.hold(conn)
	})
	w.proxied.Proxy = func(r *http.Request) (*url.URL, error) { return wishOf(r.Context()).route.proxy, nil }

	server := &http.Server{
		Handler:                      w,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  keepAlive,
		MaxHeaderBytes:               maxHeader,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     w.quiet,
		HTTP2: &http.HTTP2Config{
			// The command is near, so small windows cost it nothing.
			MaxConcurrentStreams: 128, MaxReadFrameSize: 64 << 10,
			MaxReceiveBufferPerStream: 128 << 10, MaxReceiveBufferPerConnection: 512 << 10,
		},
		BaseContext: func(net.Listener) context.Context { return a.ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			return context.WithValue(ctx, clientKey{}, conn.(*client))
		},
	}
	_ = server.Serve(w) // until the attachment closes
	w.closeIdle()
}

// countUpstream reserves a connection to a server. The Transports' own limits
// are for each host, and under a wildcard the command chooses the hosts.
func (w *web) countUpstream() bool {
	if w.a.upstreams.Load() >= maxUpstreams {
		w.closeIdle()
	}
	if w.a.upstreams.Add(1) > maxUpstreams {
		w.a.upstreams.Add(-1)
		return false
	}
	return true
}

func (w *web) closeIdle() {
	for _, transport := range []*http.Transport{w.http1, w.http2, w.proxied} {
		transport.CloseIdleConnections()
	}
}

// Accept, Close and Addr make w the listener of its server.
func (w *web) Accept() (net.Conn, error) {
	select {
	case conn := <-w.conns:
		return conn, nil
	case <-w.a.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (w *web) Close() error   { return nil }
func (w *web) Addr() net.Addr { return &net.TCPAddr{} }

// masksFor caches policy.masks.
func (w *web) masksFor(name string) scrub.Set {
	w.mu.Lock()
	defer w.mu.Unlock()
	set, ok := w.masks[name]
	if !ok {
		if len(w.masks) >= maxListeners {
			clear(w.masks)
		}
		set = w.a.g.masks(name)
		w.masks[name] = set
	}
	return set
}

// heldConn is an upstream connection that its attachment holds.
type heldConn struct {
	net.Conn
	a      *Attachment
	closed atomic.Bool
}

func (c *heldConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *heldConn) Close() error {
	if !c.closed.Swap(true) {
		c.a.upstreams.Add(-1)
	}
	return c.a.drop(c.Conn)
}

// dialError arose before any request was sent, so it cannot quote a secret.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }
