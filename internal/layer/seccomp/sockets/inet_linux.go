package sockets

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

// ownTTL marks the packets of a sandbox's listeners. While a client connects, the kernel
// drops any answer with a lower TTL, such as the usual 64. So the handshake cannot complete
// with a host's server that takes the port after the broker's check. A command could arrange
// for that: if it fills its listener's backlog, the kernel repeats the SYN for two minutes.
const ownTTL = 255

var loopback4, loopback6 = netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()

// parseInet reads a sockaddr_in or sockaddr_in6. An IPv4-mapped address comes back as IPv4.
func parseInet(address []byte) (netip.AddrPort, error) {
	const shortestInet6 = unix.SizeofSockaddrInet6 - 4 // without its scope
	var ip netip.Addr
	switch family := familyOf(address); {
	case family == unix.AF_INET && len(address) >= unix.SizeofSockaddrInet4:
		ip = netip.AddrFrom4([4]byte(address[4:]))
	case family == unix.AF_INET6 && len(address) >= shortestInet6:
		ip = netip.AddrFrom16([16]byte(address[8:])).Unmap()
	case family == unix.AF_INET, family == unix.AF_INET6, family < 0:
		return netip.AddrPort{}, unix.EINVAL
	default:
		return netip.AddrPort{}, unix.EAFNOSUPPORT
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(address[2:])), nil
}

// parseDestination is parseInet for an address to connect or send to. The kernel would
// replace an unspecified address with one of its choice, so this writes loopback into it.
func parseDestination(address []byte) (netip.AddrPort, error) {
	to, err := parseInet(address)
	if err != nil || !to.Addr().IsUnspecified() {
		return to, err
	}
	ip := loopbackLike(to.Addr())
	if familyOf(address) == unix.AF_INET {
		copy(address[4:], ip.AsSlice())
	} else {
		mapped := ip.As16()
		copy(address[8:], mapped[:])
	}
	return netip.AddrPortFrom(ip, to.Port()), nil
}

func loopbackLike(ip netip.Addr) netip.Addr {
	if ip.Is4() {
		return loopback4
	}
	return loopback6
}

// keepToLoopback binds a socket to the loopback device, so that it hears nothing from the
// network even at the unspecified address. A command cannot undo that without CAP_NET_RAW.
func keepToLoopback(s socket) error {
	if index, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX); index == loopbackIndex {
		return nil
	}
	return unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, loopbackIndex)
}

// setBoth sets an option of IPv4 and its twin of IPv6. An IPv6 socket carries both.
func setBoth(s socket, option4, option6, value int) error {
	if s.family == unix.AF_INET6 {
		if err := unix.SetsockoptInt(s.fd, unix.IPPROTO_IPV6, option6, value); err != nil {
			return err
		}
	}
	return unix.SetsockoptInt(s.fd, unix.IPPROTO_IP, option4, value)
}

func prepareListener(s socket) error {
	if err := keepToLoopback(s); err != nil {
		return err
	}
	return setBoth(s, unix.IP_TTL, unix.IPV6_UNICAST_HOPS, ownTTL)
}

func requireTTL(s socket, ttl int) error {
	return setBoth(s, unix.IP_MINTTL, unix.IPV6_MINHOPCOUNT, ttl)
}

// checkPort applies one of the policy's lists of TCP ports. Landlock cannot, since it
// judges whoever makes the call.
func (b *Broker) checkPort(allowed []uint16, port uint16) error {
	if b.InForce.Landlock.On() && len(allowed) > 0 && !slices.Contains(allowed, port) {
		return unix.EACCES
	}
	return nil
}

func (r *request) bindInet(s socket, address []byte) error {
	at, err := parseInet(address)
	if err == nil && s.isTCP() {
		err = r.b.checkPort(r.b.Spec.Landlock.Bind, at.Port())
	}
	if err == nil && !r.b.Spec.HostNetwork {
		err = r.prepareLocal(s, at)
	}
	if err != nil {
		return err
	}
	return s.bind(address)
}

// prepareLocal checks that a socket may have an address, and keeps it from the network.
func (r *request) prepareLocal(s socket, at netip.AddrPort) error {
	overlapping := []netip.Addr{at.Addr()}
	switch ip := at.Addr(); {
	case ip == netip.IPv4Unspecified():
		overlapping = []netip.Addr{loopback4}
	case ip == netip.IPv6Unspecified():
		overlapping = []netip.Addr{loopback6, loopback4}
		if only, _ := unix.GetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY); only != 0 {
			overlapping = overlapping[:1]
		}
	case !ip.IsLoopback():
		return unix.EADDRNOTAVAIL
	}
	// With SO_REUSEPORT, or SO_REUSEADDR for UDP, the kernel would let the socket share a
	// port with the host's server, and take its clients.
	for _, ip := range overlapping {
		switch whose, err := r.b.ownerOf(s, netip.AddrPortFrom(ip, at.Port())); {
		case err != nil:
			return err
		case whose == theHost:
			return unix.EADDRINUSE
		}
	}
	return r.b.adopt(s)
}

// adopt keeps a socket to loopback and, if it can receive as it is, records it as the
// sandbox's own. A TCP socket is recorded when it listens.
func (b *Broker) adopt(s socket) error {
	if err := keepToLoopback(s); err != nil || s.isTCP() {
		return err
	}
	return b.own.add(s)
}

type owner int

const (
	nobody owner = iota
	theSandbox
	theHost
)

// ownerOf says whose socket would get what a socket like s sends to an address.
func (b *Broker) ownerOf(s socket, to netip.AddrPort) (owner, error) {
	if !s.isTCP() {
		return b.udpOwner(to)
	}
	cookie, err := b.own.diag.listener(to)
	switch {
	case err != nil || cookie == 0:
		return nobody, err
	case b.own.has(cookie):
		return theSandbox, nil
	}
	return theHost, nil
}

// reach says whose socket has a destination. It refuses the host's, and the network.
func (r *request) reach(s socket, to netip.AddrPort) (owner, error) {
	denial := spec.Denial{Kind: spec.DeniedHost, Name: to.String()}
	if !r.b.InForce.Egress {
		denial.Advice = spec.Advice{Kind: spec.ShareNetwork}
	}
	// A NAT rule can lead from an address where nothing listens to a host's server, as from
	// 127.0.0.11 to Docker's resolver. The check of ownTTL stops that for TCP. UDP has no such
	// check, so it may go only to 127.0.0.1 and ::1.
	if ip := to.Addr(); !ip.IsLoopback() || !s.isTCP() && ip != loopbackLike(ip) {
		denial.Detail = "the sandbox has no network"
		if r.b.InForce.Egress {
			denial.Detail = "without namespaces, only a client that uses the proxy in HTTPS_PROXY can reach the allowed hosts"
		}
		// Programs connect a UDP socket to learn their own address, and carry on if that fails.
		const dns = 53
		if s.isTCP() || r.Name != "connect" || to.Port() == dns {
			r.denials.Add(denial)
		}
		return nobody, unix.ENETUNREACH
	}
	whose, err := r.b.ownerOf(s, to)
	if whose != theHost {
		return whose, err
	}
	denial.Detail = "a program outside the sandbox has that port"
	if s.isTCP() && to.Addr() == loopbackLike(to.Addr()) {
		denial.Advice = spec.Advice{Kind: spec.AllowHostPort, Amount: int64(to.Port())}
	}
	r.denials.Add(denial)
	return whose, unix.EACCES
}
