package seccomp

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// This file has the names that Allow and Deny take besides those of system calls: one kind of
// socket, as in "socket:alg" or "socket:netlink:audit", and spec.Nesting.

const (
	// namespaceCalls let a command make a user namespace and use its capabilities there, short
	// of mounting.
	namespaceCalls = "chroot clone setdomainname sethostname setns unshare"
	mountCalls     = "fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree open_tree_attr pivot_root umount2"
	keyCalls       = "add_key keyctl request_key"
)

const (
	afKey    = 15
	afPacket = 17
	afXDP    = 44

	sockRaw    = 3
	sockPacket = 10

	protoICMP   = 1
	protoICMPv6 = 58

	netlinkSELinux = 7
	netlinkUevent  = 15
)

// families has the kernel's names for socket families, less AF_. "inet" stands for IPv6 too.
var families = map[string][]uint64{
	"unix": {afUnix}, "inet": {afInet, afInet6}, "ax25": {3}, "appletalk": {5}, "netrom": {6}, "atmpvc": {8}, "x25": {9},
	"rose": {11}, "key": {afKey}, "netlink": {afNetlink}, "packet": {afPacket}, "atmsvc": {20}, "rds": {21}, "pppox": {24},
	"llc": {26}, "can": {29}, "tipc": {30}, "bluetooth": {31}, "rxrpc": {33}, "isdn": {34}, "phonet": {35},
	"ieee802154": {36}, "caif": {37}, "alg": {38}, "nfc": {39}, "vsock": {afVsock}, "kcm": {41}, "qipcrtr": {42},
	"smc": {43}, "xdp": {afXDP}, "mctp": {45},
}

// protocols has the names of protocols, for the families in which those are separate parts of
// the kernel.
var protocols = map[string]map[string][]uint64{
	"inet": {
		"icmp": {protoICMP, protoICMPv6}, "tcp": {protoTCP}, "udp": {protoUDP}, "dccp": {33}, "l2tp": {115}, "sctp": {132},
		"udplite": {136}, "smc": {256}, "mptcp": {protoMPTCP},
	},
	"netlink": {
		"route": {netlinkRoute}, "usersock": {2}, "sock_diag": {netlinkDiag}, "nflog": {5}, "xfrm": {6},
		"selinux": {netlinkSELinux}, "iscsi": {8}, "audit": {netlinkAudit}, "fib_lookup": {10}, "connector": {11},
		"netfilter": {12}, "kobject_uevent": {netlinkUevent}, "generic": {16}, "scsitransport": {18}, "rdma": {20}, "crypto": {21},
	},
}

// impliedBy gives the type of socket for which protocol 0 means an inet protocol.
var impliedBy = map[string][]uint64{"tcp": {sockStream}, "udp": {sockDgram}}

const (
	socketPrefix = "socket:"
	pingSockets  = socketPrefix + "inet:icmp"
)

// change applies one Allow or Deny.
func (p *policy) change(c spec.SyscallChange) error {
	v := refused()
	if c.Allow {
		v = allowed()
	}
	switch {
	case c.Name == spec.Nesting && c.Allow:
		p.set(namespaceCalls+" "+mountCalls, call{fallback: v})
	case c.Name == spec.Nesting:
		return fmt.Errorf("%s can only be allowed; deny its system calls by name", c.Name)
	case strings.HasPrefix(c.Name, socketPrefix):
		rules, err := socketRules(c.Name, v)
		if err != nil {
			return err
		}
		nr, _ := p.arch.number("socket")
		p.calls[nr].front = slices.Concat(rules, p.calls[nr].front)
	case !known(c.Name):
		return fmt.Errorf("unknown system call %q", c.Name)
	case c.Name == "clone3" && !c.Allow: // glibc falls back to clone only on ENOSYS
		p.set(c.Name, call{fallback: absent()})
	default:
		p.set(c.Name, call{fallback: v})
	}
	return nil
}

// socketRules returns the rules that give a verdict to the sockets of one name.
func socketRules(name string, v verdict) ([]rule, error) {
	family, protocol, narrow := strings.Cut(strings.TrimPrefix(name, socketPrefix), ":")
	unknown := func(what string, table map[string][]uint64) error {
		return fmt.Errorf("%q names no %s; want one of %s", name, what, strings.Join(slices.Sorted(maps.Keys(table)), ", "))
	}
	switch {
	case families[family] == nil:
		return nil, unknown("socket family", families)
	case !narrow:
		return []rule{when(v, is(0, families[family]...))}, nil
	case protocols[family] == nil:
		return nil, fmt.Errorf("%q: this family has no protocols to choose from; write %s%s", name, socketPrefix, family)
	case protocols[family][protocol] == nil:
		return nil, unknown("protocol of its family", protocols[family])
	}
	inFamily := is(0, families[family]...)
	rules := []rule{when(v, inFamily, is(2, protocols[family][protocol]...))}
	if family != "inet" {
		return rules, nil
	}
	if v == allowed() {
		// A raw socket takes the same protocol numbers, but is another part of the kernel.
		rules[0].conds = append(rules[0].conds, not(masked(1, sockTypeMask, sockRaw, sockPacket)))
	}
	if kind, ok := impliedBy[protocol]; ok {
		rules = append(rules, when(v, inFamily, masked(1, sockTypeMask, kind...), is(2, 0)))
	}
	return rules, nil
}

// socketName returns the narrowest name that allows a call of socket, or "" if Linux has no
// such socket.
func socketName(args *[6]uint64) string {
	family := nameOf(families, args[0])
	protocol := nameOf(protocols[family], args[2])
	if family == "inet" && is(2, 0).holds(args) {
		protocol = nameOf(impliedBy, args[1]&sockTypeMask)
	}
	switch {
	case protocol != "":
		return socketPrefix + family + ":" + protocol
	case family != "" && protocols[family] == nil:
		return socketPrefix + family
	}
	return ""
}

// nameOf returns the name that an argument of type int has in a table, or "".
func nameOf(table map[string][]uint64, arg uint64) string {
	for name, values := range table {
		if slices.Contains(values, arg&low32) {
			return name
		}
	}
	return ""
}

// HasLaterNames reports whether a profile uses a name that is not a system call's.
func HasLaterNames(p spec.Profile) bool {
	return slices.ContainsFunc(p.Data().Changes, func(c spec.SyscallChange) bool {
		return c.Name == spec.Nesting || strings.HasPrefix(c.Name, socketPrefix)
	})
}

// MayAdvise reports whether a denial of a call may advise allowing names, a comma-separated
// list. A host checks its guest's advice with it.
func MayAdvise(call, names string) bool {
	switch {
	case names == spec.Nesting:
		return among(call, namespaceCalls) || among(call, mountCalls)
	case strings.HasPrefix(names, socketPrefix):
		_, err := socketRules(names, allowed())
		return call == "socket" && err == nil
	}
	return known(call) && (names == call || names == withCompanions(call))
}

// withCompanions returns a call and those without which it is of no use, separated by commas.
func withCompanions(call string) string {
	for _, set := range []string{namespaceCalls, keyCalls, uringCalls, "fanotify_init fanotify_mark"} {
		if among(call, set) {
			return strings.ReplaceAll(set, " ", ",")
		}
	}
	return call
}

// among reports whether a space-separated list has a name.
func among(name, list string) bool { return slices.Contains(strings.Fields(list), name) }
