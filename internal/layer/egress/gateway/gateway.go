package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/trust"
)

var (
	// Range holds the gateway's made-up addresses, which must all be local in the
	// namespace. It is reserved for benchmarks (RFC 2544), so it hides no real
	// host.
	Range = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15)
	// DNSAddr is the name server, on port 53.
	DNSAddr = netip.AddrFrom4([4]byte{198, 18, 0, 1})

	hostAddr = netip.AddrFrom4([4]byte{198, 18, 0, 2}) // of egress.HostName
	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// ErrBlocked is how an Upstream refuses an address that was not approved.
var ErrBlocked = errors.New("the kernel's socket hooks refused the address")

// Upstream makes the gateway's outgoing connections. Package ebpf has one in which
// the kernel refuses every address that was not approved.
type Upstream interface {
	// Approve lets Dial reach addr until revoke is called. Approvals nest.
	Approve(addr netip.AddrPort) (revoke func(), err error)
	// Dial opens a TCP connection, which outlives its approval.
	Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
}

// Options are a gateway's settings beside its policy.
type Options struct {
	Logger   *slog.Logger // gets every decision; nil for none
	Upstream Upstream     // nil for ordinary sockets; the caller closes it
	Hostname string       // the sandboxes' own
}

// Gateway serves one policy to any number of sandboxes.
type Gateway struct {
	*policy
	log      *slog.Logger
	upstream Upstream
	ca       *trust.CA // nil if the policy intercepts no TLS
	hostname string
	own      ownAddrs
	idle     time.Duration
	stall    time.Duration

	roots     func() *x509.CertPool // for verifying servers; a nil pool means the system's
	hostFiles func() map[string][]byte

	// unchecked turns the address rules off, so that a test can see what Upstream
	// stops by itself.
	unchecked bool

	mu       sync.Mutex
	attached map[*Attachment]struct{} // nil once closed
}

// New checks p, and keeps no reference to its slices and maps.
func New(p egress.Policy, o Options) (*Gateway, error) {
	compiled, err := compile(p)
	if err != nil {
		return nil, err
	}
	g := &Gateway{policy: compiled, log: o.Logger, upstream: o.Upstream, idle: idleTimeout, stall: stallTimeout, attached: map[*Attachment]struct{}{}}
	g.hostname = strings.ToLower(o.Hostname)
	if g.log == nil {
		g.log = slog.New(slog.DiscardHandler)
	}
	if g.upstream == nil {
		g.upstream = plainUpstream{}
	}
	if len(g.secrets) > 0 || g.readsRequests() {
		if g.ca, err = trust.NewCA(); err != nil {
			return nil, fmt.Errorf("make a certificate authority: %w", err)
		}
	}
	g.roots = sync.OnceValue(g.loadRoots)
	g.hostFiles = sync.OnceValue(func() map[string][]byte { return g.files(trust.HostRoots()) })
	return g, nil
}

func (g *Gateway) loadRoots() *x509.CertPool {
	if len(g.upstreamCA) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, cert := range g.upstreamCA {
		pool.AddCert(cert)
	}
	return pool
}

// HasFiles reports whether a sandbox has to trust more than the system's roots.
func (g *Gateway) HasFiles() bool { return g.ca != nil || len(g.upstreamCA) > 0 }

// Env returns the variables that a command needs: the secrets' placeholders, and
// those that point at the trust stores. dir is the directory in which the command
// finds Files.
func (g *Gateway) Env(dir string) []string {
	var env []string
	if g.HasFiles() {
		env = trust.Env(dir)
	}
	for _, s := range g.secrets {
		if v := s.env + "=" + s.placeholder; !slices.Contains(env, v) {
			env = append(env, v)
		}
	}
	return env
}

// Files returns the trust stores for a sandbox, by base name, or nil if HasFiles is
// false. They contain systemRoots, which is PEM, and the gateway's own roots. A nil
// systemRoots means the host's. The caller must not change the result.
func (g *Gateway) Files(systemRoots []byte) map[string][]byte {
	switch {
	case !g.HasFiles():
		return nil
	case systemRoots == nil:
		return g.hostFiles()
	}
	return g.files(systemRoots)
}

func (g *Gateway) files(systemRoots []byte) map[string][]byte {
	return trust.Files(systemRoots, trust.Own{}, g.Roots())
}

// Roots returns the certificates, in DER, that a sandbox has to trust beside the system's.
func (g *Gateway) Roots() (extra [][]byte) {
	for _, cert := range g.upstreamCA {
		extra = append(extra, cert.Raw)
	}
	if g.ca != nil {
		extra = append(extra, g.ca.DER())
	}
	return extra
}

// Close closes every attachment, and refuses new ones.
func (g *Gateway) Close() error {
	g.mu.Lock()
	open := slices.Collect(maps.Keys(g.attached))
	g.attached = nil
	g.mu.Unlock()
	for _, a := range open {
		a.Close()
	}
	return nil
}
