package kernel

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Name is what uname(2) says about the kernel.
type Name struct {
	Release string // such as "6.12.0-1-amd64"
	Build   string // the build's number and date
}

// Running returns the running kernel's name.
func Running() Name {
	var uts unix.Utsname
	_ = unix.Uname(&uts) // it fails only for a bad address
	return Name{unix.ByteSliceToString(uts.Release[:]), unix.ByteSliceToString(uts.Version[:])}
}

// Version returns the first two numbers of the release.
func (n Name) Version() (major, minor int, err error) {
	if _, err := fmt.Sscanf(n.Release, "%d.%d", &major, &minor); err != nil {
		return 0, 0, fmt.Errorf("kernel release %q: %w", n.Release, err)
	}
	return major, minor, nil
}

// AtLeast reports whether the release is major.minor or later. One that cannot be
// read counts as too old.
func (n Name) AtLeast(major, minor int) bool {
	gotMajor, gotMinor, _ := n.Version()
	return gotMajor > major || gotMajor == major && gotMinor >= minor
}
