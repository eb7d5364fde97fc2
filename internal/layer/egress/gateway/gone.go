package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// This file ends the connections of clients that are gone.
//
// A client that has exited sends the same FIN as one that has only shut down its
// sending side. The second still expects its answer, but the first must not hold a
// connection for as long as the server stays silent. The gateway tells them apart
// in two ways:
//
//   - It asks the kernel whether any process still has the client's socket open.
//   - It sends keepalive probes. The client's kernel answers with a reset once it
//     has forgotten the socket, after net.ipv4.tcp_fin_timeout. This is slower, but
//     it is the only way for a microVM's guest, or on a kernel without sock_diag.

const (
	firstLook = 10 * time.Millisecond // most servers have closed by then
	lookEvery = time.Second
)

// The count gives a guest that is short of CPU two minutes to answer a probe.
var probes = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: 2 * time.Second, Count: 60}

// closeWhenGone closes c once nobody is left to read from it, or returns when
// done is closed. It is for a client whose last byte has been passed on.
func (c *client) closeWhenGone(done <-chan struct{}) {
	for wait := firstLook; ; wait = min(2*wait, lookEvery) {
		select {
		case <-done:
			return
		case <-c.ctx.Done():
			return
		case <-time.After(wait):
		}
		if c.gone() {
			c.Close()
			return
		}
		if wait == firstLook {
			_ = c.tcp.SetKeepAliveConfig(probes)
		}
	}
}

func (c *client) gone() bool { return wasReset(c.tcp) || c.a.peers.orphaned(c.tcp) }

// outlastHalfClose gives an HTTP/1 request a context that ends only when its client
// is gone. The context from net/http ends at the client's FIN already. Call done
// once the request is served.
func (c *client) outlastHalfClose(r *http.Request) (_ *http.Request, done func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	unlink := context.AfterFunc(c.ctx, cancel)
	unwatch := context.AfterFunc(r.Context(), func() {
		c.a.spawn(func() { c.closeWhenGone(ctx.Done()) })
	})
	return r.WithContext(ctx), func() {
		unwatch()
		unlink()
		cancel()
	}
}

type closeWriter interface{ CloseWrite() error }

func closeWrite(conn io.Closer) error {
	if half, ok := conn.(closeWriter); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// upgraded is the server's side of a WebSocket.
type upgraded struct {
	io.Reader // masked, if need be
	io.WriteCloser
	client *client
}

// CloseWrite is how a ReverseProxy passes on the client's FIN.
func (u upgraded) CloseWrite() error {
	u.client.a.spawn(func() { u.client.closeWhenGone(nil) })
	return closeWrite(u.WriteCloser)
}
