// Package gateway is a sandbox's only way to the network under an egress policy. It
// runs in the caller's process, checks each connection against the policy, and
// makes the real connection itself. A [Gateway] holds one policy, and an
// [Attachment] serves one sandbox.
//
// # How connections arrive
//
// The sandbox's network namespace has no route out. [Gateway.Attach] listens on
// sockets that were created inside it, since a socket stays in its namespace
// whichever process holds it. One is a DNS server (dns.go). It gives each allowed
// name a made-up address in [Range], and opens listeners there (names.go). The
// address that a command connects to therefore says which name it wants, and
// programs need no proxy settings.
//
// A sandbox without a network namespace uses [Gateway.Proxy] instead, an HTTP proxy
// on loopback (proxy.go).
//
// # What happens to a connection
//
// Start reading at serve, in serve.go. It checks the name and port (decision.go,
// policy.go), and looks at the client's first bytes (sniff.go):
//
//   - TLS must ask for the same name. It is then passed through unread, unless the
//     host has secrets or request rules. In that case the gateway intercepts it,
//     with a certificate from package trust, and treats it as HTTP.
//   - HTTP is checked one request at a time (web.go, forward.go). Over TLS, real
//     secrets replace their placeholders in a request's headers (request.go,
//     secret.go) and chosen parameters (params.go, unfilled.go). They are masked
//     again in the response (response.go, window.go, package scrub).
//   - Any other protocol is passed through, except on ports 80 and 443 and to hosts
//     with request rules.
//
// To connect, dial.go resolves the name, refuses private and other special
// addresses (package rules), and dials through the [Upstream] or the caller's own
// proxy (chain.go). gone.go ends the connections of clients that have exited,
// and failure.go tells why an allowed one failed.
package gateway
