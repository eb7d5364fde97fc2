package seccomp

import (
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// visibility says when to report a refusal. Whoever denied a call by name wants to hear of it.
func (p *Program) visibility(name string, args *[6]uint64, v verdict) visibility {
	denied := slices.ContainsFunc(p.changes, func(c spec.SyscallChange) bool {
		return !c.Allow && (c.Name == name || name == "socket" && strings.HasPrefix(socketName(args)+":", c.Name+":"))
	})
	if denied || v.reason == byABI {
		return v.visibility
	}
	return max(v.visibility, visibilityOf(name, args))
}

// denial describes a refused call, and what would allow it.
func (p *Program) denial(c refusedCall, why reason) spec.Denial {
	name, args := c.name, c.args
	d := spec.Denial{Kind: spec.DeniedSyscall, Name: name, Detail: describe(name, args)}
	because := func(text string) {
		if d.Detail != "" {
			d.Detail += ": "
		}
		d.Detail += text
	}
	switch why {
	case byProfile:
		if p.options.Obstacles.curedByDockerCompat(c) {
			d.Advice = spec.Advice{Kind: spec.ActAsDocker}
			break
		}
		names, cause := p.options.Obstacles.remedy(c)
		if cause != nil {
			because(cause.Error())
			break
		}
		d.Advice = spec.Advice{Kind: spec.AllowSyscall, Name: names}
	case byABI:
		d.Name, d.Detail = "32-bit call", "only "+p.policy.arch.name+" programs can run under the filter"
	case bySetID:
		because("set-uid and set-gid bits are refused where they would reach the host; use a copy-on-write workspace, or a caller that is not root")
	case byAttribute:
		because("file capabilities are refused where they would reach the host; use a copy-on-write workspace")
	case byFileCaps:
		because("a profile that allows user namespaces could leave file capabilities on the host; use a copy-on-write workspace and no writable grant")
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
		return describeSocket(args)
	case "ioctl":
		switch uint32(args[1]) {
		case tiocsti:
			return "TIOCSTI"
		case tioclinux:
			return "TIOCLINUX"
		}
	case "clone", "unshare":
		if args[0]&cloneNewMounts != 0 {
			return "new mount namespace"
		}
		if args[0]&cloneNamespaces != 0 {
			return "new namespace"
		}
	}
	return ""
}

func describeSocket(args *[6]uint64) string {
	family := nameOf(families, args[0])
	if family == "" {
		// The number is left out, or a command could fill the list of denials with them.
		return "another family"
	}
	protocol := nameOf(protocols[family], args[2])
	if family == "inet" {
		switch {
		case masked(1, sockTypeMask, sockRaw).holds(args):
			protocol = "SOCK_RAW"
		case masked(1, sockTypeMask, sockDgram).holds(args) && is(2, 0, protoUDP).holds(args):
			protocol = "SOCK_DGRAM"
		case protocol == "tcp":
			protocol = ""
		}
		if is(0, afInet6).holds(args) {
			family = "inet6"
		}
	}
	return strings.ToUpper(strings.TrimSpace("AF_" + family + " " + protocol))
}
