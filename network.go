package sandbox

import (
	"fmt"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/network"
	"github.com/sandbox/sandbox/internal/spec"
)

// Network is a private network, on which sandboxes reach one another by name. They join it
// with [WithNetwork]. It holds nothing that has to be closed, and is safe for concurrent use.
type Network struct{ table network.Network }

// NewNetwork returns a network that shares nothing with any other, so each task of a harness
// can have its own with the same names.
func NewNetwork() *Network { return new(Network) }

// WithNetwork joins a private network under a host name. The network's other members reach the
// given ports there, over TCP and UDP, and no others. A sandbox that is only a client needs no
// ports. The server may listen on 0.0.0.0 or on localhost. Nothing is opened on the host or
// towards the outside. By default a sandbox is on no network.
//
// The name resolves from [New] until [Sandbox.Close]. Every session of the Sandbox can reach the
// other members, but the name leads only to the session that has been open longest. While no
// session is open, connections to the name are refused.
//
// Repeat the option to join up to 32 networks, with up to 1024 ports on each. If a host name
// exists on several of them, it resolves on the one that was joined first.
//
// A private network needs the namespaces layer. It conflicts with [WithHostNetwork],
// [Disabled] and a microVM.
func WithNetwork(n *Network, name string, ports ...uint16) Option {
	ports = slices.Compact(slices.Sorted(slices.Values(ports)))
	return func(c *config) error {
		host, err := network.CheckName(name)
		switch {
		case n == nil:
			return fmt.Errorf("%s: the network is nil", spec.WithNetwork)
		case err != nil:
			return fmt.Errorf("%s: %.80q cannot be a sandbox's name: %w", spec.WithNetwork, name, err)
		case slices.Contains(ports, 0):
			return fmt.Errorf("%s: %s cannot offer port 0", spec.WithNetwork, host)
		case len(ports) > network.MaxPorts:
			return fmt.Errorf("%s: %s offers %d ports: the limit is %d", spec.WithNetwork, host, len(ports), network.MaxPorts)
		case len(c.networks) == network.MaxNetworks:
			return fmt.Errorf("%s: a sandbox can join at most %d networks", spec.WithNetwork, network.MaxNetworks)
		case slices.ContainsFunc(c.networks, func(m network.Membership) bool { return m.Network == &n.table }):
			return spec.Conflict(fmt.Sprintf("%s is given twice for one network; a sandbox has one name there, with all of its ports", spec.WithNetwork))
		}
		c.networks = append(c.networks, network.Membership{Network: &n.table, Name: host, Ports: ports})
		return nil
	}
}

// checkNetworks refuses the names and ports that the sandbox's other settings have taken.
func (c *config) checkNetworks() error {
	for _, m := range c.networks {
		// Each sandbox's /etc/hosts has the default host name, so no peer would ask the name server.
		if m.Name == spec.DefaultHostname {
			return spec.Conflict(fmt.Sprintf("%s: %q is every sandbox's own host name; choose another", spec.WithNetwork, m.Name))
		}
		if c.egress == nil {
			continue
		}
		for _, port := range m.Ports {
			if slices.Contains(c.egress.HostPorts, int(port)) {
				return spec.Conflict(fmt.Sprintf("port %d is in both %s and %s, which would open the host's port to the network",
					port, spec.WithNetwork, spec.EgressHostPorts))
			}
		}
	}
	return nil
}
