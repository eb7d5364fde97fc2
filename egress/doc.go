// Package egress describes what a sandboxed command may reach over the
// network. Pass a [Policy] to sandbox.WithEgressPolicy. Programs inside need
// no proxy settings: allowed names resolve and connect, and nothing else does.
//
// # Allow some hosts
//
//	egress.Policy{Allow: append(egress.PyPI(), "*.example.com", "git.example.org:22")}
//
// A name may resolve only to a public address. For a server on a private
// network, add its range to [Policy.AllowAddrs]; for one on the caller's
// localhost, use [Policy.HostPorts]. To decide about other hosts as they come
// up, set [Policy.Ask]. What was refused is listed in the result's Denials.
//
// # Use a key without handing it over
//
//	egress.Policy{
//		Allow:   []string{"api.example.com"},
//		Secrets: []egress.Secret{egress.NewSecret("API_KEY", key, "api.example.com")},
//	}
//
// Inside the sandbox, API_KEY holds a placeholder. The gateway replaces it with
// the key in the headers of HTTPS requests to that host, and masks the key in the
// responses.
//
// # Allow only some requests
//
//	egress.Policy{
//		Allow:    []string{"api.example.com"},
//		Requests: []egress.RequestRule{{Host: "api.example.com", Methods: []string{"GET"}, Paths: []string{"/v1/*"}}},
//	}
//
// The gateway intercepts TLS only for hosts with a secret, a request rule or a rule
// for a directory. It uses a certificate authority that is created for one Sandbox and
// trusted only inside it. Other connections pass through undecrypted.
//
// # Limits
//
//   - Only TCP connections to a host name work. UDP, ICMP and connections to an
//     IP address do not.
//   - The command can send anything that it can read to an allowed host. Unless
//     TLS is intercepted, it can also reach other sites that the same servers
//     host (domain fronting).
//   - A secret is masked if a response contains it as it was sent, or in Base64,
//     URL or JSON encoding. The command can learn it from a server that returns
//     it in another form, or in pieces.
//   - Clients that pin certificates or use client certificates fail on hosts
//     whose TLS is intercepted.
//   - Once the command has looked up an allowed name, a server inside the sandbox
//     cannot listen on the wildcard address at one of that name's allowed ports.
//     It can still listen on localhost.
package egress
