package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Limits for one sandbox. The command may be hostile, and the memory and
// descriptors that it makes the gateway use belong to the caller's process.
const (
	maxConns     = 2048
	maxRequests  = 2048 // in flight; HTTP/2 puts many on a connection
	maxUpstreams = 2304 // for those requests, idle ones included
	maxListeners = 1024
	maxQuestions = 1024
	maxHeader    = 64 << 10

	maxResponseHeader = 4 * maxHeader

	headerTimeout = 30 * time.Second // for a ClientHello, a handshake or a request's head
	dialTimeout   = 30 * time.Second
	keepAlive     = 90 * time.Second // between two requests
	idleTimeout   = 30 * time.Minute // with no byte in either direction
	stallTimeout  = 30 * time.Second // for a server to accept more of the data that a client left behind
)

// Attachment is the gateway's state for one sandbox. It owns the listeners,
// connections and goroutines that serve the sandbox, and Close ends them all.
type Attachment struct {
	g      *Gateway
	deny   DenyFunc
	ctx    context.Context
	cancel context.CancelFunc
	names  *names      // set by Attach
	proxy  *proxyFront // set by Proxy
	peers  peers
	live   atomic.Pointer[Live] // its own, until Join

	secrets   []secret          // the policy's, and again under each inherited placeholder
	inherited map[string]string // as in Told.Placeholders

	firstClient sync.Once

	conns, requests, upstreams atomic.Int32
	tasks                      sync.WaitGroup

	mu         sync.Mutex
	open       map[io.Closer]struct{}    // what Close has to close; nil once closed
	uses       map[io.Closer]target      // those of open that Revoke may have to close
	handshakes map[*client]chan struct{} // of TLS that the gateway terminates; each is closed at its end
	web        *web                      // made for the first HTTP connection
}

func (g *Gateway) newAttachment(deny DenyFunc) (*Attachment, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.attached == nil {
		return nil, spec.ErrClosed
	}
	a := &Attachment{g: g, deny: deny, secrets: g.secrets, open: map[io.Closer]struct{}{}, uses: map[io.Closer]target{}}
	a.handshakes = map[*client]chan struct{}{}
	if deny == nil {
		a.deny = func(spec.Denial, Source) {}
	}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.live.Store(NewLive(a.ctx, nil))
	a.peers = peers{a: a, sockets: hostSocket}
	g.attached[a] = struct{}{}
	return a, nil
}

// Close ends every connection and waits for the goroutines that served them.
func (a *Attachment) Close() error {
	a.Sync()
	a.cancel()
	a.mu.Lock()
	open := slices.Collect(maps.Keys(a.open))
	a.open = nil
	a.mu.Unlock()
	for _, c := range open {
		c.Close()
	}
	a.tasks.Wait()
	a.live.Load().leave(a)
	a.g.mu.Lock()
	delete(a.g.attached, a)
	a.g.mu.Unlock()
	return nil
}

// hold registers c to be closed with the attachment. If the attachment is closed
// already, hold closes c and returns an error.
func (a *Attachment) hold(c io.Closer) error {
	a.mu.Lock()
	closed := a.open == nil
	if !closed {
		a.open[c] = struct{}{}
	}
	a.mu.Unlock()
	if closed {
		c.Close()
		return spec.ErrClosed
	}
	return nil
}

// drop closes c, and undoes hold.
func (a *Attachment) drop(c io.Closer) error {
	a.mu.Lock()
	delete(a.open, c)
	delete(a.uses, c)
	a.mu.Unlock()
	return c.Close()
}

// begin registers a task that Close must wait for, and that ends by calling
// tasks.Done. It returns false, and registers nothing, once Close has started.
func (a *Attachment) begin() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == nil {
		return false
	}
	a.tasks.Add(1)
	return true
}

// spawn runs f in a goroutine that Close waits for. Once Close has started, it
// returns false and does not run f.
func (a *Attachment) spawn(f func()) bool {
	if !a.begin() {
		return false
	}
	go func() {
		defer a.tasks.Done()
		f()
	}()
	return true
}

