package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// A client that has exited and one that has only shut down its sending side
// send the same FIN. The first must not hold a connection for as long as a
// server stays silent, and the second is still owed its answer. The gateway
// tells them apart in two ways:
//
//   - It asks the kernel whether a process still has the client's socket.
//   - It sends keepalive probes, which draw a reset once the client's kernel has
//     forgotten that socket, after its net.ipv4.tcp_fin_timeout. This is slower,
//     and is all that a microVM's guest or a kernel without sock_diag allows.
const (
	firstLook = 10 * time.Millisecond // most servers have closed by then
	lookEvery = time.Second
)

// The count leaves a guest that is short of CPU two minutes to answer a probe.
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

// outlastHalfClose gives an HTTP/1 request a context that ends when its client
// is gone. net/http's own ends at the FIN. Call done when the request is served.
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
