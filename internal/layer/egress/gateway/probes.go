package gateway

import (
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

// This file tells the look-ups that a command needs from those that programs make by
// themselves, and carry on without. Advice to allow one of those would be wrong.

var (
	// sideTypes are asked for beside an address, or before it, as apt does with SRV.
	sideTypes = []dnsmessage.Type{
		dnsmessage.TypeAAAA, dnsmessage.TypeHTTPS, dnsmessage.TypeSVCB, dnsmessage.TypeSRV, dnsmessage.TypePTR,
		dnsmessage.TypeCNAME, dnsmessage.TypeSOA,
	}
	// privateDomains end the usual search domains, and no public name.
	privateDomains = []string{".local", ".localdomain", ".internal", ".lan", ".home.arpa"}
	// metadataNames lead to a cloud's metadata service, which no rule can allow.
	metadataNames = []string{"metadata", "metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal"}
)

// worthTelling returns what to report of a query, or nil. r is the policy's refusal of the
// name, if there is one. name is empty if the query's is malformed.
func (n *names) worthTelling(name string, kind dnsmessage.Type, r *refusal) *refusal {
	switch {
	case slices.Contains(sideTypes, kind):
		return nil
	case name == "":
		return r
	case kind != dnsmessage.TypeA && strings.HasPrefix(name, "_"): // such as gRPC's and Kerberos's TXT
		return nil
	case kind != dnsmessage.TypeA:
		return &refusal{target: target{name: name}, why: "the sandbox's name server has only addresses, and no record of type " +
			strings.TrimPrefix(kind.String(), "Type")}
	case r == nil:
		return nil
	case n.missed.extends(name), r.unlisted && n.a.g.isProbe(name):
		return nil
	case r.unlisted && slices.Contains(metadataNames, name):
		return &refusal{target: r.target, why: "it names a cloud's metadata service"}
	}
	return r
}

// isProbe reports whether a program that looks up name can do without the answer.
func (g *Gateway) isProbe(name string) bool {
	first, _, _ := strings.Cut(name, ".")
	own, _, _ := strings.Cut(g.hostname, ".")
	if first == "wpad" || name == "ipv4only.arpa" || name == g.hostname || name == own {
		return true
	}
	if !slices.ContainsFunc(privateDomains, func(domain string) bool { return strings.HasSuffix(name, domain) }) {
		return false
	}
	// A resolver may try its search domains first, and then find the name itself.
	for i, c := range name {
		if c == '.' && (name[:i] == own || slices.ContainsFunc(g.allow, func(p rules.Pattern) bool { return p.HasName(name[:i]) })) {
			return true
		}
	}
	return false
}

// missed holds the last names that got no address. A resolver tries such a name again at
// once, with each of its search domains appended.
type missed struct {
	mu     sync.Mutex
	recent [16]miss
	next   int
}

type miss struct {
	name string
	at   time.Time
}

// extends reports whether name is one that was just missed, with a domain appended.
// Otherwise it records name.
func (m *missed) extends(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, earlier := range m.recent {
		// After a single label, the longer name is more likely another host.
		if strings.HasPrefix(name, earlier.name+".") && strings.Contains(earlier.name, ".") && time.Since(earlier.at) < time.Second {
			return true
		}
	}
	m.recent[m.next] = miss{name, time.Now()}
	m.next = (m.next + 1) % len(m.recent)
	return false
}

func (m *missed) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.recent[:])
}
