package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/relay"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/scrub"
)

// ServeHTTP handles each request that the gateway reads.
func (w *web) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	begun := w.a.begin()
	if !begun {
		panic(http.ErrAbortHandler)
	}
	defer w.a.tasks.Done()
	c := r.Context().Value(clientKey{}).(*client)
	if r.ProtoMajor == 1 {
		var done func()
		r, done = c.outlastHalfClose(r)
		defer done()
	}
	requests := w.a.requests.Add(1)
	defer w.a.requests.Add(-1)
	switch {
	case requests > maxRequests:
		w.fail(rw, c, c.target, overLimit(c.target, maxRequests, "requests"))
	case c.target == target{}:
		w.serveProxy(rw, r, c)
	default:
		w.forward(rw, r, c, c.target)
	}
}

// judge decides on a request that arrived on a connection to t.
func (w *web) judge(r *http.Request, t target) (rule string, refused *refusal) {
	rule, refused = w.a.authorize(r.Context(), t)
	if refused != nil {
		return "", refused
	}
	host, port, err := rules.SplitPort(r.Host)
	name, _ := rules.Name(host)
	// The Host header must match the connection, or a shared server would pass the
	// request to a host that is not allowed. HTTP/1.0 may send none, and a
	// forwarded port has several names.
	if r.Host != "" && t.name != egress.HostName && (err != nil || name != t.name || port != 0 && port != t.port) {
		return "", &refusal{target: t, why: "the request asked for another host, " + printable(r.Host)}
	}
	if r.Method == http.MethodConnect || r.URL.Opaque != "" {
		return "", &refusal{target: t, why: "an allowed host cannot be used as a proxy"}
	}
	byPath, refused := w.a.authorizePath(r, t)
	if refused != nil {
		return "", refused
	}
	ok, why := w.a.g.requests.For(t.name, t.port).Judge(r.Method, r.URL.Path)
	if !ok {
		return "", &refusal{target: t, rule: why, why: printable(r.Method+" "+r.URL.Path) + ": " + why}
	}
	return cmp.Or(why, byPath, rule), nil
}

// exchange is one request on its way to a server, and its response.
type exchange struct {
	g       *Gateway
	client  *client
	target  target
	secure  bool
	secrets []secret  // those that are bound to the request's host and path
	masks   scrub.Set // the secrets to hide in the response
	window  *window   // nil without a byte range
	proxy   *url.URL  // the caller's proxy, if the request goes to it as plain HTTP
}

// forward checks a request, sends it to t and copies the response back.
func (w *web) forward(rw http.ResponseWriter, r *http.Request, c *client, t target) {
	if c.target != t { // a proxy's connection, whose next request may be for another host
		w.a.use(c, t)
		defer w.a.unuse(c)
	}
	rule, refused := w.judge(r, t)
	if refused != nil {
		w.fail(rw, c, t, refused)
		return
	}
	w.a.allowed(t, rule, r)
	// r.TLS cannot be trusted for this: over HTTP/2, the client's :scheme decides
	// whether it is set.
	x := &exchange{g: w.a.g, client: c, target: t, secure: c.secure, masks: w.masksFor(t.name)}
	x.secrets = w.a.secretsFor(t, r.URL)
	transport := w.http1
	if r.ProtoMajor == 2 {
		transport = w.http2
	}
	hint := &dialHint{request: r.Context()}
	if !c.secure {
		var err error
		if hint.route, err = c.routePlain(r.Context(), t); err != nil {
			w.fail(rw, c, t, dialError{err})
			return
		}
		x.proxy = hint.route.proxy
		if x.proxy != nil {
			transport = w.proxied
		}
	}
	r = r.WithContext(context.WithValue(r.Context(), hintKey{}, hint))
	if c.secure {
		done, err := w.fillForm(r, x.secrets)
		defer done()
		if err != nil {
			w.fail(rw, c, t, err)
			return
		}
	}
	// A server may answer while the request's body is still coming.
	_ = http.NewResponseController(rw).EnableFullDuplex()
	defer r.Body.Close()
	rw.Header()["Content-Type"] = nil // do not guess one
	proxy := httputil.ReverseProxy{
		Rewrite:        x.rewrite,
		Transport:      transport,
		ModifyResponse: x.modifyResponse,
		ErrorHandler:   func(rw http.ResponseWriter, _ *http.Request, err error) { w.fail(rw, c, t, x.safeError(err)) },
		ErrorLog:       w.quiet,
		BufferPool:     relay.Buffers{},
		FlushInterval:  -1,
	}
	proxy.ServeHTTP(maskedWriter{rw, x}, r)
}

// routePlain returns the route for a plain HTTP request, and reuses it for the
// connection's next requests to the same target.
func (c *client) routePlain(ctx context.Context, t target) (*route, error) {
	if c.plainTarget != t {
		found, err := c.a.g.route(ctx, t, "http")
		if err != nil {
			return nil, err
		}
		c.plainTarget, c.plainRoute = t, found
	}
	return c.plainRoute, nil
}

var errBrokeOff = worded(fmt.Sprintf("the server broke off, or its response is malformed or has over %d KiB of headers", maxResponseHeader>>10))

// safeError replaces an error that might quote a secret. net/http's errors repeat
// parts of a malformed response, escaped in a way that the masks would not match.
func (x *exchange) safeError(err error) error {
	if e, ok := errors.AsType[dialError](err); ok {
		return e
	}
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return e
	}
	if x.masks.Empty() || errors.Is(err, errEncoding) || errors.Is(err, errPart) {
		return err
	}
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	if alert := alertIn(err); alert != nil {
		return alert
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return tls.RecordHeaderError{Msg: "the server's answer is not TLS"}
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return context.DeadlineExceeded
	}
	return errBrokeOff
}

// fail answers with the reason for a refusal or an error.
func (w *web) fail(rw http.ResponseWriter, c *client, t target, err error) {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		cause := w.a.failed(c.source(), t, err)
		http.Error(rw, fmt.Sprintf("sandbox: cannot reach %s: %s", t, cause), http.StatusBadGateway)
		return
	}
	w.a.refuse(c.source(), r)
	text, status := "sandbox: the egress policy refused "+r.Error(), http.StatusForbidden
	if r.limit {
		status = http.StatusServiceUnavailable
	}
	if flag := r.advice.Flag(); flag != nil {
		text += "; allow it with " + strings.Join(flag, " ")
	}
	http.Error(rw, text, status)
}
