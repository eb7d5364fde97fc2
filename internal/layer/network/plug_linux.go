package network

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/dnsreply"
	"github.com/sandbox/sandbox/internal/sys/netns"
)

// NameServer is where a sandbox that has no egress gateway looks up names.
var NameServer = netip.AddrFrom4([4]byte{127, 0, 0, 11})

// Sandbox is what a Plug needs of a sandbox.
type Sandbox struct {
	Sockets netns.SocketFunc
	// HasGateway says that the egress gateway answers the sandbox's look-ups.
	HasGateway bool
	// Hostname is the sandbox's own, which resolvers look up by themselves.
	Hostname string
	// Deny hears of each refusal. udpPort is that of the socket that sent a query, or 0.
	Deny func(d spec.Denial, udpPort uint16)
}

// Plug connects one sandbox to its session's networks. A nil Plug stands for no network, and
// all of its methods work.
type Plug struct {
	Sandbox
	member   *Member
	route    *netns.Netlink
	refusals *netns.Watcher
	open     []io.Closer
	tasks    sync.WaitGroup
}

// Plug connects the session's present sandbox. On return, it and the others reach one another.
func (m *Member) Plug(ctx context.Context, sb Sandbox) (*Plug, error) {
	if m == nil {
		return nil, nil
	}
	p := &Plug{Sandbox: sb, member: m}
	if err := p.connect(ctx); err != nil {
		p.Close()
		return nil, fmt.Errorf("private network: %w", err)
	}
	return p, nil
}

func (p *Plug) connect(ctx context.Context) (err error) {
	// The rules come first, so that there is never a link without them.
	if err := filter(ctx, p.Sockets, p.member.seats); err != nil {
		return fmt.Errorf("load the nftables rules: %w", err)
	}
	if p.route, err = netns.OpenNetlink(ctx, p.Sockets, unix.NETLINK_ROUTE); err != nil {
		return err
	}
	p.open = append(p.open, p.route)
	if err := addAddresses(p.route, p.member.seats); err != nil {
		return fmt.Errorf("add the sandbox's addresses: %w", err)
	}
	if p.refusals, err = netns.Watch(ctx, p.Sockets, netns.Refusal, p.refused); err != nil {
		return fmt.Errorf("watch for refusals: %w", err)
	}
	p.open = append(p.open, p.refusals)
	p.tasks.Go(p.refusals.Run)
	if !p.HasGateway {
		conn, err := netns.ListenUDP(ctx, p.Sockets, netip.AddrPortFrom(NameServer, 53))
		if err != nil {
			return fmt.Errorf("listen for DNS: %w", err)
		}
		p.open = append(p.open, conn)
		p.tasks.Go(func() { dnsreply.Serve(conn, p.answer) })
	}
	for _, s := range p.member.seats {
		if err := p.link(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// link connects a seat to the others of its network. Two that offer nothing need no link.
func (p *Plug) link(ctx context.Context, s *seat) error {
	s.Network.mu.Lock()
	defer s.Network.mu.Unlock()
	for name, entry := range s.Network.names {
		for _, other := range entry.seats {
			if other == s || other.plug == nil || len(s.Ports)+len(other.Ports) == 0 {
				continue
			}
			if err := join(ctx, end{p.route, s}, end{other.plug.route, other}); err != nil {
				return fmt.Errorf("make a link to %s: %w", name, err)
			}
		}
	}
	s.plug = p
	return nil
}

func (p *Plug) refused(from, _ netip.AddrPort) {
	if d, ok := p.member.unoffered(from); ok {
		p.Deny(d, 0)
	}
}

func (p *Plug) answer(port uint16, query []byte) []byte {
	return dnsreply.To(query, func(q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
		name, err := rules.Name(q.Name.String())
		if err != nil {
			return nil, dnsmessage.RCodeNameError
		}
		if addr, found := p.member.Address(name); found {
			return dnsreply.Address(q, addr, 0), dnsmessage.RCodeSuccess
		}
		if why := p.member.Missing(name); why != "" && q.Type == dnsmessage.TypeA && name != p.Hostname {
			p.Deny(spec.Denial{Kind: spec.DeniedHost, Name: name, Detail: why}, port)
		}
		return nil, dnsmessage.RCodeNameError
	})
}

// Sync returns once Deny has heard of every connection that was refused so far.
func (p *Plug) Sync() {
	if p != nil {
		p.refusals.Sync()
	}
}

// Close lets go of the sandbox's namespace, with which its links end.
func (p *Plug) Close() {
	if p == nil {
		return
	}
	for _, s := range p.member.seats {
		s.Network.mu.Lock()
		if s.plug == p {
			s.plug = nil
		}
		s.Network.mu.Unlock()
	}
	for _, c := range p.open {
		_ = c.Close()
	}
	p.tasks.Wait()
}
