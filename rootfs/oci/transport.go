package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// patience is how long a registry may stay silent.
var patience = 2 * time.Minute

const maxRedirects = 10

// retryTransport is the innermost transport, so it sees every request: for a token, a
// manifest or a blob, and each redirect. It cancels requests that stall, and wraps each
// failure that is worth retrying in a *transientError.
type retryTransport struct {
	http.RoundTripper
	answered atomic.Bool
}

func (w *retryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if redirects(req) > maxRedirects {
		return nil, fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	ctx, cancel := context.WithCancel(req.Context())
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) }, // a stale connection is replaced within one call
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	stalled := time.AfterFunc(patience, cancel)
	resp, err := w.RoundTripper.RoundTrip(req.WithContext(ctx))
	inTime := stalled.Stop()
	if err != nil {
		cancel()
		switch {
		case !inTime:
			return nil, errStalled()
		case connected.Load() || w.mayConnectLater(err):
			return nil, &transientError{error: err}
		}
		return nil, err
	}
	w.answered.Store(true)
	resp.Body = &response{resp.Body, cancel}
	if !transientStatus(resp.StatusCode) {
		return resp, nil
	}
	defer resp.Body.Close()
	return nil, &transientError{transport.CheckError(resp), retryAfter(resp.Header)}
}

func errStalled() error {
	return &transientError{error: fmt.Errorf("the registry sent nothing for %v", patience)}
}

func redirects(req *http.Request) (n int) {
	for ; req != nil && req.Response != nil; req = req.Response.Request {
		n++
	}
	return n
}

// mayConnectLater reports whether a failure to connect is worth retrying. A registry
// that has answered before may be restarting, while one that never has is most likely
// misspelt or offline.
func (w *retryTransport) mayConnectLater(err error) bool {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return dns.Temporary()
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return w.answered.Load()
	}
	// The TLS handshake failed. Retry if it was cut off or timed out, but not if it was
	// rejected.
	slow, ok := errors.AsType[net.Error](err)
	return ok && slow.Timeout() || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

func transientStatus(code int) bool {
	const nginxClientClosed = 499
	switch code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, nginxClientClosed:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	return code/100 == 5
}

// retryAfter returns 0 for a header that is missing or malformed.
func retryAfter(h http.Header) time.Duration {
	text := h.Get("Retry-After")
	seconds, err := strconv.ParseUint(text, 10, 32)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which may not agree with ours.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}

// response is a response body that fails if a read stalls. Close cancels the request,
// since it would otherwise wait for a read in progress.
type response struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (r *response) Read(p []byte) (int, error) {
	stalled := time.AfterFunc(patience, r.cancel)
	n, err := r.ReadCloser.Read(p)
	if !stalled.Stop() {
		return n, errStalled()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = &transientError{error: err}
	}
	return n, err
}

func (r *response) Close() error {
	r.cancel()
	return r.ReadCloser.Close()
}
