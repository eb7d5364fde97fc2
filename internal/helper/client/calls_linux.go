package client

import (
	"sync"

	"golang.org/x/sys/unix"
)

// MissingCalls names the system calls that every helper needs, and that the kernel
// lacks or an outer seccomp filter refuses. Starting a command would not show them
// all, because some are first used to end one.
var MissingCalls = sync.OnceValue(func() (missing []string) {
	// Each call gets arguments that make it fail harmlessly, in a way that shows
	// that the kernel has looked at them.
	const noFD = ^uintptr(0)
	for _, c := range []struct {
		name        string
		call, first uintptr
		want        unix.Errno
	}{
		{"openat2", unix.SYS_OPENAT2, noFD, unix.EINVAL},
		{"pidfd_open", unix.SYS_PIDFD_OPEN, 0, unix.EINVAL},
		{"pidfd_send_signal", unix.SYS_PIDFD_SEND_SIGNAL, noFD, unix.EBADF},
	} {
		if _, _, errno := unix.Syscall6(c.call, c.first, 0, 0, 0, 0, 0); errno != c.want {
			missing = append(missing, c.name)
		}
	}
	var mark unix.Rlimit
	if unix.Prlimit(0, unix.RLIMIT_LOCKS, nil, &mark) != nil || unix.Prlimit(0, unix.RLIMIT_LOCKS, &mark, nil) != nil {
		missing = append(missing, "prlimit64 for RLIMIT_LOCKS")
	}
	return missing
})
