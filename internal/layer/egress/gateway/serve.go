package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/relay"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

const (
	// greetingWait is how long a client may be silent before the gateway dials the
	// server, in case the protocol has the server speak first.
	greetingWait = 50 * time.Millisecond
	// lineWait is how long text that may become a request line is held back on
	// a port that can carry other protocols.
	lineWait = 250 * time.Millisecond
	// refusalWait is how long a refused connection stays open in case an HTTP
	// request arrives, which can be answered with the reason.
	refusalWait = time.Second
)

// serve checks a connection to c.target, and then tunnels it, serves it as HTTP or
// refuses it.
func (a *Attachment) serve(c *client) {
	t := c.target
	a.use(c, t)
	rule, refused := a.authorize(c.ctx, t)
	if refused == nil && t.name == egress.HostName && !a.rules().intercepts(t) {
		// A forwarded host port is granted whole, and its clients say "localhost"
		// in Host and SNI, so there is nothing to check.
		a.tunnel(c, nil, rule)
		return
	}
	webOnly := rules.WebPort(t.port) || a.rules().hasRequestRules(t)
	wait := headerTimeout
	var early *tunnel
	if !webOnly {
		wait = lineWait
		if len(c.unread) == 0 {
			if err := c.fill(greetingWait); err != nil {
				var spoke bool
				early, refused, spoke = a.serveSilent(c, rule, refused)
				if !spoke {
					return
				}
			}
		}
	}

	proto, err := c.sniff(wait)
	switch {
	case proto == plainHTTP:
		// serveHTTP checks each request itself, and can tell the client why it
		// refuses one.
		early.abandon()
		a.serveHTTP(c, false)
	case refused != nil:
		a.reject(c, refused)
	case err != nil:
		c.Close()
	case proto == tlsProtocol:
		a.serveTLS(c, early, rule)
	case webOnly:
		a.reject(c, &refusal{target: t, why: "only HTTP and TLS may use this port"})
	case a.rules().intercepts(t) && mayBeTLS(c.unread):
		// A tunnel could not mask the secrets in what the server sends back.
		a.reject(c, &refusal{target: t, why: "TLS did not begin with a ClientHello"})
	default:
		a.tunnel(c, early, rule)
	}
}

// serveSilent handles a client that has sent nothing yet, by opening a tunnel so
// that the server can speak first. If the client then sends something, however
// late, serveSilent returns the tunnel and any refusal, with spoke set, so that
// serve still checks those bytes. Otherwise it has closed c.
func (a *Attachment) serveSilent(c *client, rule string, refused *refusal) (_ *tunnel, _ *refusal, spoke bool) {
	if refused == nil && c.route == nil {
		var err error
		c.route, err = a.g.route(c.ctx, c.target, "https")
		if r, ok := errors.AsType[*refusal](err); ok {
			refused = r
		} else if err != nil {
			a.failed(c.source(), c.target, err)
			c.abort()
			return nil, nil, false
		}
	}
	if refused != nil {
		if err := c.fill(refusalWait); err != nil {
			a.reject(c, refused)
			return nil, nil, false
		}
		return nil, refused, true
	}
	early := a.connect(c, rule)
	if early == nil {
		return nil, nil, false
	}
	err := c.fill(0)
	if errors.Is(err, io.EOF) {
		early.finish()
	} else if err != nil {
		c.Close()
	}
	return early, nil, err == nil
}

func (a *Attachment) reject(c *client, r *refusal) {
	a.refuse(c.source(), r)
	c.abort()
}

// serveTLS checks the name in the ClientHello (SNI), since a shared server would
// otherwise serve a host that is not allowed. early is the tunnel from serveSilent,
// or nil.
func (a *Attachment) serveTLS(c *client, early *tunnel, rule string) {
	t := c.target
	_ = c.SetReadDeadline(time.Now().Add(headerTimeout))
	sni, taken, err := readHello(c)
	_ = c.SetReadDeadline(time.Time{})
	c.unread = append(taken, c.unread...)
	intercepts := a.rules().intercepts(t)
	switch name, _ := rules.Name(sni); {
	case err != nil:
		a.reject(c, &refusal{target: t, why: "the TLS ClientHello is malformed or incomplete"})
	case sni != "" && name != t.name:
		a.reject(c, &refusal{target: t, why: fmt.Sprintf("TLS asked for another name, %s", printable(sni))})
	case intercepts:
		early.abandon()
		a.serveHTTP(c, true)
	case sni == "" && rules.WebPort(t.port):
		a.reject(c, &refusal{target: t, why: "TLS named no server"})
	default:
		a.tunnel(c, early, rule)
	}
}

// tunnel is a connection to a server. The server's bytes flow to the client from
// the start, and the client's only once finish is called.
type tunnel struct {
	c         *client
	server    net.Conn
	abandoned atomic.Bool
	done      chan struct{} // closed when the server's stream has ended
}

// tunnel passes c's bytes through unchanged. It uses t, or connects if t is nil.
func (a *Attachment) tunnel(c *client, t *tunnel, rule string) {
	if t == nil {
		t = a.connect(c, rule)
	}
	// Continue on a new goroutine, to free the large stack that parsing and
	// dialling grew.
	if t != nil {
		a.spawn(t.finish)
	}
}

// connect opens a tunnel, or closes c and returns nil.
func (a *Attachment) connect(c *client, rule string) *tunnel {
	server, err := a.dial(c.ctx, c.target, c.route)
	if r, ok := errors.AsType[*refusal](err); ok {
		a.reject(c, r)
		return nil
	} else if err != nil {
		a.failed(c.source(), c.target, err)
		c.abort()
		return nil
	}
	a.allowed(c.target, rule, nil)
	context.AfterFunc(c.ctx, func() { _ = a.drop(server) })
	t := &tunnel{c: c, server: server, done: make(chan struct{})}
	started := a.spawn(t.download)
	if !started {
		return nil
	}
	return t
}

func (t *tunnel) download() {
	defer close(t.done)
	err := relay.Copy(t.c.tcp, t.server, t.c.touch)
	switch {
	case t.abandoned.Load():
	case err != nil:
		t.c.abort()
	default:
		_ = t.c.CloseWrite()
	}
}

// finish carries the client's bytes, and closes when both sides have ended, or
// the client is gone.
func (t *tunnel) finish() {
	defer t.c.Close()
	var err error
	if len(t.c.unread) > 0 {
		_, err = t.server.Write(t.c.unread)
	}
	t.c.unread = nil
	if err == nil {
		err = relay.Copy(t.server, t.c.tcp, t.c.touch)
	}
	if err != nil {
		// A server that stopped reading may have sent the reason. Allow a moment to
		// pass it on.
		_ = t.server.SetReadDeadline(time.Now().Add(time.Second))
	} else {
		_ = closeWrite(t.server)
		t.c.closeWhenGone(t.done)
	}
	<-t.done
}

// abandon drops a tunnel that was opened for a client that turned out to speak
// HTTP. t may be nil.
func (t *tunnel) abandon() {
	if t != nil {
		t.abandoned.Store(true)
		_ = t.c.a.drop(t.server)
		<-t.done
	}
}
