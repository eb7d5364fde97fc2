package microvm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/firecracker"
)

// hostProc is a variable so that a test can stand in for another kernel.
var hostProc = os.DirFS("/proc")

// checkStart says why this host cannot start guests in the way that start names, or is nil.
//
// Firecracker has no privileges in its jail. It gets a userfaultfd from /dev/userfaultfd, which
// the jailer makes if /proc/misc lists it (Linux 6.1), or else from the system call.
func checkStart(start firecracker.Start) error {
	if start != firecracker.RestoreUFFD {
		return nil
	}
	if devices, _ := fs.ReadFile(hostProc, "misc"); slices.Contains(strings.Fields(string(devices)), "userfaultfd") {
		return nil
	}
	otherwise := fmt.Sprintf("or use the default start, %q", firecracker.RestoreFile)
	allowed, err := fs.ReadFile(hostProc, "sys/vm/unprivileged_userfaultfd")
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return unsupported(errors.New("the kernel has no userfaultfd"), "use a kernel with CONFIG_USERFAULTFD, "+otherwise)
	case err != nil:
		return err
	case strings.TrimSpace(string(allowed)) == "0":
		return unsupported(errors.New("the kernel has no /dev/userfaultfd, and keeps userfaultfd(2) from the jailed VMM"),
			"run `sysctl -w vm.unprivileged_userfaultfd=1`, use Linux 6.1 or later, "+otherwise)
	}
	return nil
}
