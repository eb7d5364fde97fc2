package seccomp

import (
	"fmt"

	moby "github.com/moby/profiles/seccomp"
	"golang.org/x/sys/unix"
)

func dockerDefault() *moby.Seccomp { return moby.DefaultProfile() }

func kernelVersion() (v moby.KernelVersion, err error) {
	var uts unix.Utsname
	if err := unix.Uname(&uts); err != nil {
		return v, fmt.Errorf("uname: %w", err)
	}
	release := unix.ByteSliceToString(uts.Release[:])
	if _, err := fmt.Sscanf(release, "%d.%d", &v.Kernel, &v.Major); err != nil {
		return v, fmt.Errorf("kernel release %q: %w", release, err)
	}
	return v, nil
}
