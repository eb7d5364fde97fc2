package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

const (
	maxAddrs     = 8                      // how many of a name's addresses are tried
	attemptDelay = 250 * time.Millisecond // how long one attempt runs before the next starts beside it
)

// route is how to reach a target.
type route struct {
	addrs []netip.Addr // addresses that have passed the address rules
	proxy *url.URL     // if set, connect through this proxy instead
}

// route resolves t's name and checks the addresses. The caller dials exactly those,
// so a second DNS answer cannot swap in another (DNS rebinding). scheme selects the
// caller's proxy. The error may be a *refusal.
func (g *Gateway) route(ctx context.Context, t target, scheme string) (*route, error) {
	if t.name == egress.HostName {
		return &route{addrs: []netip.Addr{loopback, netip.IPv6Loopback()}}, nil
	}
	proxy, err := g.proxy.url(scheme, t)
	if err != nil {
		return nil, err
	}
	found, err := g.resolve(ctx, t.name)
	if err != nil && proxy != nil && ctx.Err() == nil {
		// Behind a company's proxy, often only the proxy can resolve names.
		return &route{proxy: proxy}, nil
	} else if err != nil {
		return nil, err
	}
	r := &route{proxy: proxy}
	var refused *refusal
	for _, addr := range found {
		if kind := g.grants.Refuses(addr, g.own.has); kind == "" || g.unchecked {
			r.addrs = append(r.addrs, addr)
		} else if refused == nil {
			refused = specialAddr(t, addr, kind)
		}
	}
	// A proxy from the environment is not used for fixed or loopback addresses.
	if _, fixed := g.hosts[t.name]; g.proxy.ambient && (fixed || found[0].IsLoopback()) {
		r.proxy = nil
	}
	// A proxy picks the address itself, so with one, every address has to pass.
	if len(r.addrs) == 0 || r.proxy != nil && refused != nil {
		return nil, refused
	}
	return r, nil
}

// resolve returns at least one address.
func (p *policy) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if addr, ok := p.hosts[name]; ok {
		return []netip.Addr{addr.Unmap()}, nil
	}
	return lookup(ctx, p.resolver, name)
}

func lookup(ctx context.Context, resolver egress.Resolver, name string) (addrs []netip.Addr, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	found, err := resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return nil, err
	}
	for _, addr := range found {
		if addr.IsValid() {
			addrs = append(addrs, addr.Unmap())
		}
	}
	if len(addrs) == 0 {
		return nil, &net.DNSError{Name: name, Err: "no such host", IsNotFound: true}
	}
	return addrs, nil
}

// dial connects to a target that has been authorised. r is its route, or nil if
// that is not known yet. The attachment holds the connection, so close it with
// drop.
func (a *Attachment) dial(ctx context.Context, t target, r *route) (conn net.Conn, err error) {
	if r == nil {
		if r, err = a.g.route(ctx, t, "https"); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if r.proxy != nil {
		conn, err = a.g.dialThrough(ctx, r.proxy, t)
	} else {
		conn, err = a.g.dialAny(ctx, r.addrs, t.port)
	}
	if errors.Is(err, ErrBlocked) {
		return nil, &refusal{target: t, why: ErrBlocked.Error(), rule: "eBPF"}
	} else if err != nil {
		return nil, err
	}
	if err := a.hold(conn); err != nil {
		return nil, err
	}
	a.use(conn, t)
	if r := a.rules().revocation(t); r != nil { // since it was authorised
		_ = a.drop(conn)
		return nil, r
	}
	return conn, nil
}

// dialAny tries the addresses in overlapping attempts, and returns the first
// connection that works. It alternates between IPv4 and IPv6, since either may
// silently drop packets ("Happy Eyeballs", RFC 8305).
func (g *Gateway) dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	if len(addrs) == 1 {
		return g.dialAddr(ctx, netip.AddrPortFrom(addrs[0], port))
	}
	addrs = alternate(addrs)
	type result struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	var winner net.Conn
	var errs []error
	for running := 0; running > 0 || winner == nil && len(addrs) > 0; {
		var next <-chan time.Time
		if winner == nil && len(addrs) > 0 {
			addr := netip.AddrPortFrom(addrs[0], port)
			addrs, next = addrs[1:], time.After(attemptDelay)
			running++
			go func() {
				conn, err := g.dialAddr(ctx, addr)
				results <- result{conn, err}
			}()
		}
		select {
		case <-next:
		case r := <-results:
			running--
			switch {
			case r.err != nil:
				errs = append(errs, r.err)
			case winner != nil:
				r.conn.Close()
			default:
				winner = r.conn
				cancel()
			}
		}
	}
	if winner == nil {
		return nil, errs[0]
	}
	return winner, nil
}

// alternate interleaves IPv4 and IPv6 addresses, and keeps at most maxAddrs.
func alternate(addrs []netip.Addr) (mixed []netip.Addr) {
	var families [2][]netip.Addr
	for _, addr := range addrs {
		i := 0
		if addr.Is4() != addrs[0].Is4() {
			i = 1
		}
		families[i] = append(families[i], addr)
	}
	for i := range addrs {
		for _, family := range families {
			if i < len(family) && len(mixed) < maxAddrs {
				mixed = append(mixed, family[i])
			}
		}
	}
	return mixed
}

func (g *Gateway) dialAddr(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	// A test that turns the address rules off also skips the approval, to see
	// Upstream refuse.
	if !g.unchecked {
		revoke, err := g.upstream.Approve(addr)
		if err != nil {
			return nil, fmt.Errorf("approve %s: %w", addr, err)
		}
		defer revoke()
	}
	return g.upstream.Dial(ctx, addr)
}

// plainUpstream makes ordinary connections, with no check of its own.
type plainUpstream struct{}

func (plainUpstream) Approve(netip.AddrPort) (func(), error) { return func() {}, nil }

func (plainUpstream) Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
}

// ownAddrs caches this machine's addresses. They may be public, so no fixed range
// covers them, yet a connection to one reaches the host's own services.
type ownAddrs struct {
	mu   sync.Mutex
	list []netip.Addr
	read time.Time
}

func (o *ownAddrs) has(addr netip.Addr) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.read) > 5*time.Second {
		found, err := net.InterfaceAddrs()
		if err != nil {
			// Netlink may be forbidden here. Try binding instead, which works only
			// for a local address.
			conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: addr.AsSlice()})
			if err == nil {
				conn.Close()
			}
			return !errors.Is(err, syscall.EADDRNOTAVAIL)
		}
		o.list, o.read = o.list[:0], time.Now()
		for _, a := range found {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				o.list = append(o.list, rules.Plain(prefix.Addr()))
			}
		}
	}
	return slices.Contains(o.list, addr)
}
