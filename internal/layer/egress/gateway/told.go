package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

// Told is what a sandbox has been told by gateways, and what a fork of its running
// programs still relies on. It holds no secret, and grants nothing: the fork's own policy
// decides about each name and each secret. Checkpoints store it as JSON.
type Told struct {
	Addresses map[string]netip.Addr `json:"addresses,omitempty"` // by name
	Last      netip.Addr            `json:"last,omitzero"`       // the address that was assigned last
	// Placeholders maps each placeholder to its secret's variable.
	Placeholders map[string]string `json:"placeholders,omitempty"`
}

// Placeholders returns the gateway's own part of Told.Placeholders.
func (g *Gateway) Placeholders() map[string]string {
	variables := map[string]string{}
	for _, s := range g.secrets {
		variables[s.placeholder] = s.env
	}
	return variables
}

// Told returns what an attachment from Attach or Reattach has told its sandbox so far.
func (a *Attachment) Told() Told {
	told := Told{Addresses: map[string]netip.Addr{}, Placeholders: a.g.Placeholders()}
	maps.Copy(told.Placeholders, a.inherited)
	n := a.names
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, l := range n.byName {
		told.Addresses[name] = l.addr
	}
	told.Last = n.last
	return told
}

func (t Told) check() error {
	for placeholder := range t.Placeholders {
		if len(placeholder) < minPlaceholder || !strings.Contains(placeholder, placeholderWord) {
			return errors.New("a placeholder is not one that a gateway makes")
		}
	}
	taken := map[netip.Addr]bool{DNSAddr: true, hostAddr: true}
	for name, addr := range t.Addresses {
		if clean, err := rules.Name(name); err != nil || clean != name || !Range.Contains(addr) || taken[addr] {
			return fmt.Errorf("%.300q cannot have the address %s", name, addr)
		}
		taken[addr] = true
	}
	if t.Last.IsValid() && (!Range.Contains(t.Last) || t.Last.Less(hostAddr)) {
		return fmt.Errorf("%s cannot have been assigned", t.Last)
	}
	return nil
}

// inherit makes the placeholders of earlier gateways stand for this one's secrets of
// the same variables.
func (a *Attachment) inherit(placeholders map[string]string) {
	a.inherited = maps.Clone(placeholders)
	for _, s := range a.g.secrets {
		for placeholder, variable := range placeholders {
			if variable == s.env && placeholder != s.placeholder {
				earlier := s
				earlier.placeholder = placeholder
				a.secrets = append(slices.Clip(a.secrets), earlier)
			}
		}
	}
}

// inherit gives names the addresses that they had. It runs before the DNS goroutine.
func (n *names) inherit(ctx context.Context, told Told) error {
	if len(told.Addresses) > 0 {
		n.watchPorts()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.last = told.Last
	for name, addr := range told.Addresses {
		ports, refused := n.a.rules().ports(name)
		if refused != nil || n.listeners+len(ports) > maxListeners {
			// Nothing listens there, but a connection to it is still reported by name.
			n.byAddr[addr] = &lease{name: name, addr: addr}
			continue
		}
		if err := cmp.Or(ctx.Err(), n.grant(&lease{name: name, addr: addr}, ports)); err != nil {
			return err
		}
	}
	return nil
}
