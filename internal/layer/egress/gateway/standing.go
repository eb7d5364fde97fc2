package gateway

import (
	"slices"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/spec"
)

// standing is a policy with one session's changes, at one moment. Deny rules come first, then
// the changes from the newest back, then the allow rules, and last Policy.Ask.
type standing struct {
	*policy
	changes []change
}

// about returns the changes and allow rules that bear on t, in the order in which they count.
// The list ends at the first that is about the whole host.
func (s standing) about(t target) (list []change) {
	for _, c := range slices.Backward(s.changes) {
		if c.Opens(t.name, t.port) || c.revoked && c.Covers(t.name, t.port) {
			if list = append(list, c); c.Prefix == "" {
				return list
			}
		}
	}
	for _, rule := range s.allow {
		if rule.Opens(t.name, t.port) {
			if list = append(list, change{Pattern: rule}); rule.Prefix == "" {
				return list
			}
		}
	}
	return list
}

// match returns the rule that allows t, or a refusal.
func (s standing) match(t target) (rule string, r *refusal) {
	if t.name == egress.HostName {
		if slices.Contains(s.hostPorts, t.port) {
			return "host port", nil
		}
		return "", &refusal{target: t, why: "this port of the host is not forwarded", advice: spec.Advice{Kind: spec.AllowHostPort, Amount: int64(t.port)}}
	}
	for _, rule := range s.deny {
		if rule.Covers(t.name, t.port) {
			return "", denied(t, rule)
		}
	}
	for _, c := range s.about(t) {
		if !c.revoked {
			return c.Text, nil
		}
		if c.Prefix == "" {
			return "", revoked(t, c.Pattern)
		}
	}
	return "", unlisted(t)
}

// revocation returns the refusal of a target that has been revoked, or nil.
func (s standing) revocation(t target) *refusal {
	if _, r := s.match(t); r != nil && r.revoked {
		return r
	}
	return nil
}

// ports returns the ports on which a name needs listeners, or the reason why it
// gets no address.
func (s standing) ports(name string) ([]uint16, *refusal) {
	t := target{name: name}
	for _, rule := range s.deny {
		if rule.Port == 0 && rule.HasName(name) {
			return nil, denied(t, rule)
		}
	}
	var ports []uint16
	if s.ask != nil {
		ports = append(ports, 80, 443)
	}
	for _, rule := range s.allow {
		ports = appendPorts(ports, rule, name)
	}
	refused := unlisted(t)
	for _, c := range s.changes {
		if !c.revoked {
			ports = appendPorts(ports, c.Pattern, name)
		} else if c.Port == 0 && c.Prefix == "" && c.HasName(name) {
			ports, refused = nil, revoked(t, c.Pattern)
		}
	}
	if len(ports) == 0 {
		return nil, refused
	}
	slices.Sort(ports)
	return slices.Compact(ports), nil
}

func appendPorts(ports []uint16, rule rules.Pattern, name string) []uint16 {
	switch {
	case !rule.HasName(name):
		return ports
	case rule.Port == 0:
		return append(ports, 80, 443)
	}
	return append(ports, rule.Port)
}

// countPorts returns how many different ports are named.
func (s standing) countPorts() int {
	all := map[uint16]bool{}
	for _, port := range s.hostPorts {
		all[port] = true
	}
	for _, rule := range s.allow {
		all[rule.Port] = true
	}
	for _, c := range s.changes {
		if !c.revoked {
			all[c.Port] = true
		}
	}
	delete(all, 0) // from rules that name no port
	return len(all)
}

// intercepts reports whether the gateway has to terminate TLS to t, in order to
// apply request rules or insert secrets.
func (s standing) intercepts(t target) bool {
	return s.hasRequestRules(t) || slices.ContainsFunc(s.secrets, func(s secret) bool { return s.boundTo(t) })
}

func (s standing) hasRequestRules(t target) bool {
	return len(s.requests.For(t.name, t.port)) > 0 || s.byPath(t) != nil
}
