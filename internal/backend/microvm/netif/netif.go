// Package netif sets up the network link between a guest and its jail.
//
// The host's end is a TAP device (a virtual Ethernet interface that Firecracker
// reads and writes) in the jail's network namespace. That namespace has no route
// out, so the guest can reach only the egress gateway, which listens there.
// [SetUpHost] and [SetUpGuest] configure the two ends with the ioctls of
// netdevice(7), so they need no outside program.
//
// Each link has a namespace to itself, so all links use the same addresses. A guest
// that is restored from a snapshot therefore needs no new configuration.
package netif

import "net/netip"

// Variable is set on the kernel's command line of a guest that has the link.
const Variable = "SANDBOX_NETWORK"

// End is one side of the link.
type End struct {
	Name string
	IP   [4]byte
	MAC  [6]byte
}

// The two ends. Their addresses are from a range that is reserved for documentation
// (RFC 5737).
var (
	Host  = End{"tap0", [4]byte{192, 0, 2, 1}, [6]byte{2, 0, 0, 0, 0, 1}}
	Guest = End{"eth0", [4]byte{192, 0, 2, 2}, [6]byte{2, 0, 0, 0, 0, 2}}
)

// Addr is the end's IP address.
func (e End) Addr() netip.Addr { return netip.AddrFrom4(e.IP) }
