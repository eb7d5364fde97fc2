package gateway

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/scrub"
)

const errEncoding worded = "the response is in an encoding that cannot be searched for secrets"

func (x *exchange) modifyResponse(res *http.Response) error {
	if x.proxy != nil && x.proxy.User != nil && (res.StatusCode >= http.StatusBadRequest || res.Request.Method == http.MethodTrace) {
		maskProxyPage(res, x.proxy.User)
	}
	if res.StatusCode == http.StatusSwitchingProtocols {
		return x.upgrade(res)
	}
	return x.maskResponse(res)
}

// upgrade prepares a response whose body is the connection to the server.
func (x *exchange) upgrade(res *http.Response) error {
	conn, ok := res.Body.(io.ReadWriteCloser)
	if !ok {
		return errEncoding
	}
	server := upgraded{conn, conn, x.client}
	if !x.masks.Empty() {
		x.maskHead(res)
		if !strings.EqualFold(res.Header.Get("Upgrade"), "websocket") {
			return errEncoding
		}
		server.Reader = x.masks.WebSocket(conn)
	}
	res.Body = server
	return nil
}

func (x *exchange) maskHead(res *http.Response) {
	res.Status = "" // ReverseProxy would pass on a 101's status text, which could hold a secret
	restoreLinks(res.Header, x.secrets)
	x.masks.Header(res.Header)
	x.masks.Header(res.Trailer)
}

// maskProxyPage hides the credential of the caller's proxy, whose error pages may
// quote the request.
//
// It reads the whole page before masking it. The page may really come from any
// allowed server, and with streaming, that server could learn about the credential
// from which bytes are held back.
func maskProxyPage(res *http.Response, user *url.Userinfo) {
	password, _ := user.Password()
	masks := scrub.Set{}.With(base64.RawStdEncoding.EncodeToString([]byte(user.Username()+":"+password)), "")
	var page string
	if body, err := decode(res); err == nil {
		raw, err := io.ReadAll(io.LimitReader(body, maxResponseHeader))
		page = masks.String(string(raw))
		if err != nil || len(raw) == maxResponseHeader {
			// The page was cut short, perhaps in the middle of the credential.
			page = page[:max(len(page)-masks.Longest(), 0)]
		}
	}
	res.Body.Close()
	masks.Header(res.Header)
	res.Header.Del("Content-Encoding")
	res.Header.Del("Content-Length")
	res.Body, res.ContentLength, res.Trailer = io.NopCloser(strings.NewReader(page)), -1, nil
}

// maskResponse masks the secrets in a response. It returns an error for a response
// that it cannot search, so that none reaches the command unmasked.
func (x *exchange) maskResponse(res *http.Response) error {
	if x.masks.Empty() {
		return nil
	}
	x.maskHead(res)
	for _, name := range []string{"Grpc-Encoding", "Connect-Content-Encoding"} {
		if v := res.Header.Get(name); v != "" && v != "identity" {
			return errEncoding
		}
	}
	body, err := decode(res)
	if err != nil {
		return err
	}
	mask := x.masks.Reader
	if kind := res.Header.Get("Content-Type"); kind == "application/grpc" ||
		strings.HasPrefix(kind, "application/grpc+") || strings.HasPrefix(kind, "application/connect+") {
		mask = x.masks.GRPC
	}
	_, compressed := body.(*lazyReader)
	switch {
	case !isByteRange(res):
		body = mask(body)
	case compressed:
		return errPart
	default:
		body, err = x.window.narrow(res, x.masks.Reader(body))
		if err != nil {
			return err
		}
	}
	res.Body = &maskedBody{Reader: body, raw: res.Body, res: res, x: x}
	return nil
}

// decode returns the body without its content encoding, and corrects the header.
func decode(res *http.Response) (io.Reader, error) {
	var open func(*bufio.Reader) (io.Reader, error)
	switch strings.ToLower(strings.Join(res.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
		return res.Body, nil
	case "gzip", "x-gzip":
		open = func(r *bufio.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	case "deflate":
		open = func(r *bufio.Reader) (io.Reader, error) {
			// Servers differ on whether it has zlib's header.
			b, err := r.Peek(1)
			if err != nil {
				return nil, err
			}
			if b[0]&15 == 8 {
				return zlib.NewReader(r)
			}
			return flate.NewReader(r), nil
		}
	default:
		return nil, errEncoding
	}
	res.Header.Del("Content-Encoding")
	res.Header.Del("Content-Length")
	res.ContentLength = -1
	raw := res.Body
	return &lazyReader{open: func() (io.Reader, error) {
		r, err := open(bufio.NewReader(raw))
		return io.MultiReader(r, discarded{raw, maxHeader}), err
	}}, nil
}

// lazyReader opens its source at the first Read. Opening reads from the body, and
// the headers of a streamed response should not have to wait for that.
type lazyReader struct {
	open func() (io.Reader, error)
	r    io.Reader
}

func (l *lazyReader) Read(p []byte) (int, error) {
	if l.r == nil {
		r, err := l.open()
		if err != nil {
			return 0, err
		}
		l.r = r
	}
	return l.r.Read(p)
}

// maskedBody also masks the trailers, which ReverseProxy sends after Close.
type maskedBody struct {
	io.Reader
	raw io.Closer
	res *http.Response
	x   *exchange
}

// Read reports an error itself, since all that is left for the proxy to do is to close the
// connection.
func (b *maskedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && b.res.Request.Context().Err() == nil {
		b.x.client.a.failed(b.x.client.source(), b.x.target, b.x.safeError(err))
	}
	return n, err
}

func (b *maskedBody) Close() error {
	err := b.raw.Close()
	b.x.masks.Header(b.res.Trailer)
	return err
}

// maskedWriter masks interim responses, which bypass ModifyResponse.
type maskedWriter struct {
	http.ResponseWriter
	x *exchange
}

func (w maskedWriter) WriteHeader(status int) {
	if status < http.StatusOK {
		w.x.masks.Header(w.Header())
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
