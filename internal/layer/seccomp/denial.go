package seccomp

import (
	"github.com/sandbox/sandbox/internal/spec"
)

// denial describes a refused call, and what would allow it.
func (p *Program) denial(name string, args *[6]uint64, why reason) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedSyscall, Name: name, Detail: describe(name, args)}
	because := func(text string) {
		if d.Detail != "" {
			d.Detail += ": "
		}
		d.Detail += text
	}
	switch why {
	case byProfile:
		d.Advice = spec.Advice{Kind: spec.AllowSyscall, Name: name}
	case byABI:
		d.Name, d.Detail = "32-bit call", "only "+p.policy.arch.name+" programs can run under the filter"
	case bySetID:
		because("set-uid and set-gid bits are refused where they would reach the host; use a copy-on-write workspace, or a caller that is not root")
	case byFileCaps:
		because("a profile that allows user namespaces could leave file capabilities on the host; use a caller that is not root")
	case byTruncate:
		because("this kernel's Landlock cannot check it; open the file for writing and use ftruncate, or run with the namespaces layer or on Linux 6.2 or later")
	case byCoreLimit:
		because("at any other limit on core files, a crash would start the host's core handler")
	case bySockets:
		because("without a network namespace this could reach the host; run with the namespaces layer")
		switch o := p.options; {
		case o.Sockets == SocketsNone && !o.HasEgressPolicy && openedByHostNetwork(name, args):
			d.Advice = spec.Advice{Kind: spec.ShareNetwork}
		case !o.HostScratch && openedByHostScratch(o.Broker, args):
			d.Advice = spec.Advice{Kind: spec.ShareScratch}
		}
	case byHostIPC:
		because("without an IPC namespace this would reach the host's objects; run with the namespaces layer")
	case byOtherProcess:
		because("without a PID namespace a process may change only itself and its descendants; run with the namespaces layer")
	case byGuest:
		because("a command may not talk to its microVM's host")
	case byIOUring:
		because("io_uring would bypass the filter's rules on files and sockets")
	}
	return d
}

// openedByHostNetwork reports whether sharing the host's network would allow the
// call.
func openedByHostNetwork(name string, args *[6]uint64) bool {
	return name == "socket" && is(0, afInet, afInet6).holds(args) &&
		masked(1, sockTypeMask, sockStream, sockDgram).holds(args) &&
		is(2, 0, protoTCP, protoUDP).holds(args)
}

// openedByHostScratch reports whether WithHostScratch would allow a call of socket or socketpair.
// A UDP socket is left out, since it is more likely meant for a name server.
func openedByHostScratch(broker spec.BrokerPowers, args *[6]uint64) bool {
	routes := is(0, afNetlink).holds(args) && is(2, netlinkRoute).holds(args)
	datagrams := is(0, afUnix).holds(args) && masked(1, sockTypeMask, sockDgram).holds(args)
	return broker.On && (routes || datagrams && !broker.MakesSockets)
}

// describe names the arguments that tell one use of a call from another.
func describe(name string, args *[6]uint64) string {
	switch name {
	case "socket", "socketpair":
		return describeSocket(uint32(args[0]), uint32(args[1])&sockTypeMask, uint32(args[2]))
	case "ioctl":
		switch uint32(args[1]) {
		case tiocsti:
			return "TIOCSTI"
		case tioclinux:
			return "TIOCLINUX"
		}
	case "clone", "unshare":
		if args[0]&cloneNamespaces != 0 {
			return "new namespace"
		}
	}
	return ""
}

func describeSocket(family, kind, protocol uint32) string {
	families := [...]string{
		afUnix: "AF_UNIX", afInet: "AF_INET", afInet6: "AF_INET6", 15: "AF_KEY", afNetlink: "AF_NETLINK",
		17: "AF_PACKET", 21: "AF_RDS", 29: "AF_CAN", 30: "AF_TIPC", 31: "AF_BLUETOOTH", 38: "AF_ALG",
		afVsock: "AF_VSOCK", 43: "AF_SMC", 44: "AF_XDP",
	}
	if family >= uint32(len(families)) || families[family] == "" {
		// The number is left out, or a command could fill the list of denials with
		// them.
		return "another family"
	}
	s := families[family]
	if family != afInet && family != afInet6 {
		return s
	}
	switch {
	case kind == 3:
		s += " SOCK_RAW"
	case protocol == 1 || protocol == 58:
		s += " ICMP"
	case protocol == 132:
		s += " SCTP"
	case protocol == protoMPTCP:
		s += " MPTCP"
	case kind == sockDgram:
		s += " SOCK_DGRAM"
	}
	return s
}
