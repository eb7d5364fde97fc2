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

var errEncoding = errors.New("the response is in an encoding that cannot be searched for secrets")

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
	res.Status = "" // a 101 is passed on with its text
	x.masks.Header(res.Header)
	x.masks.Header(res.Trailer)
}

// maskProxyPage hides the credential of the caller's proxy, whose own pages may
// quote the request. The page is masked whole: it may come from any allowed
// server, which could tell the credential from what a stream holds back.
func maskProxyPage(res *http.Response, user *url.Userinfo) {
	password, _ := user.Password()
	masks := scrub.Set{}.With(base64.RawStdEncoding.EncodeToString([]byte(user.Username()+":"+password)), "")
	var page string
	if body, err := decode(res); err == nil {
		raw, err := io.ReadAll(io.LimitReader(body, maxResponseHeader))
		if page = masks.String(string(raw)); err != nil || len(raw) == maxResponseHeader {
			page = page[:max(len(page)-masks.Longest(), 0)]
		}
	}
	res.Body.Close()
	masks.Header(res.Header)
	res.Header.Del("Content-Encoding")
	res.Header.Del("Content-Length")
	res.Body, res.ContentLength, res.Trailer = io.NopCloser(strings.NewReader(page)), -1, nil
}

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
	if !inBytes(res) {
		body = mask(body)
	} else if _, packed := body.(*lazyReader); packed {
		return errPart
	} else if body, err = x.window.narrow(res, x.masks.Reader(body)); err != nil {
		return err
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
			if b, err := r.Peek(1); err != nil {
				return nil, err
			} else if b[0]&15 == 8 {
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

// lazyReader waits for the first Read, so that a stream's header is not held up.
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
