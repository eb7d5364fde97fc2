package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	public "github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/trust"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
)

// TrustDir is where a sandbox that has a root of its own finds Layer.Files.
const TrustDir = "/.sandbox/trust"

// Layer is the gateway of one egress policy. A nil Layer stands for no policy, and
// all of its methods work.
type Layer struct {
	gateway   *gateway.Gateway
	upstream  *ebpf.Upstream // nil without eBPF
	hostPorts []uint16
	anyPort   bool
	cutOff    bool
}

// Start starts the gateway of a policy, which may be nil. With hooks, the gateway's
// outgoing sockets are confined by eBPF, which CheckEBPF has to have allowed. hostname is the
// sandboxes' own, or empty for the default.
func Start(policy *public.Policy, hooks bool, hostname string, logger *slog.Logger) (*Layer, error) {
	if policy == nil {
		return nil, nil
	}
	l := &Layer{anyPort: policy.AskAnyPort}
	options := gateway.Options{Logger: logger, Hostname: cmp.Or(hostname, "sandbox")}
	if hooks {
		l.upstream = new(ebpf.Upstream)
		options.Upstream = l.upstream
	}
	var err error
	if l.gateway, err = gateway.New(*policy, options); err != nil {
		return nil, fmt.Errorf("egress: %w", err)
	}
	for _, port := range policy.HostPorts {
		l.hostPorts = append(l.hostPorts, uint16(port))
	}
	return l, nil
}

// CheckEBPF is the probe of the eBPF layer.
func CheckEBPF() error { return ebpf.Probe() }

// CutOff leaves sandboxes with no network, on a host that cannot enforce the policy.
// The layer still keeps the policy's secrets out of their environment.
func (l *Layer) CutOff() {
	if l != nil {
		l.cutOff = true
	}
}

// Serves reports whether sandboxes are connected to a gateway.
func (l *Layer) Serves() bool { return l != nil && !l.cutOff }

// AsksAnyPort reports whether the gateway adds routing rules to a network namespace.
func (l *Layer) AsksAnyPort() bool { return l.Serves() && l.anyPort }

// Address returns the address of the gateway's name server inside a sandbox, with
// the length of the prefix that the gateway answers for. It is zero unless l Serves.
func (l *Layer) Address() netip.Prefix {
	if !l.Serves() {
		return netip.Prefix{}
	}
	return netip.PrefixFrom(gateway.DNSAddr, gateway.Range.Bits())
}

// Conceal returns env with each secret's value replaced by its placeholder.
func (l *Layer) Conceal(env []string) []string {
	if l == nil {
		return env
	}
	return l.gateway.Conceal(env)
}

// Placeholders maps each of the policy's placeholders to its secret's variable.
func (l *Layer) Placeholders() map[string]string {
	if l == nil {
		return nil
	}
	return l.gateway.Placeholders()
}

// HasFiles reports whether Files returns any.
func (l *Layer) HasFiles() bool { return l.Serves() && l.gateway.HasFiles() }

// Files returns the certificates that commands have to trust, by their paths in dir.
func (l *Layer) Files(dir string) map[string][]byte {
	if !l.HasFiles() {
		return nil
	}
	return inDir(dir, l.gateway.Files(nil))
}

// FilesOver is Files for a sandbox whose root is an overlay of the host's directories, top first,
// or the host's own for nil. They then also hold what the stores in that root trust.
func (l *Layer) FilesOver(root []string, dir string) map[string][]byte {
	if !l.HasFiles() {
		return nil
	}
	var own trust.Own
	stack := truststore.Stack(root)
	if root == nil {
		stack = truststore.Stack{""}
	}
	own.System, own.Java = truststore.Trusted(stack)
	if root == nil {
		own.System = nil // the caller's SSL_CERT_FILE may have replaced them on purpose
	}
	return inDir(dir, trust.Files(trust.HostRoots(), own, l.Roots()))
}

func inDir(dir string, byName map[string][]byte) map[string][]byte {
	files := map[string][]byte{}
	for name, content := range byName {
		files[dir+"/"+name] = content
	}
	return files
}

