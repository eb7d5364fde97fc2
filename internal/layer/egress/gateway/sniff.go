package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/net/http/httpguts"
)

type protocol int

const (
	undecided protocol = iota
	otherProtocol
	plainHTTP
	tlsProtocol
)

// classify identifies a protocol by a client's first bytes. A TLS handshake record
// starts with 0x16 and the major version 3.
func classify(b []byte) protocol {
	if len(b) > 0 && b[0] == 0x16 {
		switch {
		case len(b) == 1:
			return undecided
		case b[1] == 3:
			return tlsProtocol
		}
	}
	line, _, whole := bytes.Cut(b, []byte("\n"))
	method, rest, _ := bytes.Cut(line, []byte(" "))
	if len(b) > 0 && !httpguts.ValidHeaderFieldName(string(method)) {
		return otherProtocol
	}
	switch {
	case bytes.Contains(rest, []byte(" HTTP/1.")):
		return plainHTTP
	case whole || len(b) >= maxHeader:
		return otherProtocol
	}
	return undecided
}

// mayBeTLS reports whether a lenient server might take b for the start of TLS:
// a record of any type and version, or the hello of SSL 2.
func mayBeTLS(b []byte) bool {
	return len(b) > 0 && (0x14 <= b[0] && b[0] <= 0x18 || b[0] >= 0x80 && (len(b) < 3 || b[2] == 1))
}

// fill reads once from the client and appends to c.unread. A wait of zero means no
// deadline.
func (c *client) fill(wait time.Duration) error {
	if wait > 0 {
		_ = c.tcp.SetReadDeadline(time.Now().Add(wait))
		defer func() { _ = c.tcp.SetReadDeadline(time.Time{}) }()
	}
	buf := make([]byte, max(2048, len(c.unread)))
	n, err := c.tcp.Read(buf)
	c.unread = append(c.unread, buf[:n]...)
	return err
}

// sniff reads until the protocol is clear, or wait has passed.
func (c *client) sniff(wait time.Duration) (protocol, error) {
	for start := time.Now(); ; {
		if p := classify(c.unread); p != undecided {
			return p, nil
		}
		// The start of a TLS record or of a request's path is no other protocol, so
		// wait longer for the rest.
		if bytes.HasPrefix(c.unread, []byte{0x16}) || bytes.Contains(c.unread, []byte(" /")) {
			wait = headerTimeout
		}
		err := c.fill(max(wait-time.Since(start), 1))
		if len(c.unread) > 0 && (errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded)) {
			return otherProtocol, nil
		} else if err != nil {
			return undecided, err
		}
	}
}

// maxHello leaves room for the largest ClientHello and its records' headers.
const maxHello = 80 << 10

// readHello reads a ClientHello from r, across reads and records. It returns
// the server name, if there is one, and every byte that it took.
func readHello(r io.Reader) (name string, taken []byte, err error) {
	var seen bytes.Buffer
	var parsed bool
	// Let crypto/tls do the parsing, and stop the handshake at its first callback.
	err = tls.Server(helloConn{r: io.TeeReader(io.LimitReader(r, maxHello), &seen)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, parsed = hello.ServerName, true
			return nil, io.EOF
		},
	}).Handshake()
	if parsed {
		err = nil
	}
	return name, seen.Bytes(), err
}

// helloConn only reads. A handshake without a context uses no other method.
type helloConn struct {
	net.Conn
	r io.Reader
}

func (c helloConn) Read(p []byte) (int, error) { return c.r.Read(p) }
func (helloConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
