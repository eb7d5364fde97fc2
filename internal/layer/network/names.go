package network

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/spec"
)

// The limits of one policy.
const (
	MaxNetworks = 32
	MaxPorts    = 1024 // on each network
)

// CheckName returns a name as a network keeps it, or says why no member can have it.
func CheckName(s string) (string, error) {
	name, err := rules.Name(s)
	switch {
	case errors.Is(err, rules.ErrAddress):
		return "", errors.New("a resolver would take it for an address")
	case err != nil:
		return "", err
	case name == "localhost", strings.HasSuffix(name, ".localhost"), name == "ip6-localhost", name == "ip6-loopback", name == egress.HostName:
		return "", errors.New("it has another meaning in every sandbox")
	}
	return name, nil
}

// Address returns where a name leads: to the session that has had it longest, on the first of
// the member's networks that has it.
func (m *Member) Address(name string) (addr netip.Addr, found bool) {
	for _, s := range m.seats {
		s.Network.mu.Lock()
		if entry := s.Network.names[name]; entry != nil {
			addr, found = entry.addr, true
			if len(entry.seats) > 0 {
				addr = entry.seats[0].addr
			}
		}
		s.Network.mu.Unlock()
		if found {
			break
		}
	}
	return addr, found
}

// Missing explains a failed look-up of a name that was probably meant for a member, and
// returns "" for any other. No public host has a name without a dot.
func (m *Member) Missing(name string) string {
	if strings.Contains(name, ".") {
		return ""
	}
	var known []string
	for _, s := range m.seats {
		s.Network.mu.Lock()
		known = slices.AppendSeq(known, maps.Keys(s.Network.names))
		s.Network.mu.Unlock()
	}
	slices.Sort(known)
	const most = 8
	if known = slices.Compact(known); len(known) > most {
		known = append(known[:most], "others")
	}
	return fmt.Sprintf("this sandbox's private networks have no such name, only %s; give both sandboxes the same network in %s",
		strings.Join(known, ", "), spec.WithNetwork)
}

// unoffered returns the denial of a connection that was refused at an address, unless the port
// is offered and merely has no server.
func (m *Member) unoffered(at netip.AddrPort) (spec.Denial, bool) {
	if !Range.Contains(at.Addr()) {
		return spec.Denial{}, false
	}
	for _, s := range m.seats {
		if s.addr == at.Addr() {
			break // all of its own ports are open to a sandbox
		}
		if name, ports := s.Network.offeredAt(at.Addr()); name != "" && !slices.Contains(ports, at.Port()) {
			return spec.Denial{
				Kind: spec.DeniedHost, Name: fmt.Sprintf("%s:%d", name, at.Port()),
				Detail: fmt.Sprintf("%s does not offer this port on the private network; add %d to the ports in its own %s", name, at.Port(), spec.WithNetwork),
			}, true
		}
	}
	return spec.Denial{}, false
}

// offeredAt returns the name that has an address, or "", and the ports that are offered there.
func (n *Network) offeredAt(addr netip.Addr) (_ string, ports []uint16) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, entry := range n.names {
		if i := slices.IndexFunc(entry.seats, func(s *seat) bool { return s.addr == addr }); i >= 0 {
			return name, entry.seats[i].Ports
		}
		if entry.addr == addr {
			for _, m := range entry.policies {
				ports = append(ports, m.Ports...)
			}
			return name, ports
		}
	}
	return "", nil
}