// Roots returns the certificates, in DER, that Files adds to the system's.
func (l *Layer) Roots() [][]byte {
	if !l.HasFiles() {
		return nil
	}
	return l.gateway.Roots()
}

// Env returns the variables that point tools to the Files in dir, and those that
// hold the secrets' placeholders.
func (l *Layer) Env(dir string) []string {
	if !l.Serves() {
		return nil
	}
	return l.gateway.Env(dir)
}

// Close stops the gateway.
func (l *Layer) Close() error {
	if l == nil {
		return nil
	}
	err := l.gateway.Close()
	if l.upstream != nil {
		err = errors.Join(err, l.upstream.Close())
	}
	return err
}

// Link connects one sandbox to the gateway. A nil Link stands for no network, and
// all of its methods work.
type Link struct {
	attachment *gateway.Attachment
	ports      []uint16
}

// Attach has the gateway listen inside a sandbox's network namespace, on sockets
// that the sandbox's helper makes. deny hears of each refused connection. The link
// is nil unless l Serves.
func (l *Layer) Attach(ctx context.Context, sockets gateway.SocketFunc, deny gateway.DenyFunc) (*Link, error) {
	return l.Reattach(ctx, sockets, deny, gateway.Told{}, nil)
}

// Reattach is Attach for a fork, whose programs rely on what another link has told them. The
// link starts under live, which may be nil.
func (l *Layer) Reattach(ctx context.Context, sockets gateway.SocketFunc, deny gateway.DenyFunc, told gateway.Told, live *gateway.Live) (*Link, error) {
	if !l.Serves() {
		return nil, nil
	}
	a, err := l.gateway.Reattach(ctx, sockets, deny, told, live)
	if err != nil {
		return nil, fmt.Errorf("egress: %w", err)
	}
	return &Link{attachment: a}, nil
}

// Listen is Attach for a sandbox on the host's network. The gateway is then a proxy
// on a loopback port, and the other layers have to close all but the link's Addresses.
func (l *Layer) Listen(deny gateway.DenyFunc) (*Link, error) {
	if !l.Serves() {
		return nil, nil
	}
	a, err := l.gateway.Proxy(deny)
	if err != nil {
		return nil, fmt.Errorf("egress: %w", err)
	}
	return &Link{a, append([]uint16{uint16(a.Port())}, l.hostPorts...)}, nil
}

// Join puts the link under a session's own rules. live may be nil.
func (k *Link) Join(live *gateway.Live) {
	if k != nil {
		k.attachment.Join(live)
	}
}

// AddNeighbours has a link from Attach resolve the names on the sandbox's private networks.
func (k *Link) AddNeighbours(n gateway.Neighbours) {
	if k != nil {
		k.attachment.AddNeighbours(n)
	}
}

// Ports lists the host's TCP ports that the sandbox has to reach.
func (k *Link) Ports() []uint16 {
	if k == nil {
		return nil
	}
	return k.ports
}

// Addresses is Ports, with the addresses at which those ports have to be reached.
func (k *Link) Addresses() []netip.AddrPort {
	var list []netip.AddrPort
	for i, port := range k.Ports() {
		list = append(list, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port))
		if i > 0 { // the proxy's own port may be another program's over IPv6
			list = append(list, netip.AddrPortFrom(netip.IPv6Loopback(), port))
		}
	}
	return list
}

// Env returns the variables that lead tools to the link.
func (k *Link) Env() []string {
	if k == nil {
		return nil
	}
	return k.attachment.Env()
}

// Told returns what a link from Attach or Reattach has told its sandbox.
func (k *Link) Told() gateway.Told {
	if k == nil {
		return gateway.Told{}
	}
	return k.attachment.Told()
}

// Sync returns once deny has heard of every connection that was refused so far.
func (k *Link) Sync() {
	if k != nil {
		k.attachment.Sync()
	}
}

// Close ends the sandbox's connections.
func (k *Link) Close() error {
	if k == nil {
		return nil
	}
	return k.attachment.Close()
}
