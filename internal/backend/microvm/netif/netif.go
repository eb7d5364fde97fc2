// Package netif sets up the two ends of the link between a guest and its jail.
// Each link has a network namespace to itself, so all have the same addresses.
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

// The addresses are from a range that is never routed.
var (
	Host  = End{"tap0", [4]byte{192, 0, 2, 1}, [6]byte{2, 0, 0, 0, 0, 1}}
	Guest = End{"eth0", [4]byte{192, 0, 2, 2}, [6]byte{2, 0, 0, 0, 0, 2}}
)

// Addr is the end's IP address.
func (e End) Addr() netip.Addr { return netip.AddrFrom4(e.IP) }