// accept gives each connection of l to serve, which has to close it.
func (a *Attachment) accept(l net.Listener, t target, serve func(*client)) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// The process is probably out of descriptors, which may be temporary.
			a.failed(Source{}, t, worded("the gateway cannot accept a connection: "+cmp.Or(errors.Unwrap(err), err).Error()))
			select {
			case <-a.ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
				continue
			}
		}
		conns := a.conns.Add(1)
		if conns > maxConns {
			a.conns.Add(-1)
			a.refuse(Source{client: &client{a: a, tcp: conn.(*net.TCPConn)}}, overLimit(t, maxConns, "connections"))
			conn.Close()
			continue
		}
		// Open the sock_diag socket early. By the time that it is needed, clients
		// may have used up every descriptor.
		a.firstClient.Do(func() { a.spawn(func() { a.peers.open() }) })
		c := a.newClient(conn.(*net.TCPConn), t)
		if err := a.hold(c); err == nil {
			a.spawn(func() { serve(c) })
		}
	}
}

// client is a connection from the command.
type client struct {
	net.Conn
	a      *Attachment
	tcp    *net.TCPConn
	target target // zero for a proxy's connection before CONNECT
	unread []byte // bytes that were read from tcp for inspection, and that Read returns first
	secure bool   // the gateway terminates this connection's TLS
	route  *route // the route to target, if it is known already

	// The last route that a plain HTTP request took. It needs no lock, because
	// plain HTTP serves one request at a time.
	plainTarget target
	plainRoute  *route

	ctx    context.Context // ends with the connection
	cancel context.CancelFunc
	active atomic.Bool // bytes have moved since watchIdle last looked
	closed atomic.Bool
	timer  atomic.Pointer[time.Timer]
}

func (a *Attachment) newClient(tcp *net.TCPConn, t target) *client {
	c := &client{Conn: tcp, a: a, tcp: tcp, target: t}
	c.ctx, c.cancel = context.WithCancel(a.ctx)
	c.watchIdle(0)
	return c
}

// watchIdle aborts c once no bytes have moved for the idle timeout. quiet is how
// long that has been so already. A client that is gone gets only the shorter stall
// timeout, which is there to let a slow server receive its last bytes.
func (c *client) watchIdle(quiet time.Duration) {
	period := min(c.a.g.idle, c.a.g.stall)
	timer := time.AfterFunc(period, func() {
		switch {
		case c.active.Swap(false):
			c.watchIdle(0)
		case c.gone():
			c.abort()
		case quiet+period >= c.a.g.idle:
			// c.target may be changing, so the denial names no host.
			c.a.failed(c.source(), target{}, worded(fmt.Sprintf("the gateway closed a connection that was idle for %v", c.a.g.idle)))
			c.abort()
		default:
			c.watchIdle(quiet + period)
		}
	})
	c.timer.Store(timer)
	if c.closed.Load() { // Close may have missed the new timer
		timer.Stop()
	}
}

func (c *client) touch() { c.active.Store(true) }

func (c *client) Read(p []byte) (int, error) {
	defer c.touch()
	if len(c.unread) == 0 {
		return c.tcp.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

func (c *client) Write(p []byte) (int, error) {
	defer c.touch()
	return c.tcp.Write(p)
}

func (c *client) CloseWrite() error { return c.tcp.CloseWrite() }

func (c *client) Close() error {
	wasClosed := c.closed.Swap(true)
	if wasClosed {
		return nil
	}
	c.cancel()
	if timer := c.timer.Load(); timer != nil {
		timer.Stop()
	}
	c.a.conns.Add(-1)
	c.a.mu.Lock()
	delete(c.a.open, c)
	delete(c.a.uses, c)
	c.a.mu.Unlock()
	return c.tcp.Close()
}

// abort closes c with a TCP reset, so that the command cannot mistake a failure for
// the server's orderly close.
func (c *client) abort() {
	_ = c.tcp.SetLinger(0)
	c.Close()
}
