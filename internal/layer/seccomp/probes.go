package seccomp

// Linux can be built without some of its parts, and containers refuse most of the same ones. So
// portable programs try those parts and fall back, and a refusal says little by itself. This file
// picks such calls out, under any profile.

// optionalCalls belong to those parts.
const optionalCalls = keyCalls + " " + uringCalls + `
	bpf fanotify_init fanotify_mark get_mempolicy kcmp lsm_set_self_attr mbind migrate_pages modify_ldt move_pages
	name_to_handle_at open_by_handle_at perf_event_open pidfd_getfd process_madvise process_vm_readv process_vm_writev
	quotactl quotactl_fd set_mempolicy set_mempolicy_home_node sysfs userfaultfd ustat`

// The operations of keyctl with which PAM gives each login a keyring.
const keyctlGetID, keyctlJoinSession, keyctlRevoke, keyctlLink = 0, 1, 3, 8

// visibilityOf says when to report a refused call, going by what the call is for.
func visibilityOf(name string, args *[6]uint64) visibility {
	socket := name == "socket"
	netlink, inet := socket && is(0, afNetlink).holds(args), socket && is(0, afInet, afInet6).holds(args)
	switch {
	// Libraries make these calls in programs that have no use for them, so even a command
	// that fails has hardly ever failed for this reason.
	case netlink && is(2, netlinkAudit, netlinkUevent, netlinkSELinux, netlinkDiag).holds(args),
		name == "keyctl" && is(0, keyctlGetID, keyctlJoinSession, keyctlRevoke, keyctlLink).holds(args):
		return routine
	case inet && is(2, 0, protoTCP, protoUDP, protoICMP, protoICMPv6).holds(args), socket && is(0, afUnix).holds(args):
		return reported
	case socket, among(name, optionalCalls):
		return ifFailed
	}
	return reported
}
