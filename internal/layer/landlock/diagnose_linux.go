package landlock

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/host"
)

// checkCalls finds an outer filter that lets a ruleset be made, but not used. Each
// call gets an invalid descriptor, which the kernel itself answers with EBADF.
func checkCalls() error {
	const noFD = ^uintptr(0)
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, noFD, unix.LANDLOCK_RULE_PATH_BENEATH, 0, 0, 0, 0); errno != unix.EBADF {
		return errno
	}
	_, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, noFD, 0, 0)
	// Without no_new_privs, the kernel answers EPERM first.
	if set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); errno == unix.EBADF || errno == unix.EPERM && set == 0 {
		return nil
	}
	return errno
}

// diagnose says why Landlock's calls failed with err, and what to do.
func diagnose(f host.Facts, err error) (why, remedy string) {
	const allow = "allow the landlock_* calls in that filter"
	kernel := "use a kernel with CONFIG_SECURITY_LANDLOCK" + f.Outside()
	switch {
	case f.OlderThan(5, 13) || f.Kernel != host.Linux && errors.Is(err, unix.ENOSYS):
		return f.KernelName() + " lacks Landlock", f.NewerKernel()
	case !f.Filtered:
		return "the kernel was built without Landlock", kernel
	case errors.Is(err, unix.ENOSYS): // filters give this answer too
		return "the kernel lacks Landlock, or the seccomp filter of " + f.Place() + " refuses it", kernel + " and " + allow
	}
	return "the seccomp filter of " + f.Place() + " refuses Landlock", allow
}
