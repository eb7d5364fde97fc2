package seccomp

import "slices"

const (
	setIDBits     = 0o6000
	openCreates   = 0x40 | 0x400000 // O_CREAT, __O_TMPFILE
	openAccess    = 0x3             // O_ACCMODE
	openWriteOnly = 0x1
	openReadWrite = 0x2
	openTruncates = 0x200
	msgFastOpen   = 0x20000000

	rlimitCore       = 4
	prioProcess      = 0
	ioprioWhoProcess = 1

	flagLog         = 2
	flagSpecAllow   = 4
	flagNewListener = 8
)

// addGuards adds the refusals that other layers depend on, which no profile
// may lift.
func (p *policy) addGuards(o Options) {
	if o.NoSetID {
		p.guardSetID()
	}
	if o.NoTruncate {
		p.guardTruncate()
	}
	if o.Sockets != SocketsByProfile {
		p.guardSockets(o.Sockets)
	}
	if o.NoHostIPC {
		p.guardHostIPC()
	}
	if o.KeepCoreLimit {
		// This has to come out ahead of guardHostIPC's rule, which the supervisor
		// lifts for a process that names itself.
		p.guardCoreLimit()
	}
	if o.Guest {
		p.guard("socket socketpair", when(verdict{action: actEPERM, reason: byGuest}, is(0, afVsock)))
	}
	guardsOpening := o.NoSetID || o.NoTruncate || o.Sockets != SocketsByProfile || o.Guest
	if guardsOpening {
		// io_uring opens files and sockets without a system call.
		p.guard(uringCalls, when(verdict{actENOSYS, byOpaque, routine}))
	}
	if (guardsOpening || o.NoHostIPC) && p.newer.action.runs() {
		// Nobody has checked that an unknown call is no way round a guard.
		for nr := range p.calls {
			if p.arch.callName(uint32(nr)) == "" {
				p.calls[nr].rest = absent()
			}
		}
		p.newer = absent()
	}
	if o.Notify {
		// The newest filter's listener gets a notification. Once ours is
		// closed, the command could add its own and wave refused calls
		// through. EBUSY is the kernel's answer while ours is open.
		p.guard("seccomp", when(verdict{action: actEBUSY, volume: silent}, anyBit(1, flagNewListener)))
	}
}

func (p *policy) guardSetID() {
	no := verdict{action: actEPERM, reason: bySetID}
	p.guard("chmod fchmod creat mknod", when(no, anyBit(1, setIDBits)))
	p.guard("fchmodat fchmodat2 mknodat", when(no, anyBit(2, setIDBits)))
	// Without these flags the mode is ignored, and may be anything.
	p.guard("open", when(no, anyBit(1, openCreates), anyBit(2, setIDBits)))
	p.guard("openat", when(no, anyBit(2, openCreates), anyBit(3, setIDBits)))
	p.guard("openat2", when(absent()))
	if p.allowsUserNamespaces() {
		// In a user namespace of its own the command holds CAP_SETFCAP, and
		// a file capability is as good as a set-id bit.
		p.guard("setxattr lsetxattr fsetxattr setxattrat", when(verdict{actEOPNOTSUPP, byFileCaps, routine}))
	}
}

// guardTruncate leaves only the ways of truncating that need a file open for
// writing, which every Landlock ABI checks.
func (p *policy) guardTruncate() {
	no := verdict{action: actEPERM, reason: byTruncate}
	// Access mode 3 opens a file for neither reading nor writing, so Landlock
	// allows it on any path. O_TRUNC works with that mode too.
	withoutWriting := func(flags int) rule {
		return when(no, anyBit(flags, openTruncates), not(masked(flags, openAccess, openWriteOnly, openReadWrite)))
	}
	p.guard("truncate", when(no))
	p.guard("open", withoutWriting(1))
	p.guard("openat open_by_handle_at", withoutWriting(2))
	// Its flags are in memory, out of a filter's sight. Libraries fall back to openat.
	p.guard("openat2", when(absent()))
}

// allowsUserNamespaces errs towards true.
func (p *policy) allowsUserNamespaces() bool {
	excludes := func(c cond) bool {
		return c.arg == 0 && c.op == opIn && !c.not && c.mask&cloneNewUser != 0 &&
			!slices.ContainsFunc(c.values, func(v uint64) bool { return v&cloneNewUser != 0 })
	}
	clone3, _ := p.arch.number("clone3")
	for nr := range p.arch.numbers("clone clone3 unshare") {
		c := &p.calls[nr]
		if c.rest.action.runs() || slices.ContainsFunc(c.rules, func(r rule) bool {
			return r.action.runs() && (nr == clone3 || !slices.ContainsFunc(r.conds, excludes))
		}) {
			return true
		}
	}
	return false
}

// guardCoreLimit skips the call and reports success. gpg and ssh-agent set the
// limit to 0 and exit if that fails, and what they ask for, no core dump, holds.
func (p *policy) guardCoreLimit() {
	skipped := verdict{action: actErrno, volume: silent}
	p.guard("setrlimit", when(skipped, is(0, rlimitCore)))
	core, sets, gets := is(1, rlimitCore), anyBit(2, all64), anyBit(3, all64)
	p.guard("prlimit64",
		// A skipped call could not fill in the old limit.
		when(verdict{action: actEPERM, reason: byCoreLimit}, core, sets, gets),
		when(skipped, core, sets))
}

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
		// Nor do they see a connection made by sending, or the port that
		// listen picks for an unbound socket.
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

func (p *policy) guardHostIPC() {
	p.guard(ipcCalls, when(verdict{action: actEPERM, reason: byHostIPC}))

	// A filter cannot tell a thread's id from a stranger's. The supervisor
	// can, and lets these through for the caller's own: see targetOf.
	other := verdict{action: actEPERM, reason: byOtherProcess}
	p.guard("sched_setaffinity sched_setattr sched_setparam sched_setscheduler", when(other, not(is(0, 0))))
	p.guard("prlimit64", when(other, not(is(0, 0)), anyBit(2, all64)))
	p.guard("setpriority", when(other, not(is(0, prioProcess))), when(other, not(is(1, 0))))
	p.guard("ioprio_set", when(other, not(is(0, ioprioWhoProcess))), when(other, not(is(1, 0))))
}

// targetOf returns the one process that a call refused byOtherProcess would
// change, or false if it is aimed at a whole group or user.
func targetOf(name string, args *[6]uint64) (pid int32, ok bool) {
	switch name {
	case "setpriority":
		return int32(args[1]), uint32(args[0]) == prioProcess
	case "ioprio_set":
		return int32(args[1]), uint32(args[0]) == ioprioWhoProcess
	}
	return int32(args[0]), true
}
