package gateway

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"
)

var errEncoding = errors.New("the response is in an encoding that cannot be searched for secrets")

// askForReadable keeps a request from inviting a response that cannot be masked.
func askForReadable(h http.Header) {
	accept := "identity"
	// A part of a compressed body cannot be unpacked.
	if strings.Contains(h.Get("Accept-Encoding"), "gzip") && h.Get("Range") == "" {
		accept = "gzip"
	}
	h.Set("Accept-Encoding", accept)
	h.Del("Sec-Websocket-Extensions")
	for _, name := range []string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if h[name] != nil {
			h.Set(name, "identity")
		}
	}
}

func (x *exchange) maskResponse(res *http.Response) error {
	if x.masks.Empty() {
		return nil
	}
	res.Status = "" // a 101 is passed on with its text
	x.masks.Header(res.Header)
	x.masks.Header(res.Trailer)
	if res.StatusCode == http.StatusSwitchingProtocols {
		conn, ok := res.Body.(io.ReadWriteCloser)
		if !ok || !strings.EqualFold(res.Header.Get("Upgrade"), "websocket") {
			return errEncoding
		}
		res.Body = struct {
			io.Reader
			io.WriteCloser
		}{x.masks.WebSocket(conn), conn}
		return nil
	}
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
	res.Body = &maskedBody{Reader: mask(body), raw: res.Body, res: res, x: x}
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
	return &lazyDecoder{src: res.Body, open: open}, nil
}

// lazyDecoder waits for the first Read, so that a stream's header is not held up.
type lazyDecoder struct {
	src  io.Reader
	open func(*bufio.Reader) (io.Reader, error)
	r    io.Reader
}

func (d *lazyDecoder) Read(p []byte) (int, error) {
	if d.r == nil {
		r, err := d.open(bufio.NewReader(d.src))
		if err != nil {
			return 0, err
		}
		d.r = r
	}
	return d.r.Read(p)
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
