package seccomp

const (
	msgFastOpen = 0x20000000

	levelIP, levelSocket, levelIPv6 = 0, 1, 41

	soBindToDevice, soBindToIfindex                                                       = 25, 62
	tcpFastOpenConnect                                                                    = 30
	ipOptions, ipMinTTL, ipAddMembership, ipAddSourceMembership                           = 4, 21, 35, 39
	mcastJoinGroup, mcastJoinSourceGroup                                                  = 42, 46
	ipv6PacketOptions, ipv6JoinGroup, ipv6JoinAnycast, ipv6RoutingHeader, ipv6MinHopCount = 6, 20, 27, 57, 73

	prSetDumpable = 4
)

// guardBrokeredSockets is guardSockets for a sandbox whose supervisor makes the calls that
// take an address. See package sockets.
func (p *policy) guardBrokeredSockets(o Options) {
	// guard puts later rules first, so the refusals below come before these.
	brokered := verdict{action: actEPERM, reason: byBroker}
	p.guard("bind connect listen", when(brokered))
	if o.Broker.MakesSockets {
		p.guard("socket", when(brokered))
	}
	kinds := []uint64{sockStream, sockSeqpacket}
	if o.Broker.Datagrams {
		kinds = append(kinds, sockDgram)
		p.guard("sendmsg sendmmsg", when(brokered))
		p.guard("sendto", when(brokered, anyBit(4, all64)))
		if o.Sockets != SocketsInet {
			p.guard("socket", when(brokered, is(0, afInet, afInet6), masked(1, sockTypeMask, sockDgram)))
		}
	}

	no := verdict{action: actEPERM, reason: bySockets}
	unix, inet, netlink := is(0, afUnix), is(0, afInet, afInet6), is(0, afNetlink)
	otherKind := not(masked(1, sockTypeMask, kinds...))
	p.guard("socketpair", when(no, not(unix)), when(no, otherKind))
	p.guard("socket",
		when(no, not(is(0, afUnix, afInet, afInet6, afNetlink))),
		when(no, unix, otherKind),
		when(no, netlink, not(is(2, netlinkRoute))),
		when(verdict{actEPROTONOSUPPORT, bySockets, routine}, inet, is(2, protoMPTCP)),
		when(no, inet, not(masked(1, sockTypeMask, sockStream, sockDgram))),
		when(no, inet, not(is(2, 0, protoTCP, protoUDP))))
	// The broker cannot read the memory of a process that is not dumpable, as ssh-agent
	// makes itself. The call is skipped but reports success.
	p.guard("prctl", when(verdict{action: actErrno, visibility: silent}, is(0, prSetDumpable), is(1, 0)))
	if o.Sockets == SocketsInet {
		return
	}

	probe := verdict{actEPERM, bySockets, routine}
	if !o.HostScratch {
		p.guard("socket", when(probe, netlink)) // getaddrinfo asks for the host's addresses
	}
	if !o.Broker.Datagrams {
		// getaddrinfo opens a UDP socket to sort its answers, and does without it.
		p.guard("socket", when(probe, inet, is(1, sockDgram|sockCloexec), is(2, 0)), when(no, inet, otherKind))
	}
	// TCP Fast Open connects by sending, which the broker does not check.
	p.guard("sendto sendmmsg", when(no, anyBit(3, msgFastOpen)))
	p.guard("sendmsg", when(no, anyBit(2, msgFastOpen)))
	// The broker tells its own listeners by their TTL, so a command must not change that check.
	unknown := verdict{actENOPROTOOPT, bySockets, routine}
	p.guard("setsockopt",
		when(unknown, is(1, protoTCP), is(2, tcpFastOpenConnect)),
		when(unknown, is(1, levelIP), is(2, ipMinTTL)),
		when(unknown, is(1, levelIPv6), is(2, ipv6MinHopCount)))
	// These choose a device or a route, or announce the host on the network.
	p.guard("setsockopt",
		when(probe, is(1, levelSocket), is(2, soBindToDevice, soBindToIfindex)),
		when(probe, is(1, levelIP), is(2, ipOptions, ipAddMembership, ipAddSourceMembership, mcastJoinGroup, mcastJoinSourceGroup)),
		when(probe, is(1, levelIPv6), is(2, ipv6PacketOptions, ipv6JoinGroup, ipv6JoinAnycast, ipv6RoutingHeader, mcastJoinGroup, mcastJoinSourceGroup)))
}

// guardSockets refuses the sockets through which a command without a network
// namespace could reach the host. Attempts that ordinary programs make and survive
// are routine.
func (p *policy) guardSockets(s Sockets) {
	no := verdict{action: actEPERM, reason: bySockets}
	probe := verdict{actEPERM, bySockets, routine}
	// One end of a datagram pair can send to any socket on the host by path.
	p.guard("socketpair", when(no, not(is(0, afUnix))), when(no, not(masked(1, sockTypeMask, sockStream, sockSeqpacket))))

	inet := is(0, afInet, afInet6)
	// Every look-up of a user or a host in glibc first tries nscd this way.
	nscd := when(probe, is(0, afUnix), is(1, sockStream|sockNonblock|sockCloexec))
	// getaddrinfo asks for the host's addresses.
	addresses := when(probe, is(0, afNetlink))
	// Landlock's port rules do not see MPTCP.
	mptcp := when(verdict{actEPROTONOSUPPORT, bySockets, routine}, is(2, protoMPTCP))
	switch s {
	case SocketsTCP:
		p.guard("socket", nscd, addresses, when(no, not(inet)), mptcp,
			when(no, not(masked(1, sockTypeMask, sockStream))), when(no, not(is(2, 0, protoTCP))))
		// Landlock's port rules also miss a connection made by sending (TCP Fast
		// Open), and the port that listen picks for an unbound socket.
		p.guard("sendto sendmmsg", when(no, anyBit(3, msgFastOpen)))
		p.guard("sendmsg", when(no, anyBit(2, msgFastOpen)))
		p.guard("listen", when(no))
	case SocketsInet:
		p.guard("socket", nscd, when(no, not(is(0, afInet, afInet6, afNetlink))), mptcp,
			when(no, is(0, afNetlink), not(is(2, netlinkRoute))),
			when(no, inet, not(masked(1, sockTypeMask, sockStream, sockDgram))),
			when(no, not(is(2, 0, protoTCP, protoUDP))))
	default:
		p.guard("socket", nscd, addresses, when(no))
	}
}
