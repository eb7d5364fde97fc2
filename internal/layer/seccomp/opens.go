package seccomp

// Opens selects the calls that open a file and go to the supervisor, although the profile allows
// them. A filter sees an open's flags but not its path. No selection has the opens that only
// read, which are nearly all that programs make.
type Opens uint8

const (
	// OpensNone selects no call.
	OpensNone Opens = iota
	// OpensScratch selects the flags with which libraries make a terminal, a semaphore, shared
	// memory or a temporary file.
	OpensScratch
	// OpensTerminals selects each call that may open a terminal for writing.
	OpensTerminals
)

const (
	openCreate    = 0o100
	openExclusive = 0o200
	tiocgptpeer   = 0x5441
)

// selectOpens has to precede every other guard, since a later one takes precedence.
func (p *policy) selectOpens(o Options) {
	if !o.Notify || o.Opens == OpensNone {
		return
	}
	selected := verdict{action: actEPERM, reason: byOpen}
	for name, at := range lockCalls {
		flags := masked(at+1, openAccess|openCreate|openExclusive, openReadWrite, openReadWrite|openCreate|openExclusive)
		if o.Opens == OpensTerminals {
			flags = masked(at+1, openAccess|openExclusive, openWriteOnly, openReadWrite)
		}
		p.guard(name, when(selected, flags))
	}
	if o.Opens == OpensTerminals {
		p.guard("ioctl", when(selected, is(1, tiocgptpeer)))
	}
}
