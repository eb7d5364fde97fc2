package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/spec"
)

// maxPorts limits how many ports a policy may name, since each can cost one
// listener for every name.
const maxPorts = 256

// policy is a checked egress.Policy.
type policy struct {
	allow, deny []rules.Pattern
	grants      rules.Grants
	requests    rules.Requests
	secrets     []secret
	hostPorts   []uint16
	ask         func(ctx context.Context, host string, port int) bool
	askAnyPort  bool
	hosts       map[string]netip.Addr
	resolver    egress.Resolver
	upstreamCA  []*x509.Certificate
	proxy       proxyChoice
}

// target is a canonical name and a port.
type target struct {
	name string
	port uint16 // 0 in a DNS query
}

func (t target) String() string {
	if t.port == 0 {
		return t.name
	}
	return t.name + ":" + strconv.Itoa(int(t.port))
}

func compile(in egress.Policy) (p *policy, err error) {
	p = &policy{ask: in.Ask, askAnyPort: in.AskAnyPort, resolver: in.Resolver}
	if p.askAnyPort && p.ask == nil {
		return nil, errors.New("AskAnyPort is set, but there is no Ask")
	}
	if p.resolver == nil {
		p.resolver = net.DefaultResolver
	}
	if p.allow, err = parsePatterns("allow rule", in.Allow, parseAllowed); err != nil {
		return nil, err
	}
	if p.deny, err = parsePatterns("deny rule", in.Deny, rules.ParsePattern); err != nil {
		return nil, err
	}
	// To deny one directory of a host is to deny requests.
	p.deny = slices.DeleteFunc(p.deny, func(host rules.Pattern) bool {
		if host.Prefix != "" {
			rule, _ := rules.ParseRequest(host, nil, nil, true) // only methods and paths can be wrong
			p.requests = append(p.requests, rule)
		}
		return host.Prefix != ""
	})
	for _, text := range in.AllowAddrs {
		grant, err := rules.ParseGrant(text)
		if err != nil {
			return nil, fmt.Errorf("address grant %q: %w", text, err)
		}
		p.grants = append(p.grants, grant)
	}
	for _, r := range in.Requests {
		host, err := parsePattern("request rule for", r.Host, rules.ParsePattern)
		if err != nil {
			return nil, err
		}
		rule, err := rules.ParseRequest(host, r.Methods, r.Paths, r.Deny)
		if err != nil {
			return nil, fmt.Errorf("request rule for %q: %w", r.Host, err)
		}
		p.requests = append(p.requests, rule)
	}
	if p.secrets, err = compileSecrets(in.Secrets); err != nil {
		return nil, err
	}
	if p.hosts, err = parseHosts(in.Hosts); err != nil {
		return nil, err
	}
	if p.upstreamCA, err = parseRoots(in.UpstreamCA); err != nil {
		return nil, fmt.Errorf("upstream CA: %w", err)
	}
	if p.proxy, err = p.chooseProxy(in.Proxy); err != nil {
		return nil, err
	}
	return p, p.setPorts(in.HostPorts)
}

func (p *policy) setPorts(hostPorts []int) error {
	for _, port := range hostPorts {
		if port < 1 || port > 65535 {
			return fmt.Errorf("host port %d: want a number from 1 to 65535", port)
		}
		if !slices.Contains(p.hostPorts, uint16(port)) {
			p.hostPorts = append(p.hostPorts, uint16(port))
		}
	}
	if ports := (standing{policy: p}).countPorts(); ports > maxPorts {
		return fmt.Errorf("the policy names %d different ports, and the limit is %d", ports, maxPorts)
	}
	return nil
}

// patternParser is rules.ParsePattern or a stricter form of it.
type patternParser func(text string) (rules.Pattern, error)

func parsePatterns(what string, texts []string, parse patternParser) (list []rules.Pattern, err error) {
	for _, text := range texts {
		p, err := parsePattern(what, text, parse)
		if err != nil {
			return nil, err
		}
		list = append(list, p)
	}
	return list, nil
}

// parseAllowed parses the pattern of an allow rule, which may not name localhost.
func parseAllowed(text string) (rules.Pattern, error) {
	p, err := rules.ParsePattern(text)
	if err == nil && p.HasName("localhost") && !p.Everything() {
		hostPorts := spec.Option{Go: "HostPorts", CLI: "--host-port"}
		err = fmt.Errorf("localhost is the sandbox's own; list the caller's ports in %s, "+
			"or give 127.0.0.1 another name with %s and %s", hostPorts, spec.EgressHosts, spec.EgressAllowAddrs)
	}
	return p, err
}

// parsePattern parses a host pattern. what names the pattern in an error.
func parsePattern(what, text string, parse patternParser) (rules.Pattern, error) {
	p, err := parse(text)
	if errors.Is(err, rules.ErrAddress) {
		err = fmt.Errorf("%w; a sandbox reaches hosts only by name, so give it one with %s, "+
			"allow that name, and list a private address in %s", err, spec.EgressHosts, spec.EgressAllowAddrs)
	}
	if err != nil {
		return p, fmt.Errorf("%s %q: %w", what, withoutUser(text), err)
	}
	return p, nil
}

// withoutUser keeps the credentials of a pasted URL out of an error.
func withoutUser(text string) string {
	if i := strings.LastIndexByte(text, '@'); i >= 0 {
		return "..." + text[i:]
	}
	return text
}

func parseHosts(in map[string]string) (map[string]netip.Addr, error) {
	hosts := make(map[string]netip.Addr, len(in))
	for host, text := range in {
		name, err := rules.TypedName(host)
		if err != nil {
			return nil, fmt.Errorf("fixed address for %q: %w", host, err)
		}
		addr, err := netip.ParseAddr(strings.Trim(text, "[] "))
		if err != nil {
			return nil, fmt.Errorf("fixed address for %q: %q is not an IP address", host, text)
		}
		if other, ok := hosts[name]; ok && other != addr {
			return nil, fmt.Errorf("fixed address for %q: the name is given twice", name)
		}
		hosts[name] = addr
	}
	return hosts, nil
}

func parseRoots(text []byte) (certs []*x509.Certificate, err error) {
	for _, der := range truststore.Certificates(text) {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		certs = append(certs, cert)
	}
	if len(text) > 0 && len(certs) == 0 {
		return nil, errors.New("no PEM certificate found")
	}
	return certs, nil
}
