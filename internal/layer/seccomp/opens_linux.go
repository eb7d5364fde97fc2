package seccomp

import (
	"unsafe"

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

// openInstead lets Sink.Open answer an allowed call, in place of the kernel.
func (s *supervisor) openInstead(listener uintptr, n *notification, r *response) {
	pol := s.prog.policy
	if s.sink.Open == nil || pol.decide(n.audit, n.nr, &n.args).reason != byOpen {
		return
	}
	opened, ok := s.sink.Open(s.call(listener, n))
	if !ok {
		return
	}
	*r = response{id: n.id, errno: -int32(opened.Errno)}
	if opened.Errno != 0 {
		return
	}
	defer unix.Close(opened.FD)
	// SECCOMP_ADDFD_FLAG_SEND would save a step. But if a signal then interrupts this thread, the
	// command's call returns 0 without a descriptor.
	add := struct { // struct seccomp_notif_addfd
		id                            uint64
		flags, from, to, targetsFlags uint32
	}{id: n.id, from: uint32(opened.FD)}
	if opened.CloseOnExec {
		add.targetsFlags = unix.O_CLOEXEC
	}
	for {
		fd, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&add)))
		if errno != unix.EINTR {
			r.value, r.errno = int64(fd), -int32(errno)
			return
		}
	}
}
