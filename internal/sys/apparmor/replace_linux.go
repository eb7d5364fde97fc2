package apparmor

import (
	"path"

	"golang.org/x/sys/unix"
)

// Replaceable returns the program's file, or the nearest directory above it, that someone
// other than root may write. That user could put any program under the profile. It is
// empty if there is none.
func Replaceable(program string) string {
	for name := program; ; name = path.Dir(name) {
		// The group's bits also bound what an access control list grants.
		var st unix.Stat_t
		if unix.Stat(name, &st) == nil && (st.Uid != 0 || st.Mode&0o022 != 0) {
			return name
		}
		if name == path.Dir(name) {
			return ""
		}
	}
}
