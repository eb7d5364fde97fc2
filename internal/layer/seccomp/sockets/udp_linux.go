package sockets

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// checkUDP returns nil if s may connect or send to an address.
func (r *request) checkUDP(s socket, address []byte) error {
	if r.b.Spec.HostNetwork {
		return nil
	}
	to, err := parseDestination(address)
	if err == nil {
		err = r.b.adopt(s)
	}
	if err == nil {
		_, err = r.reach(s, to)
	}
	return err
}

// disconnectUDP answers a connect to AF_UNSPEC, which also makes the kernel forget the
// socket's device.
func (r *request) disconnectUDP(s socket, address []byte) error {
	if err := s.connect(address); err != nil || r.b.Spec.HostNetwork {
		return err
	}
	return keepToLoopback(s)
}

// udpOwner says whose the UDP sockets at an address are. They count as the sandbox's only if
// all of them are. Which one gets a datagram depends on its source, and the sender picks that.
func (b *Broker) udpOwner(at netip.AddrPort) (whose owner, err error) {
	if at.Port() == 0 {
		return nobody, nil
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		list, err := b.own.diag.udpSockets(family, at.Port())
		if err != nil {
			return nobody, err
		}
		for _, f := range list {
			switch {
			case !hears(f.address, at.Addr()):
			case !b.own.has(f.cookie):
				return theHost, nil
			default:
				whose = theSandbox
			}
		}
	}
	return whose, nil
}

// hears reports whether a socket that is bound to one address may get what is sent to another.
func hears(bound, to netip.Addr) bool {
	return bound == to || bound == netip.IPv6Unspecified() || bound == netip.IPv4Unspecified() && !to.Is6()
}
