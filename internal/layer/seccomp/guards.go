package seccomp

import "slices"

const (
	setIDBits     = 0o6000
	openCreates   = 0x40 | 0x400000 // O_CREAT, __O_TMPFILE
	openAccess    = 0x3             // O_ACCMODE
	openWriteOnly = 0x1
	openReadWrite = 0x2
	openTruncates = 0x200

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
	if o.NoFileCaps {
		// The attribute's name is in memory, so only Sink.SetID can tell capabilities from the rest.
		p.guard("setxattr lsetxattr fsetxattr", when(verdict{action: actEOPNOTSUPP, reason: byAttribute}))
		p.guard("setxattrat", when(absent()))
	}
	if (o.NoSetID || o.NoFileCaps) && p.allowsUserNamespaces() {
		// In a user namespace of its own the command holds CAP_SETFCAP. It could
		// then set a file capability, which is as dangerous as a set-id bit.
		p.guard("setxattr lsetxattr fsetxattr setxattrat", when(verdict{actEOPNOTSUPP, byFileCaps, routine}))
	}
	if o.NoTruncate {
		p.guardTruncate()
	}
	switch {
	case o.Sockets == SocketsByProfile:
	case o.Broker.On && o.Notify:
		p.guardBrokeredSockets(o)
	default:
		p.guardSockets(o.Sockets)
	}
	if o.NoHostIPC {
		p.guardHostIPC()
	}
	if o.KeepCoreLimit {
		// guard puts later rules first, and this one has to precede guardHostIPC's.
		p.guardCoreLimit()
	}
	if o.Guest {
		p.guard("socket socketpair", when(verdict{action: actEPERM, reason: byGuest}, is(0, afVsock)))
	}
	guardsOpening := o.NoSetID || o.NoFileCaps || o.NoTruncate || o.Sockets != SocketsByProfile || o.Guest
	if guardsOpening {
		// io_uring opens files and sockets without a system call.
		p.guard(uringCalls, when(verdict{actENOSYS, byIOUring, routine}))
	}
	if (guardsOpening || o.NoHostIPC) && p.unlisted.action.runs() {
		// A call that is not in our table might bypass a guard, so refuse all of
		// them.
		for nr := range p.calls {
			if p.arch.callName(uint32(nr)) == "" {
				p.calls[nr].fallback = absent()
			}
		}
		p.unlisted = absent()
	}
	if o.Notify {
		// When several filters ask for a notification, the newest one's listener
		// gets it. So once our listener is closed, the command could install its
		// own and let refused calls continue. EBUSY is what the kernel answers
		// while ours is open.
		p.guard("seccomp", when(verdict{action: actEBUSY, visibility: silent}, anyBit(1, flagNewListener)))
	}
}

// guardSetID refuses every way to give a file the set-uid or set-gid bit.
func (p *policy) guardSetID() {
	no := verdict{action: actEPERM, reason: bySetID}
	p.guard("chmod fchmod creat mknod", when(no, anyBit(1, setIDBits)))
	p.guard("fchmodat fchmodat2 mknodat", when(no, anyBit(2, setIDBits)))
	// Without these flags the mode is ignored, and may be anything.
	p.guard("open", when(no, anyBit(1, openCreates), anyBit(2, setIDBits)))
	p.guard("openat", when(no, anyBit(2, openCreates), anyBit(3, setIDBits)))
	p.guard("openat2", when(absent()))
}

// watchHabits has to precede every other guard, since a later one takes precedence.
func (p *policy) watchHabits(o Options) {
	const getNoNewPrivs = 39
	if o.Habits && o.Notify {
		selected := verdict{action: actEPERM, reason: byHabit}
		p.guard("prctl", when(selected, is(0, getNoNewPrivs)))
		p.guard("capset", when(selected))
	}
}

// guardTruncate is for Landlock before ABI 3 (Linux 6.2), which cannot restrict
// truncation. It leaves only the ways of truncating that need a file to be open for
// writing, since every ABI checks that.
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
	// openat2 takes its flags in memory, where a filter cannot check them. On ENOSYS,
	// libraries fall back to openat.
	p.guard("openat2", when(absent()))
}

// allowsUserNamespaces reports whether the profile may let a command create a user
// namespace. When in doubt it returns true.
func (p *policy) allowsUserNamespaces() bool {
	excludes := func(c cond) bool {
		return c.arg == 0 && c.op == opIn && !c.not && c.mask&cloneNewUser != 0 &&
			!slices.ContainsFunc(c.values, func(v uint64) bool { return v&cloneNewUser != 0 })
	}
	clone3, _ := p.arch.number("clone3")
	for nr := range p.arch.numbers("clone clone3 unshare") {
		c := &p.calls[nr]
		if c.fallback.action.runs() || slices.ContainsFunc(c.rules, func(r rule) bool {
			return r.action.runs() && (nr == clone3 || !slices.ContainsFunc(r.conds, excludes))
		}) {
			return true
		}
	}
	return false
}

// guardCoreLimit keeps a command from changing RLIMIT_CORE. When the host pipes core
// dumps to a handler, the kernel ignores that limit (core(5)), except that a limit of
// exactly 1 stops the dump.
//
// The call is skipped but reports success, by an errno of 0. gpg and ssh-agent set
// the limit to 0 and exit if that fails, and they still get what they want: no core
// dump.
func (p *policy) guardCoreLimit() {
	skipped := verdict{action: actErrno, visibility: silent}
	p.guard("setrlimit", when(skipped, is(0, rlimitCore)))
	core, sets, gets := is(1, rlimitCore), anyBit(2, all64), anyBit(3, all64)
	p.guard("prlimit64",
		// A skipped call could not fill in the old limit.
		when(verdict{action: actEPERM, reason: byCoreLimit}, core, sets, gets),
		when(skipped, core, sets))
}

// guardHostIPC is for sandboxes without IPC and PID namespaces. It keeps a command
// from the host's IPC objects, and from changing the limits or scheduling of its
// processes.
func (p *policy) guardHostIPC() {
	p.guard(ipcCalls, when(verdict{action: actEPERM, reason: byHostIPC}))

	// A filter cannot tell whether a pid is the command's or another process's, so it
	// refuses all but 0, which means the calling thread. The supervisor can tell, and
	// allows the call if the target is the calling process or one of its descendants.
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
