package egress

import (
	"context"
	"net/netip"
)

// HostName is the name under which a sandbox finds [Policy.HostPorts].
const HostName = "host.sandbox.internal"

// Direct is the value of [Policy.Proxy] that ignores the caller's proxy
// variables. Its case does not matter.
const Direct = "direct"

// Policy says what a sandboxed command may reach. The zero value refuses
// everything.
//
// A host pattern is a name ("example.com"), every name beneath one
// ("*.example.com", which leaves out example.com itself) or every name ("*"),
// with an optional port ("example.com:22"). Case and a final dot do not
// matter, and a URL without a path stands for its host and port.
type Policy struct {
	// Allow lists the host patterns that the command may connect to. One
	// without a port means 80 and 443.
	Allow []string

	// Deny lists host patterns that are refused whatever Allow or Ask says.
	// One without a port means every port.
	Deny []string

	// AllowAddrs lists the addresses ("127.0.0.1") and ranges ("10.0.0.0/8")
	// that an allowed name may resolve to, beside public ones. It opens no
	// name by itself, and never covers a cloud metadata address.
	AllowAddrs []string

	// Requests limits the methods and paths of allowed hosts. By default an
	// allowed host takes any request.
	Requests []RequestRule

	// Secrets are credentials that the command can use but not read.
	Secrets []Secret

	// HostPorts lists TCP ports of the caller's localhost that the command may
	// reach. Each appears under the same number at [HostName] and, except in a
	// microVM, at 127.0.0.1.
	HostPorts []int

	// Ask decides about a host and port that neither Allow nor Deny covers,
	// while the command's connection waits. The answer holds for the rest of
	// that sandbox's life, and ctx ends with it. Calls may overlap. By default
	// such hosts are refused.
	Ask func(ctx context.Context, host string, port int) bool

	// Hosts gives names fixed addresses, ahead of Resolver. Allow and
	// AllowAddrs apply to them as to any other.
	Hosts map[string]string

	// Resolver looks up allowed names. The default is net.DefaultResolver.
	Resolver Resolver

	// UpstreamCA holds PEM certificates to trust beside the system's roots,
	// both inside the sandbox and where a server is verified on its behalf.
	UpstreamCA []byte

	// Proxy is the http or https URL of a proxy that carries the connections
	// which the policy allows, or [Direct]. By default the caller's
	// HTTPS_PROXY, HTTP_PROXY and NO_PROXY decide, except for names in Hosts
	// and names of loopback addresses. A single word that is no host's name is
	// an error.
	Proxy string
}

// Resolver finds the addresses of a name. A *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// RequestRule matches HTTP requests to a host. Once a host has a rule that
// allows, every request to it must match one. A rule that denies always wins.
type RequestRule struct {
	// Host is a host pattern. Without a port it covers every allowed port,
	// and those then carry nothing but HTTP and HTTPS.
	Host string

	// Methods lists methods such as "GET". The default is any.
	Methods []string

	// Paths lists patterns for the whole path, decoded and without its query.
	// A "*" matches any text, slashes included. The default is any path.
	Paths []string

	// Deny refuses the requests that match.
	Deny bool
}
