package seccomp

// The flags and the mode with which git creates a lock file. Few other programs use the
// same. The values are those of every supported architecture.
const (
	lockFlagsMask = 0o3 | 0o100 | 0o200 // O_ACCMODE, O_CREAT and O_EXCL
	lockFlags     = 0o2 | 0o100 | 0o200 // O_RDWR
	lockMode      = 0o666
)

// lockCalls gives the index of each call's path, which the flags and the mode follow.
var lockCalls = map[string]int{"open": 0, "openat": 1}

// observeLocks sends the calls that may create a lock file to the supervisor, which allows
// them. Call it before adding any other guard, since a later one takes precedence. It leaves
// alone a call that the profile may refuse.
func (p *policy) observeLocks() {
	for name, at := range lockCalls {
		if nr, ok := p.arch.number(name); ok && len(p.calls[nr].rules) == 0 && p.calls[nr].fallback == allowed() {
			p.guard(name, when(verdict{action: actEPERM, reason: byLockFile}, masked(at+1, lockFlagsMask, lockFlags), is(at+2, lockMode)))
		}
	}
}
