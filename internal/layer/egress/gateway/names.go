package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/netns"
)

// SocketFunc returns an unbound socket of the sandbox's network namespace.
type SocketFunc = netns.SocketFunc

// Attach serves a sandbox that has a network namespace, in which Range must be
// local. sockets creates sockets there, and deny is told of each refusal. Both are
// called from several goroutines, until Close. ctx limits only this call.
func (g *Gateway) Attach(ctx context.Context, sockets SocketFunc, deny DenyFunc) (*Attachment, error) {
	return g.Reattach(ctx, sockets, deny, Told{}, nil)
}

// Reattach is Attach for a sandbox whose programs began under another attachment. It joins
// live, which may be nil, before it accepts any connection.
func (g *Gateway) Reattach(ctx context.Context, sockets SocketFunc, deny DenyFunc, told Told, live *Live) (*Attachment, error) {
	if err := told.check(); err != nil {
		return nil, err
	}
	a, err := g.newAttachment(deny)
	if err != nil {
		return nil, err
	}
	a.inherit(told.Placeholders)
	a.peers.sockets = sockets
	if g.askAnyPort {
		sockets = marked(sockets)
	}
	a.names = &names{a: a, sockets: sockets, byName: map[string]*lease{}, byAddr: map[netip.Addr]*lease{}}
	a.Join(live)
	if err := a.names.start(ctx, told); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// names assigns addresses to the names that one sandbox looks up, and listens on
// them.
type names struct {
	a       *Attachment
	sockets SocketFunc

	missed     missed
	neighbours atomic.Pointer[Neighbours]

	watching   sync.Mutex
	triedWatch time.Time
	watcher    atomic.Pointer[portWatcher]

	mu        sync.Mutex
	byName    map[string]*lease
	byAddr    map[netip.Addr]*lease
	last      netip.Addr // the address that was assigned last
	listeners int
	clock     uint64 // counts uses of leases, to find the least recently used
}

// lease ties an address to a name.
type lease struct {
	name      string
	addr      netip.Addr
	ports     []uint16
	listeners []net.Listener
	used      uint64 // names.clock at the last use
}

func (n *names) start(ctx context.Context, told Told) error {
	if n.a.g.askAnyPort {
		if err := holdResets(ctx, n.sockets); err != nil {
			return &spec.UnsupportedError{
				Layer: spec.Egress, Cause: fmt.Errorf("AskAnyPort needs routing rules: %w", err),
				Remedy: "use a kernel with CONFIG_IP_MULTIPLE_TABLES, or name the ports in Allow",
			}
		}
	}
	if err := n.inherit(ctx, told); err != nil {
		return err
	}
	conn, err := listenUDP(ctx, n.sockets, netip.AddrPortFrom(DNSAddr, 53))
	if err != nil {
		return fmt.Errorf("listen for DNS: %w", err)
	}
	if err := n.a.hold(conn); err != nil {
		return err
	}
	n.a.spawn(func() { n.serveDNS(conn) })
	stream, err := listenTCP(ctx, n.sockets, netip.AddrPortFrom(DNSAddr, 53))
	if err != nil {
		return fmt.Errorf("listen for DNS: %w", err)
	}
	if err := n.a.hold(stream); err != nil {
		return err
	}
	n.a.spawn(func() { n.a.accept(stream, target{}, n.serveDNSStream) })

	host := &lease{name: egress.HostName, addr: hostAddr, ports: n.a.g.hostPorts}
	n.mu.Lock()
	n.byAddr[hostAddr] = host
	n.mu.Unlock()
	for _, port := range host.ports {
		for _, addr := range []netip.Addr{loopback, hostAddr} {
			if _, err := n.listen(ctx, host, netip.AddrPortFrom(addr, port)); err != nil {
				return fmt.Errorf("forward host port %d: %w", port, err)
			}
		}
	}
	return nil
}

func (n *names) listen(ctx context.Context, l *lease, addr netip.AddrPort) (net.Listener, error) {
	listener, err := listenTCP(ctx, n.sockets, addr)
	if err != nil {
		return nil, err
	}
	if err := n.a.hold(listener); err != nil {
		return nil, err
	}
	n.a.spawn(func() {
		n.a.accept(listener, target{l.name, addr.Port()}, func(c *client) {
			// A client that caches the address keeps its lease by using it.
			n.mu.Lock()
			n.renew(l)
			n.mu.Unlock()
			n.a.serve(c)
		})
	})
	return listener, nil
}

func (n *names) renew(l *lease) {
	n.clock++
	l.used = n.clock
}

// address returns the address of an allowed name, and makes sure that the gateway
// listens there on the name's ports.
func (n *names) address(name string) (netip.Addr, error) {
	n.watchPorts()
	if name == egress.HostName {
		return hostAddr, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	ports, _ := n.a.rules().ports(name) // under the lock, so that extendAll cannot miss the lease
	l := n.byName[name]
	if l == nil {
		l = &lease{name: name, addr: n.nextAddr()}
	}
	return l.addr, n.grant(l, ports)
}

// grant begins or renews a lease, and listens on those of ports that it lacks. It ends the
// least recently used leases to stay within maxListeners. The caller holds n.mu.
func (n *names) grant(l *lease, ports []uint16) error {
	n.byName[l.name], n.byAddr[l.addr] = l, l
	n.renew(l)
	for _, port := range ports {
		if slices.Contains(l.ports, port) {
			continue
		}
		// A lease that has them all to itself begins again.
		for n.listeners >= maxListeners {
			n.release(n.oldest())
			n.byName[l.name], n.byAddr[l.addr] = l, l
		}
		listener, err := n.listen(n.a.ctx, l, netip.AddrPortFrom(l.addr, port))
		if err != nil {
			return fmt.Errorf("listen on port %d: %w", port, err)
		}
		l.ports, l.listeners = append(l.ports, port), append(l.listeners, listener)
		n.listeners++
	}
	return nil
}

// extendAll listens on the ports that have been allowed since each name was looked up, for
// the clients that have kept its address. n is nil for a proxy.
func (n *names) extendAll() {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	now := n.a.rules()
	for _, l := range slices.Collect(maps.Values(n.byAddr)) {
		ports, _ := now.ports(l.name)
		lacks := slices.ContainsFunc(ports, func(port uint16) bool { return !slices.Contains(l.ports, port) })
		if other := n.byName[l.name]; !lacks || l.addr == hostAddr || n.byAddr[l.addr] != l || other != nil && other != l {
			continue
		}
		_ = n.grant(l, ports) // the next look-up tries again, and reports a failure
	}
}

// nextAddr returns a free address. It cycles through all of Range, so that an
// address which a client has cached stays unused for a long time before it means
// another name.
func (n *names) nextAddr() netip.Addr {
	for {
		n.last = n.last.Next()
		if !Range.Contains(n.last.Next()) {
			n.last = netip.AddrFrom4([4]byte{198, 18, 1, 1})
		}
		if n.byAddr[n.last] == nil {
			return n.last
		}
	}
}

func (n *names) oldest() (oldest *lease) {
	for _, l := range n.byName {
		if oldest == nil || l.used < oldest.used {
			oldest = l
		}
	}
	return oldest
}

// release ends a lease and closes its listeners. Its connections stay open.
func (n *names) release(l *lease) {
	for _, listener := range l.listeners {
		_ = n.a.drop(listener)
	}
	n.listeners -= len(l.listeners)
	l.ports, l.listeners = nil, nil
	delete(n.byName, l.name)
	delete(n.byAddr, l.addr)
}

// watchPorts starts reporting connections to ports that have no listener. The
// kernel refuses those without the gateway hearing of it. If this fails, only the
// reports are lost, and a later lookup tries again.
func (n *names) watchPorts() {
	n.watching.Lock()
	defer n.watching.Unlock()
	if n.watcher.Load() != nil || time.Since(n.triedWatch) < time.Second {
		return
	}
	n.triedWatch = time.Now()
	w, err := newPortWatcher(n.a.ctx, n.sockets, n.sawConnect)
	if err == nil {
		err = n.a.hold(w)
	}
	if err != nil {
		if !errors.Is(err, context.Canceled) {
			n.a.g.log.Debug("egress cannot report refused ports", "error", err)
		}
		return
	}
	n.watcher.Store(w)
	n.a.spawn(w.Run)
}

func (n *names) sawConnect(to netip.AddrPort) {
	n.mu.Lock()
	l := n.byAddr[to.Addr()]
	if l == nil || slices.Contains(l.ports, to.Port()) {
		n.mu.Unlock()
		return
	}
	t := target{l.name, to.Port()}
	if other := n.byName[l.name]; n.a.g.askAnyPort && l.addr != hostAddr && (other == nil || other == l) {
		// The client has had no reset, and tries again. It is then judged like any other.
		err := n.grant(l, []uint16{t.port})
		n.mu.Unlock()
		if err != nil {
			n.a.failed(Source{}, t, err)
		}
		return
	}
	n.mu.Unlock()
	if _, r := n.a.rules().match(t); r != nil {
		// The kernel has already reset the client's socket, which can no longer be looked up.
		n.a.refuse(Source{}, r)
	}
}

// Sync returns once every refusal so far has been passed to deny.
func (a *Attachment) Sync() {
	a.awaitHandshakes()
	if a.names == nil {
		return
	}
	a.names.missed.forget()
	if w := a.names.watcher.Load(); w != nil {
		w.Sync()
	}
}
