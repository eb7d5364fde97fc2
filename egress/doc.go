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
// Inside, API_KEY holds a placeholder. It is replaced in the headers of HTTPS
// requests to that host, and the key is masked in the responses.
//
// # Allow only some requests
//
//	egress.Policy{
//		Allow:    []string{"api.example.com"},
//		Requests: []egress.RequestRule{{Host: "api.example.com", Methods: []string{"GET"}, Paths: []string{"/v1/*"}}},
//	}
//
// TLS is opened only for hosts with a secret or a request rule, under a
// certificate authority that is made for one Sandbox and trusted only inside
// it. Other connections pass untouched.
//
// # Limits
//
//   - Only TCP to a name is carried: no UDP, no ICMP and no literal address.
//   - An allowed host can receive whatever the command can read. Where TLS is
//     not opened, so can other sites that its servers answer for.
//   - A secret is masked where it comes back as it was sent, or in Base64, URL
//     or JSON encoding. A server that can be made to return it in another form,
//     or in parts, gives it away.
//   - Clients that pin certificates or present their own fail on opened hosts.
//   - Once the command has looked up an allowed name, a server inside cannot
//     start on the wildcard address with one of that name's ports. It can on
//     localhost.
package egress
