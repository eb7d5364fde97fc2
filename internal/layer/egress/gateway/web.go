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

// web is the HTTP server, and the HTTP clients, for the connections of one sandbox
// whose requests the gateway reads.
type web struct {
	a     *Attachment
	conns chan net.Conn
	quiet *log.Logger // discards net/http's messages, which can quote secrets that a peer sent
	tls   *tls.Config
	forms chan struct{} // has an element for each form that is held in memory
	// A request is forwarded in the HTTP version that the command chose.
	http1, http2 *http.Transport
	proxied      *http.Transport // for plain HTTP through the caller's proxy, which would not tunnel it

	mu    sync.Mutex
	masks map[string]scrub.Set
}

// Keys of a request's context.
type (
	clientKey struct{} // for its *client
	hintKey   struct{} // for its *dialHint
)

// dialHint is what a Transport's dial function needs to know about the request that
// caused it.
type dialHint struct {
	request context.Context // ends the dial, which a Transport would let outlive the request
	route   *route          // nil if it is not known yet
}

func hintOf(ctx context.Context) *dialHint { return ctx.Value(hintKey{}).(*dialHint) }

// serveHTTP hands c to the sandbox's HTTP server. If secure is set, it terminates
// c's TLS first.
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
	c.secure = secure
	if secure {
		server := tls.Server(c, w.tls)
		if !a.handshake(c, server) {
			return
		}
		conn = server
	}
	select {
	case w.conns <- conn:
	case <-a.ctx.Done():
	}
}

func (a *Attachment) newWeb() *web {
	w := &web{a: a, conns: make(chan net.Conn), quiet: log.New(io.Discard, "", 0), masks: map[string]scrub.Set{}}
	w.forms = make(chan struct{}, maxForms)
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
			begun := w.a.begin()
			if !begun {
				return nil, net.ErrClosed
			}
			defer w.a.tasks.Done()
			reserved := w.reserveUpstream()
			if !reserved {
				name, port, _ := rules.SplitPort(addr)
				return nil, dialError{overLimit(target{name, port}, maxUpstreams, "connections to servers")}
			}
			ctx, cancel := context.WithTimeout(ctx, 2*dialTimeout)
			defer cancel()
			defer context.AfterFunc(hintOf(ctx).request, cancel)()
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
		return a.dial(ctx, target{name, port}, hintOf(ctx).route)
	}
	w.http1, w.http2 = w.newTransport(dial), w.newTransport(dial)
	w.http2.ForceAttemptHTTP2 = true
	w.proxied = w.newTransport(func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := a.g.dialProxy(ctx, addr)
		if err != nil {
			return nil, proxyError{addr, err}
		}
		return conn, a.hold(conn)
	})
	w.proxied.Proxy = func(r *http.Request) (*url.URL, error) { return hintOf(r.Context()).route.proxy, nil }

	server := &http.Server{
		Handler:                      w,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  keepAlive,
		MaxHeaderBytes:               maxHeader,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     w.quiet,
		HTTP2: &http.HTTP2Config{
			// The command is on this machine, so small flow-control windows do not
			// slow it down.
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

// reserveUpstream counts one more connection to a server, or returns false at the
// limit. The Transports' own limits are not enough: they apply to each host, and
// under a wildcard rule the command can choose any number of hosts.
func (w *web) reserveUpstream() bool {
	if w.a.upstreams.Load() >= maxUpstreams {
		w.closeIdle()
	}
	upstreams := w.a.upstreams.Add(1)
	if upstreams > maxUpstreams {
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
	wasClosed := c.closed.Swap(true)
	if !wasClosed {
		c.a.upstreams.Add(-1)
	}
	return c.a.drop(c.Conn)
}

// dialError is an error from before any request was sent, so it cannot quote a
// secret.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }
