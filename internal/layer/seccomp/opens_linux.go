package seccomp

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Opened returns the path and the flags of a call of open or openat.
func (c Call) Opened() (name string, flags int, err error) {
	at, opens := lockCalls[c.Name]
	if !opens {
		return "", 0, ErrNoPath
	}
	name, err = c.Path(at-1, at) // -1 is NoDir
	return name, int(int32(c.Args[at+1])), err
}

// openInstead lets Sink.Open answer an allowed call in place of the kernel, and reports whether it has.
func (s *supervisor) openInstead(n *notification) bool {
	if s.sink.Open == nil || s.prog.policy.decide(n.audit, n.nr, &n.args).reason != byOpen {
		return false
	}
	c := s.call(n)
	opened, ok := s.sink.Open(c)
	if ok && opened.Errno == 0 {
		defer unix.Close(opened.FD)
		_, err := c.ReplyWithFile(opened.FD, opened.CloseOnExec)
		errors.As(err, &opened.Errno)
	}
	if opened.Errno != 0 {
		c.Reply(0, opened.Errno)
	}
	return ok
}

// setIDInstead lets Sink.SetID make a refused call, and reports whether it has.
func (s *supervisor) setIDInstead(n *notification) bool {
	if s.sink.SetID == nil {
		return false
	}
	guard := s.prog.policy.decide(n.audit, n.nr, &n.args).reason
	if guard != bySetID && guard != byAttribute {
		return false
	}
	if v := s.prog.policy.decideWithout(guard, n.nr, &n.args); v.action != actAllow && v.action != actLog {
		return false
	}
	c := s.call(n)
	result, made := s.sink.SetID(c)
	if !made {
		return false
	}
	if result.Errno == 0 && result.FD >= 0 {
		defer unix.Close(result.FD)
		_, err := c.ReplyWithFile(result.FD, result.CloseOnExec)
		if !errors.As(err, &result.Errno) {
			return true
		}
	}
	c.Reply(0, result.Errno)
	return true
}
