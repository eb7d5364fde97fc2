package egress

import (
	"context"
	"net/netip"
)

// HostName is the name at which a command reaches the ports of [Policy.HostPorts].
const HostName = "host.sandbox.internal"

// Direct is the value of [Policy.Proxy] that connects directly, ignoring the
// caller's proxy variables. It is matched without regard to case.
const Direct = "direct"

// Policy says what a sandboxed command may reach. The zero value refuses
// everything.
//
// A host pattern is a name ("example.com"), every name beneath one
// ("*.example.com", which leaves out example.com itself) or every name ("*"),
// with an optional port ("example.com:22"). Case and a final dot do not
// matter, and a URL without a path stands for its host and port. A pattern
// that ends in a directory and "/*" ("example.com/dist/*") covers only the HTTP
// requests beneath that directory.
type Policy struct {
	// Allow lists the host patterns that the command may connect to. A pattern without
	// a port allows ports 80 and 443.
	Allow []string

	// Deny lists host patterns that are refused, whatever Allow or Ask says. A pattern
	// without a port denies every port.
	Deny []string

	// AllowAddrs lists the addresses ("127.0.0.1") and ranges ("10.0.0.0/8") that an
	// allowed name may resolve to, in addition to public addresses. It does not allow
	// any name by itself, and never covers a cloud metadata address.
	AllowAddrs []string

	// Requests limits the HTTP methods and paths that may be used on allowed hosts. By
	// default any request is allowed.
	Requests []RequestRule

	// Secrets are credentials that the command can use but not read.
	Secrets []Secret

	// HostPorts lists TCP ports on the caller's localhost that the command may reach.
	// The command finds each under the same number at [HostName] and, except in a
	// microVM, at 127.0.0.1.
	HostPorts []int

	// Ask is called to decide about a host and port that neither Allow nor Deny
	// covers, while the command's connection waits. The answer is remembered until
	// that session closes, which also cancels ctx. sandbox.SessionID(ctx) says which
	// session asks. Ask may be called concurrently. If it is nil, such hosts are refused.
	Ask func(ctx context.Context, host string, port int) bool

	// AskAnyPort makes the gateway call Ask about every port, so Ask must then check the port. By
	// default, a sandbox with a network namespace or a microVM asks only about 80 and 443. The
	// first connection to any other port of a name takes a second longer.
	AskAnyPort bool

	// Hosts maps names to fixed addresses, and is consulted before Resolver. Allow and
	// AllowAddrs apply to these names as to any other.
	Hosts map[string]string

	// Resolver looks up allowed names. The default is net.DefaultResolver.
	Resolver Resolver

	// UpstreamCA holds PEM certificates to trust in addition to the system's roots.
	// Programs inside the sandbox trust them, and so does the gateway when it verifies
	// a server.
	UpstreamCA []byte

	// Proxy is the http or https URL of an upstream proxy for the connections that the
	// policy allows, or [Direct]. By default the caller's HTTPS_PROXY, HTTP_PROXY and
	// NO_PROXY decide, except for names in Hosts and names of loopback addresses. A
	// single word that is not the name of a host is an error.
	Proxy string
}

// Resolver looks up the addresses of a name. *net.Resolver implements it.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// RequestRule matches HTTP requests to a host. If a host has any allowing rule,
// every request to it must match one. A denying rule always takes precedence.
type RequestRule struct {
	// Host is a host pattern. Without a port it covers every allowed port of that
	// host. A port that a rule covers carries only HTTP and HTTPS.
	Host string

	// Methods lists methods such as "GET". The default is any.
	Methods []string

	// Paths lists patterns for the whole path, decoded and without its query.
	// A "*" matches any text, slashes included. The default is any path.
	Paths []string

	// Deny refuses the requests that match.
	Deny bool
}
